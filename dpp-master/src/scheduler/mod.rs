//! Decides which worker computes which block. Pure: it is given the time, and does no I/O.
//!
//! - A split is computed only while some reader wants it, so a stalled job costs nothing.
//! - Jobs with one digest are one stream, and share its results. Streams get equal shares of the
//!   workers' time, but splits for a job that follows the head under an SLA go first.
//! - A lease is a hint, not a lock. A split's result is the same wherever it is computed, so running
//!   one twice is harmless and the first report wins.

mod caching;
mod demand;
mod fleet;
mod offers;
mod pending;
#[cfg(test)]
mod simulation;
mod stream;
#[cfg(test)]
mod tests;
mod usual;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use headrace_proto::v1::{BlockInfo, JobSpec, LaterRead, PlannedBlock, ReportRequest, WorkerInfo};
use headrace_table::{BlockId, MAX_BLOCK_BYTES};

use self::caching::Holders;
pub use self::demand::{Reading, Wanted};
use self::fleet::{Fleet, WorkerId};
pub use self::pending::Obstacle;
use self::stream::{Reader, Stream};

pub const NO_WORKER: &str =
    "the master has no worker; start one with `headrace worker --master URL`";

/// How many small blocks are worked on ahead of one reader, unless workers have more slots than this.
const LOOKAHEAD_BLOCKS: u64 = 256;
const MAX_LOOKAHEAD_BLOCKS: u64 = 16_384;
const MAX_BLOCKS_PER_REPLY: u64 = 1024;
/// Urgent splits get this many leases for each that others get, so neither kind can starve.
const URGENT_IN_A_ROW: u32 = 7;

#[derive(Default)]
pub struct Scheduler {
    pub fleet: Fleet,
    /// By the digest of the job.
    streams: BTreeMap<Bytes, Stream>,
    holders: Holders,
    /// The fair-share clocks, of ordinary splits and of urgent ones, which go out of turn. A stream
    /// that has been idle starts from here, with no credit saved up.
    served: [Duration; 2],
    urgent_in_a_row: u32,
    /// The table's, which rises with each erasure, amendment or rebuild.
    revision: u64,
    /// Workers for which splits have been reserved, and which have yet to be told.
    summoned: Vec<WorkerId>,
    pub splits_done: u64,
    pub rows_done: u64,
}

pub struct Lease {
    pub job: Arc<JobSpec>,
    pub block: BlockInfo,
    /// For a worker with a cache: the runs that want the split, and those that will read the block.
    pub runs: Vec<u64>,
    pub later_reads: Vec<LaterRead>,
}

/// As much of a reader's window as is ready.
#[derive(Default)]
pub struct Ready {
    /// Each with its revision.
    pub blocks: Vec<(PlannedBlock, u64)>,
    /// Whether they are all of it.
    pub is_whole: bool,
    /// What is in the way of the first block.
    pub obstacle: Option<Obstacle>,
    pub storage_share: f64,
}

impl Scheduler {
    pub fn hear_from_worker(&mut self, info: WorkerInfo, now: Instant) {
        if let Some(replaced) = self.fleet.hear_from(info, now) {
            self.remove_worker(&replaced, now);
        }
    }

    pub fn remove_worker(&mut self, id: &str, now: Instant) {
        self.fleet.remove(id);
        for stream in self.streams.values_mut() {
            stream.forget_worker(id);
            stream.review(now);
        }
    }

    /// Starts afresh, as after a restart, each job whose rows or values have changed. `revision_of`
    /// says when a job's last did. Returns whether the table's `revision` is a new one.
    pub fn follow_revisions(
        &mut self,
        revision: u64,
        revision_of: impl Fn(&JobSpec) -> u64,
    ) -> bool {
        let is_later = revision > self.revision;
        if is_later {
            let known = std::mem::replace(&mut self.revision, revision);
            (self.streams).retain(|_, stream| revision_of(&stream.job) <= known);
        }
        is_later
    }

    pub fn revision(&self) -> u64 {
        self.revision
    }

    /// Makes the reader's window begin at `from`. Returns the block that follows the window, and
    /// about how many more would fit.
    pub fn move_reader(
        &mut self,
        reading: &Reading,
        from: BlockId,
        now: Instant,
    ) -> (BlockId, u64) {
        let stream = self.streams.entry(reading.job.digest.clone());
        let stream = stream.or_insert_with(|| Stream::new(reading.job.clone()));
        stream.move_reader(reading, from, now);
        let stream = &self.streams[&reading.job.digest];
        let reader = &stream.readers[reading.id];
        (reader.window.end, self.room_in_window(stream, reader))
    }

