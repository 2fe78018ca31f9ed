//! Gathers parsed rows into a batch, numbering them and setting the bad ones aside.
//!
//! Nulls are added lazily. A column that a row leaves out stays short, and is padded when a later
//! row gives it a value, or when the batch is finished. Between rows, no column is longer than the
//! number of rows kept.

use std::collections::BTreeMap;
use std::ops::Range;

use arrow_schema::SchemaRef;

use crate::column::Column;
use crate::fault::{Cause, Fault};
use crate::sparse::{Layout, sparse_batch};
use crate::value::{Misfit, Spelling};
use crate::{DecodeError, Decoded, Rejected};

pub(super) struct Rows {
    pub(super) schema: SchemaRef,
    pub(super) columns: Vec<Column>,
    pub(super) spelling: Spelling,
    /// The number of the row being parsed.
    pub(super) number: u64,
    /// This many consecutive nulls in a column are run-end encoded. By default none are.
    pub(super) shortest_run: usize,
    kept: usize,
    numbers: Vec<Range<u64>>,
    rejected: Vec<Rejected>,
    rejected_bytes: usize,
    weight: usize,
}

impl Rows {
    pub(super) fn new(schema: &SchemaRef, spelling: Spelling) -> Result<Self, DecodeError> {
        let columns = schema.fields().iter().map(|field| {
            Ok(Column::new(field)?.with_float_ids(spelling.has_float_ids(field.name())))
        });
        Ok(Self {
            schema: schema.clone(),
            columns: columns.collect::<Result<_, DecodeError>>()?,
            spelling,
            number: 0,
            shortest_run: Layout::Plain.shortest_run(),
            kept: 0,
            numbers: Vec::new(),
            rejected: Vec::new(),
            rejected_bytes: 0,
            weight: 0,
        })
    }

    /// Readies a column for its value in the row being parsed. False if it has one already.
    #[inline]
    pub(super) fn reach(&mut self, column: usize) -> bool {
        let column = &mut self.columns[column];
        let rows = column.len();
        if rows < self.kept {
            column.pad_to(self.kept, self.shortest_run);
        }
        rows <= self.kept
    }

    #[cold]
    pub(super) fn misfit(&self, column: usize, misfit: Misfit, value: &str) -> Box<Fault> {
        let cause = Cause::Misfit {
            misfit,
            value: value.into(),
            column_type: self.columns[column].type_name(),
        };
        Fault::of_column(column, cause)
    }

    /// Ends the row being parsed, whose text is `raw`.
    #[inline]
    pub(super) fn end(&mut self, outcome: Result<(), Box<Fault>>, line: u64, raw: &[u8]) {
        match outcome {
            Ok(()) => self.keep(1, raw.len()),
            Err(fault) => self.reject(*fault, line, raw),
        }
    }

    /// Keeps the next `count` rows, which were read from `bytes` of text.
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
        let rejected = Rejected {
            row: self.number,
            line,
            column: fault
                .column
                .map(|column| self.schema.field(column).name().clone()),
            reason: fault.cause.to_string(),
            raw: raw.to_vec(),
        };
        self.weight += rejected.bytes();
        self.rejected_bytes += rejected.bytes();
        self.rejected.push(rejected);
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

    /// Adds to the weight the null items that fill in for fields missing from objects in a list.
    pub(super) fn weigh_padding(&mut self, items: usize) {
        self.weight += 8 * items;
    }

    /// The bytes held. It visits every column, so it is too slow to call for each row.
    pub(super) fn bytes(&self) -> usize {
        let columns: usize = self.columns.iter().map(Column::bytes).sum();
        columns + self.rejected_bytes + size_of_val(self.numbers.as_slice())
    }

    /// Roughly the rows' bytes as plain arrays. Lists of short numbers take a few times more.
    pub(super) fn weight(&self) -> usize {
        self.weight
    }

    pub(super) fn rejected(&self) -> &[Rejected] {
        &self.rejected
    }

    /// Returns the rows so far as a batch. Later rows continue the numbering.
    pub(super) fn finish(&mut self, unknown_fields: BTreeMap<String, u64>) -> Decoded {
        let rows = std::mem::take(&mut self.kept);
        let columns = self.columns.iter_mut().map(|column| {
            column.pad_to(rows, self.shortest_run);
            column.finish()
        });
        let columns = columns.collect();
        (self.weight, self.rejected_bytes) = (0, 0);
        Decoded {
            batch: sparse_batch(&self.schema, columns, rows)
                .expect("the columns were built from the schema, and padded to one length"),
            numbers: std::mem::take(&mut self.numbers),
            rejected: std::mem::take(&mut self.rejected),
            unknown_fields,
        }
    }
}
