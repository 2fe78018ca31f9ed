//! Decides which worker computes which block. Pure: it is given the time, and does no I/O.
//!
//! - A split is computed only while some reader wants it, so a stalled job costs nothing.
//! - Jobs take turns, and within a job the earliest block goes first.
//! - A lease is a hint, not a lock. A split's result is the same wherever it is computed, so running
//!   one twice is harmless and the first report wins.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Bound::{Excluded, Unbounded};
use std::time::{Duration, Instant};

use bytes::Bytes;
use headrace_proto::v1::report_request::Outcome;
use headrace_proto::v1::{JobSpec, RowCounts, WorkerInfo};
use headrace_table::{BlockId, MAX_BLOCK_BYTES};
use xxhash_rust::xxh3::xxh3_64_with_seed;

const WORKER_TIMEOUT: Duration = Duration::from_secs(5);
const READER_TIMEOUT: Duration = Duration::from_secs(60);
/// After this, a split is offered to anyone, even the worker that holds it.
const LEASE_TIMEOUT: Duration = Duration::from_secs(10);
/// A split is run a second time once it has taken this many times the usual, and at least the floor.
const STRAGGLER_FACTOR: u32 = 8;
const STRAGGLER_FLOOR: Duration = Duration::from_secs(1);
const PAUSE_AFTER_INTERRUPTION: Duration = Duration::from_millis(500);
/// Tiny results are counted as this large, which bounds how many are remembered.
const SMALLEST_RESULT_BYTES: u64 = 64 << 10;

#[derive(Default)]
pub struct Scheduler {
    workers: BTreeMap<String, Worker>,
    /// By the digest of the job.
    streams: BTreeMap<Bytes, Stream>,
    last_served: Bytes,
}

/// A block that a reader wants.
#[derive(Clone, Debug)]
pub struct Wanted {
    pub id: BlockId,
    pub bytes: u64,
    pub block_json: String,
}

#[derive(Debug, PartialEq)]
pub enum SplitState {
    Done {
        counts: RowCounts,
        address: String,
    },
    /// With the cause, if it is more than the work itself.
    Waiting(Option<String>),
    /// On every worker.
    Failed(String),
}

struct Worker {
    info: WorkerInfo,
    seen: Instant,
}

struct Stream {
    job: JobSpec,
    readers: BTreeMap<String, Reader>,
    pending: BTreeMap<BlockId, Pending>,
    done: BTreeMap<BlockId, Done>,
    /// The blocks in `done` and their sizes, oldest first.
    finished: VecDeque<(BlockId, u64)>,
    finished_bytes: u64,
    usual_duration: Duration,
}

struct Reader {
    blocks: Vec<BlockId>,
    seen: Instant,
}

struct Pending {
    block: Wanted,
    first_leased: Option<Instant>,
    /// When each worker took it.
    leases: BTreeMap<String, Instant>,
    /// Why each worker gave it up.
    failures: BTreeMap<String, String>,
    interruption: Option<(Instant, String)>,
}

struct Done {
    counts: RowCounts,
    worker_id: String,
}

impl Scheduler {
    pub fn hear_from_worker(&mut self, info: WorkerInfo, now: Instant) {
        if !self.workers.contains_key(&info.id) {
            // A new process at a known address means that the old one is dead.
            let mut workers = self.workers();
            let replaced = workers.find(|old| old.address == info.address);
            let replaced = replaced.map(|old| old.id.clone());
            drop(workers);
            if let Some(id) = replaced {
                self.remove_worker(&id);
            }
        }
        self.workers
            .insert(info.id.clone(), Worker { info, seen: now });
    }

    pub fn remove_worker(&mut self, id: &str) {
        self.workers.remove(id);
        for split in self
            .streams
            .values_mut()
            .flat_map(|stream| stream.pending.values_mut())
        {
            split.leases.remove(id);
            split.failures.remove(id);
        }
    }

    pub fn workers(&self) -> impl Iterator<Item = &WorkerInfo> {
        self.workers.values().map(|worker| &worker.info)
    }

    /// How far ahead of a reader to work: enough to keep every thread busy, but not so far that
    /// results are evicted before they are fetched.
    pub fn lookahead_bytes(&self) -> u64 {
        let threads: u64 = self.workers().map(|info| u64::from(info.threads)).sum();
        let to_keep_busy = (threads + 1).saturating_mul(MAX_BLOCK_BYTES as u64);
        to_keep_busy.min(self.result_bytes_per_stream() / 2)
    }

