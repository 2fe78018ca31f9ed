//! What can go wrong, and its one mapping to the wire.

use headrace_table::TableError;
use tonic::Status;

#[derive(Debug, thiserror::Error)]
pub enum MasterError {
    /// The caller must change something.
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    Table(#[from] TableError),
}

impl From<serde_json::Error> for MasterError {
    fn from(error: serde_json::Error) -> Self {
        Self::Refused(format!("the request cannot be read: {error}"))
    }
}

impl From<MasterError> for Status {
    fn from(error: MasterError) -> Self {
        match &error {
            MasterError::Table(cause) if cause.is_retryable() => {
                Self::unavailable(error.to_string())
            }
            MasterError::Table(TableError::Expired { .. }) => Self::out_of_range(error.to_string()),
            _ => Self::failed_precondition(error.to_string()),
        }
    }
}
