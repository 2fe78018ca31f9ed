//! The workers that are alive, what they can do together, and how busy they are.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use headrace_proto::reads_spans;
use headrace_proto::v1::{OperatorVersion, WorkerInfo};
use headrace_table::BlockId;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::pools::{Capacity, Pools};
use crate::bulletin::Roster;
use crate::operators::{WORKER_COMMAND, covers};
use crate::recent::{Rate, plausible, ratio};
use crate::{OperatorStatus, WorkerStatus};

const NO_WORKER: &str = "the master has no worker; start one with `headrace worker --master URL`";

const WORKER_TIMEOUT: Duration = Duration::from_secs(5);
/// How many addresses of departed workers the roster holds before it begins afresh.
const MAX_DEPARTED: usize = 1024;
const IDLE_THREADS: f64 = 0.01;

pub type WorkerId = Arc<str>;

#[derive(Default)]
pub struct Fleet {
    workers: BTreeMap<WorkerId, Worker>,
    by_address: HashMap<String, WorkerId>,
    pub roster: Roster,
    pub pools: Pools,
    /// How many workers cannot find a span by its name.
    pub older: usize,
    pub threads: u64,
    pub slots: u64,
    pub result_bytes: u64,
    /// Of the time that threads worked or waited for the store, the share that they waited.
    /// None if they have hardly done either.
    pub starved_share: Option<f64>,
}

pub struct Worker {
    pub id: WorkerId,
    pub info: WorkerInfo,
    /// Its place in the roster.
    pub number: u32,
    seen: Instant,
    splits_done: u64,
    /// Summed over the splits that it has reported on.
    seconds_in_hand: f64,
    in_hand: Rate,
    busy: Rate,
    starved: Rate,
}

impl Fleet {
    /// Returns the worker that this one replaces: a new process at a known address means that the
    /// old one is dead.
    pub fn hear_from(&mut self, mut info: WorkerInfo, now: Instant) -> Option<WorkerId> {
        info.threads = info.threads.max(1);
        info.slots = info.slots.max(info.threads.saturating_add(1));
        info.result_bytes = info.result_bytes.min(1 << 44);
        info.busy_seconds = plausible(info.busy_seconds);
        info.starved_seconds = plausible(info.starved_seconds);
        self.threads += u64::from(info.threads);
        self.slots += u64::from(info.slots);
        self.result_bytes += info.result_bytes;
        self.pools.add(&info);
        self.older += usize::from(!reads_spans(info.wire_version));
        if let Some(known) = self.workers.get_mut(info.id.as_str()) {
            // Requests overtake each other.
            info.busy_seconds = info.busy_seconds.max(known.info.busy_seconds);
            info.starved_seconds = info.starved_seconds.max(known.info.starved_seconds);
            known.seen = now;
            let old = std::mem::replace(&mut known.info, info);
            self.discount(&old);
            return None;
        }
        let replaced = self.by_address.get(&info.address).cloned();
        if let Some(id) = &replaced {
            self.remove(id);
        }
        let id = WorkerId::from(info.id.as_str());
        self.by_address.insert(info.address.clone(), id.clone());
        let number = self.roster.enrol(&info.address);
        (self.workers).insert(id.clone(), Worker::new(id, info, number, now));
        replaced
    }

    pub fn remove(&mut self, id: &str) {
        if let Some(Worker { info, .. }) = self.workers.remove(id) {
            self.by_address.remove(&info.address);
            self.discount(&info);
        }
    }

    /// Begins a new roster if too many in it have departed, and says whether it did.
    pub fn renumber(&mut self) -> bool {
        let is_due = self.roster.addresses.len() > self.workers.len() + MAX_DEPARTED;
        if is_due {
            self.roster = Roster::default();
            for worker in self.workers.values_mut() {
                worker.number = self.roster.enrol(&worker.info.address);
            }
        }
        is_due
    }

    fn discount(&mut self, info: &WorkerInfo) {
        self.threads -= u64::from(info.threads);
        self.slots -= u64::from(info.slots);
        self.result_bytes -= info.result_bytes;
        self.pools.remove(info);
        self.older -= usize::from(!reads_spans(info.wire_version));
    }

