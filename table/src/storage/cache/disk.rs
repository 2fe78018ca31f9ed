//! The cache's bytes, in `foyer`'s log of regions. Each entry has a checksum.
//!
//! When `foyer` needs room it takes the region with the most deleted entries, and writes the others
//! again. So what stays is the ledger's choice, as long as some of the disk is left spare.

use std::collections::HashSet;
use std::fs::{self, File, TryLockError};
use std::hash::BuildHasher;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use foyer::{
    BlockEngineConfig, DefaultHasher, DeviceBuilder, FsDeviceBuilder, HybridCache,
    InvalidRatioPicker, Load, RecoverMode, Statistics, StorageFilter, StorageFilterCondition,
    StorageFilterResult,
};
use parking_lot::Mutex;

use super::pack::{ENTRY_HEADER, PAGE, PackId};

/// Each region is a file that stays open.
const MOST_REGIONS: u64 = 256;
const FEWEST_REGIONS: u64 = 32;
const USUAL_REGION: u64 = 8 << 20;
const LARGEST_ENTRY: u64 = 1 << 20;
/// For each of two write buffers, and for the queue in front of them. More is not cached.
const BUFFER_BYTES: usize = 16 << 20;
const REGION_FILES: &str = "foyer-storage-";

pub(super) struct Disk {
    /// What entries may take in all.
    pub usable_bytes: u64,
    /// The most that one may hold.
    pub pack_bytes: u32,
    cache: HybridCache<u64, Bytes>,
    live: Live,
    next_id: AtomicU64,
    _lock: File,
}

/// The hashes of the entries that have not been deleted.
#[derive(Clone, Debug, Default)]
struct Live(Arc<Mutex<HashSet<u64>>>);

impl StorageFilterCondition for Live {
    fn filter(&self, _: &Arc<Statistics>, hash: u64, _: usize) -> StorageFilterResult {
        match self.0.lock().contains(&hash) {
            true => StorageFilterResult::Admit,
            false => StorageFilterResult::Reject,
        }
    }
}

impl Disk {
    pub async fn open(folder: &Path, size: u64) -> io::Result<Self> {
        let (folder, lock) = claim(folder)?;
        let region = (size / FEWEST_REGIONS)
            .min(USUAL_REGION)
            .max(size / MOST_REGIONS);
        let region = region / PAGE * PAGE;
        let entry = (region / 8 / PAGE * PAGE).clamp(PAGE, LARGEST_ENTRY);
        let live = Live::default();
        let device = FsDeviceBuilder::new(folder).with_capacity(size as usize);
        let engine = BlockEngineConfig::new(device.build().map_err(io::Error::other)?)
            .with_block_size(region as usize)
            .with_buffer_pool_size(BUFFER_BYTES)
            .with_submit_queue_size_threshold(BUFFER_BYTES)
            .with_eviction_pickers(vec![Box::new(InvalidRatioPicker::new(0.0))])
            .with_reinsertion_filter(StorageFilter::new().with_condition(live.clone()));
        let cache = HybridCache::builder()
            .with_flush_on_close(false)
            .memory(1)
            .with_shards(1)
            .storage()
            .with_engine_config(engine)
            .with_recover_mode(RecoverMode::None);
        Ok(Self {
            usable_bytes: size / 4 * 3,
            pack_bytes: (entry - ENTRY_HEADER) as u32,
            cache: cache.build().await.map_err(io::Error::other)?,
            live,
            next_id: AtomicU64::new(0),
            _lock: lock,
        })
    }

    /// A name for an entry, which must in the end be deleted, whether or not it is stored.
    pub fn reserve(&self) -> PackId {
        let id = PackId(self.next_id.fetch_add(1, Ordering::Relaxed));
        self.live.0.lock().insert(hash_of(id));
        id
    }

    pub fn store(&self, id: PackId, bytes: Bytes) {
        self.cache.storage_writer(id.0).force().insert(bytes);
    }

    pub async fn load(&self, id: PackId) -> Option<Bytes> {
        let store = self.cache.storage().clone();
        // In a task of its own, so that even a panic over damaged bytes is only a miss.
        match tokio::spawn(async move { store.load(&id.0).await }).await {
            Ok(Ok(Load::Entry { value, .. })) => Some(value),
            Ok(Ok(Load::Piece { piece, .. })) => Some(piece.value().clone()),
            _ => None,
        }
    }

    pub fn delete(&self, id: PackId) {
        self.live.0.lock().remove(&hash_of(id));
        self.cache.storage().delete(&id.0);
    }

    pub async fn flush(&self) {
        self.cache.storage().wait().await;
    }
}

fn hash_of(id: PackId) -> u64 {
    DefaultHasher::default().hash_one(id.0)
}

/// Locks the first subfolder that no running worker has, and empties it.
fn claim(folder: &Path) -> io::Result<(PathBuf, File)> {
    let mut number = 0;
    loop {
        let own = folder.join(format!("worker-{number}"));
        fs::create_dir_all(&own)?;
        let lock = File::create(own.join("lock"))?;
        match lock.try_lock() {
            Ok(()) => {
                for entry in fs::read_dir(&own)? {
                    let entry = entry?;
                    if entry
                        .file_name()
                        .to_string_lossy()
                        .starts_with(REGION_FILES)
                    {
                        fs::remove_file(entry.path())?;
                    }
                }
                return Ok((own, lock));
            }
            Err(TryLockError::WouldBlock) => number += 1,
            Err(TryLockError::Error(error)) => return Err(error),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SIZE: u64 = 2 << 20;

    fn content(disk: &Disk, id: PackId) -> Bytes {
        vec![id.0 as u8; disk.pack_bytes as usize].into()
    }

    async fn add(disk: &Disk) -> PackId {
        let id = disk.reserve();
        disk.store(id, content(disk, id));
        disk.flush().await;
        id
    }

    #[tokio::test]
    async fn entries_outlast_any_number_of_later_ones_that_are_deleted() {
        let folder = tempfile::tempdir().unwrap();
        let disk = Disk::open(folder.path(), SIZE).await.unwrap();
        let mut kept = Vec::new();
        for _ in 0..disk.usable_bytes / (u64::from(disk.pack_bytes) + ENTRY_HEADER) {
            kept.push(add(&disk).await);
            for _ in 0..3 {
                disk.delete(add(&disk).await);
            }
        }
        disk.flush().await;
        for id in kept {
            assert!(disk.load(id).await == Some(content(&disk, id)), "{id:?}");
        }
    }

    #[tokio::test]
    async fn a_damaged_entry_is_a_miss() {
        let folder = tempfile::tempdir().unwrap();
        let disk = Disk::open(folder.path(), SIZE).await.unwrap();
        let id = add(&disk).await;
        assert!(disk.load(id).await.is_some());
        for file in fs::read_dir(folder.path().join("worker-0")).unwrap() {
            let path = file.unwrap().path();
            let mut bytes = fs::read(&path).unwrap();
            bytes
                .get_mut(PAGE as usize + 500)
                .into_iter()
                .for_each(|byte| *byte ^= 1);
            fs::write(&path, bytes).unwrap();
        }
        assert!(disk.load(id).await.is_none());
    }

    #[test]
    fn workers_that_share_a_folder_each_get_a_part() {
        let folder = tempfile::tempdir().unwrap();
        let (first, second) = (claim(folder.path()).unwrap(), claim(folder.path()).unwrap());
        assert_ne!(first.0, second.0);
    }
}
