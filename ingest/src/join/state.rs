//! The join's RocksDB: a queue in order of due time, outcomes by key, and numbered requests' places
//! in the queue.
//!
//! It is scratch space, with no write-ahead log, and starts empty every time. Values are sealed,
//! and keys hold only times, numbers and keyed hashes.

use std::ops::{ControlFlow, RangeInclusive};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bytes::Buf;
use headrace_table::{Keys, Timestamp};
use rocksdb::{
    BlockBasedOptions, Cache, ColumnFamily, DB, DBCompressionType, DBRawIterator, Options,
    ReadOptions, SliceTransform, WriteBatch,
};
use uuid::Uuid;

use crate::arrival::Sequence;
use crate::error::{PipelineError, Result};
use crate::join_key::JoinKey;
use crate::purger::{Occasion, Purger};

const OUTCOMES: &str = "outcomes";
const PURPOSE: &str = "join state";
const FOLDER_PREFIX: &str = "scratch-";
/// Changes are written in batches of this size. Nothing needs more of them to be atomic.
const BATCH_BYTES: usize = 256 << 10;

/// An item's place in the queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Ticket {
    pub due: Timestamp,
    /// Of items due together, events go first.
    pub is_outcomes: bool,
    /// Shared by the shards of one request, which are then neighbours.
    pub request: u64,
    pub serial: u64,
}

impl Ticket {
    fn encode(self) -> Vec<u8> {
        let (request, serial) = (self.request.to_be_bytes(), self.serial.to_be_bytes());
        let kind = [self.is_outcomes.into()];
        [&sortable(self.due)[..], &kind, &request, &serial].concat()
    }

    fn decode(mut key: &[u8]) -> Self {
        Self {
            due: Timestamp(key.get_i64()),
            is_outcomes: key.get_u8() == 1,
            request: key.get_u64(),
            serial: key.get_u64(),
        }
    }
}

/// One row of outcomes. Those of a key sort in the order they were accepted.
#[derive(Clone, Copy)]
pub(super) struct OutcomeId {
    pub key: JoinKey,
    pub time: Timestamp,
    pub serial: u64,
}

impl OutcomeId {
    fn encode(self) -> Vec<u8> {
        let serial = self.serial.to_be_bytes();
        [&self.key.0[..], &sortable(self.time), &serial].concat()
    }

    fn time_of(encoded: &[u8]) -> Timestamp {
        Timestamp((&encoded[size_of::<JoinKey>()..]).get_i64())
    }
}

/// It begins with a keyed hash, as an outcome's does, so the two share a column family.
fn key_of(sequence: Sequence) -> Vec<u8> {
    [&sequence.producer.0[..], &sequence.number.to_be_bytes()].concat()
}

fn sortable(time: Timestamp) -> [u8; 8] {
    time.0.max(0).to_be_bytes()
}

pub(super) struct State {
    _purger: Purger,
    db: Arc<DB>,
    keys: Arc<Keys>,
    /// How many values have been unsealed.
    #[cfg(test)]
    pub reads: prometheus_client::metrics::counter::Counter,
    /// Dropped after `db`.
    scratch: Scratch,
}

impl State {
    /// Makes a folder of its own in `parent`, since a paused compactor may still hold its last.
    pub fn create(
        parent: &Path,
        keys: Arc<Keys>,
        memory: usize,
        purge_interval: Duration,
    ) -> Result<Self> {
        std::fs::create_dir_all(parent).map_err(|error| failure(parent, error))?;
        remove_abandoned(parent);
        let scratch = Scratch(parent.join(format!("{FOLDER_PREFIX}{}", Uuid::new_v4())));

        let mut tables = BlockBasedOptions::default();
        tables.set_block_cache(&Cache::new_lru_cache(memory / 2));
        tables.set_cache_index_and_filter_blocks(true);
        let mut options = Options::default();
        options.create_if_missing(true);
        options.create_missing_column_families(true);
        options.set_compression_type(DBCompressionType::None);
        options.set_write_buffer_size(memory / 8);
        // Small files have small filters, which the cache can swap cheaply.
        options.set_target_file_size_base(16 << 20);
        options.set_max_open_files(256);
        options.set_keep_log_file_num(1);
        options.set_max_log_file_size(1 << 20);

        let mut queue = options.clone();
        queue.set_block_based_table_factory(&tables);
        queue.set_enable_blob_files(true);
        queue.set_min_blob_size(4096);
        let mut outcomes = options.clone();
        tables.set_bloom_filter(10.0, false);
        tables.set_whole_key_filtering(false);
        outcomes.set_block_based_table_factory(&tables);
        outcomes.set_prefix_extractor(SliceTransform::create_fixed_prefix(size_of::<JoinKey>()));
        outcomes.set_memtable_prefix_bloom_ratio(0.05);

        let families = [("default", queue), (OUTCOMES, outcomes)];
        let db = DB::open_cf_with_opts(&options, &scratch.0, families);
        let db = Arc::new(db.map_err(|error| failure(parent, error))?);
        let purged = Arc::clone(&db);
        let purger = Purger::start(purge_interval, move |occasion| {
            if occasion == Occasion::Routine {
                purge(&purged);
            }
            Ok(())
        })?;
        Ok(Self {
            _purger: purger,
            db,
            keys,
            #[cfg(test)]
            reads: Default::default(),
            scratch,
        })
    }

