//! The state's RocksDB: sealed nodes in one column family, and sealed records in another.
//!
//! After any failure the trees may be half changed, so the first failure is kept, and every later
//! call gives it again. The state must then be opened anew.

mod batch;
mod keys;
mod options;

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use headrace_table::BlockId;
use rocksdb::checkpoint::Checkpoint;
use rocksdb::{
    BottommostLevelCompaction, Cache, ColumnFamily, CompactOptions, DB, ErrorKind, IteratorMode,
    ReadOptions, WriteBatch,
};

pub(super) use self::batch::NodeBatch;
use self::keys::last_number;
pub(super) use self::keys::{NodeKey, RecordKey};
use self::options::Settings;
use super::error::{EngineError, Result};
use super::folder::Folder;
use super::key::KeyHash;
use super::seal::Sealer;

/// Covers the keys, the nodes, the records, and how keys are hashed.
const FORMAT: &str = "1";
const NODES: &str = "nodes";
const RECORDS: &str = "default";

pub(super) struct Store {
    db: DB,
    block_cache: Cache,
    sealer: Sealer,
    last_checkpoint: AtomicU64,
    failure: OnceLock<EngineError>,
    /// Dropped after `db`.
    folder: Folder,
}

impl Store {
    pub fn open(folder: Folder, key: &[u8; 32], memory: usize) -> Result<Self> {
        let saved = folder.restore()?;
        let opened = Settings::within(memory, saved.is_none()).and_then(|settings| {
            let families = [(RECORDS, settings.records), (NODES, settings.nodes)];
            let db = DB::open_cf_with_opts(&settings.database, folder.live(), families)?;
            Ok((db, settings.block_cache))
        });
        let (db, block_cache) = opened.map_err(|error| classify(&folder, error))?;
        let store = Self {
            db,
            block_cache,
            sealer: Sealer::new(key),
            last_checkpoint: AtomicU64::new(saved.unwrap_or(0)),
            failure: OnceLock::new(),
            folder,
        };
        if let Some(number) = saved {
            store.verify(number)?;
        }
        Ok(store)
    }

    fn verify(&self, checkpoint: u64) -> Result<()> {
        let format = self.db.get(RecordKey::Format.encode());
        let format = format.map_err(|error| self.failed(error))?;
        if let Some(format) = format.filter(|format| format != FORMAT.as_bytes()) {
            let format = String::from_utf8_lossy(&format);
            return Err(self.damaged(&format!(
                "it has format {format}, and this program knows format {FORMAT}"
            )));
        }
        // RocksDB opens at an earlier moment, and says nothing, if its manifest was cut short.
        match self.get(RecordKey::Checkpoint, read_number)? == Some(checkpoint) {
            true => Ok(()),
            false => Err(self.damaged("its last changes are missing")),
        }
    }

    pub fn check(&self) -> Result<()> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    /// Fails the store, and returns the error.
    pub fn damaged(&self, reason: &str) -> EngineError {
        self.fail(EngineError::Damaged {
            folder: self.folder.path.clone(),
            reason: reason.into(),
        })
    }

    fn failed(&self, error: rocksdb::Error) -> EngineError {
        self.fail(classify(&self.folder, error))
    }

    fn fail(&self, error: EngineError) -> EngineError {
        self.failure.get_or_init(|| error).clone()
    }

    fn family(&self, name: &str) -> &ColumnFamily {
        self.db.cf_handle(name).expect("opened with the database")
    }

    fn unseal<T>(
        &self,
        (key, sealed): (&[u8], &[u8]),
        buffer: &mut Vec<u8>,
        read: impl FnOnce(&[u8]) -> Option<T>,
    ) -> Result<T> {
        let plain = self.sealer.open(key, sealed, buffer);
        let plain = plain.ok_or_else(|| self.damaged("it has another key, or was altered"))?;
        read(plain).ok_or_else(|| self.damaged("a value is malformed"))
    }

