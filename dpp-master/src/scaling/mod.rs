//! Decides how many workers are wanted. Pure: it is given the time.
//!
//! Every figure is worked out from the workers that are there, not from the last answer, so nothing
//! winds up while an engine is slow to start them or has none to give. It grows within seconds, when
//! trainers wait for busy workers, and shrinks only after a calm minute.

#[cfg(test)]
mod simulation;

use std::time::{Duration, Instant};

/// Measurements take this long to reflect a change in the number of workers.
const SETTLING: Duration = Duration::from_secs(20);
const STALL_PATIENCE: Duration = Duration::from_secs(5);
const CALM_PATIENCE: Duration = Duration::from_secs(60);
const NEGLIGIBLE_STALL: f64 = 0.01;
/// Waits that idle workers cannot be the cause of need not keep them on.
const MINOR_STALL: f64 = 0.05;
/// Workers that are less busy than this are not what trainers wait for.
const BUSY_LOAD: f64 = 0.5;
const LOW_BUFFER: f64 = 0.5;
/// The load to aim for, as a share of the load at which trainers stall.
const TARGET_LOAD: f64 = 0.92;
/// Smaller changes, as a share of the workers, neither unsettle measurements nor are worth making.
const NEGLIGIBLE_CHANGE: f64 = 0.05;

/// Shares are of recent time. Jobs that keep up with the head are left out of them.
#[derive(Clone, Copy, Debug, Default)]
pub struct Signals {
    pub workers: u32,
    pub load: f64,
    /// Spent waiting for workers' CPUs, by the mean job and by the one that waited most.
    pub mean_cpu_stall: f64,
    pub worst_cpu_stall: f64,
    /// The most that a job waited for workers, the store and the network together.
    pub worst_stall: f64,
    /// Of the job that has least fetched ahead. None without jobs.
    pub least_buffer_fill: Option<f64>,
}

pub struct Scaler {
    wanted: u32,
    started: Instant,
    /// The load at which trainers last stalled. Workers can seldom be used to the full.
    full_load: f64,
    /// The number of workers with which they last stalled, and how many were at work on average.
    too_few: (u32, f64),
    /// The number of workers, and since when it has been about that.
    steady: (u32, Instant),
    stalled_since: Option<Instant>,
    /// Since when, and the most workers that were needed at any moment since.
    calm: Option<(Instant, u32)>,
}

impl Scaler {
    pub fn new(now: Instant) -> Self {
        Self {
            wanted: 1,
            started: now,
            full_load: 1.0,
            too_few: (0, 0.0),
            steady: (0, now),
            stalled_since: None,
            calm: None,
        }
    }

    pub fn wanted(&self) -> u32 {
        self.wanted
    }

    /// Call this about once a second.
    pub fn observe(&mut self, signals: Signals, now: Instant) {
        // A master that has just started must not undo what the last one decided.
        if now - self.started < SETTLING {
            self.wanted = self.wanted.max(signals.workers);
        }
        let change = f64::from(signals.workers.abs_diff(self.steady.0));
        if change > f64::from(self.steady.0) * NEGLIGIBLE_CHANGE {
            self.steady = (signals.workers, now);
        }
        let is_busy = signals.load >= BUSY_LOAD;
        let is_short = is_busy && signals.worst_cpu_stall > NEGLIGIBLE_STALL;
        self.stalled_since = is_short.then(|| self.stalled_since.unwrap_or(now));
        let is_draining = (signals.least_buffer_fill).is_some_and(|fill| fill < LOW_BUFFER);
        let is_calm = match is_busy {
            true => signals.worst_stall <= NEGLIGIBLE_STALL && !is_draining,
            false => signals.worst_stall <= MINOR_STALL,
        };
        let is_settled = now - self.steady.1 >= SETTLING;

        if is_settled && is_calm {
            self.shrink_if_calm_for_long(signals, now);
            return;
        }
        self.calm = None;
        if is_settled && (self.stalled_since).is_some_and(|since| now - since >= STALL_PATIENCE) {
            self.grow(signals);
        }
    }

    fn grow(&mut self, signals: Signals) {
        self.full_load += (signals.load - self.full_load) / 4.0;
        let workers = f64::from(signals.workers);
        self.too_few = (signals.workers, workers * signals.load);
        // Trainers that wait for a share s of their time would take 1 / (1 - s) times as much.
        let needed = workers / (1.0 - signals.mean_cpu_stall).max(0.01) / TARGET_LOAD;
        let needed = needed.min(workers * 2.0).max(workers + 1.0);
        self.wanted = self.wanted.max(needed as u32);
    }

    fn shrink_if_calm_for_long(&mut self, signals: Signals, now: Instant) {
        let at_work = f64::from(signals.workers) * signals.load;
        let fewest = at_work / self.full_load;
        let mut needed = (fewest.ceil().max(fewest / TARGET_LOAD) as u32).max(1);
        // A number that has failed is not tried again for the same work.
        if at_work > self.too_few.1 * TARGET_LOAD {
            needed = needed.max(self.too_few.0 + 1);
        }
        let (since, peak) = self.calm.get_or_insert((now, needed));
        *peak = needed.max(*peak);
        if now - *since < CALM_PATIENCE {
            return;
        }
        if f64::from(*peak) <= f64::from(self.wanted) * (1.0 - NEGLIGIBLE_CHANGE) {
            self.wanted = (*peak).max(self.wanted / 2);
        }
        // Where nothing follows the number, it still says how many of the workers are needed.
        self.wanted = self.wanted.max((*peak).min(signals.workers));
        self.calm = None;
    }
}
