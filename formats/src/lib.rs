//! Turns bytes from outside into Arrow batches of exactly the table's schema.
//!
//! `send`, `import` and the ingest service all decode here, so a value means the same on every path.
//!
//! - Every input row is kept or rejected, and a bad row never costs its neighbours.
//! - Text bound for a string column is never altered. No number is wrapped or cut short.
//! - What could be read in two ways is rejected, with the flag that settles it.
//! - A row's number depends on the input alone, not on the schema, so a claim on it stays valid.
//! - Memory is bounded by the limits below, whatever the input.

mod arrow;
mod column;
mod compression;
mod delimited;
mod encoding;
mod error;
mod infer;
mod json;
mod meter;
mod names;
mod options;
mod rows;
mod run_ends;
mod sparse;
mod text;
mod types;
mod value;
mod window;

use std::collections::BTreeMap;
use std::ops::Range;

use arrow_array::RecordBatch;
use arrow_schema::{ArrowError, SchemaRef};

pub use arrow::{arrow_ipc, conform};
pub use error::DecodeError;
pub use infer::Inferred;
pub use options::{DecimalMark, Options, TimeFormat};
pub use text::{Form, TextReader, json};
pub use types::{ColumnType, ValueType};

// For the workspace's other crates, which decode within a memory budget or read Parquet.
pub use arrow::{Conformer, arrow_ipc_within};
pub use compression::Compression;
pub use infer::{infer_arrow, infer_text};
pub use meter::{Meter, Room, rows_at_once};
pub use run_ends::run_lengths;
pub use sparse::{Layout, bytes_saved, sparse_batch};
pub use text::{absent_note, json_within};

/// The most bytes in a request, after decompression.
pub const MAX_REQUEST_BYTES: usize = 64 << 20;
/// The most bytes in a row.
pub const MAX_ROW_BYTES: usize = 1 << 20;
/// The most items in a list.
pub const MAX_LIST_ITEMS: usize = 65_536;
/// The most columns in a header or an Arrow schema.
pub const MAX_COLUMNS: usize = 10_000;
/// The most levels of nesting in JSON.
pub const MAX_DEPTH: usize = 64;
/// The most that a request's rows may take as plain arrays. Missing columns count as nulls, so a
/// small request can stand for a large batch.
pub const MAX_DECODED_BYTES: usize = 4 * MAX_REQUEST_BYTES;
/// The most bad rows in a request. Each costs far more memory than its text.
const MAX_REQUEST_REJECTS: usize = 100_000;

/// The good rows of some input, and the bad ones.
#[derive(Debug, Clone)]
pub struct Decoded {
    /// The good rows, in input order, with exactly the schema that was asked for.
    pub batch: RecordBatch,
    /// The good rows' numbers in the input, from 0: ascending, one for each row of `batch`.
    pub numbers: Vec<Range<u64>>,
    pub rejected: Vec<Rejected>,
    /// Fields that match no column, and how many values each had.
    pub unknown_fields: BTreeMap<String, u64>,
}

impl Decoded {
    /// The same rows as part of a longer input, in which `first` rows come before them.
    pub fn numbered_from(mut self, first: u64) -> Self {
        for range in &mut self.numbers {
            *range = first + range.start..first + range.end;
        }
        for rejected in &mut self.rejected {
            rejected.row += first;
            rejected.line += first;
        }
        self
    }

    /// Consecutive parts of one input as one. Their batches have `schema`.
    pub(crate) fn concat(schema: &SchemaRef, mut parts: Vec<Self>) -> Result<Self, ArrowError> {
        if parts.len() == 1 {
            return Ok(parts.remove(0));
        }
        let batches = parts.iter().map(|part| &part.batch);
        let mut all = Self {
            batch: arrow_select::concat::concat_batches(schema, batches)?,
            numbers: Vec::new(),
            rejected: Vec::new(),
            unknown_fields: BTreeMap::new(),
        };
        for part in parts {
            for number in part.numbers.into_iter().flatten() {
                push_number(&mut all.numbers, number);
            }
            all.rejected.extend(part.rejected);
            for (name, count) in part.unknown_fields {
                *all.unknown_fields.entry(name).or_default() += count;
            }
        }
        Ok(all)
    }
}

/// A row that does not fit the table.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Rejected {
    /// The row's number in the input, from 0, as in [`Decoded::numbers`].
    pub row: u64,
    /// Where a person finds it, from 1: its line, or its place in Arrow data or a one-line array.
    pub line: u64,
    /// The column at fault, if the fault lies in one.
    pub column: Option<String>,
    /// The cause and the remedy.
    pub reason: String,
    /// The row as it came; Arrow rows are written as JSON. Empty if it was too large to keep.
    pub raw: Vec<u8>,
}

impl Rejected {
    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.reason.len() + self.raw.len()
    }

    /// Rejects a row of a decoded batch, for a reason of the caller's.
    pub fn from_batch(
        batch: &RecordBatch,
        row: usize,
        column: Option<String>,
        reason: String,
    ) -> Self {
        let names = batch
            .schema_ref()
            .fields()
            .iter()
            .map(|field| field.name().as_str());
        Self {
            row: row as u64,
            line: row as u64 + 1,
            column,
            reason,
            raw: arrow::row_as_json(names.zip(batch.columns()), row),
        }
    }
}

/// Adds `number` to ascending ranges.
#[inline]
pub fn push_number(ranges: &mut Vec<Range<u64>>, number: u64) {
    match ranges.last_mut() {
        Some(last) if last.end == number => last.end += 1,
        _ => ranges.push(number..number + 1),
    }
}
