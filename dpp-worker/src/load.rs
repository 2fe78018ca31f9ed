//! Where a worker's threads spend their time, and how far it must read ahead to keep them busy.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use tokio::sync::Notify;

/// Reads vary, so more are kept under way than their mean time calls for.
const READ_AHEAD_MARGIN: f64 = 1.5;
/// How much of a running mean each split makes up.
const SMOOTHING: f64 = 0.125;

#[derive(Clone, Copy)]
pub(crate) enum SplitPhase {
    Reading,
    /// On a work thread, or waiting for one.
    Computing,
}

pub(crate) struct Load {
    meter: Mutex<Meter>,
    slots: AtomicUsize,
    /// One for each slot. Their number changes with most splits, which must not wake them all.
    calls: Vec<Notify>,
}

/// Counts a split as being in a phase, until it is dropped.
pub(crate) struct PhaseGuard(Arc<Load>, SplitPhase);

/// Pure: it is given the time.
struct Meter {
    threads: usize,
    splits: [usize; 2],
    counted_until: Instant,
    spent: ThreadTime,
    /// Mean seconds to read a split, and to compute one.
    usual: Option<(f64, f64)>,
}

/// Seconds, summed over the threads. Clones share the counts.
#[derive(Clone, Default)]
pub(crate) struct ThreadTime {
    pub busy: Counter<f64, AtomicU64>,
    /// Idle, for want of a read that is under way.
    pub starved: Counter<f64, AtomicU64>,
}

impl Load {
    pub fn new(threads: usize) -> Arc<Self> {
        let meter = Meter::new(threads, Instant::now());
        Arc::new(Self {
            slots: meter.slots().into(),
            calls: (0..most_slots(threads)).map(|_| Notify::new()).collect(),
            meter: Mutex::new(meter),
        })
    }

    pub fn enter(self: &Arc<Self>, phase: SplitPhase) -> PhaseGuard {
        self.meter.lock().count(Instant::now()).splits[phase as usize] += 1;
        PhaseGuard(self.clone(), phase)
    }

    pub fn note_split(&self, read: Duration, compute: Duration) {
        let mut meter = self.meter.lock();
        meter.note_split(read, compute);
        let wanted = meter.slots();
        let before = self.slots.swap(wanted, Ordering::AcqRel);
        let added = self.calls.iter().take(wanted).skip(before);
        added.for_each(Notify::notify_one);
    }

    /// How many splits to have in hand.
    pub fn slots(&self) -> usize {
        self.slots.load(Ordering::Acquire)
    }

    /// Waits until that is more than `slot`.
    pub async fn wants(&self, slot: usize) {
        while slot >= self.slots() {
            self.calls[slot].notified().await;
        }
    }

    pub fn thread_time(&self) -> ThreadTime {
        self.meter.lock().count(Instant::now()).spent.clone()
    }
}

impl Drop for PhaseGuard {
    fn drop(&mut self) {
        self.0.meter.lock().count(Instant::now()).splits[self.1 as usize] -= 1;
    }
}

pub(crate) fn most_slots(threads: usize) -> usize {
    16 * threads + 16
}

impl Meter {
    fn new(threads: usize, now: Instant) -> Self {
        Self {
            threads,
            splits: [0; 2],
            counted_until: now,
            spent: ThreadTime::default(),
            usual: None,
        }
    }

    fn count(&mut self, now: Instant) -> &mut Self {
        let since = std::mem::replace(&mut self.counted_until, now);
        let seconds = now.saturating_duration_since(since).as_secs_f64();
        let busy = self.splits[SplitPhase::Computing as usize].min(self.threads);
        let starved = self.splits[SplitPhase::Reading as usize].min(self.threads - busy);
        self.spent.busy.inc_by(busy as f64 * seconds);
        self.spent.starved.inc_by(starved as f64 * seconds);
        self
    }

    fn note_split(&mut self, read: Duration, compute: Duration) {
        let (read, compute) = (read.as_secs_f64(), compute.as_secs_f64());
        let (usual_read, usual_compute) = self.usual.get_or_insert((read, compute));
        *usual_read += SMOOTHING * (read - *usual_read);
        *usual_compute += SMOOTHING * (compute - *usual_compute);
    }

    /// A split for each thread, and by Little's law as many as they finish while one is read. More
    /// would only keep splits from other workers.
    fn slots(&self) -> usize {
        let (read, compute) = self.usual.unwrap_or_default();
        let ahead = READ_AHEAD_MARGIN * self.threads as f64 * read / compute.max(1e-6);
        // Threads often finish together, and none should then wait for a lease and a read.
        let least_ahead = self.threads.div_ceil(2);
        let most_ahead = most_slots(self.threads) - self.threads;
        self.threads + (ahead.ceil() as usize).clamp(least_ahead, most_ahead)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_are_starved_only_while_idle_with_a_read_under_way() {
        let start = Instant::now();
        let mut meter = Meter::new(4, start);
        for (second, splits) in (1..).zip([[0, 0], [1, 0], [9, 1], [9, 7]]) {
            meter.splits = splits;
            meter.count(start + Duration::from_secs(second));
        }
        assert_eq!(
            (meter.spent.busy.get(), meter.spent.starved.get()),
            (5.0, 4.0)
        );
    }

    #[test]
    fn reading_ahead_follows_the_stores_delay() {
        let mut meter = Meter::new(2, Instant::now());
        for (read_ms, slots) in [(1, 3), (45, 11), (5000, 48), (1, 3)] {
            for _ in 0..200 {
                meter.note_split(Duration::from_millis(read_ms), Duration::from_millis(16));
            }
            assert_eq!(meter.slots(), slots, "{read_ms} ms");
        }
    }
}
