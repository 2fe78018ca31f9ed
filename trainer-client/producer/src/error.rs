//! What can go wrong for a producer, sorted by what its caller should do next.

use std::time::Duration;

use arrow_schema::ArrowError;
use headrace_proto::ConnectError;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ProducerError {
    /// Fix the arguments, the rows or the credentials.
    #[error("{0}")]
    Invalid(String),
    /// Queued rows are still being retried, so waiting again may succeed.
    #[error("{0}")]
    Timeout(String),
}

/// Each cause of a [`ProducerError`], with its facts. That type's variants are public, and hold text.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ProducerErrorCause {
    #[error("a producer's id must have 1 to {limit} bytes")]
    IdLength { limit: usize },
    #[error("a producer needs the address of an ingest node")]
    NoAddress,
    #[error("buffer_bytes must be more than 0")]
    NoBuffer,
    #[error(transparent)]
    Connect(#[from] ConnectError),
    #[error("cannot encode the rows as Arrow: {0}")]
    Encode(ArrowError),
    #[error(
        "rows under one sequence must share a schema and fit in {} MiB; send fewer at a time, or \
         let the producer number them",
        limit >> 20
    )]
    NotOneRequest { limit: usize },
    #[error("{rows} rows were refused and not kept: {cause}")]
    Refused { rows: u64, cause: String },
    #[error(
        "{rows} rows were refused, but may have been kept by an earlier attempt that got no \
         answer: {cause}"
    )]
    RefusedInDoubt { rows: u64, cause: String },
    #[error("{queued} rows are queued and have not been kept: {cause}")]
    Denied { queued: u64, cause: String },
    #[error(
        "no ingest node has taken rows for {waited:?}, and {queued} are still queued ({cause}); \
         check that `headrace ingest` or `headrace serve` is running there"
    )]
    TimedOut {
        waited: Duration,
        queued: u64,
        cause: String,
    },
}

impl From<ProducerErrorCause> for ProducerError {
    fn from(fault: ProducerErrorCause) -> Self {
        match fault {
            ProducerErrorCause::TimedOut { .. } => Self::Timeout(fault.to_string()),
            _ => Self::Invalid(fault.to_string()),
        }
    }
}
