//! The spool on disk: entries under dense offsets, and one state record written with them.

use std::path::{Path, PathBuf};

use bytes::Bytes;
use headrace_table::{TableId, Timestamp};
use rocksdb::{BlockBasedOptions, ColumnFamily, DB, ErrorKind, Options, WriteBatch, WriteOptions};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::Epoch;
use crate::entry::{PREFIX_LEN, Record, SpoolId, Stamper};
use crate::error::{PipelineError, Result};

const FORMAT: u8 = 1;
/// Kept apart so that the entries' files never overlap, and can be deleted whole.
const STATE: &str = "state";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct State {
    pub stamper: Stamper,
    /// The spool holds the offsets `first..next`.
    pub first: u64,
    pub next: u64,
    /// Running totals. Each entry is stored behind the total before it.
    bytes_released: u64,
    bytes_appended: u64,
    /// How many of the topic's partitions this spool spreads over.
    pub partitions: Option<u32>,
    #[serde(default)]
    pub epochs: Vec<Epoch>,
}

impl State {
    fn new(table: TableId) -> Self {
        Self {
            stamper: Stamper::new(table, SpoolId(Uuid::new_v4())),
            first: 0,
            next: 0,
            bytes_released: 0,
            bytes_appended: 0,
            partitions: None,
            epochs: Vec::new(),
        }
    }

    pub fn bytes_held(&self) -> u64 {
        self.bytes_appended - self.bytes_released
    }
}

pub(super) struct Store {
    db: DB,
    folder: PathBuf,
    memory: usize,
}

impl Store {
    pub fn open(folder: &Path, table: TableId, memory: usize) -> Result<(Self, State)> {
        let mut tables = BlockBasedOptions::default();
        tables.disable_cache();
        let mut options = Options::default();
        options.create_if_missing(true);
        options.create_missing_column_families(true);
        options.set_block_based_table_factory(&tables);
        options.set_compression_type(rocksdb::DBCompressionType::None);
        options.set_write_buffer_size(memory / 2);
        options.set_max_total_wal_size(memory as u64);
        options.set_max_open_files(64);
        options.set_keep_log_file_num(2);
        options.set_max_log_file_size(1 << 20);

        let families = [("default", options.clone()), (STATE, options.clone())];
        let db = DB::open_cf_with_opts(&options, folder, families).map_err(|error| {
            if error.kind() == ErrorKind::IOError && error.as_ref().contains("/LOCK") {
                return PipelineError::Invalid(format!(
                    "the spool {} is in use by another process; stop that one, or give this one \
                     a folder of its own with [ingest] spool or --spool",
                    folder.display()
                ));
            }
            failure(folder, "open", &error)
        })?;
        let folder = folder.to_owned();
        let store = Self { db, folder, memory };
        let state = store.load_state(table)?;
        Ok((store, state))
    }

    fn load_state(&self, table: TableId) -> Result<State> {
        let saved = self.db.get_cf(self.state_family(), STATE);
        let saved = saved.map_err(|error| failure(&self.folder, "read", &error))?;
        let Some((&format, json)) = saved.as_deref().and_then(<[u8]>::split_first) else {
            let mut state = State::new(table);
            self.append(&mut state, &[])?;
            return Ok(state);
        };
        PipelineError::check_format("the spool", format, FORMAT)?;
        let state: State = serde_json::from_slice(json).map_err(|error| self.damaged(error))?;
        if state.stamper.table != table {
            return Err(PipelineError::Invalid(format!(
                "the spool {} belongs to table {}, not to this one ({table}); set [ingest] spool \
                 to another folder, or delete this one if that table is gone",
                self.folder.display(),
                state.stamper.table
            )));
        }
        Ok(state)
    }

    /// Adds `entries` and syncs. `state` is meaningless after an error.
    pub fn append(&self, state: &mut State, entries: &[Vec<u8>]) -> Result<()> {
        let mut batch = WriteBatch::default();
        for entry in entries {
            let value = [&state.bytes_appended.to_be_bytes(), entry.as_slice()].concat();
            batch.put(state.next.to_be_bytes(), value);
            state.next += 1;
            state.bytes_appended += entry.len() as u64;
        }
        self.write(batch, state, true)
    }

