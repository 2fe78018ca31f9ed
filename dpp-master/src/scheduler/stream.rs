//! The splits of all jobs that have one digest, and the window that each of their ranks wants.
//!
//! Every block in a reader's window has a split. A split that no window holds is dropped at once if
//! it is pending, and if it is done, when workers will have evicted its result.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use headrace_proto::v1::report_request::Outcome;
use headrace_proto::v1::{BlockInfo, JobSpec, ReportRequest, RowCounts};
use headrace_table::BlockId;

use super::demand::{Reading, Wanted};
use super::fleet::WorkerId;
use super::offers::{Offers, Queue};
use super::pending::{LEASE_TIMEOUT, Pending, SplitFailure};
use super::usual::Usual;
use crate::RunEnd;

const READER_TIMEOUT: Duration = Duration::from_secs(60);
/// Tiny results are counted as this large.
const SMALLEST_RESULT_BYTES: u64 = 16 << 10;
/// The most results that are remembered although no reader wants them.
const MAX_SPARE_RESULTS: usize = 16_384;

pub struct Stream {
    pub job: Arc<JobSpec>,
    pub readers: HashMap<String, Reader>,
    pub splits: HashMap<BlockId, Split>,
    pub pending: BTreeMap<BlockId, Pending>,
    pub offers: Offers,
    pub usual: Usual,
    /// The workers' time that it has had, on each of the scheduler's fair-share clocks.
    pub served: [Duration; 2],
    /// Results that no window holds, by the turn at which they were finished.
    spare: BTreeMap<u64, BlockId>,
    result_bytes: u64,
    turns: u64,
}

pub struct Reader {
    pub window: Range<BlockId>,
    /// The decoded size of the window's blocks.
    pub bytes: u64,
    pub end: RunEnd,
    pub run: u64,
    is_urgent: bool,
    seen: Instant,
}

pub struct Split {
    pub block: Wanted,
    /// What workers and ranks are told of the block.
    pub info: BlockInfo,
    pub done: Option<Done>,
    windows: u32,
}

pub struct Done {
    pub counts: RowCounts,
    pub worker: WorkerId,
    bytes: u64,
    turn: u64,
}

impl Stream {
    pub fn new(job: JobSpec) -> Self {
        Self {
            job: Arc::new(job),
            readers: HashMap::new(),
            splits: HashMap::new(),
            pending: BTreeMap::new(),
            offers: Offers::default(),
            usual: Usual::default(),
            served: [Duration::ZERO; 2],
            spare: BTreeMap::new(),
            result_bytes: 0,
            turns: 0,
        }
    }

    /// Makes the reader's window begin at `from`.
    pub fn move_reader(&mut self, reading: &Reading, from: BlockId, now: Instant) {
        let (id, mut reader) = self.readers.remove_entry(reading.id).unwrap_or_else(|| {
            let reader = Reader {
                window: from..from,
                bytes: 0,
                end: reading.end,
                run: reading.run,
                is_urgent: false,
                seen: now,
            };
            (reading.id.to_owned(), reader)
        });
        let Range { start, end } = reader.window;
        let goes_on = (start..=end).contains(&from) && reader.end == reading.end;
        let (left, kept_until) = if goes_on {
            (start..from, end)
        } else {
            (start..end, from)
        };
        reader.bytes -= self.release(left);
        reader.window = from..kept_until;
        (reader.end, reader.is_urgent, reader.seen) = (reading.end, reading.is_urgent, now);
        self.readers.insert(id, reader);
    }

    /// Adds the block that follows the reader's window. Returns whether that made an offer.
    ///
    /// A split that has failed is tried again for each new reader: the cause may have been mended.
    pub fn extend(
        &mut self,
        reader: &str,
        block: Wanted,
        describe: impl FnOnce() -> BlockInfo,
    ) -> bool {
        let Some(reader) = self.readers.get_mut(reader) else {
            return false;
        };
        let split = self.splits.entry(block.id).or_insert_with(|| Split {
            block,
            info: describe(),
            done: None,
            windows: 0,
        });
        split.windows += 1;
        reader.window.end = BlockId(block.id.0 + 1);
        reader.bytes += split.block.bytes;
        if let Some(done) = &split.done {
            self.spare.remove(&done.turn);
            return false;
        }
        self.turns += 1;
        let pending = self.pending.entry(block.id).or_insert_with(|| Pending {
            turn: self.turns,
            ..Pending::default()
        });
        let is_new = pending.turn == self.turns;
        let is_promoted = reader.is_urgent && !pending.is_urgent;
        pending.is_urgent |= reader.is_urgent;
        pending.failures.clear();
        let offers = is_new || (is_promoted && self.offers.queue_of(block.id).is_some());
        if offers {
            self.offers.put(block.id, queue_for(pending), pending.turn);
        }
        offers
    }

    pub fn remove_reader(&mut self, id: &str) {
        if let Some(reader) = self.readers.remove(id) {
            self.release(reader.window);
        }
    }

