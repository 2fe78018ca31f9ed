//! A state's folder.
//!
//! RocksDB works in `live/`, with no write-ahead log. The cache evicts parts of trees at any
//! moment, so `live/` is of no use after a crash. A checkpoint is `saved-N/`: hard links to its
//! files at a moment when it was whole. Opening makes a new `live/` from the last of those.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use super::error::{EngineError, Result};

const LIVE: &str = "live";
const SAVED: &str = "saved-";
/// RocksDB adds this to a checkpoint's name until it is complete.
const UNFINISHED: &str = ".tmp";

pub(super) struct Folder {
    pub path: PathBuf,
    _lock: File,
}

impl Folder {
    pub fn lock(path: &Path) -> Result<Self> {
        let lock = fs::create_dir_all(path).and_then(|()| File::create(path.join("lock")));
        let lock = lock.map_err(|error| disk(path, &error))?;
        match lock.try_lock() {
            Ok(()) => Ok(Self {
                path: path.into(),
                _lock: lock,
            }),
            Err(TryLockError::WouldBlock) => Err(EngineError::InUse {
                folder: path.into(),
            }),
            Err(TryLockError::Error(error)) => Err(disk(path, &error)),
        }
    }

    pub fn live(&self) -> PathBuf {
        self.path.join(LIVE)
    }

    pub fn saved(&self, number: u64) -> PathBuf {
        self.path.join(format!("{SAVED}{number}"))
    }

    /// Makes `live/` from the last checkpoint and returns its number, if there is one.
    pub fn restore(&self) -> Result<Option<u64>> {
        let restore = || {
            let names = self.names()?;
            let last = names.iter().filter_map(|name| number_of(name)).max();
            self.remove(|name| last.is_none() || number_of(name) != last)?;
            if let Some(last) = last {
                link_or_copy(&self.saved(last), &self.live())?;
            }
            Ok(last)
        };
        restore().map_err(|error| disk(&self.path, &error))
    }

    pub fn drop_checkpoints_before(&self, number: u64) -> Result<()> {
        // The new one's name must be durable before the old one goes.
        let synced = File::open(&self.path).and_then(|folder| folder.sync_all());
        let is_older = |name: &str| number_of(name).is_some_and(|saved| saved < number);
        (synced.and_then(|()| self.remove(is_older))).map_err(|error| disk(&self.path, &error))
    }

    pub fn clear(&self) -> Result<()> {
        (self.remove(|_| true)).map_err(|error| disk(&self.path, &error))
    }

    /// Of the folders that a state makes.
    fn names(&self) -> io::Result<Vec<String>> {
        let mut names = Vec::new();
        for entry in fs::read_dir(&self.path)? {
            let name = entry?.file_name().to_string_lossy().into_owned();
            if name == LIVE || number_of(name.trim_end_matches(UNFINISHED)).is_some() {
                names.push(name);
            }
        }
        Ok(names)
    }

    fn remove(&self, is_unwanted: impl Fn(&str) -> bool) -> io::Result<()> {
        let mut unwanted = self.names()?.into_iter().filter(|name| is_unwanted(name));
        unwanted.try_for_each(|name| fs::remove_dir_all(self.path.join(name)))
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        // Only to free the disk. The next opening removes it if this fails.
        _ = fs::remove_dir_all(self.live());
    }
}

fn number_of(name: &str) -> Option<u64> {
    name.strip_prefix(SAVED)?.parse().ok()
}

/// RocksDB never changes a table file, so those are shared where the file system allows it.
fn link_or_copy(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir(to)?;
    for entry in fs::read_dir(from)? {
        let name = entry?.file_name();
        let (from, to) = (from.join(&name), to.join(&name));
        let is_table = from.extension().is_some_and(|extension| extension == "sst");
        if !is_table || fs::hard_link(&from, &to).is_err() {
            fs::copy(from, to)?;
        }
    }
    Ok(())
}

fn disk(folder: &Path, error: &io::Error) -> EngineError {
    EngineError::Disk {
        folder: folder.into(),
        reason: error.to_string(),
    }
}
