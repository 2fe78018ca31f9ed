//! The spool's folder: its lock, its files, and the errors that name it.

use std::fmt::Display;
use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use rocksdb::ErrorKind;
use rustix::fs::FlockOperation;
use rustix::io::Errno;

use super::high_water::{self, HighWater, Reading};
use crate::error::{PipelineError, Result};

/// RocksDB's own lock.
pub(super) const LOCK: &str = "LOCK";

/// Keeps other processes out from before RocksDB opens the folder, and while it is salvaged.
pub(super) struct Lock {
    _folder: File,
}

impl Lock {
    /// Creates the folder if need be.
    pub fn take(folder: &Path) -> Result<Self> {
        let failed = |error| unavailable(folder, "open", error);
        create(folder).map_err(failed)?;
        let file = File::open(folder).map_err(failed)?;
        // Where folders cannot be locked, RocksDB's lock is enough to keep two nodes apart.
        if matches!(file.try_lock(), Err(TryLockError::WouldBlock)) || rocksdb_has(folder) {
            return Err(in_use(folder));
        }
        Ok(Self { _folder: file })
    }
}

fn rocksdb_has(folder: &Path) -> bool {
    let lock = File::options().write(true).open(folder.join(LOCK));
    lock.is_ok_and(|lock| {
        let taken = rustix::fs::fcntl_lock(&lock, FlockOperation::NonBlockingLockExclusive);
        matches!(taken, Err(Errno::AGAIN | Errno::ACCESS))
    })
}

/// A folder whose own entry is not synced may vanish in a power cut, with all that is in it.
pub(super) fn create(folder: &Path) -> io::Result<()> {
    let folder = std::path::absolute(folder)?;
    let absent = folder.ancestors().take_while(|path| !path.exists()).count();
    fs::create_dir_all(&folder)?;
    folder.ancestors().skip(1).take(absent).try_for_each(sync)
}

pub(super) fn sync(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}

/// The spool's files, with their sizes, sorted. The folder may hold others, which are left alone.
pub(super) fn files(folder: &Path) -> io::Result<Vec<(PathBuf, u64)>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if !entry.file_name().to_str().is_some_and(is_own) {
            continue;
        }
        let path = entry.path();
        match fs::metadata(&path) {
            Ok(found) if found.is_file() => files.push((path, found.len())),
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => {}
        }
    }
    files.sort();
    Ok(files)
}

/// Whether RocksDB or the high-water mark gives a file this name.
fn is_own(name: &str) -> bool {
    let is_number = |text: &str| !text.is_empty() && text.bytes().all(|b| b.is_ascii_digit());
    let (stem, extension) = name.split_once('.').unwrap_or((name, ""));
    match stem.split_once('-') {
        Some((kind, number)) => ["MANIFEST", "OPTIONS"].contains(&kind) && is_number(number),
        None if is_number(stem) => ["log", "sst", "dbtmp"].contains(&extension),
        None => ["CURRENT", "IDENTITY", "LOG", LOCK, high_water::FILE].contains(&stem),
    }
}

fn in_use(folder: &Path) -> PipelineError {
    PipelineError::Invalid(format!(
        "the spool {} is in use by another process; stop that one, or give this one a folder of \
         its own with [ingest] spool or --spool",
        folder.display()
    ))
}

pub(super) fn unavailable(folder: &Path, action: &str, cause: impl Display) -> PipelineError {
    let folder = folder.display();
    PipelineError::Unavailable(format!(
        "cannot {action} the spool {folder}: {cause}; check its disk"
    ))
}

pub(super) fn damaged(folder: &Path, reason: impl Display) -> PipelineError {
    let mark = HighWater::read(folder).ok().and_then(Reading::found);
    let at_stake = match mark.and_then(|mark| mark.state) {
        Some(state) if state.entries_held() == 0 => "It had passed on all that it accepted".into(),
        Some(state) => format!(
            "It held {} acknowledged entries{}, which may have no other copy",
            state.entries_held(),
            accepted(state.oldest, state.newest)
        ),
        None => "It may hold acknowledged rows that have no other copy".into(),
    };
    PipelineError::Damaged(format!(
        "the spool {} is damaged: {reason}. {at_stake}. With the node stopped, run `headrace \
         ingest --salvage` once (with the node's --spool, if it has one), which keeps every entry \
         that can be read and lists what is lost; then start the node again",
        folder.display()
    ))
}

/// A phrase to follow a count of entries.
pub(super) fn accepted(from: Option<impl Display>, to: Option<impl Display>) -> String {
    match (from, to) {
        (Some(from), Some(to)) => format!(", accepted between {from} and {to}"),
        (Some(from), None) => format!(", accepted after {from}"),
        (None, Some(to)) => format!(", accepted before {to}"),
        (None, None) => String::new(),
    }
}

/// Sorts RocksDB's errors into those that may pass, and damage.
pub(super) fn failure(folder: &Path, action: &str, error: &rocksdb::Error) -> PipelineError {
    let text = error.as_ref();
    match error.kind() {
        ErrorKind::IOError if text.contains("/LOCK") => in_use(folder),
        ErrorKind::IOError if text.contains("No such file") => damaged(folder, text),
        ErrorKind::Corruption
        | ErrorKind::NotFound
        | ErrorKind::InvalidArgument
        | ErrorKind::NotSupported => damaged(folder, text),
        _ => unavailable(folder, action, text),
    }
}
