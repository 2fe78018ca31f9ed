//! Where the trainer's time goes: to its own work, or to waiting, and then for what.
//!
//! The pipeline overlaps its phases, so their own timings say little. What counts is the phase that
//! the next batch is held up in, and only for as long as the trainer is waiting for it.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use headrace_proto::v1::TimeSpent;
use parking_lot::Mutex;
use serde::Serialize;

/// What "recent" means.
const WINDOW: Duration = Duration::from_secs(10);
const SAMPLE_INTERVAL: Duration = Duration::from_millis(500);
/// A trainer that waits for less of its time than this is the bottleneck itself.
const NEGLIGIBLE_SHARE: f64 = 0.05;

/// What holds a trainer back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Bottleneck {
    /// Its own work, and putting together the batches of remote workers.
    Trainer,
    NoNewData,
    Storage,
    WorkerCpu,
    Network,
}

use Bottleneck::*;

const WAITS: [Bottleneck; 4] = [NoNewData, Storage, WorkerCpu, Network];

/// How a trainer's time has gone, since it first asked for a step.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Stalls {
    /// Time spent waiting for steps, including a wait that is still going on.
    pub waited_seconds: f64,
    /// Of the last 10 seconds, the share spent waiting for anything outside the trainer.
    pub stall_share: f64,
    /// Over the same 10 seconds. None until a step has been asked for.
    pub bottleneck: Option<Bottleneck>,
    pub seconds_by_cause: BTreeMap<Bottleneck, f64>,
}

/// Reads a loader's [`Stalls`], even while another task waits in `next`.
#[derive(Clone)]
pub struct StallMeter(pub(super) Arc<Mutex<Stopwatch>>);

impl StallMeter {
    pub(super) fn new() -> Self {
        Self(Arc::new(Stopwatch::new(Instant::now()).into()))
    }

    pub fn read(&self) -> Stalls {
        self.0.lock().read(Instant::now())
    }

    pub(super) fn time_spent(&self) -> TimeSpent {
        let seconds = self.read().seconds_by_cause;
        TimeSpent {
            trainer: seconds[&Trainer],
            no_new_data: seconds[&NoNewData],
            storage: seconds[&Storage],
            worker_cpu: seconds[&WorkerCpu],
            network: seconds[&Network],
        }
    }

    /// Reads the clock only on a change, since this is called for every step.
    pub(super) fn trainer_is(&self, activity: Activity) {
        let mut stopwatch = self.0.lock();
        if stopwatch.activity != activity {
            stopwatch.trainer_is(activity, Instant::now());
        }
    }

    pub(super) fn next_batch_awaits(&self, phase: LoaderPhase) {
        self.0.lock().next_batch_awaits(phase, Instant::now());
    }

    /// While any such guard lives, the next batch awaits assembly, whatever later ones await.
    pub(super) fn assembling(&self) -> Assembling {
        self.count_assembling(1);
        Assembling(self.clone())
    }

    fn count_assembling(&self, change: i32) {
        let mut stopwatch = self.0.lock();
        stopwatch.settle(Instant::now());
        stopwatch.assembling += change;
    }

    pub(super) fn blame(&self, phase: LoaderPhase, causes: Causes) {
        self.0.lock().blame(phase, causes, Instant::now());
    }

    /// For an obstacle, which holds up whichever phase has met it.
    pub(super) fn blame_all(&self, cause: Bottleneck) {
        for phase in [LoaderPhase::Plan, LoaderPhase::Fetch] {
            self.blame(phase, cause.into());
        }
    }
}

pub struct Assembling(StallMeter);

impl Drop for Assembling {
    fn drop(&mut self) {
        self.0.count_assembling(-1);
    }
}

/// A number for each cause: seconds, or shares that add up to one.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Causes([f64; 5]);

impl Causes {
    /// Shares in proportion to `weights`. The first cause takes all if none has any weight.
    pub fn weighed(weights: &[(Bottleneck, f64)]) -> Self {
        let usable = |&&(_, weight): &&(_, f64)| weight > 0.0 && weight.is_finite();
        let total: f64 = weights
            .iter()
            .filter(usable)
            .map(|(_, weight)| weight)
            .sum();
        if total == 0.0 {
            return weights[0].0.into();
        }
        let mut shares = Self::default();
        for &(cause, weight) in weights.iter().filter(usable) {
            shares.0[cause as usize] += weight / total;
        }
        shares
    }

    /// Of `seconds`, the network took `round_trip`, and workers the rest.
    pub fn of_workers(seconds: f64, round_trip: f64, storage_share: f64) -> Self {
        let at_workers = seconds - round_trip;
        Self::weighed(&[
            (WorkerCpu, at_workers.max(0.0) * (1.0 - storage_share)),
            (Storage, at_workers.max(0.0) * storage_share),
            (Network, round_trip),
        ])
    }
}