    /// Deletes the entries below `offset`. A crash may undo this, which only makes repeats.
    pub fn release(&self, state: &mut State, offset: u64) -> Result<()> {
        let before = state.bytes_released;
        state.bytes_released = match offset == state.next {
            true => state.bytes_appended,
            false => self.bytes_before(offset)?,
        };
        let mut batch = WriteBatch::default();
        (state.first..offset).for_each(|offset| batch.delete(offset.to_be_bytes()));
        state.first = offset;

        // Tombstones alone could take hours to reach a backlog's files. Deleting files cannot be
        // undone, so the state that no longer needs them is synced first.
        let stride = self.memory as u64;
        let delete_files = before / stride != state.bytes_released / stride;
        self.write(batch, state, delete_files)?;
        if delete_files {
            let (from, through) = (0_u64.to_be_bytes(), (offset - 1).to_be_bytes());
            let deleted = self.db.delete_file_in_range(from, through);
            deleted.map_err(|error| failure(&self.folder, "trim", &error))?;
        }
        Ok(())
    }

    /// Rids the files of the entries below `offset`, which must have been released.
    pub fn purge(&self, offset: u64) -> Result<()> {
        let (from, to) = (0_u64.to_be_bytes(), offset.to_be_bytes());
        // Deleting whole files may have taken the tombstones of entries that others still hold.
        let mut batch = WriteBatch::default();
        batch.delete_range(from, to);
        // The log goes once both families are flushed. The state is first, as in `release`.
        let flushed = (self.db.flush_cf(self.state_family()))
            .and_then(|()| self.db.write(batch))
            .and_then(|()| self.db.flush())
            .and_then(|()| self.db.flush_cf(self.state_family()));
        flushed.map_err(|error| failure(&self.folder, "purge", &error))?;
        self.db.compact_range(Some(from), Some(to));
        Ok(())
    }

    pub fn accept_time(&self, offset: u64) -> Result<Option<Timestamp>> {
        let value = self.db.get_pinned(offset.to_be_bytes());
        let value = value.map_err(|error| failure(&self.folder, "read", &error))?;
        let prefix = (value.as_deref()).and_then(|v| v.get(size_of::<u64>()..)?.get(..PREFIX_LEN));
        let record = Record::parse(Bytes::copy_from_slice(prefix.unwrap_or_default()))?;
        Ok(record.map(|record| record.header.stamp.time))
    }

    /// `None` if the entry has been released.
    pub fn read(&self, offset: u64) -> Result<Option<Bytes>> {
        let value = self.db.get(offset.to_be_bytes());
        let value = value.map_err(|error| failure(&self.folder, "read", &error))?;
        Ok(value.map(|value| Bytes::from(value).split_off(size_of::<u64>())))
    }

    fn bytes_before(&self, offset: u64) -> Result<u64> {
        let value = self.db.get_pinned(offset.to_be_bytes());
        let value = value.map_err(|error| failure(&self.folder, "read", &error))?;
        let total = value.as_deref().and_then(|value| value.first_chunk::<8>());
        let total = total.ok_or_else(|| self.damaged(format!("entry {offset} is missing")))?;
        Ok(u64::from_be_bytes(*total))
    }

    /// Whether `bytes` more would leave RocksDB the room that it needs to flush and to delete.
    /// A spool that filled its disk to the last byte could never be drained.
    pub fn has_room_for(&self, bytes: u64) -> bool {
        let Ok(disk) = rustix::fs::statvfs(&self.folder) else {
            return true;
        };
        let reserve = (4 * self.memory as u64).min(disk.f_blocks * disk.f_frsize / 2);
        disk.f_bavail * disk.f_frsize >= reserve + bytes
    }

    fn write(&self, mut batch: WriteBatch, state: &State, sync: bool) -> Result<()> {
        let mut saved = vec![FORMAT];
        serde_json::to_writer(&mut saved, state).expect("the state is plain data");
        batch.put_cf(self.state_family(), STATE, saved);
        let mut options = WriteOptions::default();
        options.set_sync(sync);
        let written = self.db.write_opt(batch, &options);
        written.map_err(|error| failure(&self.folder, "write to", &error))
    }

    /// How often RocksDB has synced its log.
    #[cfg(test)]
    pub fn syncs(&self) -> u64 {
        let report = self.db.property_value("rocksdb.dbstats").unwrap().unwrap();
        let (_, counts) = report.split_once("Cumulative WAL:").unwrap();
        let (counts, _) = counts.split_once(" syncs").unwrap();
        counts.rsplit(' ').next().unwrap().parse().unwrap()
    }

    fn state_family(&self) -> &ColumnFamily {
        self.db.cf_handle(STATE).expect("opened with the database")
    }

    pub fn damaged(&self, reason: impl std::fmt::Display) -> PipelineError {
        PipelineError::Damaged(format!(
            "the spool {} is damaged: {reason}; move it aside to start with an empty one, \
             without the rows that it still holds",
            self.folder.display()
        ))
    }
}

fn failure(folder: &Path, action: &str, error: &rocksdb::Error) -> PipelineError {
    let folder = folder.display();
    PipelineError::Unavailable(format!(
        "cannot {action} the spool {folder}: {error}; check its disk"
    ))
}
