//! Where a deriver's state lies, and the key that seals it.
//!
//! A deriver locks the first free *slot* in the configured folder, so that several can share it.
//! The slot holds one folder, named by the state's id. The state's key is random, and lies sealed in
//! the table's store: an erasure that deletes it makes the state unreadable, wherever that is.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use headrace_table::stages::{DeriverReport, Report};
use headrace_table::{Keys, Table, TableError};
use ring::rand::{SecureRandom, SystemRandom};
use zeroize::Zeroizing;

use super::blocking::blocking;
use super::error::{DeriveError, Result};
use super::options::Options;
use crate::engine::{EngineError, State};

pub(super) const STATE_KEYS: &str = "derive/states";
const PURPOSE: &str = "derive-state";
const ID_DIGITS: usize = 32;

type Key = Zeroizing<[u8; 32]>;

pub(super) struct StateFolder {
    /// Also names the deriver's report.
    pub id: String,
    pub is_new: bool,
    path: PathBuf,
    key: Key,
    _lock: File,
}

pub(super) fn key_path(id: &str) -> String {
    format!("{STATE_KEYS}/{id}")
}

impl StateFolder {
    /// Takes over the state in a free slot, or starts one if that has none that can be read.
    pub async fn claim(table: &Table, keys: &Keys, options: &Options) -> Result<Self> {
        // Other tables, and derivers of other sections, have no use for this one's state.
        let mut share = options.only.clone();
        share.sort_unstable();
        let share = blake3::hash(format!("{} {share:?}", table.id()).as_bytes()).to_hex();
        let root = options.folder.clone();
        let claimed = blocking(move || {
            let (slot, lock) = lock_slot(&root, &share[..8])?;
            Ok((state_ids(&slot)?, slot, lock))
        });
        let (ids, slot, lock) = claimed.await.map_err(disk(&options.folder))?;

        let mut found = None;
        for id in ids {
            match load_key(table, keys, &id).await? {
                Some(key) if found.is_none() => found = Some((id, key)),
                _ => {
                    tracing::info!("the derive state has lost its key, and is built again");
                    discard(table, &id, slot.join(&id)).await?;
                }
            }
        }
        let is_new = found.is_none();
        let (id, key) = match found {
            Some(found) => found,
            None => {
                let id = format!("{:0ID_DIGITS$x}", table.unique_id());
                fs::create_dir(slot.join(&id)).map_err(disk(&slot))?;
                let key = create_key(table, keys, &id).await?;
                (id, key)
            }
        };
        Ok(Self {
            path: slot.join(&id),
            id,
            is_new,
            key,
            _lock: lock,
        })
    }

    pub async fn open(&self, memory: usize) -> Result<State> {
        let (path, key) = (self.path.clone(), self.key.clone());
        Ok(blocking(move || State::open(&path, &key, memory)).await?)
    }

    /// Whether someone has deleted it while it was in use.
    pub fn is_deleted(&self) -> bool {
        matches!(self.path.try_exists(), Ok(false))
    }

    /// Fails with [`DeriveError::StateGone`] if the state could not be opened again.
    pub async fn check(&self, table: &Table) -> Result<()> {
        if self.is_deleted() {
            return Err(DeriveError::StateGone("its folder was deleted"));
        }
        match table.get_side(&key_path(&self.id)).await? {
            Some(_) => Ok(()),
            None => Err(DeriveError::StateGone("an erasure has deleted its key")),
        }
    }

    /// Deletes the state, with its key and its report.
    pub async fn discard(self, table: &Table) -> Result<()> {
        discard(table, &self.id, self.path.clone()).await
    }
}

fn lock_slot(root: &Path, share: &str) -> io::Result<(PathBuf, File)> {
    let mut number = 0;
    loop {
        let slot = root.join(format!("{share}-{number}"));
        fs::create_dir_all(&slot)?;
        let lock = File::create(slot.join("lock"))?;
        match lock.try_lock() {
            Ok(()) => return Ok((slot, lock)),
            Err(TryLockError::WouldBlock) => number += 1,
            Err(TryLockError::Error(error)) => return Err(error),
        }
    }
}

fn state_ids(slot: &Path) -> io::Result<Vec<String>> {
    let mut ids = Vec::new();
    for entry in fs::read_dir(slot)? {
        let name = entry?.file_name().to_string_lossy().into_owned();
        if name.len() == ID_DIGITS && name.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            ids.push(name);
        }
    }
    ids.sort_unstable();
    Ok(ids)
}

async fn load_key(table: &Table, keys: &Keys, id: &str) -> Result<Option<Key>> {
    let path = key_path(id);
    let Some(sealed) = table.get_side(&path).await? else {
        return Ok(None);
    };
    let plain = keys.open(PURPOSE, path.as_bytes(), &sealed).ok();
    let plain = plain.map(Zeroizing::new);
    Ok(plain.and_then(|plain| Some(Key::new(plain[..].try_into().ok()?))))
}

async fn create_key(table: &Table, keys: &Keys, id: &str) -> Result<Key> {
    let (path, mut key) = (key_path(id), Key::default());
    (SystemRandom::new().fill(&mut *key))
        .map_err(|_| TableError::Keys("the operating system gave no randomness".into()))?;
    let sealed = keys.seal(PURPOSE, path.as_bytes(), &*key);
    table.put_side(&path, sealed.into()).await?;
    Ok(key)
}

/// The folder goes last, so that a deriver that dies meanwhile finds it and finishes.
async fn discard(table: &Table, id: &str, path: PathBuf) -> Result<()> {
    table.delete_side(&key_path(id)).await?;
    let report = Report::<DeriverReport> {
        id: id.to_owned(),
        ..Report::default()
    };
    report.withdraw(table).await?;
    let removal = blocking(move || match fs::remove_dir_all(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        outcome => outcome.map_err(disk(&path)),
    });
    removal.await
}

fn disk(folder: &Path) -> impl FnOnce(io::Error) -> DeriveError {
    |error| {
        DeriveError::State(EngineError::Disk {
            folder: folder.to_owned(),
            reason: error.to_string(),
        })
    }
}
