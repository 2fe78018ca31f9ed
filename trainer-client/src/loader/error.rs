//! What can go wrong for a loader, sorted by what its caller should do next.

use std::time::Duration;

use headrace_proto::{ConnectError, cause_of, has_expired};
use headrace_settings::SettingsError;
use headrace_table::wire::WireError;
use headrace_table::{BlockId, Position, TableError};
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
    /// Every worker is of a release that cannot do what was asked.
    #[error("{0}")]
    OldWorkers(String),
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

impl From<WireError> for LoaderError {
    fn from(error: WireError) -> Self {
        LoaderErrorCause::UnreadableReply(error).into()
    }
}

impl From<serde_json::Error> for LoaderError {
    fn from(error: serde_json::Error) -> Self {
        WireError::from(error).into()
    }
}

/// The loader's own causes of a [`LoaderError`], with their facts. That type's variants are public,
/// and hold text.
#[derive(Debug, thiserror::Error)]
pub(super) enum LoaderErrorCause {
    #[error("rank is {rank}, but must be below world_size, which is {world_size}")]
    RankOutOfRange { rank: u32, world_size: u32 },
    #[error("idle_after must be above zero")]
    ZeroIdleAfter,
    #[error(
        "in-process ranks cannot agree where a growing table ends; take rank and world_size from \
         torch.distributed, or use a service's address, or give the job positions (`end = {end}` is \
         the table's end now) and no \"latest\", and use max_wait and idle_after only without `follow`"
    )]
    NoAgreedEnd { end: Position },
    #[error(
        "{origin}: {key}: with shuffle_seed it must fall between blocks, but {at} is inside the one \
         that begins at {block_start}; use that position, or a time"
    )]
    BoundInsideBlock {
        origin: String,
        key: &'static str,
        at: Position,
        block_start: Position,
    },
    #[error("{address} is not a master; give the address of `headrace serve` or `headrace master`")]
    NotAMaster { address: String },
    #[error("{address}: {cause}")]
    Denied { address: String, cause: String },
    #[error("the mark {name:?} was made before any row was read, so there is nothing to replay")]
    EmptyMark { name: String },
    #[error(
        "the mark {name:?} was trained with another version of an operator that its job calls; \
         register the version that it had"
    )]
    OtherOperators { name: String },
    #[error("the cursor is not from this mark's rows; replay its own mark")]
    CursorOfAnotherMark,
    #[error(
        "the cursor is at position {last}, but the table has only {rows} rows; if it was restored \
         from a backup, resume from an earlier cursor"
    )]
    CursorPastTheEnd { last: Position, rows: u64 },

    #[error("cannot go on from the cursor at position {last}: {cause}")]
    CursorExpired { last: Position, cause: String },

    #[error("rows were erased from block {block}, which another rank may have read")]
    BlockContested { block: BlockId },
    #[error(
        "an erasure would put the ranks out of step ({cause}); make a new Loader on every rank, and \
         resume them all from one cursor"
    )]
    RanksOutOfStep { cause: String },
    #[error(
        "the plan keeps naming erased rows ({cause}); make a new Loader and resume from the cursor"
    )]
    TooManyReplans { cause: String },

    #[error("gave up after {timeout:?}: {cause}")]
    TimedOut { timeout: Duration, cause: String },

    #[error("cannot read the service's reply ({0}); give every role the same version of Headrace")]
    UnreadableReply(WireError),
    #[error("a worker sent fewer rows than were asked for")]
    TooFewRows,
    #[error("the mark is damaged")]
    DamagedMark,
    #[error("cannot start a thread: {0}")]
    NoThread(std::io::Error),
    #[error("the loader crashed while making a batch; please report this as a bug")]
    AssemblerPanicked,
}

impl From<LoaderErrorCause> for LoaderError {
    fn from(fault: LoaderErrorCause) -> Self {
        use LoaderErrorCause::*;
        let text = fault.to_string();
        match fault {
            RankOutOfRange { .. }
            | ZeroIdleAfter
            | NoAgreedEnd { .. }
            | BoundInsideBlock { .. }
            | NotAMaster { .. }
            | Denied { .. }
            | EmptyMark { .. }
            | OtherOperators { .. }
            | CursorOfAnotherMark
            | CursorPastTheEnd { .. } => Self::Invalid(text),
            CursorExpired { .. } => Self::Expired(text),
            BlockContested { .. } | RanksOutOfStep { .. } | TooManyReplans { .. } => {
                Self::Erased(text)
            }
            TimedOut { .. } => Self::TimedOut(text),
            UnreadableReply(_) | TooFewRows | DamagedMark | NoThread(_) | AssemblerPanicked => {
                Self::Failed(text)
            }
        }
    }
}