    /// Takes blocks out of one window, and returns their decoded size.
    fn release(&mut self, blocks: Range<BlockId>) -> u64 {
        let mut bytes = 0;
        for id in (blocks.start.0..blocks.end.0).map(BlockId) {
            let split = self.splits.get_mut(&id).expect("it is in a window");
            bytes += split.block.bytes;
            split.windows -= 1;
            match &split.done {
                _ if split.windows > 0 => {}
                Some(done) => _ = self.spare.insert(done.turn, id),
                None => {
                    self.splits.remove(&id);
                    self.pending.remove(&id);
                    self.offers.remove(id);
                }
            }
        }
        bytes
    }

    /// Keeps an open offer for one worker. Returns whether there was one.
    pub fn reserve(&mut self, id: BlockId, worker: &WorkerId, now: Instant) -> bool {
        let Some(pending) = self.pending.get(&id) else {
            return false;
        };
        let is_open = self.offers.queue_of(id) == Some(&Queue::Open) && pending.leases.is_empty();
        if is_open {
            let queue = Queue::Reserved(worker.clone(), now);
            self.offers.put(id, queue, pending.turn);
        }
        is_open
    }

    pub fn next_for(&self, worker: &WorkerId, is_urgent: bool, now: Instant) -> Option<BlockId> {
        let suits = |id| self.pending[&id].suits(worker, now);
        match is_urgent {
            true => self.offers.next_urgent(suits),
            false => self.offers.next_ordinary(worker, suits),
        }
    }

    pub fn lease(&mut self, id: BlockId, worker: &WorkerId, now: Instant) {
        self.offers.remove(id);
        if let Some(pending) = self.pending.get_mut(&id) {
            pending.leases.insert(worker.clone(), now);
            pending.first_leased.get_or_insert(now);
        }
    }

    /// If the report finishes a split, returns how long the worker had it.
    pub fn report(
        &mut self,
        worker: WorkerId,
        report: &ReportRequest,
        now: Instant,
    ) -> Option<Duration> {
        let id = BlockId(report.block);
        let split = self.splits.get_mut(&id)?;
        // Counts from before an erasure would not match the rows that ranks go on to fetch.
        if split.block.revision != report.revision {
            return None;
        }
        let pending = self.pending.get_mut(&id)?;
        let leased = pending.leases.remove(&worker);
        match report.outcome.clone()? {
            Outcome::Interrupted(cause) => {
                pending.interruption = Some((now, cause));
                self.offers.remove(id);
                None
            }
            Outcome::Failed(cause) => {
                let panicked = report.panicked;
                pending
                    .failures
                    .insert(worker, SplitFailure { cause, panicked });
                if pending.leases.is_empty() {
                    self.offers.put(id, queue_for(pending), pending.turn);
                }
                None
            }
            Outcome::Done(counts) => {
                let took = leased.map(|leased| (now - leased).min(LEASE_TIMEOUT));
                if let Some(took) = took {
                    self.usual.learn(took, split.block.bytes, report);
                }
                let bytes = match report.result_bytes {
                    0 => split.block.bytes,
                    bytes => bytes.min(1 << 32),
                };
                let bytes = bytes.max(SMALLEST_RESULT_BYTES);
                self.turns += 1;
                self.result_bytes += bytes;
                split.done = Some(Done {
                    counts,
                    worker,
                    bytes,
                    turn: self.turns,
                });
                self.pending.remove(&id);
                self.offers.remove(id);
                Some(took.unwrap_or_default())
            }
        }
    }

    /// Forgets the results that workers will have evicted by now.
    pub fn forget_beyond(&mut self, room: u64) {
        while (self.result_bytes > room || self.spare.len() > MAX_SPARE_RESULTS)
            && let Some((_, id)) = self.spare.pop_first()
        {
            let done = self.splits.remove(&id).and_then(|split| split.done);
            self.result_bytes -= done.map_or(0, |done| done.bytes);
        }
    }

    pub fn forget_worker(&mut self, worker: &str) {
        for pending in self.pending.values_mut() {
            pending.leases.remove(worker);
            pending.failures.remove(worker);
        }
    }

    /// Makes the changes that time alone brings: silent readers go, and splits come back on offer.
    pub fn review(&mut self, now: Instant) {
        let is_silent = |_: &String, reader: &mut Reader| now - reader.seen > READER_TIMEOUT;
        for (_, reader) in self.readers.extract_if(is_silent).collect::<Vec<_>>() {
            self.release(reader.window);
        }
        for (&id, pending) in &self.pending {
            let is_due = match self.offers.queue_of(id) {
                None => pending.needs_a_worker(self.usual.straggling(), now),
                Some(Queue::Reserved(_, since)) => now - *since >= self.usual.reservation(),
                Some(Queue::Open | Queue::Urgent) => false,
            };
            if is_due {
                self.offers.put(id, queue_for(pending), pending.turn);
            }
        }
    }
}

fn queue_for(pending: &Pending) -> Queue {
    match pending.is_urgent {
        true => Queue::Urgent,
        false => Queue::Open,
    }
}