    fn result_bytes_per_stream(&self) -> u64 {
        let sizes = self.workers().map(|info| info.result_bytes);
        sizes.fold(0, u64::saturating_add) / self.streams.len().max(1) as u64
    }

    /// Replaces what `reader` wants with `blocks`, which ascend. One that has failed is tried again
    /// for a reader that is new to it, since the cause may have been mended.
    pub fn want(&mut self, reader: &str, job: &JobSpec, blocks: &[Wanted], now: Instant) {
        let stream = self.streams.entry(job.digest.clone());
        let stream = stream.or_insert_with(|| Stream::new(job.clone()));
        for block in blocks
            .iter()
            .filter(|block| !stream.done.contains_key(&block.id))
        {
            let split = stream.pending.entry(block.id);
            let split = split.or_insert_with(|| Pending::new(block.clone()));
            if !stream
                .readers
                .get(reader)
                .is_some_and(|known| known.wants(block.id))
            {
                split.failures.clear();
            }
        }
        let blocks = blocks.iter().map(|block| block.id).collect();
        stream
            .readers
            .insert(reader.to_owned(), Reader { blocks, seen: now });
    }

    pub fn remove_reader(&mut self, reader: &str) {
        for stream in self.streams.values_mut() {
            stream.readers.remove(reader);
        }
        self.forget_unwanted();
    }

    /// Drops workers and readers that have gone quiet.
    pub fn expire(&mut self, now: Instant) {
        let silent = self
            .workers
            .iter()
            .filter(|(_, worker)| now - worker.seen > WORKER_TIMEOUT);
        for id in silent.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            tracing::warn!("worker {id} has gone quiet; its splits go to others");
            self.remove_worker(&id);
        }
        for stream in self.streams.values_mut() {
            stream
                .readers
                .retain(|_, reader| now - reader.seen <= READER_TIMEOUT);
        }
        self.forget_unwanted();
    }

    fn forget_unwanted(&mut self) {
        self.streams.retain(|_, stream| {
            stream
                .pending
                .retain(|&id, _| is_wanted(&stream.readers, id));
            !stream.readers.is_empty()
        });
    }

    /// The next split for `worker_id`, from the job whose turn it is.
    pub fn lease(&mut self, worker_id: &str, now: Instant) -> Option<(JobSpec, Wanted)> {
        self.workers.get(worker_id)?;
        let after = self
            .streams
            .range::<Bytes, _>((Excluded(&self.last_served), Unbounded));
        let mut in_turn = after.chain(self.streams.range::<Bytes, _>(..=&self.last_served));
        let (digest, id) = in_turn.find_map(|(digest, stream)| {
            let straggling = (stream.usual_duration * STRAGGLER_FACTOR).max(STRAGGLER_FLOOR);
            let mut splits = stream.pending.values();
            let split = splits.find(|split| split.is_on_offer(worker_id, straggling, now))?;
            Some((digest.clone(), split.block.id))
        })?;
        let stream = self.streams.get_mut(&digest)?;
        let split = stream.pending.get_mut(&id)?;
        split.leases.insert(worker_id.to_owned(), now);
        split.first_leased.get_or_insert(now);
        self.last_served = digest;
        Some((stream.job.clone(), split.block.clone()))
    }

    pub fn report(
        &mut self,
        worker_id: &str,
        digest: &[u8],
        id: BlockId,
        outcome: Outcome,
        now: Instant,
    ) {
        let room = self.result_bytes_per_stream();
        let Some(stream) = self.streams.get_mut(digest) else {
            return;
        };
        let Some(split) = stream.pending.get_mut(&id) else {
            return;
        };
        let leased = split.leases.remove(worker_id);
        match outcome {
            Outcome::Failed(cause) => _ = split.failures.insert(worker_id.to_owned(), cause),
            Outcome::Interrupted(cause) => split.interruption = Some((now, cause)),
            Outcome::Done(counts) => {
                if let Some(leased) = leased {
                    let took = (now - leased).min(LEASE_TIMEOUT);
                    stream.usual_duration = (stream.usual_duration * 7 + took) / 8;
                }
                let bytes = split.block.bytes.max(SMALLEST_RESULT_BYTES);
                let worker_id = worker_id.to_owned();
                stream.finish(id, bytes, Done { counts, worker_id }, room);
            }
        }
    }

    pub fn state_of(&self, digest: &[u8], id: BlockId, now: Instant) -> SplitState {
        if self.workers.is_empty() {
            return SplitState::Waiting(Some(NO_WORKER.to_owned()));
        }
        let Some(stream) = self.streams.get(digest) else {
            return SplitState::Waiting(None);
        };
        if let Some(done) = stream.done.get(&id) {
            let holder = self.workers.get(&done.worker_id).map(|worker| &worker.info);
            let holder = holder.or_else(|| self.pick_worker(id, &[]));
            let address = holder.map(|info| info.address.clone()).unwrap_or_default();
            return SplitState::Done {
                counts: done.counts,
                address,
            };
        }
        let Some(split) = stream.pending.get(&id) else {
            return SplitState::Waiting(None);
        };
        let has_failed_everywhere = self
            .workers
            .keys()
            .all(|id| split.failures.contains_key(id));
        match split.failures.values().next() {
            Some(cause) if has_failed_everywhere => SplitState::Failed(cause.clone()),
            _ => SplitState::Waiting(split.obstacle(now)),
        }
    }

    /// The same worker for every rank that asks, so that a lost result is computed once.
    pub fn pick_worker(&self, id: BlockId, avoid: &[String]) -> Option<&WorkerInfo> {
        self.workers().max_by_key(|info| {
            let affinity = xxh3_64_with_seed(info.address.as_bytes(), id.0);
            (!avoid.contains(&info.address), affinity)
        })
    }
}

