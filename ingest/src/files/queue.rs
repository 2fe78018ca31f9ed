//! Lets later files be read while the current one is delivered, as far as memory allows.
//!
//! A *parcel* is the rows of one delivery. The current file may always have two on their way, so it
//! never waits for memory that later files hold. All else must fit the budget.

use tokio::sync::watch;

const CURRENT_FILES_PARCELS: usize = 2;

pub(super) struct Queue(watch::Sender<State>);

struct State {
    /// The file that is being delivered.
    current: usize,
    /// Files take their first memory in order, so that the nearest get it.
    next_to_begin: usize,
    /// How many each file has on their way.
    parcels: Vec<usize>,
    budget: usize,
    held: usize,
    is_abandoned: bool,
}

/// One file's place in a [`Queue`].
#[derive(Clone)]
pub(super) struct Ticket {
    state: watch::Sender<State>,
    file: usize,
}

/// Memory that counts against the budget until this is dropped.
pub(super) struct Held {
    ticket: Ticket,
    bytes: usize,
    is_parcel: bool,
}

impl Queue {
    pub fn new(files: usize, budget: usize) -> Self {
        Self(watch::Sender::new(State {
            current: 0,
            next_to_begin: 0,
            parcels: vec![0; files],
            budget,
            held: 0,
            is_abandoned: false,
        }))
    }

    pub fn ticket(&self, file: usize) -> Ticket {
        let state = self.0.clone();
        Ticket { state, file }
    }

    pub fn move_to(&self, file: usize) {
        self.0.send_modify(|state| state.current = file);
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        self.0.send_modify(|state| state.is_abandoned = true);
    }
}

impl Ticket {
    /// Whether nobody wants the file any more.
    pub fn is_abandoned(&self) -> bool {
        self.state.borrow().is_abandoned
    }

    /// Waits until the file is the current one, and returns `false` if it never will be.
    pub async fn turn(&self) -> bool {
        let is_decided = |state: &State| state.current >= self.file || state.is_abandoned;
        _ = self.state.subscribe().wait_for(is_decided).await;
        !self.is_abandoned()
    }

    /// Waits until every file before this one has begun or been passed.
    pub async fn next_to_begin(&self) {
        let is_next = |state: &State| state.next_to_begin.max(state.current) >= self.file;
        _ = self.state.subscribe().wait_for(is_next).await;
    }

    /// Waits for room for the file's reader and its first parcel.
    pub async fn begin(&self, reader_bytes: usize, parcel_bytes: usize) -> (Held, Held) {
        let mut parcel = self.parcel(reader_bytes + parcel_bytes).await;
        parcel.bytes = parcel_bytes;
        let reader = Held {
            ticket: self.clone(),
            bytes: reader_bytes,
            is_parcel: false,
        };
        (reader, parcel)
    }

    /// Waits for room for a parcel.
    pub async fn parcel(&self, bytes: usize) -> Held {
        let file = self.file;
        let take = |state: &mut State| {
            let is_owed = file == state.current && state.parcels[file] < CURRENT_FILES_PARCELS;
            let fits = file <= state.next_to_begin && state.held + bytes <= state.budget;
            if is_owed || fits {
                state.held += bytes;
                state.parcels[file] += 1;
                state.next_to_begin = state.next_to_begin.max(file + 1);
            }
            is_owed || fits
        };
        let mut changes = self.state.subscribe();
        while !self.state.send_if_modified(take) {
            _ = changes.changed().await;
        }
        Held {
            ticket: self.clone(),
            bytes,
            is_parcel: true,
        }
    }
}

impl Held {
    /// Records what the memory has turned out to be.
    pub fn resize(&mut self, bytes: usize) {
        let before = std::mem::replace(&mut self.bytes, bytes);
        (self.ticket.state).send_modify(|state| state.held = state.held + bytes - before);
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.ticket.state.send_modify(|state| {
            state.held -= self.bytes;
            state.parcels[self.ticket.file] -= usize::from(self.is_parcel);
        });
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn later_files_begin_in_order_and_within_the_budget() {
        let queue = Queue::new(3, 100);
        let [first, second, third] = [0, 1, 2].map(|file| queue.ticket(file));
        assert!(second.parcel(1).now_or_never().is_none());
        let _first = first.parcel(30).now_or_never().unwrap();
        assert!(third.parcel(1).now_or_never().is_none());
        assert!(second.next_to_begin().now_or_never().is_some());
        assert!(third.next_to_begin().now_or_never().is_none());

        let (reader, mut parcel) = second.begin(20, 50).now_or_never().unwrap();
        assert!(third.parcel(1).now_or_never().is_none());
        parcel.resize(10);
        assert!(third.parcel(41).now_or_never().is_none());
        drop(reader);
        assert!(third.parcel(60).now_or_never().is_some());
    }

    #[test]
    fn the_current_file_always_gets_two_parcels_and_its_turn() {
        let queue = Queue::new(3, 0);
        let [second, third] = [1, 2].map(|file| queue.ticket(file));
        assert_eq!(second.turn().now_or_never(), None);
        queue.move_to(1);
        assert_eq!(second.turn().now_or_never(), Some(true));
        let mut parcels = Vec::from_iter((0..3).map_while(|_| second.parcel(9).now_or_never()));
        assert_eq!(parcels.len(), 2);
        parcels.pop();
        assert!(second.parcel(9).now_or_never().is_some());

        drop(queue);
        assert_eq!(third.turn().now_or_never(), Some(false));
    }
}
