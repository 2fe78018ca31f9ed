//! A store whose requests are slow or lost, and whose puts may be ambiguous or land late.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::*;
use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::time::sleep;

tokio::task_local! {
    /// How long this task sleeps before and after it creates a commit, as a paused process would.
    pub static NAP: Box<dyn Fn() -> [Duration; 2]>;
}

#[derive(Debug)]
pub struct FaultyStore {
    inner: Arc<InMemory>,
    rng: Mutex<StdRng>,
    pub faulty: AtomicBool,
    /// Unless `None`, gets a copy of the store as each commit lands.
    pub at_each_commit: Arc<Mutex<Option<Vec<InMemory>>>>,
}

impl FaultyStore {
    pub fn new(seed: u64) -> Arc<Self> {
        Arc::new(Self {
            inner: Arc::default(),
            rng: Mutex::new(StdRng::seed_from_u64(seed)),
            faulty: AtomicBool::new(false),
            at_each_commit: Arc::default(),
        })
    }

    /// A delay, and whether to fail, which happens once in `times`.
    fn roll_now(&self, times: u32) -> (Duration, bool) {
        let mut rng = self.rng.lock();
        let is_lost = rng.random_ratio(1, times) && self.faulty.load(Ordering::Relaxed);
        (Duration::from_millis(rng.random_range(0..20)), is_lost)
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
        let nap = NAP.try_with(|nap| nap()).ok();
        let (is_commit, copies) = (at.as_ref().starts_with("log"), self.at_each_commit.clone());
        let [before, after] = nap.filter(|_| is_commit).unwrap_or_default();
        let put = async move {
            sleep(before).await;
            let outcome = inner.put_opts(&at, bytes, how).await;
            if let (true, Ok(_), Some(copies)) = (is_commit, &outcome, &mut *copies.lock()) {
                copies.push(inner.fork());
            }
            sleep(after).await;
            outcome
        };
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
        let (delay, is_lost) = self.roll_now(30);
        let delayed = paths.and_then(move |path| async move {
            sleep(delay).await;
            if is_lost { fault() } else { Ok(path) }
        });
        self.inner.delete_stream(delayed.boxed())
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let (delay, is_lost) = self.roll_now(60);
        let (inner, prefix) = (self.inner.clone(), prefix.cloned());
        let listing = stream::once(async move {
            sleep(delay).await;
            if is_lost {
                fault()
            } else {
                Ok(inner.list(prefix.as_ref()))
            }
        });
        listing.try_flatten().boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.inner.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.inner.copy_opts(from, to, options).await
    }
}