    pub fn get(&self, id: &str) -> Option<&Worker> {
        self.workers.get(id)
    }

    /// Of the workers that can run a job that calls `operators`.
    pub fn capacity_for(&self, operators: &[OperatorVersion]) -> Capacity {
        match operators {
            [] => Capacity {
                workers: self.workers.len(),
                result_bytes: self.result_bytes,
            },
            _ => self.pools.capacity_for(operators),
        }
    }

    /// What to tell a trainer whose job calls `operators`, when no worker can run it.
    pub fn lack_of(&self, operators: &[OperatorVersion]) -> String {
        match self.pools.shortage_of(operators) {
            Some(shortage) => format!("{shortage}; start one with `{WORKER_COMMAND}`"),
            None => NO_WORKER.to_owned(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.workers.is_empty()
    }

    pub fn silent(&self, now: Instant) -> Vec<WorkerId> {
        let workers = self.workers.values();
        let silent = workers.filter(|worker| now - worker.seen > WORKER_TIMEOUT);
        silent.map(|worker| worker.id.clone()).collect()
    }

    /// The same worker for every rank that asks, so that a lost result is computed once.
    pub fn pick(
        &self,
        block: BlockId,
        operators: &[OperatorVersion],
        avoid: &[String],
    ) -> Option<&Worker> {
        let able = (self.workers.values()).filter(|worker| worker.has(operators));
        able.max_by_key(|Worker { info, .. }| {
            let affinity = xxh3_64_with_seed(info.address.as_bytes(), block.0);
            (!avoid.contains(&info.address), affinity)
        })
    }

    pub fn count_split(&mut self, id: &str, in_hand: Duration) {
        if let Some(worker) = self.workers.get_mut(id) {
            worker.splits_done += 1;
            worker.seconds_in_hand += in_hand.as_secs_f64();
        }
    }

    /// Brings the loads up to date, `elapsed` after the last time.
    pub fn measure(&mut self, elapsed: Duration) {
        let (mut busy, mut starved) = (0.0, 0.0);
        for worker in self.workers.values_mut() {
            worker.in_hand.observe(worker.seconds_in_hand, elapsed);
            worker.busy.observe(worker.info.busy_seconds, elapsed);
            worker.starved.observe(worker.info.starved_seconds, elapsed);
            busy += worker.busy.per_second();
            starved += worker.starved.per_second();
        }
        self.starved_share = (starved + busy > IDLE_THREADS).then(|| starved / (starved + busy));
    }

    /// How many workers `count`, and the mean of their loads.
    pub fn load(&self, count: impl Fn(&Worker) -> bool) -> (u32, f64) {
        let counted = self.workers.values().filter(|worker| count(worker));
        let loads = Vec::from_iter(counted.map(Worker::load));
        let mean = ratio(loads.iter().sum(), loads.len() as f64);
        (loads.len() as u32, mean)
    }

    pub fn statuses(&self) -> Vec<WorkerStatus> {
        let status = |worker: &Worker| WorkerStatus {
            address: Some(worker.info.address.clone()).filter(|address| !address.is_empty()),
            threads: worker.info.threads,
            load: worker.load(),
            splits_done: worker.splits_done,
            operators: OperatorStatus::of(&worker.info.operators),
        };
        let mut statuses: Vec<_> = self.workers.values().map(status).collect();
        statuses.sort_by(|a, b| a.address.cmp(&b.address));
        statuses
    }
}

impl Worker {
    fn new(id: WorkerId, info: WorkerInfo, number: u32, now: Instant) -> Self {
        Self {
            id,
            info,
            number,
            seen: now,
            splits_done: 0,
            seconds_in_hand: 0.0,
            in_hand: Rate::default(),
            busy: Rate::default(),
            starved: Rate::default(),
        }
    }

    pub fn has(&self, operators: &[OperatorVersion]) -> bool {
        covers(&self.info.operators, operators)
    }

    /// A worker is full when its threads are, or when the store's latency has filled its slots.
    fn load(&self) -> f64 {
        let threads = self.busy.per_second() / f64::from(self.info.threads);
        let slots = self.in_hand.per_second() / f64::from(self.info.slots);
        threads.max(slots).min(1.0)
    }
}
