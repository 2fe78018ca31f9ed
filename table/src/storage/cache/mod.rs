//! A worker's SSD cache of column chunks, exactly as they are stored: still encrypted.
//!
//! The [`Ledger`] decides what is kept, and the [`Disk`] keeps it. The disk may lose anything at any
//! time; that is a miss. Footers are never cached. They hold the files' keys, so what is left here of
//! a deleted file cannot be decrypted. A row group goes by the id of its first block.

mod disk;
mod ledger;
mod pack;

use std::collections::HashMap;
use std::ops::Range;
use std::path::PathBuf;
use std::time::Instant;

use bytes::Bytes;
use futures::future::join_all;
use headrace_settings::Size;
use parking_lot::Mutex;
use serde::Deserialize;

use self::disk::Disk;
use self::ledger::Ledger;
pub use self::ledger::{Admission, Demand, LaterRead, ReaderId};
use self::pack::{Pack, Piece};
use crate::{BlockId, ColumnId, Result, TableError};

const SMALLEST_CACHE: Size = Size(1 << 20);

/// The `[worker.cache]` section of `headrace.toml`.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CacheConfig {
    pub folder: PathBuf,
    /// The disk space that each worker takes.
    pub size: Size,
    #[serde(default)]
    pub admit: Admission,
}

pub struct RangeCache {
    ledger: Mutex<Ledger>,
    disk: Disk,
}

impl CacheConfig {
    pub fn validate(&self) -> Result<()> {
        if self.size >= SMALLEST_CACHE {
            return Ok(());
        }
        Err(TableError::Invalid(format!(
            "[worker.cache] size is {}; give it at least {SMALLEST_CACHE}, or remove the section",
            self.size
        )))
    }
}

impl RangeCache {
    /// Starts an empty cache, in a part of the folder that no other process is using.
    pub async fn open(config: &CacheConfig) -> Result<Self> {
        config.validate()?;
        let disk = Disk::open(&config.folder, config.size.0).await;
        let disk = disk.map_err(|error| {
            let folder = config.folder.display();
            TableError::Invalid(format!("cannot keep a cache in {folder}: {error}"))
        })?;
        Ok(Self {
            ledger: Mutex::new(Ledger::new(config.admit, disk.usable_bytes)),
            disk,
        })
    }

    pub fn held_bytes(&self) -> u64 {
        self.ledger.lock().bytes()
    }

    pub fn holds(&self, block: BlockId) -> bool {
        self.ledger.lock().holds(block)
    }

    /// The blocks of which something is held, ascending, each with the file that it came from.
    pub fn blocks(&self) -> Vec<(BlockId, String)> {
        self.ledger.lock().blocks()
    }

    pub fn forget(&self, block: BlockId) {
        self.update(|ledger| ledger.forget(block));
    }

    /// Waits until what has been admitted is on the disk.
    pub async fn flush(&self) {
        self.disk.flush().await;
    }

    /// Those of `wanted` that are held whole.
    pub(super) async fn load(
        &self,
        (block, file): (BlockId, &str),
        wanted: &[(ColumnId, Range<u64>)],
    ) -> Vec<Option<Bytes>> {
        let pieces_of = |chunk| Piece::cut(chunk, self.disk.pack_bytes);
        let pieces: Vec<_> = wanted.iter().flat_map(pieces_of).collect();
        let packs = self.ledger.lock().packs_with(block, file, &pieces);
        let loaded = join_all(packs.iter().map(|pack| self.disk.load(pack.id))).await;
        let mut found = HashMap::new();
        for (pack, bytes) in packs.iter().zip(loaded) {
            match bytes.filter(|bytes| bytes.len() == pack.len()) {
                Some(bytes) => found.extend(pack.unpack(&bytes)),
                None => self.update(|ledger| ledger.lose(block, pack.id)),
            }
        }
        let assemble = |chunk| {
            let parts = pieces_of(chunk).map(|piece| found.get(&piece).cloned());
            match &parts.collect::<Option<Vec<Bytes>>>()?[..] {
                [whole] => Some(whole.clone()),
                parts => Some(parts.concat().into()),
            }
        };
        wanted.iter().map(assemble).collect()
    }

    /// Keeps those of `chunks` that `demand` makes worth it, and returns how many bytes were new.
    pub(super) fn offer(
        &self,
        (block, file): (BlockId, &str),
        wanted: &[(ColumnId, Range<u64>)],
        chunks: &[Bytes],
        demand: &Demand,
    ) -> u64 {
        let mut bytes_of = HashMap::new();
        for (chunk, bytes) in wanted.iter().zip(chunks) {
            let pieces = Piece::cut(chunk, self.disk.pack_bytes);
            bytes_of.extend(pieces.zip(bytes.chunks(self.disk.pack_bytes as usize)));
        }
        let pieces = bytes_of.keys().copied().collect();
        let admitted = self.update(|ledger| {
            let pack = |pieces| Pack::fill(pieces, self.disk.pack_bytes, || self.disk.reserve());
            ledger.offer((block, file), pieces, demand, Instant::now(), pack)
        });
        for pack in &admitted {
            let parts: Vec<&[u8]> = pack.pieces.iter().map(|piece| bytes_of[piece]).collect();
            self.disk.store(pack.id, parts.concat().into());
        }
        admitted.iter().map(|pack| pack.len() as u64).sum()
    }

    /// Changes the ledger, and takes from the disk what that dropped.
    fn update<T>(&self, change: impl FnOnce(&mut Ledger) -> T) -> T {
        let (outcome, dropped) = {
            let mut ledger = self.ledger.lock();
            (change(&mut ledger), ledger.take_dropped())
        };
        for id in dropped {
            self.disk.delete(id);
        }
        outcome
    }
}
