//! Faults of a whole input. A fault of one row is a [`Rejected`] instead.

use arrow_schema::{ArrowError, SchemaRef};

use crate::decoded::Rejected;
use crate::excerpt::{some_columns, some_of};
use crate::limits::{
    MAX_COLUMNS, MAX_DECODED_BYTES, MAX_DICTIONARY_DELTAS, MAX_REQUEST_BYTES, MAX_REQUEST_REJECTS,
};

/// Why an input cannot be decoded. Sending it again unchanged will not help.
#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    /// The input is past one of the limits.
    #[error("{0}")]
    TooLarge(String),
    /// The input is damaged, or its form cannot be told.
    #[error("{0}")]
    Malformed(String),
    /// None of a column's values can be stored.
    #[error("column {column:?}: {reason}")]
    Column { column: String, reason: String },
    #[error("cannot read it ({0}); if it is compressed, it may be damaged or cut short")]
    Unreadable(std::io::Error),
}

impl DecodeError {
    pub fn is_too_large(&self) -> bool {
        matches!(self, Self::TooLarge(_))
    }

    /// For a file that ends too soon. `cause` says where.
    pub fn cut_short(cause: impl std::fmt::Display) -> Self {
        Self::Malformed(format!(
            "{cause}; it is cut short, so wait for its writer, or copy it again"
        ))
    }
}

impl From<std::io::Error> for DecodeError {
    fn from(error: std::io::Error) -> Self {
        Self::Unreadable(error)
    }
}

// Programs match on `DecodeError` exhaustively, so it cannot gain variants or fields. The two enums
// below hold the particulars, and become its text.

/// Which limit an input is past.
#[derive(Debug, thiserror::Error)]
pub(crate) enum TooLarge {
    #[error(
        "the request is larger than the limit of {} MiB, counted after decompression; \
         send fewer rows at a time",
        MAX_REQUEST_BYTES >> 20
    )]
    Request,
    #[error(
        "the rows would take more than the limit of {} MiB once decoded; send fewer rows at a time",
        MAX_DECODED_BYTES >> 20
    )]
    OnceDecoded,
    #[error(
        "it has {count} columns, and the limit is {MAX_COLUMNS}; leave out those that the table lacks"
    )]
    Columns { count: usize },
    #[error(
        "the Arrow stream has more than the limit of {MAX_DICTIONARY_DELTAS} dictionary deltas; \
         send whole dictionaries"
    )]
    DictionaryDeltas,
    #[error("it needs more memory than was set aside")]
    ForItsRoom,
}

impl From<TooLarge> for DecodeError {
    fn from(limit: TooLarge) -> Self {
        Self::TooLarge(limit.to_string())
    }
}

/// How an input is damaged, or what cannot be told about it.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Malformed {
    #[error(
        "more than {MAX_REQUEST_REJECTS} rows are bad, so none was kept; \
         the first is line {}: {}",
        .first.line,
        .first.reason
    )]
    TooManyRejects { first: Rejected },

    #[error(
        "--encoding {label:?} is unknown; use a name such as utf-8, latin1, windows-1251 or shift_jis"
    )]
    UnknownEncodingLabel { label: String },
    #[error("it is UTF-32; save it as UTF-8")]
    Utf32,
    #[error(
        "the text is not UTF-8, UTF-16 or Latin-1; save it as UTF-8, or name its encoding \
         with --encoding (such as windows-1251, shift_jis, gbk or euc-kr)"
    )]
    UnknownEncoding,

    #[error("line {line}: invalid JSON: {problem}; mend it, or write one object on each line")]
    JsonBrackets { line: u64, problem: &'static str },

    #[error("the body is {format}, not JSON; load such a file with `headrace send`")]
    NotJson { format: &'static str },

    #[error("--delimiter cannot be empty, or hold a quote or a line end")]
    Delimiter,
    #[error(
        "line {line}: the header ({}) names none of the table's columns ({}); \
         rename them, give each cell's column with --columns, or pass --delimiter",
        some_of(.header),
        some_columns(.table)
    )]
    ForeignHeader {
        line: u64,
        header: Vec<String>,
        table: SchemaRef,
    },
    #[error(
        "split at {delimiter:?}, its rows have {cells} cells, but --columns names {expected}; \
         name each cell with --columns a,b,c, or pass --delimiter"
    )]
    WidthOfNamedColumns {
        delimiter: String,
        cells: usize,
        expected: usize,
    },
    #[error(
        "split at {delimiter:?}, its rows have {cells} cells, but it has no header, and the table \
         has {expected} columns; name each cell with --columns a,b,c, or pass --delimiter"
    )]
    WidthWithoutHeader {
        delimiter: String,
        cells: usize,
        expected: usize,
    },

    #[error(
        "none of its columns ({}) is in the table; name them as the table does: {}",
        some_of(.columns),
        some_columns(.table)
    )]
    ForeignColumns {
        columns: Vec<String>,
        table: SchemaRef,
    },
    #[error("invalid Arrow data: {0}")]
    ArrowData(ArrowError),
    #[error("not a valid Arrow IPC stream: {problem}; write it with an Arrow stream writer")]
    ArrowStream { problem: String },
    #[error("the Arrow stream has compressed buffers; write it with no compression")]
    CompressedArrowBuffers,
}

impl From<Malformed> for DecodeError {
    fn from(cause: Malformed) -> Self {
        Self::Malformed(cause.to_string())
    }
}
