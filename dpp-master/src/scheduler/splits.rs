//! One stream's splits, from their offer until workers will have evicted their results.
//!
//! A split is *held* by each window that has it. One that no window holds is dropped at once if it
//! is pending, and if it is done, when workers will have evicted its result.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use headrace_proto::v1::report_request::Outcome;
use headrace_proto::v1::{ReportRequest, RowCounts};

use super::demand::{SplitId, Wanted};
use super::fleet::WorkerId;
use super::offers::{Offers, Queue};
use super::pending::{LEASE_TIMEOUT, Pending, SplitFailure};
use super::usual::Usual;

/// Tiny results are counted as this large.
const SMALLEST_RESULT_BYTES: u64 = 16 << 10;
/// The most results that are remembered although no reader wants them, and the most blocks in them.
const MAX_SPARE_RESULTS: usize = 16_384;
const MAX_SPARE_BLOCKS: u64 = 1 << 18;

#[derive(Default)]
pub struct Splits {
    pub all: HashMap<SplitId, Split>,
    pub pending: BTreeMap<SplitId, Pending>,
    pub offers: Offers,
    pub usual: Usual,
    /// Results that no window holds, by the turn at which they were finished.
    spare: BTreeMap<u64, SplitId>,
    spare_blocks: u64,
    result_bytes: u64,
    turns: u64,
}

pub struct Split {
    /// Its blocks have their counts once it is done.
    pub span: Wanted,
    pub done: Option<Done>,
    windows: u32,
}

pub struct Done {
    pub worker: WorkerId,
    bytes: u64,
    turn: u64,
}

impl Splits {
    /// Adds a hold on the split of `span`. Returns its decoded size, and whether that made an offer.
    pub fn hold(&mut self, span: Wanted, is_urgent: bool) -> (u64, bool) {
        let id = span.id();
        let split = self.all.entry(id).or_insert_with(|| Split {
            span,
            done: None,
            windows: 0,
        });
        split.windows += 1;
        if let Some(done) = &split.done {
            if self.spare.remove(&done.turn).is_some() {
                self.spare_blocks -= u64::from(id.blocks);
            }
            return (split.span.bytes, false);
        }
        self.turns += 1;
        let pending = self.pending.entry(id).or_insert_with(|| Pending {
            turn: self.turns,
            ..Pending::default()
        });
        let is_new = pending.turn == self.turns;
        let is_promoted = is_urgent && !pending.is_urgent;
        pending.is_urgent |= is_urgent;
        pending.failures.clear();
        let offers = is_new || (is_promoted && self.offers.queue_of(id).is_some());
        if offers {
            self.offers.put(id, queue_for(pending), pending.turn);
        }
        (split.span.bytes, offers)
    }

    /// Ends a hold, and returns the split's decoded size.
    pub fn release(&mut self, id: SplitId) -> u64 {
        let split = self.all.get_mut(&id).expect("it is in a window");
        let bytes = split.span.bytes;
        split.windows -= 1;
        match &split.done {
            _ if split.windows > 0 => {}
            Some(done) => {
                self.spare.insert(done.turn, id);
                self.spare_blocks += u64::from(id.blocks);
            }
            None => {
                self.all.remove(&id);
                self.pending.remove(&id);
                self.offers.remove(id);
            }
        }
        bytes
    }

    /// Lets every worker try a split again, as for each new reader: the cause may have been mended.
    pub fn forgive(&mut self, id: SplitId) {
        if let Some(pending) = self.pending.get_mut(&id) {
            pending.failures.clear();
        }
    }

    /// Keeps an open offer for one worker. Returns whether there was one.
    pub fn reserve(&mut self, id: SplitId, worker: &WorkerId, now: Instant) -> bool {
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

    pub fn next_for(&self, worker: &WorkerId, is_urgent: bool, now: Instant) -> Option<SplitId> {
        let suits = |id| self.pending[&id].suits(worker, now);
        match is_urgent {
            true => self.offers.next_urgent(suits),
            false => self.offers.next_ordinary(worker, suits),
        }
    }

    pub fn lease(&mut self, id: SplitId, worker: &WorkerId, now: Instant) {
        self.offers.remove(id);
        if let Some(pending) = self.pending.get_mut(&id) {
            pending.leases.insert(worker.clone(), now);
            pending.first_leased.get_or_insert(now);
        }
    }

    /// If the report finishes a split, returns how long the worker had it.
    pub fn report(
        &mut self,
        id: SplitId,
        worker: WorkerId,
        report: &ReportRequest,
        now: Instant,
    ) -> Option<Duration> {
        let split = self.all.get_mut(&id)?;
        // Counts from before an erasure would not match the rows that ranks go on to fetch.
        if split.span.revision() != report.revision {
            return None;
        }
        let pending = self.pending.get_mut(&id)?;
        let leased = pending.leases.remove(&worker);
        let outcome = match report.outcome.clone()? {
            Outcome::Done(first)
                if !take_counts(&mut split.span, first, &report.further_counts) =>
            {
                Outcome::Failed("the worker's row counts do not fit the blocks".into())
            }
            outcome => outcome,
        };
        match outcome {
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
            Outcome::Done(_) => {
                let took = leased.map(|leased| (now - leased).min(LEASE_TIMEOUT));
                if let Some(took) = took {
                    self.usual.learn(took, split.span.bytes, report);
                }
                let bytes = match report.result_bytes {
                    0 => split.span.bytes,
                    bytes => bytes.min(1 << 32),
                };
                let bytes = bytes.max(SMALLEST_RESULT_BYTES);
                self.turns += 1;
                self.result_bytes += bytes;
                split.done = Some(Done {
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
        while (self.result_bytes > room
            || self.spare.len() > MAX_SPARE_RESULTS
            || self.spare_blocks > MAX_SPARE_BLOCKS)
            && let Some((_, id)) = self.spare.pop_first()
        {
            self.spare_blocks -= u64::from(id.blocks);
            let done = self.all.remove(&id).and_then(|split| split.done);
            self.result_bytes -= done.map_or(0, |done| done.bytes);
        }
    }

    pub fn forget_worker(&mut self, worker: &str) {
        for pending in self.pending.values_mut() {
            pending.leases.remove(worker);
            pending.failures.remove(worker);
        }
    }

    /// Puts overdue splits back on offer.
    pub fn review(&mut self, now: Instant) {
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

/// Gives each block its counts. Returns whether they are all there, and none is too high.
fn take_counts(span: &mut Wanted, first: RowCounts, further: &[RowCounts]) -> bool {
    let counts = std::iter::once(&first).chain(further);
    (span.blocks.iter_mut().zip(counts)).for_each(|(block, counts)| block.counts = *counts);
    span.blocks.len() == 1 + further.len()
        && (span.blocks.iter()).all(|block| block.erased().is_some())
}

fn queue_for(pending: &Pending) -> Queue {
    match pending.is_urgent {
        true => Queue::Urgent,
        false => Queue::Open,
    }
}
