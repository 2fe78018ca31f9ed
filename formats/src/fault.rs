//! Why one row is rejected. A fault of the whole input is a [`DecodeError`](crate::DecodeError).

use arrow_schema::SchemaRef;

use crate::excerpt::some_columns;
use crate::limits::{MAX_DEPTH, MAX_ROW_BYTES};
use crate::value::Misfit;

/// Parsers return it boxed, which keeps their results small while rows are good.
#[derive(Debug)]
pub(crate) struct Fault {
    /// The column at fault, if the fault lies in one.
    pub(crate) column: Option<usize>,
    pub(crate) cause: Cause,
}

impl Fault {
    #[cold]
    pub(crate) fn of_row(cause: Cause) -> Box<Self> {
        Box::new(Self {
            column: None,
            cause,
        })
    }

    #[cold]
    pub(crate) fn of_column(column: usize, cause: Cause) -> Box<Self> {
        Box::new(Self {
            column: Some(column),
            cause,
        })
    }
}

/// Each message gives the remedy too. Text from the input has been through `excerpt::quote`.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Cause {
    #[error(
        "the row is longer than the limit of {} MiB, and was not kept; shorten its largest values",
        MAX_ROW_BYTES >> 20
    )]
    TooLong,
    #[error("the row is not valid UTF-8; correct it, or for a file name its --encoding")]
    NotUtf8,
    #[error("{}", .misfit.explain(.value, .column_type))]
    Misfit {
        misfit: Misfit,
        value: String,
        column_type: String,
    },

    #[error(
        "invalid JSON at byte {byte}: expected {expected}, found {}; \
         write one whole JSON object on each line",
        .found.as_deref().unwrap_or("the end of the row")
    )]
    InvalidJson {
        byte: usize,
        expected: &'static str,
        found: Option<String>,
    },
    #[error("{text} is not a JSON object; write each row as {{\"column\": value, ...}}")]
    NotAnObject { text: String },
    #[error("the row is nested deeper than the limit of {MAX_DEPTH} levels; flatten it")]
    TooDeep,
    #[error(
        "none of the row's fields is a column; name them as the table does: {}",
        some_columns(.table)
    )]
    NoKnownField { table: SchemaRef },
    #[error("the row gives this column two values; remove one")]
    GivenTwice,
    #[error("column names are spelled in too many ways; use the table's")]
    TooManySpellings,

    #[error("the record is not a tf.train.Example, and was not kept; write it again")]
    NotAnExample,

    #[error("{cause}; or if its backslashes are escapes, pass --escape {flag}")]
    Backslashes {
        cause: Box<Cause>,
        flag: &'static str,
    },
    #[error("the row goes on past a line end; quote the cell that holds it")]
    PastLineEnd,
    #[error("a quoted cell is not closed where it ends; close it, and double any quote inside it")]
    UnclosedQuote,
    #[error(
        "the row has {found} cells, not {expected}; put quotes around a value that holds the delimiter"
    )]
    TooManyCells { found: usize, expected: usize },
    #[error(
        "the row has {found} {}, not {expected}; give every column a cell, empty for null",
        if *.found == 1 { "cell" } else { "cells" }
    )]
    TooFewCells { found: usize, expected: usize },
}
