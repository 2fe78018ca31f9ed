//! A folder of indexes: opening it, and making it durable.

use std::path::Path;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};

use super::error::{EngineError, Result};
use super::folder::Folder;
use super::forest::Forest;
use super::index::Index;
use super::key::KeyHasher;
use super::limits::Limits;
use super::pool::Pool;
use super::record::{Counts, Progress, read_progress};
use super::rule::Rule;
use super::store::{RecordKey, Store};

/// A checkpoint writes the dirty nodes this many times while changes go on. Each pass is shorter
/// than the last, and leaves less for the one that holds changes up.
const EARLY_PASSES: usize = 2;

/// It closes when its clones and all its indexes have been dropped.
#[derive(Clone)]
pub struct State {
    pool: Arc<Pool>,
    /// Held for the whole of a checkpoint or a scrub.
    saving: Arc<Mutex<()>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// Of the cache and RocksDB, by their own counts.
    pub memory_bytes: u64,
    pub disk_bytes: u64,
}

impl State {
    /// Opens the folder at its last checkpoint, or empty if it has none.
    ///
    /// `memory` covers the cache and RocksDB, but not the arrays that are given and returned.
    pub fn open(folder: &Path, key: &[u8; 32], memory: usize) -> Result<Self> {
        Self::open_with(folder, key, Limits::within(memory))
    }

    #[doc(hidden)]
    pub fn open_with(folder: &Path, key: &[u8; 32], limits: Limits) -> Result<Self> {
        let pool = Pool {
            store: Store::open(Folder::lock(folder)?, key, limits.store_bytes)?,
            hasher: KeyHasher::new(key),
            limits,
            opening: Mutex::new(()),
            gate: RwLock::new(()),
            forests: Mutex::default(),
        };
        Ok(Self {
            pool: Arc::new(pool),
            saving: Arc::default(),
        })
    }

    /// Deletes the state in `folder`, which must not be open. Other files there stay.
    pub fn wipe(folder: &Path) -> Result<()> {
        Folder::lock(folder)?.clear()
    }

    /// The index with this id. It is empty if it is new, or was kept for another rule.
    pub fn index(&self, id: u64, rule: &Rule) -> Result<Index> {
        let (pool, _opening) = (self.pool.clone(), self.pool.opening.lock());
        pool.store.check()?;
        let open = pool.forests.lock().get(&id).cloned();
        if let Some(forest) = open.as_ref().filter(|forest| forest.rule == *rule) {
            let forest = forest.clone();
            return Ok(Index { pool, forest });
        }
        rule.output_types()?;
        let text = serde_json::to_vec(rule).map_err(|e| EngineError::Invalid(e.to_string()))?;
        let digest = *blake3::hash(&text).as_bytes();

        let _gate = self.pool.gate.read();
        let (progress, counts) = match pool.store.get(RecordKey::Progress(id), read_progress)? {
            Some(stored) if open.is_none() && stored.0.digest == digest => stored,
            stored => {
                if open.is_some() || stored.is_some() {
                    self.delete(id)?;
                }
                let progress = Progress {
                    digest,
                    ..Progress::default()
                };
                (progress, Counts::default())
            }
        };
        let forest = Arc::new(Forest::new(id, rule, pool.limits, progress, counts));
        pool.forests.lock().insert(id, forest.clone());
        Ok(Index { pool, forest })
    }

    /// Deletes all other indexes. Their handles then fail.
    pub fn keep_only(&self, ids: &[u64]) -> Result<()> {
        let (_opening, _gate) = (self.pool.opening.lock(), self.pool.gate.read());
        self.pool.store.check()?;
        let mut held = self.pool.store.indexes()?;
        held.extend(self.pool.forests.lock().keys());
        (held.iter().filter(|id| !ids.contains(id))).try_for_each(|&id| self.delete(id))
    }

    fn delete(&self, id: u64) -> Result<()> {
        let open = self.pool.forests.lock().remove(&id);
        if let Some(forest) = open {
            forest.close();
        }
        self.pool.store.delete_index(id)
    }

    /// Makes all indexes durable at once, each as it stands between two calls. Nothing else does.
    ///
    /// It writes every dirty node and syncs, so call it about once a minute. It may run beside other
    /// calls: it holds up changes only during its last, short step, and never holds up `ask`.
    pub fn checkpoint(&self) -> Result<()> {
        let _saving = self.saving.lock();
        self.save()
    }

    /// A checkpoint after which no file holds anything that was retracted or deleted before the
    /// call. It rewrites the whole state.
    pub fn scrub(&self) -> Result<()> {
        let _saving = self.saving.lock();
        self.save()?;
        self.pool.store.compact();
        self.save()
    }

    fn save(&self) -> Result<()> {
        let store = &self.pool.store;
        store.check()?;
        for _ in 0..EARLY_PASSES {
            for forest in self.pool.open_forests() {
                forest.write_back(store)?;
            }
        }
        store.flush()?;
        let gate = self.pool.gate.write();
        for forest in self.pool.open_forests() {
            forest.save(store)?;
        }
        let number = store.checkpoint()?;
        drop(gate);
        store.drop_checkpoints_before(number)
    }

    pub fn usage(&self) -> Usage {
        let forests = self.pool.open_forests();
        let cached: usize = forests.iter().map(|forest| forest.bytes()).sum();
        Usage {
            memory_bytes: cached as u64 + self.pool.store.memory_bytes(),
            disk_bytes: self.pool.store.disk_bytes(),
        }
    }
}
