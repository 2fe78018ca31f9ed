//! Splits' results, kept until their space is needed. Each is computed once however many ask at once.
//!
//! Readers move forward, so LRU would be wrong: a result that has just been fetched again is the
//! least likely to be wanted. Fetched results go in the order of their first fetch, and before those
//! that still await their reader, so that a quick job does not push out a slow one's.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use headrace_proto::v1::RowCounts;
use headrace_table::BlockId;
use headrace_transform::{Selection, Tensors};
use lru::LruCache;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use crate::error::{SplitError, WorkerError, WorkerErrorCause};

/// What an entry costs besides its rows, so that empty results are bounded too.
const ENTRY_BYTES: u64 = 4096;
/// A result that nobody has fetched in this time has probably lost its reader.
const LONGEST_WAIT: Duration = Duration::from_secs(60);

/// How much of a split to compute.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Depth {
    /// Only which rows are kept. This reads only the filter's and labels' columns.
    Rows,
    Tensors,
    /// Tensors in which the features that a GPU can compute are left to it.
    ForDevice,
}

#[derive(Debug)]
pub struct SplitResult {
    /// Of each block.
    pub(crate) counts: Vec<RowCounts>,
    pub(crate) rows: Rows,
    /// What the read cache knows its row group by, if it was read.
    pub(crate) cached_as: Option<BlockId>,
    pub(crate) effort: Effort,
}

/// What a result took to make.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Effort {
    /// Waiting for the store or the cache.
    pub read: Duration,
    /// On a work thread.
    pub compute: Duration,
    /// Those two, and the wait for a thread.
    pub whole: Duration,
}

impl Effort {
    pub fn read_share(&self) -> f64 {
        self.read
            .div_duration_f64(self.whole.max(Duration::from_nanos(1)))
    }
}

#[derive(Debug)]
pub(crate) enum Rows {
    None,
    Selected(Selection),
    Computed(Tensors),
}

impl SplitResult {
    pub(crate) fn new(counts: Vec<RowCounts>, rows: Rows) -> Self {
        Self {
            counts,
            rows,
            cached_as: None,
            effort: Effort::default(),
        }
    }

    /// The positions of the given rows, which are numbered in stream order.
    pub fn positions_of(&self, rows: &[u32]) -> Result<Vec<u64>, WorkerError> {
        let all = match &self.rows {
            Rows::None => &[],
            Rows::Selected(selection) => selection.positions(),
            Rows::Computed(tensors) => tensors.positions(),
        };
        let position = |&row: &u32| {
            all.get(row as usize)
                .map(|position| position.cast_unsigned())
        };
        rows.iter()
            .map(position)
            .collect::<Option<_>>()
            .ok_or_else(no_such_rows)
    }

    /// The tensors, checked to have at least `rows` rows.
    pub fn tensors(&self, rows: usize) -> Result<&Tensors, WorkerError> {
        match &self.rows {
            Rows::Computed(tensors) if rows <= tensors.len() => Ok(tensors),
            _ => Err(no_such_rows()),
        }
    }

    pub(crate) fn kept(&self) -> usize {
        match &self.rows {
            Rows::None => 0,
            Rows::Selected(selection) => selection.len(),
            Rows::Computed(tensors) => tensors.len(),
        }
    }

    /// About what so many of its rows take.
    pub(crate) fn bytes_of(&self, rows: usize) -> u64 {
        self.bytes().saturating_mul(rows as u64) / self.kept().max(1) as u64
    }

    pub(crate) fn bytes(&self) -> u64 {
        let rows = match &self.rows {
            Rows::None => 0,
            Rows::Selected(selection) => selection.len() * (size_of::<u32>() + size_of::<i64>()),
            Rows::Computed(tensors) => tensors.byte_size(),
        };
        ENTRY_BYTES + (rows + size_of_val(self.counts.get(1..).unwrap_or_default())) as u64
    }
}

pub(crate) fn no_such_rows() -> WorkerError {
    WorkerErrorCause::NoSuchRows.into()
}

/// All that a result depends on. A merge changes none of it; an erasure or an amendment changes
/// the revision.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Address {
    pub digest: Bytes,
    pub blocks: Range<BlockId>,
    pub revision: u64,
    pub depth: Depth,
}

/// Why a result is asked for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    /// For a reader that has yet to come.
    Lease,
    Fetch,
}

type Slot = Arc<OnceCell<Arc<SplitResult>>>;

pub(crate) struct Results {
    pub limit: u64,
    held: Mutex<Held>,
}

struct Held {
    awaiting: Queue,
    fetched: Queue,
}

/// Entries are only ever peeked at, so they stay in the order in which they came.
struct Queue {
    entries: LruCache<Address, Entry>,
    bytes: u64,
}

struct Entry {
    slot: Slot,
    bytes: u64,
    made: Instant,
}

impl Results {
    pub fn new(limit: u64) -> Self {
        let queue = || Queue {
            entries: LruCache::unbounded(),
            bytes: 0,
        };
        let (awaiting, fetched) = (queue(), queue());
        Self {
            limit,
            held: Mutex::new(Held { awaiting, fetched }),
        }
    }

