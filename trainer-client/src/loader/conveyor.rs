//! Carries items to one taker in order, while several threads make them out of order.
//!
//! Waking a thread costs its waker as much as taking a batch does. So the makers, once they are far
//! enough ahead, sleep until half of their items have gone, and a taker who has to wait is woken
//! for several items at once if more are about to come.

use std::collections::VecDeque;
// `parking_lot` lists sleeping threads in a global table, which a forked child would inherit.
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

/// So many items are made ahead whatever their size, or the taker and the makers would take turns.
const LEAST_AHEAD: usize = 2;
const ITEMS_A_WAKE: usize = 8;

/// How many items may be made ahead of the taker, and their bytes.
#[derive(Clone, Copy, Default)]
pub struct Load {
    pub items: usize,
    pub bytes: u64,
}

pub enum Entry<Order, Item> {
    Made(Item),
    /// For an item of about this many bytes.
    Ordered(Order, u64),
}

/// The place of an item that is being made.
pub struct Ticket(u64);

pub struct Conveyor<Order, Item> {
    belt: Mutex<Belt<Order, Item>>,
    for_makers: Condvar,
    for_taker: Condvar,
}

struct Belt<Order, Item> {
    limit: Load,
    places: VecDeque<Place<Item>>,
    /// The ticket of the first of `places`.
    first: u64,
    orders: VecDeque<(Ticket, Order, u64)>,
    /// Items that were claimed and have not been taken.
    ahead: Load,
    in_hand: usize,
    idle_makers: usize,
    taker: Option<Taker>,
    is_closed: bool,
}

struct Place<Item> {
    item: Option<Item>,
    /// If it was ordered.
    bytes: Option<u64>,
}

/// How the taker waits.
enum Taker {
    Thread,
    Task(Waker),
}

impl<Order, Item> Conveyor<Order, Item> {
    pub fn new(limit: Load) -> Self {
        Self {
            belt: Mutex::new(Belt {
                limit,
                places: VecDeque::new(),
                first: 0,
                orders: VecDeque::new(),
                ahead: Load::default(),
                in_hand: 0,
                idle_makers: 0,
                taker: None,
                is_closed: false,
            }),
            for_makers: Condvar::new(),
            for_taker: Condvar::new(),
        }
    }

    pub fn extend(&self, entries: impl IntoIterator<Item = Entry<Order, Item>>) {
        let mut belt = self.lock();
        if belt.is_closed {
            return;
        }
        for entry in entries {
            let (item, bytes) = match entry {
                Entry::Made(item) => (Some(item), None),
                Entry::Ordered(order, bytes) => {
                    let ticket = Ticket(belt.first + belt.places.len() as u64);
                    belt.orders.push_back((ticket, order, bytes));
                    (None, Some(bytes))
                }
            };
            belt.places.push_back(Place { item, bytes });
        }
        self.wake_whoever_can_go_on(belt);
    }

    /// Waits for an order that there is room to make. None once the conveyor is closed.
    pub fn claim(&self) -> Option<(Ticket, Order)> {
        let mut belt = self.lock();
        while !belt.is_closed && !belt.can_claim() {
            belt.idle_makers += 1;
            belt = (self.for_makers.wait(belt)).unwrap_or_else(PoisonError::into_inner);
            belt.idle_makers -= 1;
        }
        let (ticket, order, bytes) = belt.orders.pop_front()?;
        belt.ahead.items += 1;
        belt.ahead.bytes += bytes;
        belt.in_hand += 1;
        self.wake_whoever_can_go_on(belt);
        Some((ticket, order))
    }

    /// The maker must then call [`Self::claim`] again.
    pub fn finish(&self, ticket: Ticket, item: Item) {
        let mut belt = self.lock();
        let index = (ticket.0 - belt.first) as usize;
        belt.in_hand -= 1;
        if let Some(place) = belt.places.get_mut(index) {
            place.item = Some(item);
        }
        let taker = belt.taker_to_wake();
        drop(belt);
        self.wake(taker);
    }

    pub fn try_take(&self) -> Option<Item> {
        let mut belt = self.lock();
        let item = belt.places.front_mut()?.item.take()?;
        belt.first += 1;
        if let Some(bytes) = belt.places.pop_front()?.bytes {
            belt.ahead.items -= 1;
            belt.ahead.bytes -= bytes;
            if belt.is_running_low() {
                self.wake_whoever_can_go_on(belt);
            }
        }
        Some(item)
    }

    /// Gives `look` the items that could be taken now, in order, and leaves them in place.
    pub fn look_ahead<T>(&self, look: impl FnOnce(&mut dyn Iterator<Item = &Item>) -> T) -> T {
        let belt = self.lock();
        look(&mut belt.places.iter().map_while(|place| place.item.as_ref()))
    }

    /// Ready when [`Self::try_take`] will give an item.
    pub fn poll_item(&self, context: &Context<'_>) -> Poll<()> {
        let mut belt = self.lock();
        if belt.has_item() {
            return Poll::Ready(());
        }
        belt.taker = Some(Taker::Task(context.waker().clone()));
        Poll::Pending
    }

