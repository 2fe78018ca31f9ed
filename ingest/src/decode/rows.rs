//! Gathers parsed rows into a batch, numbering them and setting the bad ones aside.
//!
//! Between rows, every column has exactly as many values as there are kept rows.

use std::collections::BTreeMap;
use std::ops::Range;

use arrow_array::{RecordBatch, RecordBatchOptions};
use arrow_schema::SchemaRef;

use super::column::Column;
use super::value::{Misfit, Spelling};
use super::{DecodeError, Decoded, MAX_ROW_BYTES, Rejected};

/// What is wrong with a row.
#[derive(Debug)]
pub(super) struct Fault {
    pub(super) column: Option<usize>,
    pub(super) reason: String,
}

impl Fault {
    #[cold]
    pub(super) fn of_row(reason: impl Into<String>) -> Box<Self> {
        Box::new(Self {
            column: None,
            reason: reason.into(),
        })
    }

    pub(super) fn too_long() -> Box<Self> {
        Self::of_row(format!(
            "the row is longer than the limit of {} MiB, and was not kept; shorten its largest values",
            MAX_ROW_BYTES >> 20
        ))
    }

    pub(super) fn not_utf8() -> Box<Self> {
        Self::of_row("the row is not valid UTF-8; correct it, or for a file name its --encoding")
    }
}

pub(super) struct Rows {
    pub(super) schema: SchemaRef,
    pub(super) columns: Vec<Column>,
    pub(super) spelling: Spelling,
    /// The number of the row being parsed.
    pub(super) number: u64,
    kept: usize,
    numbers: Vec<Range<u64>>,
    rejected: Vec<Rejected>,
    weight: usize,
}

impl Rows {
    pub(super) fn new(schema: &SchemaRef, spelling: Spelling) -> Result<Self, DecodeError> {
        let columns = schema.fields().iter().map(|field| Column::new(field));
        Ok(Self {
            schema: schema.clone(),
            columns: columns.collect::<Result<_, _>>()?,
            spelling,
            number: 0,
            kept: 0,
            numbers: Vec::new(),
            rejected: Vec::new(),
            weight: 0,
        })
    }

    /// Whether the row being parsed has given this column its value.
    #[inline]
    pub(super) fn is_filled(&self, column: usize) -> bool {
        self.columns[column].len() > self.kept
    }

    /// Gives null to each column that the row being parsed has not filled.
    #[inline]
    pub(super) fn fill_with_nulls(&mut self) {
        for column in &mut self.columns {
            if column.len() == self.kept {
                column.push_null();
            }
        }
    }

    #[cold]
    pub(super) fn misfit(&self, column: usize, misfit: Misfit, value: &str) -> Box<Fault> {
        let reason = misfit.explain(value, &self.columns[column].type_name());
        Box::new(Fault {
            column: Some(column),
            reason,
        })
    }

    /// Ends the row being parsed, whose text is `raw`. A good row must have filled every column.
    #[inline]
    pub(super) fn end(&mut self, outcome: Result<(), Box<Fault>>, line: u64, raw: &[u8]) {
        match outcome {
            Ok(()) => self.keep(1, raw.len()),
            Err(fault) => self.reject(*fault, line, raw),
        }
    }

    /// Keeps the next `count` rows, which have filled every column from `bytes` of text.
    #[inline]
    pub(super) fn keep(&mut self, count: usize, bytes: usize) {
        let numbers = self.number..self.number + count as u64;
        self.number = numbers.end;
        match self.numbers.last_mut() {
            Some(last) if last.end == numbers.start => last.end = numbers.end,
            _ => self.numbers.extend((count > 0).then_some(numbers)),
        }
        self.kept += count;
        self.weight += bytes.max(8 * self.columns.len() * count);
    }

    #[cold]
    fn reject(&mut self, fault: Fault, line: u64, raw: &[u8]) {
        self.undo();
        self.weight += size_of::<Rejected>() + fault.reason.len() + raw.len();
        self.rejected.push(Rejected {
            row: self.number,
            line,
            column: fault
                .column
                .map(|column| self.schema.field(column).name().clone()),
            reason: fault.reason,
            raw: raw.to_vec(),
        });
        self.number += 1;
    }

    /// Takes back what the row being parsed has written.
    pub(super) fn undo(&mut self) {
        for column in &mut self.columns {
            column.truncate(self.kept);
        }
    }

    pub(super) fn kept(&self) -> usize {
        self.kept
    }

    /// Roughly the bytes held. Lists of short numbers take a few times more.
    pub(super) fn weight(&self) -> usize {
        self.weight
    }

    pub(super) fn rejected(&self) -> &[Rejected] {
        &self.rejected
    }

    /// Hands over the rows so far. Numbering goes on.
    pub(super) fn finish(&mut self, unknown_fields: BTreeMap<String, u64>) -> Decoded {
        let columns = self.columns.iter_mut().map(Column::finish).collect();
        let options = RecordBatchOptions::new().with_row_count(Some(self.kept));
        (self.kept, self.weight) = (0, 0);
        Decoded {
            batch: RecordBatch::try_new_with_options(self.schema.clone(), columns, &options)
                .expect("the columns were built from the schema, and every row fills them all"),
            numbers: std::mem::take(&mut self.numbers),
            rejected: std::mem::take(&mut self.rejected),
            unknown_fields,
        }
    }
}