pub const NO_WORKER: &str =
    "the master has no worker; start one with `headrace worker --master URL`";

fn is_wanted(readers: &BTreeMap<String, Reader>, id: BlockId) -> bool {
    readers.values().any(|reader| reader.wants(id))
}

impl Reader {
    fn wants(&self, id: BlockId) -> bool {
        self.blocks.binary_search(&id).is_ok()
    }
}

impl Stream {
    fn new(job: JobSpec) -> Self {
        Self {
            job,
            readers: BTreeMap::new(),
            pending: BTreeMap::new(),
            done: BTreeMap::new(),
            finished: VecDeque::new(),
            finished_bytes: 0,
            usual_duration: Duration::ZERO,
        }
    }

    /// Records a result, and forgets those that workers will have evicted by now.
    fn finish(&mut self, id: BlockId, bytes: u64, done: Done, room: u64) {
        self.pending.remove(&id);
        self.done.insert(id, done);
        self.finished.push_back((id, bytes));
        self.finished_bytes += bytes;
        while self.finished_bytes > room {
            let mut finished = self.finished.iter();
            let oldest = finished.position(|&(id, _)| !is_wanted(&self.readers, id));
            let Some((id, bytes)) = oldest.and_then(|index| self.finished.remove(index)) else {
                return;
            };
            self.done.remove(&id);
            self.finished_bytes -= bytes;
        }
    }
}

impl Pending {
    fn new(block: Wanted) -> Self {
        Self {
            block,
            first_leased: None,
            leases: BTreeMap::new(),
            failures: BTreeMap::new(),
            interruption: None,
        }
    }

    fn is_on_offer(&self, worker_id: &str, straggling: Duration, now: Instant) -> bool {
        let is_paused = |(at, _): &(Instant, String)| now - *at < PAUSE_AFTER_INTERRUPTION;
        let patience = match self.leases.contains_key(worker_id) {
            true => LEASE_TIMEOUT,
            false => straggling.min(LEASE_TIMEOUT),
        };
        !self.failures.contains_key(worker_id)
            && !self.interruption.as_ref().is_some_and(is_paused)
            && self.leases.values().all(|&leased| now - leased >= patience)
    }

    fn obstacle(&self, now: Instant) -> Option<String> {
        if let Some((_, cause)) = &self.interruption {
            return Some(format!("workers cannot read the table: {cause}"));
        }
        let is_overdue = self
            .first_leased
            .is_some_and(|leased| now - leased > LEASE_TIMEOUT);
        is_overdue.then(|| {
            format!(
                "no worker has finished block {}; see their logs",
                self.block.id
            )
        })
    }
}