    pub fn changes(&self) -> Changes<'_> {
        Changes {
            state: self,
            batch: WriteBatch::default(),
        }
    }

    /// The queue's items that are due at `from` or later, and by `through`.
    pub fn due(
        &self,
        from: Timestamp,
        through: Timestamp,
    ) -> impl Iterator<Item = Result<(Ticket, Vec<u8>)>> {
        let mut options = ReadOptions::default();
        options.set_iterate_range(sortable(from)..sortable(Timestamp(through.0 + 1)));
        options.fill_cache(false);
        let items = self.db.iterator_opt(rocksdb::IteratorMode::Start, options);
        items.map(|item| {
            let (key, sealed) = item.map_err(|error| self.failure(error))?;
            let item = self.open(&key, &sealed)?;
            Ok((Ticket::decode(&key), item))
        })
    }

    /// The queue's item that claims `sequence`, if one does.
    pub fn claimant(&self, sequence: Sequence) -> Result<Option<(Ticket, Vec<u8>)>> {
        let (key, failure) = (key_of(sequence), |error| self.failure(error));
        let Some(sealed) = self.db.get_cf(self.outcomes(), &key).map_err(failure)? else {
            return Ok(None);
        };
        let place = self.open(&key, &sealed)?;
        let sealed = self.db.get(&place).map_err(failure)?.unwrap_or_default();
        Ok(Some((Ticket::decode(&place), self.open(&place, &sealed)?)))
    }

    pub fn finder(&self) -> Finder<'_> {
        let mut options = ReadOptions::default();
        options.set_prefix_same_as_start(true);
        Finder {
            cursor: self.db.raw_iterator_cf_opt(self.outcomes(), options),
            marks: self.changes(),
            state: self,
        }
    }

    /// What has become of an outcome, and a way to its values, which are seldom needed.
    pub fn outcome(&self, outcome: OutcomeId) -> Result<(Fate, impl FnOnce() -> Result<Vec<u8>>)> {
        let id = outcome.encode();
        let stored = self.db.get_cf(self.outcomes(), &id);
        let stored = (stored.map_err(|error| self.failure(error))?).unwrap_or_default();
        let mut fates = [Fate::Matched, Fate::Late].into_iter();
        let fate = fates.find(|&fate| stored.first() == Some(&(fate as u8)));
        let values = move || self.open(&id, stored.get(1..).unwrap_or_default());
        Ok((fate.unwrap_or(Fate::Unmatched), values))
    }

    fn open(&self, key: &[u8], sealed: &[u8]) -> Result<Vec<u8>> {
        #[cfg(test)]
        self.reads.inc();
        let opened = self.keys.open(PURPOSE, key, sealed);
        opened.map_err(|error| failure(&self.scratch.0, error))
    }

    fn outcomes(&self) -> &ColumnFamily {
        (self.db.cf_handle(OUTCOMES)).expect("opened with the database")
    }

    fn failure(&self, error: rocksdb::Error) -> PipelineError {
        failure(&self.scratch.0, error)
    }
}

/// Cuts a purge short, which would otherwise be waited for.
impl Drop for State {
    fn drop(&mut self) {
        self.db.cancel_all_background_work(false);
    }
}

/// A compaction flushes first. A failure in it fails the next write.
fn purge(db: &DB) {
    let everything = None::<&[u8]>;
    db.compact_range(everything, everything);
    if let Some(outcomes) = db.cf_handle(OUTCOMES) {
        db.compact_range_cf(outcomes, everything, everything);
    }
}

/// What has become of an outcome so far. It is the byte ahead of the sealed values.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Fate {
    Unmatched,
    Matched,
    Late,
}

pub(super) struct Changes<'a> {
    state: &'a State,
    batch: WriteBatch,
}

impl Changes<'_> {
    pub fn enqueue(&mut self, ticket: Ticket, item: &[u8]) {
        let key = ticket.encode();
        let sealed = self.state.keys.seal(PURPOSE, &key, item);
        self.batch.put(key, sealed);
    }

    pub fn dequeue(&mut self, ticket: Ticket) {
        self.batch.delete(ticket.encode());
    }

    pub fn set_claimant(&mut self, sequence: Sequence, ticket: Ticket) {
        let key = key_of(sequence);
        let sealed = self.state.keys.seal(PURPOSE, &key, &ticket.encode());
        self.batch.put_cf(self.state.outcomes(), key, sealed);
    }

    pub fn remove_claimant(&mut self, sequence: Sequence) {
        (self.batch).delete_cf(self.state.outcomes(), key_of(sequence));
    }

    pub fn add_outcome(&mut self, outcome: OutcomeId, fate: Fate, values: &[u8]) {
        let key = outcome.encode();
        let stored = [
            &[fate as u8],
            &self.state.keys.seal(PURPOSE, &key, values)[..],
        ]
        .concat();
        self.batch.put_cf(self.state.outcomes(), key, stored);
    }

    pub fn remove_outcome(&mut self, outcome: OutcomeId) {
        (self.batch).delete_cf(self.state.outcomes(), outcome.encode());
    }

    /// Call it after each change of a long series, so that they do not pile up in memory.
    pub fn apply_if_large(&mut self) -> Result<()> {
        match self.batch.size_in_bytes() >= BATCH_BYTES {
            true => self.apply(),
            false => Ok(()),
        }
    }

    pub fn apply(&mut self) -> Result<()> {
        if self.batch.is_empty() {
            return Ok(());
        }
        let written = (self.state.db).write_without_wal(std::mem::take(&mut self.batch));
        written.map_err(|error| self.state.failure(error))
    }
}

