//! Everything a table takes from outside, so that a simulation can replace it.

use std::num::NonZero;
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{fs, io};

use object_store::ObjectStore;
use object_store::local::LocalFileSystem;
use tokio::sync::oneshot;
use tokio::time::Instant;

use crate::keys::random_bytes;
use crate::s3::{self, Bucket};
use crate::{Format, Result, TableConfig, TableError, Timestamp};

/// The clock, the source of names and the CPU. Keys and salts never come from here.
pub trait Host: Send + Sync {
    fn now(&self) -> Timestamp;
    /// A number that no other call, in any process, returns.
    fn unique_id(&self) -> u128;
    fn spawn_cpu(&self, work: Box<dyn FnOnce() + Send>);
}

#[derive(Clone)]
pub struct Environment {
    pub store: Arc<dyn ObjectStore>,
    pub host: Arc<dyn Host>,
    pub blocks_per_index_page: NonZero<usize>,
    pub commits_per_checkpoint: NonZero<u64>,
    pub format_of_new_tables: Format,
    /// Where the store is, if it is a folder.
    pub(crate) folder: Option<PathBuf>,
    /// Or if it is on S3.
    pub(crate) bucket: Option<Arc<Bucket>>,
}

impl Environment {
    /// The real clock and CPU over any store.
    pub fn new(store: Arc<dyn ObjectStore>) -> Self {
        Self {
            store,
            host: Arc::new(SystemHost),
            blocks_per_index_page: const { NonZero::new(512).unwrap() },
            commits_per_checkpoint: const { NonZero::new(256).unwrap() },
            format_of_new_tables: Format::LATEST,
            folder: None,
            bucket: None,
        }
    }

    /// For a paused, single-threaded Tokio runtime: Tokio's clock, ids from `seed`, encoding in
    /// line, and frequent index pages and checkpoints. Give each simulated process a clone.
    pub fn simulated(store: Arc<dyn ObjectStore>, seed: u64) -> Self {
        Self {
            host: Arc::new(SimulatedHost {
                started: Instant::now(),
                seed,
                ids_given: AtomicU64::new(0),
            }),
            blocks_per_index_page: const { NonZero::new(4).unwrap() },
            commits_per_checkpoint: const { NonZero::new(5).unwrap() },
            ..Self::new(store)
        }
    }

    pub(crate) fn for_config(config: &TableConfig, create: bool) -> Result<Self> {
        let folder = &config.store;
        let store = folder.display().to_string();
        if store.starts_with(s3::SCHEME) {
            let bucket = Bucket::connect(&store, s3::variables())?;
            let env = Self::new(bucket.store.clone());
            let bucket = Some(Arc::new(bucket));
            return Ok(Self { bucket, ..env });
        }
        if config.store_is_url() {
            return Err(TableError::Invalid(format!(
                "store = {store:?} is not supported: give a folder or s3://bucket/prefix"
            )));
        }
        let unusable = |error: &dyn std::error::Error| {
            TableError::Invalid(format!("cannot use {store} as the table's folder: {error}"))
        };
        if create {
            create_folder(folder).map_err(|error| unusable(&error))?;
        } else if !folder.exists() {
            return Err(TableError::NoTable { store });
        }
        let local = LocalFileSystem::new_with_prefix(folder).map_err(|error| unusable(&error))?;
        Ok(Self {
            folder: Some(folder.clone()),
            ..Self::new(Arc::new(local.with_fsync(true)))
        })
    }

    /// Runs `work` off the async threads. A panic resumes in the caller.
    pub(crate) async fn compute<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        let (sender, receiver) = oneshot::channel();
        self.host.spawn_cpu(Box::new(move || {
            let _ = sender.send(panic::catch_unwind(AssertUnwindSafe(work)));
        }));
        let outcome = receiver.await.expect("a host runs the work it is given");
        outcome.unwrap_or_else(|panic| panic::resume_unwind(panic))
    }
}

/// The store syncs what is inside the folder, but not the folder's own entry.
fn create_folder(folder: &Path) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    fs::File::open(folder.join(".."))?.sync_all()
}

struct SystemHost;

impl Host for SystemHost {
    fn now(&self) -> Timestamp {
        Timestamp::now()
    }

    fn unique_id(&self) -> u128 {
        u128::from_le_bytes(random_bytes())
    }

    fn spawn_cpu(&self, work: Box<dyn FnOnce() + Send>) {
        rayon::spawn(work);
    }
}

struct SimulatedHost {
    started: Instant,
    seed: u64,
    ids_given: AtomicU64,
}

impl Host for SimulatedHost {
    fn now(&self) -> Timestamp {
        const START_OF_2026: Timestamp = Timestamp(1_767_225_600_000_000);
        START_OF_2026.saturating_add(self.started.elapsed())
    }

    fn unique_id(&self) -> u128 {
        u128::from(self.seed) << 64 | u128::from(self.ids_given.fetch_add(1, Ordering::Relaxed))
    }

    fn spawn_cpu(&self, work: Box<dyn FnOnce() + Send>) {
        work();
    }
}

/// Whether `HEADRACE_SABOTAGE` switches off `safeguard` (`dedupe` or `fencing`), to show that the
/// chaos audit can fail. Always false unless built with the `sabotage` feature.
pub fn sabotaged(safeguard: &str) -> bool {
    cfg!(feature = "sabotage")
        && std::env::var("HEADRACE_SABOTAGE")
            .is_ok_and(|list| list.split(',').any(|name| name == safeguard))
}
