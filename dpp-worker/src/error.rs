//! What can go wrong, and its one mapping to the wire.

use headrace_proto::panic_status;
use headrace_table::{BlockId, TableError};
use headrace_transform::{JobError, TransformError};
use tonic::{Code, Status};

#[derive(Debug, thiserror::Error)]
pub enum WorkerError {
    /// Asking again will not help. Usually the caller must change something; the text says if it
    /// was a bug in Headrace instead, which a loader and gRPC report as an error of its own.
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    Job(#[from] JobError),
    #[error(transparent)]
    Table(#[from] TableError),
    #[error(transparent)]
    Transform(#[from] TransformError),
}

impl WorkerError {
    /// Whether the same call may succeed later.
    pub fn is_retryable(&self) -> bool {
        matches!(self, Self::Table(cause) if cause.is_retryable())
    }

    /// Whether the block has been erased from, or has expired, since it was planned.
    pub(crate) fn rows_have_gone(&self) -> bool {
        matches!(
            self,
            Self::Table(TableError::Erased { .. } | TableError::Expired { .. })
        )
    }
}

impl From<WorkerError> for Status {
    fn from(error: WorkerError) -> Self {
        let code = match &error {
            WorkerError::Table(TableError::Erased { .. }) => Code::Aborted,
            WorkerError::Table(TableError::Expired { .. }) => Code::OutOfRange,
            _ if error.is_retryable() => Code::Unavailable,
            _ => Code::FailedPrecondition,
        };
        Self::new(code, error.to_string())
    }
}

/// Each cause of [`WorkerError::Refused`], with its facts. That variant is public, and holds text.
#[derive(Debug, thiserror::Error)]
pub(crate) enum WorkerErrorCause {
    #[error("cannot start {threads} threads: {cause}")]
    NoThreads {
        threads: usize,
        cause: rayon::ThreadPoolBuildError,
    },
    #[error("--master must name this table's master: {cause}")]
    NotOurMaster { cause: String },
    #[error(
        "the job is for another table than this worker's ({own:?}); check the worker's config, \
         and the address that each worker gives in --advertise"
    )]
    OtherTable { own: String },
    #[error("the split cannot be read; give every role the same version of Headrace")]
    UnreadableSplit,
    #[error("the request names blocks that this table does not have in one row group")]
    NoSuchSpan,
    #[error("the request's slices must ascend and not overlap")]
    UnsortedSlices,
    #[error("the request names rows that the split does not have")]
    NoSuchRows,
    #[error("the table has no column `{name}`")]
    NoSuchColumn { name: String },
    #[error("the job is bound to a schema that the table lacks")]
    NoSuchSchema,
    #[error("this table has no artifact {hash}; run `headrace fit` on the job")]
    NoSuchArtifact { hash: String },
    #[error("an artifact is named by the 64 hex digits that `headrace fit` gave")]
    NotAnArtifactHash,
    #[error(
        "the trainer and this worker read the job differently; give them the same version of \
         Headrace, and of any operator that the job calls"
    )]
    OtherDigest,
    #[error("{path} is missing: the workers that ran the job could not write to the table")]
    JobNotStored { path: String },
    #[error("{path} has a newer format than this Headrace reads; upgrade it")]
    StoredJobTooNew { path: String },
}

impl From<WorkerErrorCause> for WorkerError {
    fn from(refusal: WorkerErrorCause) -> Self {
        Self::Refused(refusal.to_string())
    }
}

/// Why a split has no result. Programs match [`WorkerError`] exhaustively, so a panic cannot be one
/// of its variants.
#[derive(Debug, thiserror::Error)]
pub(crate) enum SplitError {
    /// A bug in Headrace. The panic hook has already printed where it is.
    #[error("the worker crashed on block {block}; please report this as a bug")]
    Panicked { block: BlockId },
    #[error(transparent)]
    Failed(#[from] WorkerError),
}

impl From<SplitError> for WorkerError {
    fn from(error: SplitError) -> Self {
        match error {
            SplitError::Panicked { .. } => Self::Refused(error.to_string()),
            SplitError::Failed(error) => error,
        }
    }
}

impl SplitError {
    /// For a caller of `wire_version`.
    pub fn into_status(self, wire_version: u32) -> Status {
        match self {
            Self::Panicked { .. } => panic_status(self.to_string(), wire_version),
            Self::Failed(error) => error.into(),
        }
    }
}
