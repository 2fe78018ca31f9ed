//! The spool's folder: its lock, its files, and the errors for one that cannot be used.

use std::fmt::Display;
use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::FlockOperation;
use rustix::io::Errno;

use crate::error::{PipelineError, Result};

/// RocksDB's own lock.
pub(super) const LOCK: &str = "LOCK";
pub(super) const HIGH_WATER: &str = "ACKNOWLEDGED";
/// A salvage is moving the old files into this subfolder.
pub(super) const MOVING: &str = "salvage-moving";
/// They are all in this one, and the files outside it are a new spool that is not yet whole.
pub(super) const READING: &str = "salvage-reading";

pub(super) fn is_salvage_unfinished(folder: &Path) -> bool {
    folder.join(MOVING).exists() || folder.join(READING).exists()
}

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
        None => ["CURRENT", "IDENTITY", "LOG", LOCK, HIGH_WATER].contains(&stem),
    }
}

pub(super) fn in_use(folder: &Path) -> PipelineError {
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
