//! What is measured once a second: the rates of commits and of workers, and the workers wanted.

use std::collections::BTreeMap;
use std::time::Instant;

use headrace_table::Timestamp;

use crate::freshness::Jobs;
use crate::recent::{Rate, ratio};
use crate::scaling::{Scaler, Signals};
use crate::service::Shared;
use crate::{Bottleneck, JobState};

/// A job that waits for new or derived data for more than this share of its time has enough workers.
const KEEPING_UP: f64 = 0.05;

pub struct Trends {
    measured: Instant,
    pub committed: Rate,
    pub computed: Rate,
    pub scaler: Scaler,
}

impl Trends {
    pub fn new(now: Instant) -> Self {
        Self {
            measured: now,
            committed: Rate::default(),
            computed: Rate::default(),
            scaler: Scaler::new(now),
        }
    }

    pub fn measure(&mut self, master: &Shared) {
        let stranded = master.jobs_without_workers();
        let mut signals = demand(&master.jobs.lock(), &stranded, master.table.now());
        let now = Instant::now();
        let elapsed = now - std::mem::replace(&mut self.measured, now);
        let committed = master.table.head().next_position;
        self.committed.observe(committed.0 as f64, elapsed);
        let mut scheduler = master.scheduler.lock();
        self.computed.observe(scheduler.rows_done as f64, elapsed);
        scheduler.fleet.measure(elapsed);
        (signals.workers, signals.load) = scheduler.useful_load();
        self.scaler.observe(signals, now);
    }
}

/// The trainers' side of the scaler's signals. More of the same workers would not end the wait of a
/// job that is `stranded` for lack of an operator, so that counts for nothing.
fn demand(jobs: &Jobs, stranded: &BTreeMap<String, String>, now: Timestamp) -> Signals {
    let (mut signals, mut count) = (Signals::default(), 0.0);
    for (_, job) in (jobs.by_name.iter()).filter(|(name, _)| !stranded.contains_key(*name)) {
        let time = job.time_use(now);
        if job.state(now) != JobState::Running || time.dry_share() > KEEPING_UP {
            continue;
        }
        let (cpu_stall, fill) = (time.share(Bottleneck::WorkerCpu), job.buffer_fill(now));
        count += 1.0;
        signals.mean_cpu_stall += cpu_stall;
        signals.worst_cpu_stall = signals.worst_cpu_stall.max(cpu_stall);
        signals.worst_stall = signals.worst_stall.max(time.supply_share());
        signals.least_buffer_fill = Some(fill.min(signals.least_buffer_fill.unwrap_or(fill)));
    }
    signals.mean_cpu_stall = ratio(signals.mean_cpu_stall, count);
    signals
}