    /// The same for a thread, which waits no longer than `patience`.
    pub fn wait_for_item(&self, patience: Duration) {
        let mut belt = self.lock();
        belt.taker = Some(Taker::Thread);
        let waited = (self.for_taker).wait_timeout_while(belt, patience, |belt| !belt.has_item());
        waited.unwrap_or_else(PoisonError::into_inner).0.taker = None;
    }

    /// Drops all that it holds, and sends the makers away.
    pub fn close(&self) {
        let mut belt = self.lock();
        belt.is_closed = true;
        let held = (
            std::mem::take(&mut belt.places),
            std::mem::take(&mut belt.orders),
        );
        drop((belt, held));
        self.for_makers.notify_all();
    }

    fn lock(&self) -> MutexGuard<'_, Belt<Order, Item>> {
        self.belt.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Wakes one maker at most, which wakes the next.
    fn wake_whoever_can_go_on(&self, mut belt: MutexGuard<'_, Belt<Order, Item>>) {
        let (has_work, taker) = (
            belt.idle_makers > 0 && belt.can_claim(),
            belt.taker_to_wake(),
        );
        drop(belt);
        if has_work {
            self.for_makers.notify_one();
        }
        self.wake(taker);
    }

    fn wake(&self, taker: Option<Taker>) {
        match taker {
            Some(Taker::Thread) => self.for_taker.notify_one(),
            Some(Taker::Task(waker)) => waker.wake(),
            None => {}
        }
    }
}

impl<Order, Item> Belt<Order, Item> {
    fn has_item(&self) -> bool {
        self.places
            .front()
            .is_some_and(|place| place.item.is_some())
    }

    fn can_claim(&self) -> bool {
        let (ahead, limit) = (self.ahead, self.limit);
        self.orders.front().is_some_and(|(_, _, bytes)| {
            let fits = ahead.items < limit.items && ahead.bytes + bytes <= limit.bytes;
            fits || ahead.items < LEAST_AHEAD
        })
    }

    fn is_running_low(&self) -> bool {
        let (ahead, limit) = (self.ahead, self.limit);
        let is_half_gone = ahead.items <= limit.items / 2 && ahead.bytes <= limit.bytes / 2;
        is_half_gone || ahead.items < LEAST_AHEAD
    }

    fn taker_to_wake(&mut self) -> Option<Taker> {
        let enough = ITEMS_A_WAKE.min(self.limit.items / 2);
        let is_more_coming = self.in_hand > 0 || self.can_claim();
        let is_worth_it = !is_more_coming || self.ahead.items - self.in_hand >= enough;
        let is_due = is_worth_it && self.has_item();
        self.taker.take_if(|_| is_due)
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;
    use std::sync::atomic::{AtomicU64, Ordering};

    use super::*;

    fn take(conveyor: &Conveyor<u64, u64>) -> u64 {
        futures::executor::block_on(poll_fn(|context| conveyor.poll_item(context)));
        conveyor.try_take().unwrap()
    }

    #[test]
    fn items_arrive_in_order_and_within_the_limit_whoever_makes_them() {
        for (makers, items, bytes) in [(1, 4, 1000), (7, 28, 1000), (7, 28, 50), (3, 1, 0)] {
            let conveyor = Conveyor::new(Load { items, bytes });
            let most_ahead = (items as u64).min(bytes / 10).max(LEAST_AHEAD as u64);
            let claimed = AtomicU64::new(0);
            let (mut taken, mut made, mut furthest) = (Vec::new(), 0, 0);
            std::thread::scope(|scope| {
                for _ in 0..makers {
                    scope.spawn(|| {
                        while let Some((ticket, order)) = conveyor.claim() {
                            claimed.fetch_add(1, Ordering::SeqCst);
                            (0..order % 5).for_each(|_| std::thread::yield_now());
                            conveyor.finish(ticket, order);
                        }
                    });
                }
                for hundred in (0..1000).step_by(100) {
                    conveyor.extend((hundred..hundred + 100).map(|n| match n % 9 {
                        0 => Entry::Made(n),
                        _ => Entry::Ordered(n, 10),
                    }));
                    for _ in 0..100 {
                        taken.push(take(&conveyor));
                        made += u64::from(taken[taken.len() - 1] % 9 != 0);
                        furthest = furthest.max(claimed.load(Ordering::SeqCst) - made);
                    }
                }
                conveyor.close();
            });
            assert_eq!(taken, Vec::from_iter(0..1000));
            assert!(furthest <= most_ahead, "{furthest} ahead");
        }
    }

    #[test]
    fn an_item_that_is_finished_early_waits_for_those_before_it() {
        let conveyor = Conveyor::new(Load::default());
        conveyor.extend([Entry::Ordered(1, 0), Entry::Ordered(2, 0)]);
        let (first, second) = (conveyor.claim().unwrap(), conveyor.claim().unwrap());
        conveyor.finish(second.0, second.1);
        conveyor.wait_for_item(Duration::ZERO);
        assert_eq!(conveyor.try_take(), None);
        conveyor.finish(first.0, first.1);
        assert_eq!([take(&conveyor), take(&conveyor)], [1, 2]);
    }
}
