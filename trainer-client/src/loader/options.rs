//! What a loader is told by its caller, and what it tells back.

use std::fmt;
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use headrace_proto::Credentials;
use headrace_table::Head;
use headrace_transform::Job;
use serde::{Deserialize, Serialize};

use super::LoaderError;

/// Where batches come from.
#[derive(Clone, Debug)]
pub enum Source {
    /// A config file. The master and a worker run in this process, which needs the keys.
    Config(PathBuf),
    /// The address of a master, or of `headrace serve`.
    Service(String),
}

/// Reads a job file.
pub fn read_job(path: &Path) -> Result<Job, LoaderError> {
    let text = headrace_settings::read_text(path)?;
    Ok(Job::from_toml(&text, &path.display().to_string())?)
}

#[derive(Clone)]
#[non_exhaustive]
pub struct LoaderOptions {
    pub rank: u32,
    pub world_size: u32,
    pub agreement: Agreement,
    /// How long a master, a worker or the store may stay out of reach. A quiet stream never times out.
    pub timeout: Option<Duration>,
    /// Give [`Next::Idle`](super::Next::Idle) when no step can be made for this long, by commit times.
    pub idle_after: Option<Duration>,
    /// Resume from a cursor even though the job's features are not the ones it was saved with.
    pub allow_feature_changes: bool,
    /// The budget for buffers, in bytes. By default `[worker].memory` in process, or else 512 MiB.
    pub memory: Option<u64>,
    /// Threads that put batches together and, in process, as many that decode. By default
    /// `[worker].threads` in process, or else one for each core, up to 16.
    pub threads: Option<NonZero<usize>>,
    /// For a service. By default from `HEADRACE_TOKEN` and `HEADRACE_CA_FILE`.
    pub credentials: Option<Credentials>,
    /// Called with what the user should know. By default, a `tracing` warning.
    pub on_notice: Arc<dyn Fn(Notice) + Send + Sync>,
    /// Steps come as hand-overs, for the Python package's kernels to finish on a GPU.
    #[doc(hidden)]
    pub on_device: bool,
}

impl Default for LoaderOptions {
    fn default() -> Self {
        Self {
            rank: 0,
            world_size: 1,
            agreement: Agreement::ByMaster { run_id: None },
            timeout: Some(Duration::from_secs(60)),
            idle_after: None,
            allow_feature_changes: false,
            memory: None,
            threads: None,
            credentials: None,
            on_notice: Arc::new(|notice| tracing::warn!("{notice}")),
            on_device: false,
        }
    }
}

/// How ranks come to share one view of a table that grows while they start.
#[derive(Clone, Debug)]
pub enum Agreement {
    /// The master gives every rank the first one's. `run_id` tells apart runs of the same job.
    ByMaster {
        run_id: Option<String>,
    },
    /// This rank looks, and passes [`Loader::run_start`](super::Loader::run_start) to the others.
    Lead,
    Follow(RunStart),
}

/// The table as a run found it: its end, its latest commit time and its schema's version.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub struct RunStart(pub(super) Head);

#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Notice {
    /// Why no batch is coming.
    Waiting(String),
    /// Values were replaced, rows were left unread, or the job reads other rows than it seems meant to.
    Data(String),
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Waiting(text) | Self::Data(text)) = self;
        f.write_str(text)
    }
}

/// What a loader has done. Rows left out and values replaced are counted by whole blocks, for all
/// ranks together, as the loader reaches them.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct LoaderStats {
    pub steps: u64,
    /// The rows in this rank's batches.
    pub rows: u64,
    pub filtered: u64,
    pub unlabelled: u64,
    pub sampled_out: u64,
    /// Rows that had been erased from the table.
    pub erased: u64,
    /// By feature: dense values that were NaN or infinite, in blocks that this rank took rows from.
    pub replaced: std::collections::BTreeMap<String, u64>,
    /// Rows at the end of the run that were too few for every rank to have one.
    pub left_over: u64,
    /// How the latest tensors came. None until some have.
    pub transport: Option<Transport>,
    /// The bytes of tensors from remote workers, with those that were fetched ahead.
    pub bytes_fetched: u64,
    /// Those of them that came through shared memory.
    pub bytes_through_shared_memory: u64,
    /// The features that a GPU computes. It is shared, since the stats are copied at each step.
    pub on_device: Arc<[String]>,
}

/// How tensors get from a worker to a loader.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Transport {
    InProcess,
    SharedMemory,
    Socket,
}
