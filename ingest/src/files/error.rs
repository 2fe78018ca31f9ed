//! What stops a file from loading. Bad rows do not: they are rejected one by one.

use headrace_table::TableError;

use crate::decode::DecodeError;
use crate::error::PipelineError;

#[derive(Debug, thiserror::Error)]
pub enum FileError {
    /// Fix the file or the flags.
    #[error(transparent)]
    Decode(#[from] DecodeError),
    /// Likewise.
    #[error("{0}")]
    Input(String),
    /// The ingest service refused the rows, or stayed out of reach.
    #[error("{0}")]
    Service(String),
    #[error(transparent)]
    Table(#[from] TableError),
}

impl FileError {
    /// Whether the same call may succeed later.
    pub fn is_retryable(&self) -> bool {
        matches!(self, Self::Table(error) if error.is_retryable())
    }
}

impl From<FileError> for PipelineError {
    fn from(error: FileError) -> Self {
        match error {
            FileError::Table(error) => Self::Table(error),
            FileError::Decode(error) => error.into(),
            other => Self::Invalid(other.to_string()),
        }
    }
}