    /// Adds `block` to the reader's window, if it comes next and there is room. Says whether it did.
    pub fn extend(
        &mut self,
        reading: &Reading,
        block: Wanted,
        describe: impl FnOnce() -> BlockInfo,
        now: Instant,
    ) -> bool {
        let fits = self.reader(reading).is_some_and(|(stream, reader)| {
            reader.window.end == block.id && self.room_in_window(stream, reader) > 0
        });
        if fits
            && let Some(stream) = self.streams.get_mut(&reading.job.digest)
            && stream.extend(reading.id, block, describe)
            && let Some(holder) = self.holders.of(block.id)
            && self.fleet.get(holder).is_some()
            && stream.reserve(block.id, holder, now)
        {
            self.summoned.push(holder.clone());
        }
        fits
    }

    fn reader(&self, reading: &Reading) -> Option<(&Stream, &Reader)> {
        let stream = self.streams.get(&reading.job.digest)?;
        Some((stream, stream.readers.get(reading.id)?))
    }

    /// A window should keep every slot and thread busy, but not be so long that results are evicted
    /// before they are fetched. Blocks to come are taken to be like those in it.
    fn room_in_window(&self, stream: &Stream, reader: &Reader) -> u64 {
        let blocks = reader.window.end.0 - reader.window.start.0;
        let Some(block_bytes) = reader.bytes.max(1).checked_div(blocks) else {
            return 1;
        };
        let for_threads = (self.fleet.threads + 1).saturating_mul(MAX_BLOCK_BYTES as u64);
        let for_threads = (for_threads / block_bytes.max(1)).min(LOOKAHEAD_BLOCKS);
        // Splits end out of order, and a window moves only when its first has.
        let to_keep_busy = for_threads.max(self.fleet.slots * 2);
        let in_memory = self.room() / 2 / stream.usual.result_bytes_of(block_bytes).max(1);
        (to_keep_busy.min(in_memory).min(MAX_LOOKAHEAD_BLOCKS)).saturating_sub(blocks)
    }

    /// A reply's blocks leave the window, which is then filled, while their results still wait to be
    /// fetched. So they must be few, or they would push out what trailing ranks and jobs need.
    fn blocks_per_reply(&self, stream: &Stream, window: &Range<BlockId>) -> usize {
        let first = stream.splits.get(&window.start);
        let each = first.map_or(0, |split| stream.usual.result_bytes_of(split.block.bytes));
        (self.room() / 8 / each.max(1)).clamp(1, MAX_BLOCKS_PER_REPLY) as usize
    }

    /// The workers' memory for each stream's results.
    fn room(&self) -> u64 {
        self.fleet.result_bytes / self.streams.len().max(1) as u64
    }

    pub fn remove_reader(&mut self, reader: &str) {
        self.streams.retain(|_, stream| {
            stream.remove_reader(reader);
            !stream.readers.is_empty()
        });
    }

    /// Drops workers and readers that have gone quiet, and offers overdue splits again.
    pub fn review(&mut self, now: Instant) {
        for id in self.fleet.silent(now) {
            tracing::warn!("worker {id} has gone quiet; its splits go to others");
            self.fleet.remove(&id);
            (self.streams.values_mut()).for_each(|stream| stream.forget_worker(&id));
        }
        self.streams.retain(|_, stream| {
            stream.review(now);
            !stream.readers.is_empty()
        });
        let readers = self.streams.values().flat_map(|s| s.readers.values());
        if let Some(hindmost) = readers.map(|reader| reader.window.start).min() {
            self.holders.forget_before(hindmost);
        }
    }

    /// Whether a split is waiting that is not reserved.
    pub fn has_offers(&self) -> bool {
        (self.streams.values()).any(|stream| stream.offers.has_any_for_all())
    }

    pub fn take_summoned(&mut self) -> Vec<WorkerId> {
        std::mem::take(&mut self.summoned)
    }

    /// The splits that are wanted and have no result yet.
    pub fn backlog(&self) -> u64 {
        let streams = self.streams.values();
        streams.map(|stream| stream.pending.len() as u64).sum()
    }

    pub fn lease(&mut self, worker_id: &str, now: Instant) -> Option<Lease> {
        let worker = self.fleet.get(worker_id)?;
        let (worker, has_cache) = (worker.id.clone(), worker.info.cache_bytes > 0);
        let urgent_first = self.urgent_in_a_row < URGENT_IN_A_ROW;
        let (is_urgent, digest, block) = [urgent_first, !urgent_first]
            .into_iter()
            .find_map(|is_urgent| self.least_served(&worker, is_urgent, now))?;
        self.urgent_in_a_row = match is_urgent {
            true => self.urgent_in_a_row.saturating_add(1),
            false => 0,
        };
        let stream = self.streams.get_mut(&digest)?;
        stream.lease(block, &worker, now);
        let clock = usize::from(is_urgent);
        self.served[clock] = self.served[clock].max(stream.served[clock]);
        stream.served[clock] = self.served[clock] + stream.usual.cost();

        let stream = &self.streams[&digest];
        let split = &stream.splits[&block];
        let mut lease = Lease {
            job: stream.job.clone(),
            block: split.info.clone(),
            runs: Vec::new(),
            later_reads: Vec::new(),
        };
        if has_cache {
            let (streams, room) = (self.streams.values(), self.room());
            lease.runs = caching::runs_wanting(block, stream);
            lease.later_reads = caching::later_reads(streams, &stream.job, &split.block, room);
        }
        if !lease.later_reads.is_empty() {
            self.steer_to(&worker, block, now);
        }
        Some(lease)
    }

