//! What is asked, what is answered, and why a question may be refused.

use bytes::Bytes;
use headrace_formats::DecodeError;

use crate::engine::EngineError;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    /// Of rows, as `/v1/events` takes them. Of an answer, `{"rows": [{column: value}]}`.
    Json,
    /// An Arrow IPC stream.
    Arrow,
}

#[derive(Clone, Debug)]
pub struct Question {
    pub rows: Bytes,
    pub encoding: Encoding,
    pub answer_in: Encoding,
    /// The derived columns to give. Empty for all that can be given.
    pub columns: Vec<String>,
    /// The id of the table that the caller means, or empty.
    pub table_id: String,
}

#[derive(Debug)]
pub struct Answer {
    pub body: Vec<u8>,
    /// Sections that are being backfilled, or that this deriver does not fill.
    pub left_out: Vec<String>,
    /// Fields of the rows that name no column that producers send.
    pub unknown_fields: Vec<String>,
}

/// Sorted by what the caller should do next.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    /// Fix the rows.
    #[error("{0}")]
    Invalid(String),
    /// Send fewer rows.
    #[error("{0}")]
    TooLarge(String),
    /// This table does not have what is asked for.
    #[error("{0}")]
    Mismatch(String),
    /// Ask again, of another deriver if there is one.
    #[error("{0}")]
    Unavailable(String),
}

impl From<DecodeError> for Refusal {
    fn from(error: DecodeError) -> Self {
        match error.is_too_large() {
            true => Self::TooLarge(error.to_string()),
            false => Self::Invalid(error.to_string()),
        }
    }
}

impl From<EngineError> for Refusal {
    fn from(error: EngineError) -> Self {
        match error {
            EngineError::TooLarge { .. } => Self::TooLarge(error.to_string()),
            _ => Self::Unavailable(error.to_string()),
        }
    }
}

impl From<arrow_schema::ArrowError> for Refusal {
    fn from(error: arrow_schema::ArrowError) -> Self {
        Self::TooLarge(format!(
            "cannot encode the values: {error}; send fewer rows at a time"
        ))
    }
}
