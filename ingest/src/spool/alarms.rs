//! How a running spool tells of trouble: damage stops the node, and lack of room shows in the status.

use std::sync::{Arc, OnceLock};

use headrace_settings::Size;
use tokio_util::sync::CancellationToken;

use crate::entry::SpoolId;
use crate::error::PipelineError;
use crate::faults::Faults;

const SPOOL_FULL: &str = "spool_full";

/// The first damage that any thread has found. From then on, nothing changes the spool's files.
#[derive(Clone, Default)]
pub(super) struct Damage {
    cause: Arc<OnceLock<String>>,
    found: CancellationToken,
}

impl Damage {
    /// Ignores errors that may pass.
    pub fn note(&self, error: &PipelineError) {
        if let PipelineError::Damaged(cause) = error {
            self.cause.get_or_init(|| cause.clone());
            self.found.cancel();
        }
    }

    pub fn is_found(&self) -> bool {
        self.cause.get().is_some()
    }

    pub async fn wait(&self) -> PipelineError {
        self.found.cancelled().await;
        PipelineError::Damaged(self.cause.wait().clone())
    }
}

/// Why the spool refuses rows.
#[derive(Clone, Copy)]
pub(super) enum Obstacle {
    Limit(u64),
    FullDisk,
    FailingDisk,
}

impl Obstacle {
    pub fn refusal(self) -> PipelineError {
        match self {
            Self::Limit(limit) => PipelineError::Busy(format!(
                "the spool has reached its limit of {limit} bytes, because Kafka or the table is \
                 not taking rows; retry later"
            )),
            Self::FullDisk => {
                PipelineError::Unavailable("the spool's disk is full; retry later".into())
            }
            Self::FailingDisk => {
                PipelineError::Unavailable("the spool's disk is failing; retry later".into())
            }
        }
    }

    /// Raises the fault, or with no obstacle, clears it.
    pub fn show(obstacle: Option<Self>, faults: &Faults, node: SpoolId, folder: &str) {
        let (cause, remedy) = match obstacle {
            None => return faults.clear(SPOOL_FULL, ""),
            Some(Self::Limit(limit)) => (
                format!("The spool is full at its limit of {}", Size(limit)),
                "Mend what keeps Kafka or the table from taking rows, which the node's log names, \
                 or raise `spool_limit` under `[ingest]`"
                    .into(),
            ),
            Some(Self::FullDisk) => (
                "The spool's disk is full".into(),
                format!(
                    "Make room on the disk that holds {folder} on that node (see `df -h`), but delete \
                     none of the spool's files. The node then goes on by itself"
                ),
            ),
            Some(Self::FailingDisk) => (
                "The spool's disk is full or failing".into(),
                format!(
                    "The node's log has the error, and it tries again each second. If the disk is \
                     bad, stop the node, copy {folder} to another, and run `headrace verify \
                     --spool` on the copy"
                ),
            ),
        };
        let message = format!("{cause}, so ingest node {node} refuses rows");
        faults.raise(SPOOL_FULL, "", message, remedy);
    }
}