impl From<Bottleneck> for Causes {
    fn from(cause: Bottleneck) -> Self {
        let mut shares = Self::default();
        shares.0[cause as usize] = 1.0;
        shares
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Activity {
    /// Before the run's first step, and after its last.
    Absent,
    Training,
    Waiting,
}

#[derive(Clone, Copy)]
pub enum LoaderPhase {
    Plan,
    Fetch,
    Assembly,
}

/// Pure: it is given the time.
pub struct Stopwatch {
    activity: Activity,
    phase: LoaderPhase,
    /// How many prefetches are being made into batches.
    assembling: i32,
    /// By phase: what a wait on it is put down to.
    suspects: [Causes; 3],
    /// `spent` and `waited` are complete up to this time.
    since: Instant,
    spent: Causes,
    waited: f64,
    /// Earlier values of `spent`, back to the start of the window.
    samples: VecDeque<Causes>,
}

impl Stopwatch {
    fn new(now: Instant) -> Self {
        Self {
            activity: Activity::Absent,
            phase: LoaderPhase::Plan,
            assembling: 0,
            suspects: [WorkerCpu, WorkerCpu, Trainer].map(Causes::from),
            since: now,
            spent: Causes::default(),
            waited: 0.0,
            samples: [Causes::default()].into(),
        }
    }

    fn trainer_is(&mut self, activity: Activity, now: Instant) {
        self.settle(now);
        self.activity = activity;
    }

    fn next_batch_awaits(&mut self, phase: LoaderPhase, now: Instant) {
        self.settle(now);
        self.phase = phase;
    }

    /// Applies to the wait on `phase` that has just gone by, and to those that follow.
    fn blame(&mut self, phase: LoaderPhase, causes: Causes, now: Instant) {
        self.suspects[phase as usize] = causes;
        if self.phase as usize == phase as usize {
            self.settle(now);
        }
    }

    fn settle(&mut self, now: Instant) {
        let seconds = now.duration_since(self.since).as_secs_f64();
        self.since = now;
        let causes = match self.activity {
            Activity::Absent => return,
            Activity::Training => Trainer.into(),
            Activity::Waiting => {
                self.waited += seconds;
                match self.assembling {
                    0 => self.suspects[self.phase as usize],
                    _ => self.suspects[LoaderPhase::Assembly as usize],
                }
            }
        };
        for (spent, share) in self.spent.0.iter_mut().zip(causes.0) {
            *spent += seconds * share;
        }
    }

    fn read(&mut self, now: Instant) -> Stalls {
        self.settle(now);
        self.take_sample();
        let recent = |cause| self.spent.0[cause as usize] - self.samples[0].0[cause as usize];
        let stalled: f64 = WAITS.into_iter().map(recent).sum();
        let elapsed = stalled + recent(Trainer);
        let stall_share = if elapsed > 0.0 {
            stalled / elapsed
        } else {
            0.0
        };
        let bottleneck = match stall_share < NEGLIGIBLE_SHARE {
            true => Some(Trainer).filter(|_| elapsed > 0.0),
            false => (WAITS.into_iter()).max_by(|&a, &b| recent(a).total_cmp(&recent(b))),
        };
        Stalls {
            waited_seconds: self.waited,
            stall_share,
            bottleneck,
            seconds_by_cause: (WAITS.into_iter().chain([Trainer]))
                .map(|cause| (cause, self.spent.0[cause as usize]))
                .collect(),
        }
    }

    /// Ages go by time spent, not by the clock, so the figures stay as they were when a run ends.
    fn take_sample(&mut self) {
        let total = |spent: &Causes| spent.0.iter().sum::<f64>();
        let (spent, samples) = (self.spent, &mut self.samples);
        let is_older =
            |sample: &Causes, age: Duration| total(&spent) - total(sample) >= age.as_secs_f64();
        while samples.get(1).is_some_and(|next| is_older(next, WINDOW)) {
            samples.pop_front();
        }
        if samples
            .back()
            .is_some_and(|last| is_older(last, SAMPLE_INTERVAL))
        {
            samples.push_back(spent);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn clock() -> impl Fn(f64) -> Instant {
        let start = Instant::now();
        move |seconds| start + Duration::from_secs_f64(seconds)
    }

    #[test]
    fn only_time_that_the_trainer_waits_is_blamed_on_a_stage() {
        let at = clock();
        let mut stopwatch = Stopwatch::new(at(0.0));
        assert_eq!(stopwatch.read(at(5.0)).bottleneck, None);
        stopwatch.trainer_is(Activity::Training, at(5.0));
        stopwatch.trainer_is(Activity::Waiting, at(6.0));
        stopwatch.blame(LoaderPhase::Fetch, Network.into(), at(7.0));
        stopwatch.blame(
            LoaderPhase::Plan,
            Causes::of_workers(5.0, 1.0, 0.75),
            at(11.0),
        );
        stopwatch.next_batch_awaits(LoaderPhase::Fetch, at(11.0));
        stopwatch.next_batch_awaits(LoaderPhase::Assembly, at(12.0));
        stopwatch.trainer_is(Activity::Absent, at(13.0));

        let stalls = stopwatch.read(at(100.0));
        let seconds = Vec::from_iter(stalls.seconds_by_cause.into_values().map(f64::round));
        assert_eq!(seconds, [2.0, 0.0, 3.0, 1.0, 2.0]);
        assert_eq!(stalls.waited_seconds, 7.0);
        assert_eq!(stalls.bottleneck, Some(Storage));
        assert!((stalls.stall_share - 0.75).abs() < 1e-9);
    }

    #[test]
    fn the_bottleneck_follows_the_last_ten_seconds() {
        let at = clock();
        let mut stopwatch = Stopwatch::new(at(0.0));
        stopwatch.blame(LoaderPhase::Plan, NoNewData.into(), at(0.0));
        stopwatch.trainer_is(Activity::Waiting, at(0.0));
        assert_eq!(stopwatch.read(at(100.0)).bottleneck, Some(NoNewData));
        stopwatch.trainer_is(Activity::Training, at(100.0));
        let named = (101..=111).map(|second| stopwatch.read(at(second.into())).bottleneck);
        let named: Vec<_> = named.flatten().collect();
        assert_eq!((named[0], named[10]), (NoNewData, Trainer));
        assert!(stopwatch.samples.len() <= 12);
    }

    #[test]
    fn figures_from_outside_cannot_spoil_the_shares() {
        let weights = [(Storage, f64::NAN), (Network, -1.0), (WorkerCpu, 2.0)];
        assert_eq!(Causes::weighed(&weights), WorkerCpu.into());
        assert_eq!(Causes::weighed(&weights[..2]), Storage.into());
    }
}
