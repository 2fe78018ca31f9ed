//! Why a role stopped or refused work, sorted by what to do next.
//!
//! Programs match on [`PipelineError`]'s variants, so those stay as they were released. A cause with
//! details has a type of its own, such as [`Gap`], which holds them as fields and has the wording.

mod gap;

use headrace_table::TableError;

pub(crate) use self::gap::{Cut, Gap, TopicPartition};
use crate::decode::DecodeError;

pub(crate) type Result<T, E = PipelineError> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum PipelineError {
    /// Fix the config or the request.
    #[error("{0}")]
    Invalid(String),

    /// Send a smaller request.
    #[error("{0}")]
    TooLarge(String),

    /// A limit is reached for now. Try again.
    #[error("{0}")]
    Busy(String),

    /// A disk or a service is failing. Try again.
    #[error("{0}")]
    Unavailable(String),

    /// Acknowledged rows may be lost, and only an operator can decide to go on.
    #[error(
        "{0}. The compactor has stopped so that this does not pass unnoticed. Restore what is \
         missing if you can; otherwise run `headrace compact --accept-gap` once and start it again"
    )]
    Gap(String),

    #[error("{what} has format {found}, but this Headrace reads up to {supported}; upgrade it")]
    NewerFormat {
        what: &'static str,
        found: u8,
        supported: u8,
    },

    #[error("{0}")]
    Damaged(String),

    #[error(transparent)]
    Table(#[from] TableError),
}

impl PipelineError {
    /// Whether the same work may succeed later.
    pub fn is_retryable(&self) -> bool {
        match self {
            Self::Busy(_) | Self::Unavailable(_) => true,
            Self::Table(error) => error.is_retryable(),
            _ => false,
        }
    }

    pub(crate) fn check_format(what: &'static str, found: u8, supported: u8) -> Result<()> {
        if found <= supported {
            return Ok(());
        }
        Err(Self::NewerFormat {
            what,
            found,
            supported,
        })
    }
}

impl From<arrow_schema::ArrowError> for PipelineError {
    fn from(error: arrow_schema::ArrowError) -> Self {
        Self::Damaged(format!("stored rows do not fit their schema: {error}"))
    }
}

impl From<DecodeError> for PipelineError {
    fn from(error: DecodeError) -> Self {
        match error.is_too_large() {
            true => Self::TooLarge(error.to_string()),
            false => Self::Invalid(error.to_string()),
        }
    }
}