    fn read<T>(
        &self,
        family: &str,
        key: &[u8],
        read: impl FnOnce(&[u8]) -> Option<T>,
    ) -> Result<Option<T>> {
        let mut options = ReadOptions::default();
        options.fill_cache(family == NODES);
        let found = (self.db).get_pinned_cf_opt(self.family(family), key, &options);
        let found = found.map_err(|error| self.failed(error))?;
        (found.map(|sealed| self.unseal((key, &sealed), &mut Vec::new(), read))).transpose()
    }

    fn write(&self, batch: WriteBatch) -> Result<()> {
        self.check()?;
        (self.db.write_without_wal(batch)).map_err(|error| self.failed(error))
    }

    pub fn node<T>(&self, key: NodeKey, read: impl Fn(&[u8]) -> Option<T>) -> Result<Option<T>> {
        self.read(NODES, key.as_ref(), read)
    }

    /// `keys` must be sorted.
    pub fn nodes<T>(
        &self,
        keys: &[NodeKey],
        read: impl Fn(&[u8]) -> Option<T>,
    ) -> Result<Vec<Option<T>>> {
        let found = self.db.batched_multi_get_cf(self.family(NODES), keys, true);
        let mut buffer = Vec::new();
        let nodes = keys.iter().zip(found).map(|(key, found)| {
            let found = found.map_err(|error| self.failed(error))?;
            (found.map(|sealed| self.unseal((key.as_ref(), &sealed), &mut buffer, &read)))
                .transpose()
        });
        nodes.collect()
    }

    pub fn write_nodes(&self, mut batch: NodeBatch) -> Result<()> {
        if batch.nodes.is_empty() && batch.deleted.is_empty() {
            return Ok(());
        }
        let (family, mut changes) = (self.family(NODES), WriteBatch::default());
        let mut buffer = Vec::new();
        // The memtable takes keys faster in order.
        batch.nodes.sort_unstable_by_key(|&(key, _)| key);
        for (key, range) in batch.nodes {
            let sealed = (self.sealer).seal(key.as_ref(), &batch.bytes[range], &mut buffer);
            changes.put_cf(family, key, sealed);
        }
        for key in batch.deleted {
            changes.delete_cf(family, key);
        }
        self.write(changes)
    }

    pub fn get<T>(&self, key: RecordKey, read: impl Fn(&[u8]) -> Option<T>) -> Result<Option<T>> {
        self.read(RECORDS, &key.encode(), read)
    }

    pub fn put(&self, key: RecordKey, plain: &[u8]) -> Result<()> {
        let (key, mut changes) = (key.encode(), WriteBatch::default());
        changes.put(&key, self.sealer.seal(&key, plain, &mut Vec::new()));
        self.write(changes)
    }

    pub fn delete(&self, key: RecordKey) -> Result<()> {
        let mut changes = WriteBatch::default();
        changes.delete(key.encode());
        self.write(changes)
    }

    /// The last number of each key in the range, with its value.
    fn scan<T>(
        &self,
        keys: Range<Vec<u8>>,
        read: impl Fn(&[u8]) -> Option<T>,
    ) -> impl Iterator<Item = Result<(u64, T)>> {
        let (mut options, mut buffer) = (ReadOptions::default(), Vec::new());
        options.set_iterate_range(keys);
        options.fill_cache(false);
        (self.db.iterator_opt(IteratorMode::Start, options)).map(move |item| {
            let (key, sealed) = item.map_err(|error| self.failed(error))?;
            let value = self.unseal((&key, &sealed), &mut buffer, &read)?;
            let number = last_number(&key).ok_or_else(|| self.damaged("a key is malformed"))?;
            Ok((number, value))
        })
    }

    pub fn tags(
        &self,
        index: u64,
        blocks: Range<BlockId>,
        most: usize,
    ) -> Result<Vec<(BlockId, u64)>> {
        if blocks.is_empty() {
            return Ok(Vec::new());
        }
        let key = |block| RecordKey::Tag(index, block).encode();
        let tags = self.scan(key(blocks.start)..key(blocks.end), read_number);
        let tags = tags.map(|item| item.map(|(block, tag)| (BlockId(block), tag)));
        tags.take(most).collect()
    }

