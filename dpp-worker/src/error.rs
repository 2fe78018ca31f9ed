//! What can go wrong, and its one mapping to the wire.

use headrace_table::TableError;
use headrace_transform::{JobError, TransformError};
use tonic::Status;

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
}

impl From<WorkerError> for Status {
    fn from(error: WorkerError) -> Self {
        match error.is_retryable() {
            true => Self::unavailable(error.to_string()),
            false => Self::failed_precondition(error.to_string()),
        }
    }
}
