//! Splits' results, kept until their space is needed. Each is computed once however many ask at once.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use headrace_proto::v1::RowCounts;
use headrace_table::BlockId;
use headrace_transform::{Selection, Tensors};
use lru::LruCache;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use crate::WorkerError;

/// What an entry costs besides its rows, so that empty results are bounded too.
const ENTRY_BYTES: u64 = 4096;

/// How much of a split to compute.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Depth {
    /// Only which rows are kept. This reads only the filter's and labels' columns.
    Rows,
    Tensors,
}

#[derive(Debug)]
pub struct SplitResult {
    pub counts: RowCounts,
    pub(crate) rows: Rows,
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
    pub(crate) fn new(counts: RowCounts, rows: Rows) -> Self {
        Self {
            counts,
            rows,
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

    pub(crate) fn bytes(&self) -> u64 {
        let rows = match &self.rows {
            Rows::None => 0,
            Rows::Selected(selection) => selection.len() * (size_of::<u32>() + size_of::<i64>()),
            Rows::Computed(tensors) => tensors.byte_size(),
        };
        ENTRY_BYTES + rows as u64
    }
}

fn no_such_rows() -> WorkerError {
    WorkerError::Refused("the request names rows that the split does not have".to_owned())
}

/// All that a result depends on. A merge changes none of it; an erasure changes the revision.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Address {
    pub digest: Bytes,
    pub block: BlockId,
    pub revision: u64,
    pub depth: Depth,
}

type Slot = Arc<OnceCell<Arc<SplitResult>>>;

pub(crate) struct Results {
    pub limit: u64,
    held: Mutex<Held>,
}

struct Held {
    /// With the bytes counted for each.
    entries: LruCache<Address, (Slot, u64)>,
    bytes: u64,
}

impl Results {
    pub fn new(limit: u64) -> Self {
        let held = Held {
            entries: LruCache::unbounded(),
            bytes: 0,
        };
        Self {
            limit,
            held: Mutex::new(held),
        }
    }

    pub async fn get_or_compute(
        &self,
        key: Address,
        compute: impl Future<Output = Result<SplitResult, WorkerError>>,
    ) -> Result<Arc<SplitResult>, WorkerError> {
        let cell = {
            let mut held = self.held.lock();
            let cell = held
                .entries
                .get_or_insert(key.clone(), Default::default)
                .0
                .clone();
            held.count(&key, ENTRY_BYTES, self.limit);
            cell
        };
        let result = cell
            .get_or_try_init(async || compute.await.map(Arc::new))
            .await?;
        self.held.lock().count(&key, result.bytes(), self.limit);
        Ok(result.clone())
    }

    pub fn blocks(&self) -> BTreeSet<BlockId> {
        let held = self.held.lock();
        held.entries.iter().map(|(key, _)| key.block).collect()
    }

    pub fn discard(&self, is_spent: impl Fn(&Address) -> bool) {
        let mut held = self.held.lock();
        let spent = held.entries.iter().filter(|(key, _)| is_spent(key));
        for key in spent.map(|(key, _)| key.clone()).collect::<Vec<_>>() {
            held.bytes -= held.entries.pop(&key).map_or(0, |(_, bytes)| bytes);
        }
    }
}

impl Held {
    /// Counts an entry as at least `bytes`, then evicts others down to `limit`.
    fn count(&mut self, key: &Address, bytes: u64, limit: u64) {
        if let Some((_, counted)) = self.entries.get_mut(key) {
            self.bytes += bytes.saturating_sub(*counted);
            *counted = bytes.max(*counted);
        }
        while self.bytes > limit && self.entries.len() > 1 {
            self.bytes -= self.entries.pop_lru().map_or(0, |(_, (_, bytes))| bytes);
        }
    }
}
