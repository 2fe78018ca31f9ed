mod damage;

use std::path::Path;

use futures::future::try_join_all;
use uuid::Uuid;

use super::*;
use crate::entry::{FileRows, Identity};
use crate::purger::{PURGE_INTERVAL, is_on_disk};

const MEMORY: usize = 1 << 20;

fn open(folder: &Path) -> Spool {
    open_purging(folder, PURGE_INTERVAL)
}

fn open_purging(folder: &Path, purge_interval: Duration) -> Spool {
    Spool::open(options(folder, purge_interval), Arc::new(Keys::generate())).unwrap()
}

fn options(folder: &Path, purge_interval: Duration) -> SpoolOptions {
    SpoolOptions {
        folder: folder.into(),
        table: TableId(Uuid::nil()),
        limit: u64::MAX,
        memory: MEMORY,
        purge_interval,
        held_bytes: Gauge::default(),
        faults: Faults::default(),
    }
}

fn request(bytes: usize) -> Vec<Body> {
    let mut padding = FileRows::default();
    padding.claim_key = vec![0; bytes];
    vec![Body {
        identity: Some(Identity::File(padding)),
        ..Body::default()
    }]
}

fn syncs(spool: &Spool) -> u64 {
    spool.store.read().as_ref().unwrap().syncs()
}

#[tokio::test]
async fn each_answer_follows_a_sync_and_waiting_requests_share_one() {
    let folder = tempfile::tempdir().unwrap();
    let spool = open(folder.path());
    for _ in 0..3 {
        let before = syncs(&spool);
        spool.append(request(10)).await.unwrap();
        assert_eq!(syncs(&spool), before + 1);
    }

    let before = syncs(&spool);
    let mut waiting = Box::pin(try_join_all((0..20).map(|_| spool.append(request(10)))));
    {
        let _writer_is_held_up = spool.store.write();
        assert!(futures::FutureExt::now_or_never(&mut waiting).is_none());
    }
    assert!(waiting.await.unwrap().is_sorted_by(|a, b| a < b));
    // The writer may have begun a group with the first few. All the rest then waited together.
    assert!(matches!(syncs(&spool) - before, 1 | 2));
}

#[tokio::test]
async fn a_released_backlog_gives_its_disk_back() {
    let folder = tempfile::tempdir().unwrap();
    let spool = open(folder.path());
    for _ in 0..400 {
        spool.append(request(MEMORY / 10)).await.unwrap();
    }
    let on_disk = || -> u64 {
        let files = std::fs::read_dir(folder.path()).unwrap();
        files
            .map(|file| file.unwrap().metadata().unwrap().len())
            .sum()
    };
    spool.release(399);
    drop(spool);
    let spool = open(folder.path());
    assert_eq!(spool.read(0, usize::MAX).await.unwrap()[0].0, 399);
    drop(spool);
    assert!(on_disk() < 16 * MEMORY as u64, "{} bytes", on_disk());
}

#[tokio::test]
async fn released_entries_leave_the_files_of_a_quiet_spool() {
    let folder = tempfile::tempdir().unwrap();
    let spool = open_purging(folder.path(), Duration::from_millis(20));
    // Enough that the first lie in table files, and the last only in the log.
    for _ in 0..30 {
        spool.append(request(MEMORY / 20)).await.unwrap();
    }
    let entries = spool.read(0, usize::MAX).await.unwrap();
    let is_kept = |at: usize| is_on_disk(folder.path(), &entries[at].1[200..232]);
    assert!(is_kept(0) && is_kept(28));

    spool.release(29);
    let purged = async {
        while (0..29).any(is_kept) {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    let waited = tokio::time::timeout(Duration::from_secs(60), purged).await;
    waited.expect("released entries are still on disk");
    assert_eq!(spool.read(0, usize::MAX).await.unwrap(), entries[29..]);
}

#[tokio::test]
async fn a_spool_that_closes_empty_leaves_no_entry_behind() {
    let folder = tempfile::tempdir().unwrap();
    let spool = open(folder.path());
    spool.append(request(500)).await.unwrap();
    let (_, entry) = spool.read(0, usize::MAX).await.unwrap().remove(0);
    assert!(is_on_disk(folder.path(), &entry));
    spool.release(1);
    drop(spool);
    assert!(!is_on_disk(folder.path(), &entry));
}
