use std::path::Path;

use futures::future::try_join_all;
use uuid::Uuid;

use super::*;
use crate::entry::{FileRows, Identity};

const MEMORY: usize = 1 << 20;

fn open(folder: &Path) -> Spool {
    let options = SpoolOptions {
        folder: folder.into(),
        table: TableId(Uuid::nil()),
        limit: u64::MAX,
        memory: MEMORY,
        held_bytes: Gauge::default(),
    };
    Spool::open(options, Arc::new(Keys::generate())).unwrap()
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
    assert_eq!(syncs(&spool), before + 1);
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
