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
    /// Try again: the folder or store that holds the files does not answer.
    #[error("{0}")]
    Unreachable(String),
    /// Try again: the file is not whole yet.
    #[error("it ends within a row, or is still being written")]
    Unfinished,
    #[error(transparent)]
    Table(#[from] TableError),
}

impl FileError {
    /// Whether the same call may succeed later.
    pub fn is_retryable(&self) -> bool {
        match self {
            Self::Table(error) => error.is_retryable(),
            other => matches!(other, Self::Unreachable(_) | Self::Unfinished),
        }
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