    /// Those that have been in a checkpoint.
    pub fn indexes(&self) -> Result<BTreeSet<u64>> {
        let [first, last] = [0, u64::MAX].map(|index| RecordKey::Progress(index).encode());
        let records = self.scan(first..after(&last), |_| Some(()));
        records.map(|item| Ok(item?.0)).collect()
    }

    pub fn delete_index(&self, index: u64) -> Result<()> {
        let mut changes = WriteBatch::default();
        let first = NodeKey::root(index, KeyHash([0; 16]));
        let last = NodeKey::child(index, KeyHash([u8::MAX; 16]), u64::MAX);
        changes.delete_range_cf(self.family(NODES), first.as_ref(), &after(last.as_ref()));
        for key in [RecordKey::Tag, RecordKey::Traces] {
            let [first, last] = [0, u64::MAX].map(|block| key(index, BlockId(block)).encode());
            changes.delete_range(first, after(&last));
        }
        changes.delete(RecordKey::Progress(index).encode());
        self.write(changes)
    }

    pub fn flush(&self) -> Result<()> {
        let flush = |name| self.db.flush_cf(self.family(name));
        ([NODES, RECORDS].into_iter().try_for_each(flush)).map_err(|error| self.failed(error))
    }

    /// Saves all that has been written, and returns the checkpoint's number.
    pub fn checkpoint(&self) -> Result<u64> {
        let number = self.last_checkpoint.fetch_add(1, Relaxed) + 1;
        // The number goes to disk last, so that its presence vouches for all the rest.
        (self.db.flush_cf(self.family(NODES))).map_err(|error| self.failed(error))?;
        let mut changes = WriteBatch::default();
        changes.put(RecordKey::Format.encode(), FORMAT);
        self.write(changes)?;
        self.put(RecordKey::Checkpoint, &number.to_le_bytes())?;
        let checkpoint = Checkpoint::new(&self.db);
        let made = checkpoint.and_then(|new| new.create_checkpoint(self.folder.saved(number)));
        made.map(|()| number).map_err(|error| self.failed(error))
    }

    pub fn drop_checkpoints_before(&self, number: u64) -> Result<()> {
        (self.folder.drop_checkpoints_before(number)).map_err(|error| self.fail(error))
    }

    /// Rewrites every file without what has been deleted or replaced. A failure in it fails the
    /// next write.
    pub fn compact(&self) {
        let (mut options, everything) = (CompactOptions::default(), None::<&[u8]>);
        options.set_bottommost_level_compaction(BottommostLevelCompaction::ForceOptimized);
        for name in [NODES, RECORDS] {
            (self.db).compact_range_cf_opt(self.family(name), everything, everything, &options);
        }
    }

    pub fn memory_bytes(&self) -> u64 {
        self.block_cache.get_usage() as u64
            + self.total("rocksdb.size-all-mem-tables")
            + self.total("rocksdb.estimate-table-readers-mem")
    }

    pub fn disk_bytes(&self) -> u64 {
        self.total("rocksdb.total-sst-files-size")
    }

    fn total(&self, property: &str) -> u64 {
        let value = |name| {
            self.db
                .property_int_value_cf(self.family(name), property)
                .ok()?
        };
        [NODES, RECORDS].into_iter().filter_map(value).sum()
    }
}

/// Cuts a compaction short, which would otherwise be waited for.
impl Drop for Store {
    fn drop(&mut self) {
        self.db.cancel_all_background_work(false);
    }
}

fn read_number(bytes: &[u8]) -> Option<u64> {
    bytes.try_into().ok().map(u64::from_le_bytes)
}

/// The first key that sorts after this one.
fn after(key: &[u8]) -> Vec<u8> {
    [key, &[0]].concat()
}

fn classify(folder: &Folder, error: rocksdb::Error) -> EngineError {
    let is_disk = error.kind() == ErrorKind::IOError && !error.as_ref().contains("No such file");
    let (folder, reason) = (folder.path.clone(), error.into_string());
    match is_disk {
        true => EngineError::Disk { folder, reason },
        false => EngineError::Damaged { folder, reason },
    }
}
