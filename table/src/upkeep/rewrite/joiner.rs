//! Gathers the rows of several row groups, to encode them as one.
//!
//! It works on one thread, and encodes one column at a step, because a live table's commits use the
//! same threads and must not wait behind a merge.

use arrow_array::{Array, ArrayRef};
use arrow_schema::ArrowError;
use arrow_select::concat::concat;

use super::destination::Destination;
use crate::file::{RowGroup, SealedChunk};
use crate::whole_file::FilePart;
use crate::{Block, Result, Schema, Span, TableError};

/// This many arrays of like size are made into one.
const FAN_IN: usize = 16;

#[derive(Default)]
pub(super) struct Joiner {
    block_rows: Vec<u32>,
    /// In the order of the schema's stored columns.
    columns: Vec<Parts>,
    /// The first columns, as far as they have been encoded.
    chunks: Vec<SealedChunk>,
}

impl Joiner {
    pub fn is_empty(&self) -> bool {
        self.block_rows.is_empty()
    }

    /// Adds the row group `span`, which `source` holds.
    pub fn add(&mut self, source: &FilePart, span: &Span, schema: &Schema) -> Result<()> {
        let old = source.row_group(span)?;
        (self.block_rows).extend(span.blocks().iter().map(Block::stored_rows));
        (self.columns).resize_with(schema.stored_columns().count(), Parts::default);
        for (parts, column) in self.columns.iter_mut().zip(schema.stored_columns()) {
            let values = column.ty.plain(&old.decode(column)?);
            (values.and_then(|values| parts.push(values))).map_err(TableError::cannot_encode)?;
        }
        Ok(())
    }

    /// Encodes the next column. After the last, it gives the row group and is empty again.
    pub fn seal_next(
        &mut self,
        destination: &Destination,
        row_group: u16,
    ) -> Result<Option<RowGroup>> {
        let mut columns = destination.places(row_group).zip(&mut self.columns);
        if let Some(((place, column), parts)) = columns.nth(self.chunks.len()) {
            let values = concatenated(&std::mem::take(parts).arrays);
            let values = values.map_err(TableError::cannot_encode)?;
            self.chunks.push(destination.seal(&values, column, place)?);
        }
        if self.chunks.len() < self.columns.len() {
            return Ok(None);
        }
        let Self {
            block_rows, chunks, ..
        } = std::mem::take(self);
        Ok(Some(RowGroup { block_rows, chunks }))
    }
}

/// One column's values so far. An array takes hundreds of bytes however few rows it has, so
/// thousands of small ones are not kept: they carry into larger ones, like the digits of a counter.
#[derive(Default)]
struct Parts {
    arrays: Vec<ArrayRef>,
    pushed: usize,
}

impl Parts {
    fn push(&mut self, values: ArrayRef) -> Result<(), ArrowError> {
        self.arrays.push(values);
        self.pushed += 1;
        let mut count = self.pushed;
        while count.is_multiple_of(FAN_IN) {
            let newest = self.arrays.split_off(self.arrays.len() - FAN_IN);
            self.arrays.push(concatenated(&newest)?);
            count /= FAN_IN;
        }
        Ok(())
    }
}

pub(super) fn concatenated(arrays: &[ArrayRef]) -> Result<ArrayRef, ArrowError> {
    let arrays: Vec<&dyn Array> = arrays.iter().map(|array| &**array).collect();
    concat(&arrays)
}
