//! What every format decodes to: the good rows, their numbers, and the rejected rows.

use std::collections::BTreeMap;
use std::ops::Range;

use arrow_array::RecordBatch;
use arrow_schema::{ArrowError, SchemaRef};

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
    /// The memory that it takes.
    #[inline]
    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.reason.len() + self.raw.len()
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
