//! Racing writers and a sweeper on a store whose puts are slow, lost, ambiguous or land late.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use futures::stream::BoxStream;
use headrace_table::{Table, TableError};
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::*;
use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::time::sleep;

use crate::fixture::{Fixture, offsets};

const ROWS: u64 = 24;

#[derive(Debug)]
struct FaultyStore {
    inner: Arc<InMemory>,
    rng: Mutex<StdRng>,
    faulty: AtomicBool,
}

impl FaultyStore {
    fn new(seed: u64) -> Arc<Self> {
        Arc::new(Self {
            inner: Arc::default(),
            rng: Mutex::new(StdRng::seed_from_u64(seed)),
            faulty: AtomicBool::new(false),
        })
    }

    /// Waits a little, then rolls a die on which 0, 1 and 2 are faults.
    async fn roll(&self, sides: u32) -> u32 {
        let (delay, roll) = {
            let mut rng = self.rng.lock();
            (rng.random_range(0..20), rng.random_range(0..sides))
        };
        sleep(Duration::from_millis(delay)).await;
        if self.faulty.load(Ordering::Relaxed) {
            roll
        } else {
            sides
        }
    }
}

fn fault<T>() -> Result<T> {
    Err(Error::Generic {
        store: "faulty",
        source: "injected".into(),
    })
}

impl fmt::Display for FaultyStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("faulty")
    }
}

#[async_trait]
impl ObjectStore for FaultyStore {
    async fn put_opts(&self, at: &Path, bytes: PutPayload, how: PutOptions) -> Result<PutResult> {
        let (inner, at) = (self.inner.clone(), at.clone());
        let put = async move { inner.put_opts(&at, bytes, how).await };
        match self.roll(7).await {
            0 => fault(),
            1 => put.await.and_then(|_| fault()),
            2 => {
                let delay = Duration::from_millis(self.rng.lock().random_range(0..400));
                tokio::spawn(async move {
                    sleep(delay).await;
                    put.await
                });
                fault()
            }
            _ => put.await,
        }
    }

    async fn get_opts(&self, at: &Path, options: GetOptions) -> Result<GetResult> {
        match self.roll(40).await {
            0..3 => fault(),
            _ => self.inner.get_opts(at, options).await,
        }
    }

    async fn put_multipart_opts(
        &self,
        at: &Path,
        how: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.inner.put_multipart_opts(at, how).await
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        self.inner.delete_stream(paths)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.inner.list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.inner.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.inner.copy_opts(from, to, options).await
    }
}

fn assert_passing(error: &TableError, seed: u64) {
    let passing = error.is_retryable() || matches!(error, TableError::Conflict(_));
    assert!(passing, "seed {seed}: {error}");
}

/// Copies the numbers below `ROWS` into the table, as a compactor would.
async fn copy_numbers(fixture: &Fixture, table: Table, seed: u64) {
    while let from @ ..ROWS = table.offset("source").unwrap_or(0) {
        let attempt = async {
            let file = fixture.stage(&table, &[from as i64]).await?;
            table
                .commit(vec![file], offsets("source", from..from + 1))
                .await
        };
        attempt
            .await
            .err()
            .inspect(|error| assert_passing(error, seed));
    }
}

async fn keep_sweeping(table: Table, seed: u64) {
    loop {
        sleep(Duration::from_millis(300)).await;
        let outcome = table.sweep(Duration::from_millis(30)).await;
        outcome.err().inspect(|error| assert_passing(error, seed));
    }
}

#[tokio::test(start_paused = true)]
async fn every_row_lands_once_and_only_committed_files_remain() {
    for seed in 0..40 {
        let store = FaultyStore::new(seed);
        let fixture = Fixture::simulated_on(store.clone()).await;
        let open = async || fixture.reopen().await.unwrap();
        let (first, second, sweeper) = (open().await, open().await, open().await);

        store.faulty.store(true, Ordering::Relaxed);
        let writers = [first, second].map(|table| copy_numbers(&fixture, table, seed));
        tokio::select! {
            biased;
            _ = futures::future::join_all(writers) => {}
            () = keep_sweeping(sweeper, seed) => {}
        }
        store.faulty.store(false, Ordering::Relaxed);
        sleep(Duration::from_secs(1)).await;

        fixture.table.sweep(Duration::ZERO).await.unwrap();
        let numbers = fixture.numbers().await;
        assert_eq!(
            numbers.ok(),
            Some((0..ROWS as i64).collect()),
            "seed {seed}"
        );
        let files = futures::StreamExt::count(store.list(Some(&"data".into()))).await;
        assert_eq!(files as u64, ROWS, "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn repeating_an_ambiguous_commit_adds_its_files_once() {
    for seed in 0..20 {
        let store = FaultyStore::new(seed);
        let fixture = Fixture::simulated_on(store.clone()).await;
        for n in 0..20 {
            let file = fixture.stage(&fixture.table, &[n]).await.unwrap();
            store.faulty.store(true, Ordering::Relaxed);
            while let Err(error) = fixture
                .table
                .commit(vec![file.clone()], Default::default())
                .await
            {
                assert!(error.is_retryable(), "seed {seed}: {error}");
            }
            store.faulty.store(false, Ordering::Relaxed);
        }
        assert_eq!(
            fixture.numbers().await.ok(),
            Some((0..20).collect()),
            "seed {seed}"
        );
    }
}
