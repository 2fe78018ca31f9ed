//! The spool on disk: entries under dense offsets, and one state record written with them.

use std::path::{Path, PathBuf};

use bytes::Bytes;
use headrace_table::{TableId, Timestamp};
use rocksdb::{ColumnFamily, DB, WriteBatch, WriteOptions};

use super::errors::{damaged, failure};
use super::folder::{Lock, unavailable};
use super::high_water::{HighWaterFile, encode_state};
use super::inspection::inspect;
use super::layout::{FORMAT, STATE, TOTAL_LEN, families, load_state, options, state_family};
use super::state::State;
use crate::entry::{PREFIX_LEN, SealedEntry};
use crate::error::{PipelineError, Result};

pub(super) struct Store {
    db: DB,
    high_water: HighWaterFile,
    folder: PathBuf,
    memory: usize,
    /// Dropped after `db`.
    _lock: Lock,
}

impl Store {
    /// Changes nothing in a damaged spool. `known` is the state in which this process last had it
    /// open. Without one, every entry is read first.
    pub fn open(
        folder: &Path,
        table: TableId,
        memory: usize,
        known: Option<&State>,
    ) -> Result<(Self, State)> {
        let lock = Lock::take(folder)?;
        let Some(recovered) = inspect(folder, &options(), table, known)? else {
            if known.is_some() {
                return Err(damaged(folder, "its files have gone"));
            }
            let mut state = State::new(table);
            return Ok((Self::create(folder, memory, lock, &mut state)?, state));
        };
        if known.is_none() {
            recovered.scan(|_, _| Ok(()))?;
        }
        let mut state = recovered.into_state();
        Ok((Self::start(folder, memory, lock, &mut state)?, state))
    }

    /// Makes a spool that holds nothing, with that `state`.
    pub fn create(folder: &Path, memory: usize, lock: Lock, state: &mut State) -> Result<Self> {
        // The mark comes first, to show that a half-made database has never held an entry.
        HighWaterFile::open(folder, state).map_err(|error| unavailable(folder, "create", error))?;
        Self::start(folder, memory, lock, state)
    }

    fn start(folder: &Path, memory: usize, lock: Lock, state: &mut State) -> Result<Self> {
        let mut options = options();
        options.create_if_missing(true);
        options.create_missing_column_families(true);
        options.set_write_buffer_size(memory / 2);
        options.set_max_total_wal_size(memory as u64);
        let db = DB::open_cf_with_opts(&options, folder, families(&options));
        let db = db.map_err(|error| failure(folder, "open", &error))?;
        // Opening has synced all that was recovered, so the mark may now cover it.
        let high_water = HighWaterFile::open(folder, state);
        let store = Self {
            db,
            high_water: high_water.map_err(|error| unavailable(folder, "write to", error))?,
            folder: folder.to_owned(),
            memory,
            _lock: lock,
        };
        state.has_high_water = true;
        store.append(state, &[])?;
        Ok(store)
    }

    /// Adds `entries` and syncs. `state` is meaningless after an error.
    pub fn append(&self, state: &mut State, entries: &[Vec<u8>]) -> Result<()> {
        let mut batch = WriteBatch::default();
        if let Some((first, last)) = entries.first().zip(entries.last()) {
            if state.entries_held() == 0 {
                state.oldest = accept_time(first);
            }
            state.newest = accept_time(last);
        }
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
        (state.bytes_released, state.oldest) = match offset == state.next {
            true => (state.bytes_appended, state.newest),
            false => self.outline(offset)?,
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

    /// The total before an entry that the spool holds, and its accept time.
    pub fn outline(&self, offset: u64) -> Result<(u64, Option<Timestamp>)> {
        let value = self.db.get_pinned(offset.to_be_bytes());
        let value = value.map_err(|error| failure(&self.folder, "read", &error))?;
        let parts = value.as_deref().and_then(<[u8]>::split_first_chunk);
        let (total, entry) = parts.ok_or_else(|| self.lacks(offset))?;
        Ok((u64::from_be_bytes(*total), accept_time(entry)))
    }

    /// `None` if the entry has been released.
    pub fn read(&self, offset: u64) -> Result<Option<Bytes>> {
        let value = self.db.get(offset.to_be_bytes());
        match value.map_err(|error| failure(&self.folder, "read", &error))? {
            Some(value) if value.len() > TOTAL_LEN => {
                Ok(Some(Bytes::from(value).split_off(TOTAL_LEN)))
            }
            _ => match load_state(&self.db, &self.folder)? {
                Some(state) if offset < state.first => Ok(None),
                _ => Err(self.lacks(offset)),
            },
        }
    }

    fn lacks(&self, offset: u64) -> PipelineError {
        damaged(
            &self.folder,
            format!("it lacks the entry at offset {offset}"),
        )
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
        let json = encode_state(state);
        batch.put_cf(self.state_family(), STATE, [&[FORMAT], &*json].concat());
        let mut options = WriteOptions::default();
        options.set_sync(sync);
        let written = self.db.write_opt(batch, &options);
        written.map_err(|error| failure(&self.folder, "write to", &error))?;
        let marked = self.high_water.write(state, &json);
        marked.map_err(|error| unavailable(&self.folder, "write to", error))
    }

    pub fn sync_high_water(&self) -> Result<()> {
        let synced = self.high_water.sync();
        synced.map_err(|error| unavailable(&self.folder, "write to", error))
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
        state_family(&self.db)
    }
}

fn accept_time(entry: &[u8]) -> Option<Timestamp> {
    let record = SealedEntry::parse(Bytes::copy_from_slice(entry.get(..PREFIX_LEN)?));
    Some(record.ok()??.header.stamp.time)
}
