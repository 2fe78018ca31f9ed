//! Decides which worker computes which blocks. Pure: it is given the time, and does no I/O.
//!
//! - A split is one job on a span: consecutive blocks that share a row group.
//! - A split is computed only while some reader wants it, so a stalled job costs nothing.
//! - Jobs with one digest are one stream, and share its results. Streams get equal shares of the
//!   workers' time, but splits for a job that follows the head under an SLA go first.
//! - The ranks of a run share their windows and bulletins, so a split is planned once for them all.
//! - A job that calls the user's own operators goes only to workers that have them, at its versions.
//! - A lease is a hint, not a lock. A split's result is the same wherever it is computed, so running
//!   one twice is harmless and the first report wins.

mod caching;
mod demand;
mod fleet;
mod offers;
mod pending;
mod pools;
mod readers;
mod run;
#[cfg(test)]
mod simulation;
mod splits;
mod stream;
#[cfg(test)]
mod tests;
mod usual;
mod window;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use headrace_proto::v1::{
    BlockInfo, JobSpec, LaterRead, OperatorVersion, ReportRequest, SpanName, WorkerInfo,
};
use headrace_table::BlockId;

use self::caching::Holders;
use self::demand::SplitId;
pub use self::demand::{Reading, Wanted};
use self::fleet::{Fleet, Worker, WorkerId};
pub use self::pending::Obstacle;
pub use self::run::Posted;
use self::stream::Stream;
use crate::operators::covers;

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
    pub span: SpanName,
    pub description: Option<BlockInfo>,
    /// For a worker with a cache: the runs that want the split, and those that will read the block.
    pub runs: Vec<u64>,
    pub later_reads: Vec<LaterRead>,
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
            stream.splits.forget_worker(id);
            stream.splits.review(now);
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

    /// The workers' memory for each stream's results.
    fn room(&self) -> u64 {
        self.room_for(&[])
    }

    /// The same for a stream that calls `operators`, whose results only some workers can hold.
    fn room_for(&self, operators: &[OperatorVersion]) -> u64 {
        self.fleet.capacity_for(operators).result_bytes / self.streams.len().max(1) as u64
    }

    /// How many workers can run one of the running jobs, and their mean load. More of any other
    /// kind would not help. With no job running, all count.
    pub fn useful_load(&self) -> (u32, f64) {
        let jobs = || self.streams.values().map(|stream| &stream.job);
        (self.fleet)
            .load(|worker| self.streams.is_empty() || jobs().any(|job| worker.has(&job.operators)))
    }

    pub fn remove_reader(&mut self, reader: &str) {
        self.streams.retain(|_, stream| {
            stream.remove_reader(reader);
            !stream.runs.is_empty()
        });
    }

    /// Drops workers and readers that have gone quiet, and offers overdue splits again.
    pub fn review(&mut self, now: Instant) {
        for id in self.fleet.silent(now) {
            tracing::warn!("worker {id} has gone quiet; its splits go to others");
            self.fleet.remove(&id);
            (self.streams.values_mut()).for_each(|stream| stream.splits.forget_worker(&id));
        }
        let is_renumbered = self.fleet.renumber();
        self.streams.retain(|_, stream| {
            stream.review(is_renumbered, now);
            !stream.runs.is_empty()
        });
        let windows = self.streams.values().flat_map(Stream::windows);
        if let Some(hindmost) = windows.map(|(_, window)| window.blocks().start).min() {
            self.holders.forget_before(hindmost);
        }
    }

    /// Whether a split is waiting that is not reserved, and that needs no more than `operators`.
    pub fn has_offers(&self, operators: &[OperatorVersion]) -> bool {
        self.streams.values().any(|stream| {
            stream.splits.offers.has_any_for_all() && covers(operators, &stream.job.operators)
        })
    }

    pub fn take_summoned(&mut self) -> Vec<WorkerId> {
        std::mem::take(&mut self.summoned)
    }

    /// The splits that are wanted and have no result yet.
    pub fn backlog(&self) -> u64 {
        let streams = self.streams.values();
        streams
            .map(|stream| stream.splits.pending.len() as u64)
            .sum()
    }

    pub fn lease(&mut self, worker_id: &str, now: Instant) -> Option<Lease> {
        let worker = self.fleet.get(worker_id)?;
        let urgent_first = self.urgent_in_a_row < URGENT_IN_A_ROW;
        let (is_urgent, digest, id) = [urgent_first, !urgent_first]
            .into_iter()
            .find_map(|is_urgent| self.least_served(worker, is_urgent, now))?;
        let (worker, has_cache) = (worker.id.clone(), worker.info.cache_bytes > 0);
        self.urgent_in_a_row = match is_urgent {
            true => self.urgent_in_a_row.saturating_add(1),
            false => 0,
        };
        let stream = self.streams.get_mut(&digest)?;
        stream.splits.lease(id, &worker, now);
        let clock = usize::from(is_urgent);
        self.served[clock] = self.served[clock].max(stream.served[clock]);
        stream.served[clock] = self.served[clock] + stream.splits.usual.cost();

        let stream = &self.streams[&digest];
        let span = &stream.splits.all[&id].span;
        let mut lease = Lease {
            job: stream.job.clone(),
            span: span.name(),
            description: span.description.clone(),
            runs: Vec::new(),
            later_reads: Vec::new(),
        };
        if has_cache {
            let (streams, room) = (self.streams.values(), self.room());
            lease.runs = caching::runs_wanting(id, stream);
            lease.later_reads = caching::later_reads(streams, &stream.job, span, room);
        }
        if !lease.later_reads.is_empty() {
            self.steer_to(&worker, id, now);
        }
        Some(lease)
    }

    fn least_served(
        &self,
        worker: &Worker,
        is_urgent: bool,
        now: Instant,
    ) -> Option<(bool, Bytes, SplitId)> {
        let runnable =
            (self.streams.iter()).filter(|(_, stream)| worker.has(&stream.job.operators));
        let candidates = runnable.filter_map(|(digest, stream)| {
            let id = stream.splits.next_for(&worker.id, is_urgent, now)?;
            Some((stream.served[usize::from(is_urgent)], digest, id))
        });
        let (_, digest, id) = candidates.min()?;
        Some((is_urgent, digest.clone(), id))
    }

    /// Sends every stream's split of these blocks to the worker that caches them.
    fn steer_to(&mut self, worker: &WorkerId, id: SplitId, now: Instant) {
        self.holders.set(id.first, worker);
        let holder = self.fleet.get(worker);
        for stream in self.streams.values_mut() {
            let is_able = holder.is_some_and(|holder| holder.has(&stream.job.operators));
            if is_able && stream.splits.reserve(id, worker, now) {
                self.summoned.push(worker.clone());
            }
        }
    }

    pub fn report(&mut self, report: &ReportRequest, now: Instant) {
        let id = SplitId {
            first: BlockId(report.block),
            blocks: report.further_blocks.saturating_add(1),
        };
        let stream = self.streams.get(&report.digest);
        let room = stream.map_or(0, |stream| self.room_for(&stream.job.operators));
        let known = self.fleet.get(&report.worker_id);
        let worker = known.map(|worker| worker.id.clone());
        let Some(Stream { splits, .. }) = self.streams.get_mut(&report.digest) else {
            return;
        };
        let is_known = worker.is_some();
        let worker = worker.unwrap_or_else(|| report.worker_id.as_str().into());
        let Some(in_hand) = splits.report(id, worker.clone(), report, now) else {
            // Only the failures of living workers count towards "every worker".
            if !is_known {
                splits.forget_worker(&worker);
            }
            return;
        };
        self.splits_done += 1;
        self.rows_done += splits.all[&id].span.rows();
        self.fleet.count_split(&worker, in_hand);
        splits.forget_beyond(room);
        match report.cached {
            true => self.holders.set(id.first, &worker),
            false => self.holders.unset(id.first, &worker),
        }
    }
}