pub(super) struct Finder<'a> {
    state: &'a State,
    cursor: DBRawIterator<'a>,
    marks: Changes<'a>,
}

impl Finder<'_> {
    /// Visits the accept times and values of the key's outcomes within `times`, oldest first, and
    /// marks them matched.
    pub fn visit(
        &mut self,
        key: JoinKey,
        times: RangeInclusive<Timestamp>,
        mut visit: impl FnMut(Timestamp, &[u8]) -> ControlFlow<()>,
    ) -> Result<()> {
        let bound = |&time: &Timestamp, serial| OutcomeId { key, time, serial }.encode();
        let last = bound(times.end(), u64::MAX);
        self.cursor.seek(bound(times.start(), 0));
        while let Some((id, [mark, sealed @ ..])) = self.cursor.item()
            && id <= last.as_slice()
        {
            if *mark != Fate::Matched as u8 {
                let marked = [&[Fate::Matched as u8], sealed].concat();
                self.marks.batch.put_cf(self.state.outcomes(), id, marked);
                self.marks.apply_if_large()?;
            }
            if visit(OutcomeId::time_of(id), &self.state.open(id, sealed)?).is_break() {
                break;
            }
            self.cursor.next();
        }
        (self.cursor.status()).map_err(|error| self.state.failure(error))
    }

    pub fn finish(mut self) -> Result<()> {
        self.marks.apply()
    }
}

struct Scratch(PathBuf);

impl Drop for Scratch {
    fn drop(&mut self) {
        _ = std::fs::remove_dir_all(&self.0);
    }
}

/// RocksDB refuses to destroy a database that a living process has open.
fn remove_abandoned(parent: &Path) {
    for entry in std::fs::read_dir(parent).into_iter().flatten().flatten() {
        if entry
            .file_name()
            .to_string_lossy()
            .starts_with(FOLDER_PREFIX)
        {
            _ = DB::destroy(&Options::default(), entry.path());
        }
    }
}

fn failure(folder: &Path, error: impl std::fmt::Display) -> PipelineError {
    let folder = folder.display();
    PipelineError::Unavailable(format!(
        "cannot keep the join's state in {folder}: {error}; check its disk, or set [join] state"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::purger::is_on_disk;

    fn wait_until(condition: impl Fn() -> bool) {
        let began = std::time::Instant::now();
        while !condition() {
            assert!(
                began.elapsed() < Duration::from_secs(60),
                "it never happened"
            );
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    #[test]
    fn what_the_join_lets_go_leaves_its_files() {
        let (folder, keys) = (tempfile::tempdir().unwrap(), Arc::new(Keys::generate()));
        let state = State::create(folder.path(), keys, 8 << 20, Duration::from_millis(20)).unwrap();
        let (time, key) = (Timestamp(1), JoinKey([7; 16]));
        let ticket = |serial| Ticket {
            due: time,
            is_outcomes: false,
            request: 0,
            serial,
        };
        let outcome = OutcomeId {
            key,
            time,
            serial: 0,
        };
        let mut changes = state.changes();
        changes.enqueue(ticket(0), &[1; 100]);
        // Large enough for a blob file.
        changes.enqueue(ticket(1), &[2; 10_000]);
        changes.add_outcome(outcome, Fate::Unmatched, &[3; 8]);
        changes.apply().unwrap();
        let stored = [
            state.db.get(ticket(0).encode()),
            state.db.get(ticket(1).encode()),
            state.db.get_cf(state.outcomes(), outcome.encode()),
        ];
        let stored = stored.map(|value| value.unwrap().unwrap());
        let is_kept = |value: &Vec<u8>| is_on_disk(&state.scratch.0, value);
        wait_until(|| stored.iter().all(is_kept));

        let mut changes = state.changes();
        (0..2).for_each(|serial| changes.dequeue(ticket(serial)));
        changes.remove_outcome(outcome);
        changes.enqueue(ticket(2), &[4; 10_000]);
        changes.apply().unwrap();
        wait_until(|| !stored.iter().any(is_kept));
        assert_eq!(state.due(time, time).count(), 1);
    }
}
