//! A split that has no result yet: who is trying it, and how earlier tries ended.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use headrace_table::BlockId;

use super::fleet::WorkerId;

/// After this, a split is offered to anyone, even the worker that holds it.
pub const LEASE_TIMEOUT: Duration = Duration::from_secs(10);
const PAUSE_AFTER_INTERRUPTION: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Pending {
    pub turn: u64,
    pub is_urgent: bool,
    pub first_leased: Option<Instant>,
    /// When each worker took it.
    pub leases: BTreeMap<WorkerId, Instant>,
    /// Why each worker gave it up.
    pub failures: BTreeMap<WorkerId, SplitFailure>,
    pub interruption: Option<(Instant, String)>,
}

pub struct SplitFailure {
    pub cause: String,
    pub panicked: bool,
}

/// Why a split is not ready, when the cause is more than the work itself.
#[derive(Debug, PartialEq)]
pub enum Obstacle {
    Store(String),
    Workers(String),
    /// It has failed on every worker.
    Final(String),
    /// The same, because of a bug in Headrace.
    Panicked(String),
}

impl Pending {
    /// Whether no worker has had it for less than `patience`.
    pub fn needs_a_worker(&self, patience: Duration, now: Instant) -> bool {
        let is_paused = |(at, _): &(Instant, String)| now - *at < PAUSE_AFTER_INTERRUPTION;
        !self.interruption.as_ref().is_some_and(is_paused)
            && self.leases.values().all(|&leased| now - leased >= patience)
    }

    pub fn suits(&self, worker: &str, now: Instant) -> bool {
        !self.failures.contains_key(worker)
            && (!self.leases.contains_key(worker) || self.needs_a_worker(LEASE_TIMEOUT, now))
    }

    pub fn obstacle(&self, id: BlockId, workers: usize, now: Instant) -> Option<Obstacle> {
        if let Some(SplitFailure { cause, panicked }) = self.failures.values().next()
            && self.failures.len() >= workers
        {
            let problem = format!("block {id} failed on every worker: {cause}");
            return Some(match panicked {
                true => Obstacle::Panicked(problem),
                false => Obstacle::Final(problem),
            });
        }
        if let Some((_, cause)) = &self.interruption {
            let problem = format!("workers cannot read the table: {cause}");
            return Some(Obstacle::Store(problem));
        }
        let overdue = self.first_leased.filter(|&at| now - at > LEASE_TIMEOUT);
        overdue.map(|_| {
            Obstacle::Workers(format!("no worker has finished block {id}; see their logs"))
        })
    }
}
