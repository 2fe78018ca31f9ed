//! All the trees of one index, and the locks by which threads share them.
//!
//! The cache's lock is held only briefly, and never during a write to the store, because a request
//! for features may be waiting for it. Locks are taken in the order of the fields.

use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};

use parking_lot::{Mutex, MutexGuard};

use super::cache::Cache;
use super::error::{EngineError, Result};
use super::key::KeyHash;
use super::limits::Limits;
use super::node::{Node, Shape};
use super::pager::Home;
use super::record::{Counts, Progress, write_progress};
use super::rule::Rule;
use super::store::{RecordKey, Store};
use super::tree::Tree;

/// A thread that waits for the cache gets it after a writer has changed at most this many rows.
const ROWS_PER_TURN: usize = 64;

pub(super) struct Forest {
    pub id: u64,
    pub rule: Rule,
    pub shape: Shape,
    /// Held for the whole of a call that changes the rows.
    pub changing: Mutex<()>,
    /// Held from collecting dirty nodes until they are written, since they then look clean.
    writing: Mutex<()>,
    cache: Mutex<Cache>,
    pub progress: Mutex<Progress>,
    /// The cache's size when it was last let go.
    bytes: AtomicUsize,
    is_deleted: AtomicBool,
    pub late_rows: AtomicU64,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Access {
    Read,
    /// The caller holds [`Forest::changing`].
    Change,
}

impl Forest {
    pub fn new(id: u64, rule: &Rule, limits: Limits, progress: Progress, counts: Counts) -> Self {
        let shape = Shape::of(rule, limits);
        Self {
            id,
            rule: rule.clone(),
            changing: Mutex::new(()),
            writing: Mutex::new(()),
            cache: Mutex::new(Cache::new(&shape, counts)),
            shape,
            progress: Mutex::new(progress),
            bytes: AtomicUsize::new(0),
            is_deleted: AtomicBool::new(false),
            late_rows: AtomicU64::new(0),
        }
    }

    fn home<'a>(&'a self, store: &'a Store) -> Home<'a> {
        Home {
            store,
            index: self.id,
            shape: &self.shape,
        }
    }

    pub fn bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }

    pub fn counts(&self) -> Counts {
        self.cache.lock().ledger.counts
    }

    pub fn check(&self) -> Result<()> {
        match self.is_deleted.load(Relaxed) {
            true => Err(EngineError::Invalid(
                "this derived section was removed or replaced while it was in use".into(),
            )),
            false => Ok(()),
        }
    }

    /// Visits each key's tree in turn, after reading the missing roots in one batch.
    #[inline]
    pub fn visit(
        &self,
        store: &Store,
        keys: &[Option<KeyHash>],
        access: Access,
        mut visit: impl FnMut(usize, Option<&mut Tree>) -> Result<()>,
    ) -> Result<()> {
        let (home, mut cache) = (self.home(store), self.cache.lock());
        let missing = cache.missing(keys);
        if !missing.is_empty() {
            let roots = match access {
                // No other thread can change these roots meanwhile.
                Access::Change => MutexGuard::unlocked_fair(&mut cache, || home.roots(&missing))?,
                Access::Read => home.roots(&missing)?,
            };
            for (key, root) in missing.into_iter().zip(roots) {
                cache.admit(key, root);
            }
        }
        for (row, key) in keys.iter().enumerate() {
            if row % ROWS_PER_TURN == 0 {
                // A request that gave way would have to wait for a writer's turn on a busy core.
                if access == Access::Change {
                    MutexGuard::bump(&mut cache);
                }
                self.check()?;
                cache.warm(&self.shape, &keys[row..keys.len().min(row + ROWS_PER_TURN)]);
            }
            match *key {
                Some(key) => visit(row, Some(&mut cache.tree(home, key)?))?,
                None => visit(row, None)?,
            }
        }
        self.release(cache);
        Ok(())
    }

    fn release(&self, cache: MutexGuard<Cache>) {
        self.bytes.store(cache.bytes(), Relaxed);
        MutexGuard::unlock_fair(cache);
    }

    fn with_cache<T>(&self, action: impl FnOnce(&mut Cache) -> T) -> T {
        let mut cache = self.cache.lock();
        let outcome = action(&mut cache);
        self.release(cache);
        outcome
    }

    /// Writes a shard's dirty nodes that were last used before a tick.
    fn write_shard(&self, store: &Store, shard: usize, before: u64) -> Result<()> {
        let is_wanted = |root: &Node| root.is_dirty && root.used < before;
        let mut walk = self.with_cache(|cache| cache.walk(shard, is_wanted));
        loop {
            let writing = self.writing.lock();
            let batch = self.with_cache(|cache| cache.collect(self.home(store), &mut walk, before));
            store.write_nodes(batch)?;
            MutexGuard::unlock_fair(writing);
            if walk.is_done() {
                return Ok(());
            }
        }
    }

    /// Evicts the nodes of one shard that have not been used since its last sweep.
    pub fn sweep(&self, store: &Store) -> Result<()> {
        let (shard, before) = self.with_cache(Cache::next_sweep);
        self.write_shard(store, shard, before)?;
        let _writing = self.writing.lock();
        // After another thread's write has failed, nodes that look clean are not in the store.
        store.check()?;
        let mut walk = self.with_cache(|cache| cache.walk(shard, |_| false));
        while !walk.is_done() {
            self.with_cache(|cache| cache.evict_children(&mut walk, before));
        }
        self.with_cache(|cache| cache.evict_roots(shard, before));
        Ok(())
    }

    /// Writes the dirty nodes. Those that change meanwhile may stay dirty.
    pub fn write_back(&self, store: &Store) -> Result<()> {
        let shards = self.cache.lock().shards();
        (0..shards).try_for_each(|shard| self.write_shard(store, shard, u64::MAX))
    }

    /// Gives the store all that it lacks. Nothing may change the rows meanwhile.
    pub fn save(&self, store: &Store) -> Result<()> {
        self.write_back(store)?;
        let counts = self.counts();
        let progress = write_progress(&self.progress.lock(), counts);
        store.put(RecordKey::Progress(self.id), &progress)
    }

    /// Empties the cache without writing it, and fails all later calls.
    pub fn close(&self) {
        let (_changing, _writing) = (self.changing.lock(), self.writing.lock());
        let mut cache = self.cache.lock();
        self.is_deleted.store(true, Relaxed);
        *cache = Cache::new(&self.shape, Counts::default());
        self.release(cache);
    }
}
