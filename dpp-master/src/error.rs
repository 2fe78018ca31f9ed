//! What can go wrong, and its one mapping to the wire.

use headrace_table::wire::WireError;
use headrace_table::{TableError, TableId};
use tonic::Status;

#[derive(Debug, thiserror::Error)]
pub enum MasterError {
    /// The caller must change something.
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    Table(#[from] TableError),
}

/// Each cause of [`MasterError::Refused`], with its facts. That variant is public, and holds text.
#[derive(Debug, thiserror::Error)]
pub(crate) enum MasterErrorCause {
    #[error("the request cannot be read: {0}")]
    Unreadable(WireError),
    #[error(
        "this master serves the table `{name}` ({own}), but the {whose} is for another ({given}); \
         check the address and the config"
    )]
    OtherTable {
        name: String,
        own: TableId,
        whose: &'static str,
        given: String,
    },
    #[error("the table has been upgraded to a format that this worker cannot read; upgrade it too")]
    WorkerTooOld,
    #[error("a mark's name must have from 1 to {limit} bytes")]
    MarkNameLength { limit: usize },
    #[error("the mark {name:?} already stands for other rows; choose another name")]
    MarkTaken { name: String },
    #[error("no mark is named {name:?}; `headrace lineage` lists the marks")]
    NoSuchMark { name: String },
    #[error("the mark {name:?} cannot be pinned: retention has already removed some of its rows")]
    MarkExpired { name: String },
    #[error("the mark {name:?} has no rows to pin")]
    MarkEmpty { name: String },
    #[error("{path} is damaged: {cause}")]
    MarkDamaged {
        path: String,
        cause: serde_json::Error,
    },
    #[error(
        "the mark {path} has format {found}, but this Headrace reads up to {supported}; upgrade it"
    )]
    MarkTooNew {
        path: String,
        found: u32,
        supported: u32,
    },
}

impl From<MasterErrorCause> for MasterError {
    fn from(refusal: MasterErrorCause) -> Self {
        Self::Refused(refusal.to_string())
    }
}

impl From<WireError> for MasterError {
    fn from(error: WireError) -> Self {
        MasterErrorCause::Unreadable(error).into()
    }
}

impl From<serde_json::Error> for MasterError {
    fn from(error: serde_json::Error) -> Self {
        WireError::from(error).into()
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
