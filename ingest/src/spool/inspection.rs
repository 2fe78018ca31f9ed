//! Checks a spool without changing a byte of it.
//!
//! Opening RocksDB for writing drops whatever follows damage in its log, and deletes the log. So a
//! node looks first, and opens the spool only if all that it acknowledged is there. What is
//! missing beyond that is a torn last write, of which no sender ever heard.

use std::io;
use std::path::Path;
use std::time::Duration;

use bytes::Bytes;
use headrace_retry::Policy;
use headrace_table::{Keys, Table, TableError, TableId};
use rocksdb::{DB, IteratorMode, Options};

use super::errors::{accepted, damaged, failure};
use super::folder::{self, HIGH_WATER, is_salvage_unfinished, unavailable};
use super::high_water::{HighWater, Reading};
use super::layout::{self, STATE, TOTAL_LEN};
use super::raw_files::{RawFile, find_endless_log, logged_ends};
use super::state::State;
use crate::entry::{SealedEntry, lane_key};
use crate::error::{PipelineError, Result};

/// Beside a running node, a look can fail only because files came and went during it.
const LOOKS: Policy = Policy::fixed(Duration::from_millis(200)).attempts(10);

/// A spool as RocksDB would recover it.
pub(super) struct Recovered<'a> {
    folder: &'a Path,
    db: DB,
    state: State,
}

impl<'a> Recovered<'a> {
    /// `None` if there is no database yet, or it has no state.
    pub fn read(folder: &'a Path, options: &Options) -> Result<Option<Self>> {
        let unreadable = |error| unavailable(folder, "read", error);
        if !folder.join("CURRENT").try_exists().map_err(unreadable)? {
            return Ok(None);
        }
        if let Some(log) = find_endless_log(folder).map_err(unreadable)? {
            let reason = format!("a record's header in {} was altered", log.display());
            return Err(damaged(folder, reason));
        }
        let failed = |error| failure(folder, "read", &error);
        let families = DB::list_cf(options, folder).map_err(failed)?;
        if !families.iter().any(|family| family == STATE) {
            return Ok(None);
        }
        let db =
            DB::open_cf_with_opts_for_read_only(options, folder, layout::families(options), false);
        let db = db.map_err(failed)?;
        let state = layout::load_state(&db, folder)?;
        Ok(state.map(|state| Self { folder, db, state }))
    }

    /// Closes the database, whose copy of the log takes memory.
    pub fn into_state(self) -> State {
        self.state
    }

    /// Reads every file to its end, which checks their checksums, and visits the entries held.
    pub fn scan(&self, mut visit: impl FnMut(u64, &[u8]) -> Result<()>) -> Result<()> {
        let (folder, mut wanted) = (self.folder, self.state.first);
        let failed = |error| failure(folder, "read", &error);
        let missing = |from: u64, to: u64| {
            let count = to - from;
            damaged(
                folder,
                format!("it lacks {count} entries, from offset {from} on"),
            )
        };
        let mut states = (self.db).iterator_cf(layout::state_family(&self.db), IteratorMode::Start);
        states.try_for_each(|item| item.map(drop).map_err(failed))?;
        for item in self.db.iterator(IteratorMode::Start) {
            let (key, value) = item.map_err(failed)?;
            let offset = key.first_chunk().map(|key| u64::from_be_bytes(*key));
            match offset.filter(|offset| (wanted..self.state.next).contains(offset)) {
                Some(offset) if offset > wanted => return Err(missing(wanted, offset)),
                Some(offset) => visit(offset, value.get(TOTAL_LEN..).unwrap_or_default())?,
                None => continue,
            }
            wanted += 1;
        }
        match wanted < self.state.next {
            true => Err(missing(wanted, self.state.next)),
            false => Ok(()),
        }
    }
}

/// Whether anything is left of a spool in `folder`.
pub(super) fn has_spool(folder: &Path) -> bool {
    let names = ["CURRENT", HIGH_WATER];
    names.iter().any(|name| folder.join(name).exists())
        || is_salvage_unfinished(folder)
        || RawFile::all_in(folder).is_ok_and(|files| !files.is_empty())
}

/// Fails unless the spool ends where it should. `None` means that it has never held an entry.
/// `known` is what this process has seen it hold, if anything.
pub(super) fn inspect<'a>(
    folder: &'a Path,
    options: &Options,
    table: TableId,
    known: Option<&State>,
) -> Result<Option<Recovered<'a>>> {
    if is_salvage_unfinished(folder) {
        return Err(damaged(folder, "its salvage has not finished"));
    }
    // The witnesses come first, since a running node may add to the spool meanwhile.
    let reading = match known {
        Some(state) => Reading::Found(Box::new(HighWater::of(state))),
        None => HighWater::read(folder)?,
    };
    let unreadable = |error| unavailable(folder, "read", error);
    let files = RawFile::all_in(folder).map_err(unreadable)?;
    let logged = ends_in_logs(&files).map_err(unreadable)?;
    let recovered = Recovered::read(folder, options)?;

    let state = recovered.as_ref().map(|recovered| &recovered.state);
    state.map_or(Ok(()), |state| check_table(folder, state, table))?;
    let has_database = folder.join("CURRENT").exists();
    match find_damage(reading, &files, &logged, has_database, state) {
        Some(reason) => Err(damaged(folder, reason)),
        None => Ok(recovered),
    }
}

