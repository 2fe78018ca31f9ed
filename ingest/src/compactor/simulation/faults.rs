//! The dice, and a table store that is slow, fails, lies about failing and kills its process.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::{
    CopyOptions, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    ObjectStoreExt, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};
use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

#[derive(Debug)]
pub struct Dice {
    rng: Mutex<StdRng>,
    faulty: AtomicBool,
    /// The names of the crash points that were reached.
    pub crashes: Mutex<BTreeSet<String>>,
}

impl Dice {
    pub fn new(seed: u64) -> Arc<Self> {
        Arc::new(Self {
            rng: Mutex::new(StdRng::seed_from_u64(seed)),
            faulty: AtomicBool::new(true),
            crashes: Mutex::default(),
        })
    }

    pub fn stop_faults(&self) {
        self.faulty.store(false, Ordering::Relaxed);
    }

    pub fn roll(&self, range: Range<u64>) -> u64 {
        self.rng.lock().random_range(range)
    }

    pub fn fault(&self, one_in: u64) -> bool {
        self.faulty.load(Ordering::Relaxed) && self.roll(0..one_in) == 0
    }

    pub fn crash(&self, point: &str, one_in: u64) -> bool {
        let crashes = self.fault(one_in);
        if crashes {
            self.crashes.lock().insert(point.into());
        }
        crashes
    }

    pub async fn pause(&self, millis: Range<u64>) {
        sleep(Duration::from_millis(self.roll(millis))).await;
    }

    /// Now and then as long as a stopped process would take.
    pub async fn delay(&self) {
        self.pause(if self.fault(150) { 500..2_500 } else { 0..6 })
            .await;
    }
}

/// One process's view of the store.
#[derive(Clone, Debug)]
pub struct FaultyStore {
    pub inner: Arc<InMemory>,
    pub dice: Arc<Dice>,
    /// Cancelled when the process crashes. Its owner must then drop all its work.
    pub crashed: CancellationToken,
}

impl FaultyStore {
    async fn crash_point(&self, name: String) {
        // Most writes are commits, so the others get shorter odds.
        let one_in = if name.ends_with("log") { 40 } else { 15 };
        if self.dice.crash(&name, one_in) {
            self.crashed.cancel();
            std::future::pending::<()>().await;
        }
    }

    async fn write<T: Send + 'static>(
        &self,
        verb: &str,
        at: &Path,
        write: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        let folder = at.as_ref().split('/').next().unwrap_or_default();
        self.dice.delay().await;
        self.crash_point(format!("before {verb} {folder}")).await;
        if self.dice.fault(25) {
            return lost();
        }
        if self.dice.fault(25) {
            let dice = Arc::clone(&self.dice);
            tokio::spawn(async move {
                dice.pause(0..800).await;
                write.await
            });
            return lost();
        }
        let written = write.await;
        self.crash_point(format!("after {verb} {folder}")).await;
        self.dice.delay().await;
        if self.dice.fault(25) { lost() } else { written }
    }

    async fn before_read(&self) -> Result<()> {
        self.dice.delay().await;
        if self.dice.fault(60) { lost() } else { Ok(()) }
    }
}

fn lost<T>() -> Result<T> {
    Err(object_store::Error::Generic {
        store: "simulated",
        source: "the connection was lost".into(),
    })
}

impl fmt::Display for FaultyStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the simulated store")
    }
}

#[async_trait]
impl ObjectStore for FaultyStore {
    async fn put_opts(&self, at: &Path, bytes: PutPayload, how: PutOptions) -> Result<PutResult> {
        let (inner, path) = (Arc::clone(&self.inner), at.clone());
        let put = async move { inner.put_opts(&path, bytes, how).await };
        self.write("put", at, put).await
    }

    async fn get_opts(&self, at: &Path, options: GetOptions) -> Result<GetResult> {
        self.before_read().await?;
        self.inner.get_opts(at, options).await
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        let store = self.clone();
        let delete = move |at: Path| {
            let store = store.clone();
            async move {
                let (inner, path) = (Arc::clone(&store.inner), at.clone());
                let delete = async move { inner.delete(&path).await };
                store.write("delete", &at, delete).await.map(|()| at)
            }
        };
        paths.and_then(delete).boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let (store, prefix) = (self.clone(), prefix.cloned());
        let listing = async move {
            store.before_read().await?;
            Ok::<_, object_store::Error>(store.inner.list(prefix.as_ref()))
        };
        futures::stream::once(listing).try_flatten().boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.before_read().await?;
        self.inner.list_with_delimiter(prefix).await
    }

    async fn put_multipart_opts(
        &self,
        at: &Path,
        how: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.inner.put_multipart_opts(at, how).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.inner.copy_opts(from, to, options).await
    }
}
