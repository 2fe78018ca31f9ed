//! What the indexes of a state share: the store, and one budget for their caches.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};

use super::error::Result;
use super::forest::{Access, Forest};
use super::key::{KeyHash, KeyHasher};
use super::limits::Limits;
use super::store::Store;
use super::tree::Tree;

/// Missing roots are read, and the budget is checked, for this many rows at a time.
const ROWS_PER_BATCH: usize = 256;

pub(super) struct Pool {
    pub store: Store,
    pub hasher: KeyHasher,
    pub limits: Limits,
    /// Held to open or delete an index.
    pub opening: Mutex<()>,
    /// Each change holds it for reading, and a checkpoint for writing, so that it sees none half done.
    pub gate: RwLock<()>,
    /// No other lock is taken while this one is held.
    pub forests: Mutex<BTreeMap<u64, Arc<Forest>>>,
}

impl Pool {
    pub fn open_forests(&self) -> Vec<Arc<Forest>> {
        self.forests.lock().values().cloned().collect()
    }

    /// Visits each row's tree, and keeps the caches within their budget.
    #[inline]
    pub fn visit(
        &self,
        forest: &Forest,
        keys: &[Option<KeyHash>],
        access: Access,
        mut visit: impl FnMut(usize, Option<&mut Tree>) -> Result<()>,
    ) -> Result<()> {
        // A reader leaves the sweeping to writers, as long as they keep up.
        let budget = match access {
            Access::Change => self.limits.cache_bytes / 32 * 31,
            Access::Read => self.limits.cache_bytes,
        };
        for (keys, first) in keys
            .chunks(ROWS_PER_BATCH)
            .zip((0..).step_by(ROWS_PER_BATCH))
        {
            forest.visit(&self.store, keys, access, |at, tree| {
                visit(first + at, tree)
            })?;
            while let Some(largest) = self.largest_if_over(budget) {
                largest.sweep(&self.store)?;
            }
        }
        Ok(())
    }

    fn largest_if_over(&self, budget: usize) -> Option<Arc<Forest>> {
        let forests = self.forests.lock();
        let total: usize = forests.values().map(|forest| forest.bytes()).sum();
        let largest = forests.values().max_by_key(|forest| forest.bytes());
        largest.filter(|_| total > budget).cloned()
    }
}