fn ends_in_logs(files: &[RawFile]) -> io::Result<Vec<u64>> {
    let mut ends = Vec::new();
    for log in files.iter().filter(|file| file.is_log) {
        ends.extend(logged_ends(&log.contents()?));
    }
    Ok(ends)
}

/// Holds the recovered `state` against everything else that knows how far the spool had come.
fn find_damage(
    reading: Reading,
    files: &[RawFile],
    logged: &[u64],
    has_database: bool,
    state: Option<&State>,
) -> Option<String> {
    let (next, name) = (state.map_or(0, |state| state.next), HIGH_WATER);
    let mark = match reading {
        Reading::Garbled => return Some(format!("its file {name} cannot be read")),
        Reading::Missing if state.is_some_and(|state| state.has_high_water) => {
            return Some(format!("its file {name} is missing"));
        }
        reading => reading.found(),
    };
    if !has_database && files.iter().any(|file| file.size > 0) {
        return Some("its file CURRENT is missing".into());
    }
    if let (Some(mark), Some(state)) = (&mark, state)
        && mark.spool != state.stamper.spool
    {
        return Some(format!("its file {name} is another spool's"));
    }
    // A write begins only when the entries before it are synced. So of two that RocksDB did not
    // recover, the first was not torn. This holds where the mark lags, or there is none.
    let unrecovered = Vec::from_iter(logged.iter().filter(|&&end| end > next));
    let followed = unrecovered.iter().rev().nth(1).map(|&&end| end);
    let synced = followed.max(mark.as_ref().map(|mark| mark.next));
    if let Some(synced) = synced.filter(|&synced| synced > next) {
        return Some(format!(
            "its write-ahead log or MANIFEST is cut, altered or missing, so it lacks its last {} \
             entries{}",
            synced - next,
            accepted(state.and_then(|state| state.newest), None::<&str>)
        ));
    }
    if state.is_none() && files.iter().any(|file| !file.is_log) {
        return Some("its record of what it holds is missing".into());
    }
    let has_log = files.iter().any(|file| file.is_log);
    (mark.is_none() && has_database && !has_log).then(|| "its write-ahead log is missing".into())
}

pub(super) fn check_table(folder: &Path, state: &State, table: TableId) -> Result<()> {
    if state.stamper.table == table {
        return Ok(());
    }
    Err(PipelineError::Invalid(format!(
        "the spool {} belongs to table {}, not to this one ({table}); set [ingest] spool to \
         another folder, or delete this one if that table is gone",
        folder.display(),
        state.stamper.table
    )))
}

/// Checks all of a spool, which may be in use, and counts its entries. With `keys`, each is opened.
/// `None` if the folder holds no spool.
pub(crate) fn verify(folder: &Path, table: &Table, keys: Option<&Keys>) -> Result<Option<u64>> {
    if !has_spool(folder) {
        return Ok(None);
    }
    let mut options = layout::options();
    // An open file can be read to its end, whatever the node deletes.
    options.set_max_open_files(-1);
    let look = || {
        let Some(spool) = inspect(folder, &options, table.id(), None)? else {
            return Ok(0);
        };
        spool.scan(|offset, entry| check_entry(folder, table, keys, offset, entry))?;
        Ok(spool.state.entries_held())
    };
    let look_at_files = || {
        let files = folder::files(folder).ok();
        look().map_err(|error: PipelineError| (files, error))
    };
    // The same failure twice, over the same files, is real damage.
    let mut last_failure = None;
    let looks = LOOKS.retry_blocking(look_at_files).when(|(files, error)| {
        let seen = Some((files.clone(), error.to_string()));
        std::mem::replace(&mut last_failure, seen) != last_failure
    });
    looks.call().map(Some).map_err(|(_, error)| error)
}

fn check_entry(
    folder: &Path,
    table: &Table,
    keys: Option<&Keys>,
    offset: u64,
    entry: &[u8],
) -> Result<()> {
    let altered = || damaged(folder, format!("its entry at offset {offset} was altered"));
    let record = SealedEntry::parse(Bytes::copy_from_slice(entry))?.ok_or_else(altered)?;
    let Some(keys) = keys else {
        return Ok(());
    };
    let (stamp, shard) = (record.header.stamp, record.header.shard);
    // A key may be retired as soon as the table has all that it sealed.
    let is_needed =
        || !table.is_claimed(lane_key(keys, stamp.run, shard, stamp.kind), stamp.number);
    match record.open(keys) {
        Err(PipelineError::Table(TableError::Keys(why))) if is_needed() => Err(
            PipelineError::Invalid(format!("the spool {}: {why}", folder.display())),
        ),
        Ok(_) | Err(PipelineError::Table(TableError::Keys(_))) => Ok(()),
        Err(_) => Err(altered()),
    }
}