    pub async fn get_or_compute(
        &self,
        key: Address,
        purpose: Purpose,
        compute: impl Future<Output = Result<SplitResult, SplitError>>,
    ) -> Result<Arc<SplitResult>, SplitError> {
        let slot = {
            let mut held = self.held.lock();
            let slot = held.slot_for(&key, purpose);
            held.evict(&key, self.limit, Instant::now());
            slot
        };
        let result = slot
            .get_or_try_init(async || compute.await.map(Arc::new))
            .await?;
        let mut held = self.held.lock();
        held.awaiting.count(&key, result.bytes());
        held.fetched.count(&key, result.bytes());
        held.evict(&key, self.limit, Instant::now());
        Ok(result.clone())
    }

    /// Whether more awaits its readers here than the master plans for a worker to hold.
    pub fn is_crowded(&self) -> bool {
        self.held.lock().awaiting.bytes > self.limit / 8 * 5
    }

    pub fn spans(&self) -> HashSet<Range<BlockId>> {
        let held = self.held.lock();
        let entries = held.awaiting.entries.iter().chain(&held.fetched.entries);
        entries.map(|(key, _)| key.blocks.clone()).collect()
    }

    pub fn discard(&self, is_spent: impl Fn(&Address) -> bool) {
        let held = &mut *self.held.lock();
        for queue in [&mut held.awaiting, &mut held.fetched] {
            let keys = queue.entries.iter().map(|(key, _)| key);
            for key in keys
                .filter(|key| is_spent(key))
                .cloned()
                .collect::<Vec<_>>()
            {
                queue.remove(&key);
            }
        }
    }
}

impl Held {
    fn slot_for(&mut self, key: &Address, purpose: Purpose) -> Slot {
        let (from, to) = match purpose {
            Purpose::Lease => (&mut self.fetched, &mut self.awaiting),
            Purpose::Fetch => (&mut self.awaiting, &mut self.fetched),
        };
        if let Some(entry) = to.entries.peek(key) {
            return entry.slot.clone();
        }
        let known = from.remove(key).map(|entry| (entry.slot, entry.bytes));
        let (slot, bytes) = known.unwrap_or_else(|| (Slot::default(), ENTRY_BYTES));
        let entry = Entry {
            slot: slot.clone(),
            bytes,
            made: Instant::now(),
        };
        to.entries.put(key.clone(), entry);
        to.bytes += bytes;
        slot
    }

    /// Evicts others than `kept`, down to `limit`.
    fn evict(&mut self, kept: &Address, limit: u64, now: Instant) {
        while self.awaiting.bytes + self.fetched.bytes > limit {
            // A quarter is left for the ranks and jobs that trail the first to fetch.
            let is_crowding = self.awaiting.bytes > limit / 4 * 3;
            let is_stale = |entry: &Entry| now.saturating_duration_since(entry.made) > LONGEST_WAIT;
            let (awaiting, fetched) = (
                self.awaiting.oldest_but(kept),
                self.fetched.oldest_but(kept),
            );
            let forsaken = awaiting.filter(|(_, entry)| is_crowding || is_stale(entry));
            let Some((key, _)) = forsaken.or(fetched).or(awaiting) else {
                return;
            };
            let key = key.clone();
            self.awaiting.remove(&key);
            self.fetched.remove(&key);
        }
    }
}

impl Queue {
    /// Counts an entry, if it is here, as `bytes`.
    fn count(&mut self, key: &Address, bytes: u64) {
        if let Some(entry) = self.entries.peek_mut(key) {
            self.bytes = self.bytes - entry.bytes + bytes;
            entry.bytes = bytes;
        }
    }

    fn remove(&mut self, key: &Address) -> Option<Entry> {
        let entry = self.entries.pop(key)?;
        self.bytes -= entry.bytes;
        Some(entry)
    }

    fn oldest_but(&self, kept: &Address) -> Option<(&Address, &Entry)> {
        self.entries.iter().rev().find(|(key, _)| *key != kept)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether the block's result had to be computed.
    async fn computes(results: &Results, block: u64, purpose: Purpose) -> bool {
        let address = Address {
            digest: Bytes::new(),
            blocks: BlockId(block)..BlockId(block + 1),
            revision: 0,
            depth: Depth::Tensors,
        };
        let mut computed = false;
        let compute = async {
            computed = true;
            Ok(SplitResult::new(Vec::new(), Rows::None))
        };
        results
            .get_or_compute(address, purpose, compute)
            .await
            .unwrap();
        computed
    }

    #[tokio::test]
    async fn a_reader_shares_results_from_as_far_behind_as_memory_reaches() {
        let results = Results::new(10 * ENTRY_BYTES);
        for block in 0..100 {
            assert!(computes(&results, block, Purpose::Fetch).await);
            assert!(!computes(&results, block.saturating_sub(9), Purpose::Fetch).await);
        }
        assert_eq!(results.spans().len(), 10);
    }

    #[tokio::test]
    async fn a_quick_job_does_not_push_out_what_a_slow_one_has_yet_to_fetch() {
        let results = Results::new(10 * ENTRY_BYTES);
        computes(&results, 1000, Purpose::Lease).await;
        for block in 0..100 {
            computes(&results, block, Purpose::Lease).await;
            assert!(!computes(&results, block, Purpose::Fetch).await);
        }
        assert!(!computes(&results, 1000, Purpose::Fetch).await);
    }
}
