//! What can go wrong for a loader, sorted by what its caller should do next.

use headrace_proto::{ConnectError, cause_of, has_expired};
use headrace_settings::SettingsError;
use headrace_table::TableError;
use headrace_transform::{CursorMismatch, JobError, TransformError};
use headrace_worker::WorkerError;
use tonic::Code;

#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum LoaderError {
    /// Fix the job, the config, the cursor or the arguments.
    #[error("{0}")]
    Invalid(String),
    /// Retention has removed rows that the cursor, the job or the mark asks for.
    #[error("{0}")]
    Expired(String),
    /// Rows were erased while several ranks read them. Resume every rank from one cursor.
    #[error("{0}")]
    Erased(String),
    /// Something stayed out of reach for the whole timeout. The same call may be made again.
    #[error("{0}")]
    TimedOut(String),
    /// The stream cannot go on until the cause is mended. Then resume from the cursor.
    #[error("{0}")]
    Failed(String),
}

macro_rules! classify {
    ($variant:ident: $($source:ty),+) => {$(
        impl From<$source> for LoaderError {
            fn from(error: $source) -> Self {
                Self::$variant(error.to_string())
            }
        }
    )+};
}

classify!(Invalid: ConnectError, CursorMismatch, JobError, SettingsError);
classify!(Failed: TransformError, tokio::task::JoinError);

impl From<TableError> for LoaderError {
    fn from(error: TableError) -> Self {
        match error {
            TableError::Invalid(_) | TableError::NoTable { .. } | TableError::Keys(_) => {
                Self::Invalid(error.to_string())
            }
            TableError::Expired { .. } => Self::Expired(error.to_string()),
            TableError::Erased { .. } => Self::Erased(error.to_string()),
            _ => Self::Failed(error.to_string()),
        }
    }
}

impl From<WorkerError> for LoaderError {
    fn from(error: WorkerError) -> Self {
        tonic::Status::from(error).into()
    }
}

impl From<tonic::Status> for LoaderError {
    fn from(status: tonic::Status) -> Self {
        match status.code() {
            Code::OutOfRange if has_expired(&status) => Self::Expired(cause_of(&status)),
            Code::OutOfRange => Self::Invalid(cause_of(&status)),
            Code::Aborted => Self::Erased(cause_of(&status)),
            _ => Self::Failed(cause_of(&status)),
        }
    }
}

impl From<serde_json::Error> for LoaderError {
    fn from(error: serde_json::Error) -> Self {
        Self::Failed(format!(
            "cannot read the service's reply ({error}); give every role the same version of Headrace"
        ))
    }
}