    fn least_served(
        &self,
        worker: &WorkerId,
        is_urgent: bool,
        now: Instant,
    ) -> Option<(bool, Bytes, BlockId)> {
        let candidates = self.streams.iter().filter_map(|(digest, stream)| {
            let block = stream.next_for(worker, is_urgent, now)?;
            Some((stream.served[usize::from(is_urgent)], digest, block))
        });
        let (_, digest, block) = candidates.min()?;
        Some((is_urgent, digest.clone(), block))
    }

    /// Sends every stream's split of `block` to the worker that caches it.
    fn steer_to(&mut self, worker: &WorkerId, block: BlockId, now: Instant) {
        self.holders.set(block, worker);
        for stream in self.streams.values_mut() {
            if stream.reserve(block, worker, now) {
                self.summoned.push(worker.clone());
            }
        }
    }

    pub fn report(&mut self, report: &ReportRequest, now: Instant) {
        let (block, room) = (BlockId(report.block), self.room());
        let known = self.fleet.get(&report.worker_id);
        let worker = known.map(|worker| worker.id.clone());
        let Some(stream) = self.streams.get_mut(&report.digest) else {
            return;
        };
        let is_known = worker.is_some();
        let worker = worker.unwrap_or_else(|| report.worker_id.as_str().into());
        let Some(in_hand) = stream.report(worker.clone(), report, now) else {
            // Only the failures of living workers count towards "every worker".
            if !is_known {
                stream.forget_worker(&worker);
            }
            return;
        };
        self.splits_done += 1;
        self.rows_done += u64::from(stream.splits[&block].block.rows);
        self.fleet.count_split(&worker, in_hand);
        stream.forget_beyond(room);
        match report.cached {
            true => self.holders.set(block, &worker),
            false => self.holders.unset(block, &worker),
        }
    }

    /// How long to let more results gather, if some of the reader's window is ready but not all.
    pub fn gathering(&self, reading: &Reading) -> Option<Duration> {
        let (stream, Reader { window, .. }) = self.reader(reading)?;
        let is_pending = |id| stream.pending.contains_key(&id);
        let is_partial = !window.is_empty()
            && !is_pending(window.start)
            && is_pending(BlockId(window.end.0 - 1));
        stream
            .usual
            .gathering(stream.readers.len())
            .filter(|_| is_partial)
    }

    /// None unless `window` is still the reader's. An erasure may have ended it, or another request
    /// of the same rank, such as one that it has given up on, may have moved it.
    pub fn ready(&self, reading: &Reading, window: Range<BlockId>, now: Instant) -> Option<Ready> {
        let (stream, _) = (self.reader(reading)).filter(|(_, reader)| reader.window == window)?;
        let mut ready = Ready {
            // Splits' own times are second best: they count reads that prefetching hides.
            storage_share: (self.fleet.starved_share).unwrap_or(stream.usual.storage_share()),
            ..Ready::default()
        };
        if self.fleet.is_empty() && !window.is_empty() {
            ready.obstacle = Some(Obstacle::Workers(NO_WORKER.to_owned()));
            return Some(ready);
        }
        let planned = |id| {
            let split = &stream.splits[&id];
            let done = split.done.as_ref()?;
            let holder = self.fleet.get(&done.worker).map(|worker| &worker.info);
            let planned = PlannedBlock {
                block: Some(split.info.clone()),
                counts: Some(done.counts),
                worker: holder.or_else(|| self.fleet.pick(id, &[]))?.address.clone(),
                ..PlannedBlock::default()
            };
            Some((planned, split.block.revision))
        };
        let ids = (window.start.0..window.end.0).map(BlockId);
        ready.blocks = ids
            .take(self.blocks_per_reply(stream, &window))
            .map_while(planned)
            .collect();
        ready.is_whole = ready.blocks.len() as u64 == window.end.0 - window.start.0;
        if !window.is_empty()
            && let Some(pending) = stream.pending.get(&window.start)
        {
            ready.obstacle = pending.obstacle(window.start, self.fleet.len(), now);
        }
        Some(ready)
    }
}
