//! What can go wrong, and its one mapping to the wire.

use headrace_table::TableError;
use headrace_transform::{JobError, TransformError};
use tonic::{Code, Status};

#[derive(Debug, thiserror::Error)]
pub enum WorkerError {
    /// The caller must change something.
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
