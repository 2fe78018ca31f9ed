//! A decoded span, for readers that work a block at a time.

use std::sync::Arc;

use arrow_array::{RecordBatch, RecordBatchOptions};
use arrow_schema::{ArrowError, Field};

use super::excerpt::excerpt;
use crate::{BlockId, Result, Span, TableError};

/// Some columns of a span, which was decoded once for all its blocks.
pub struct SpanRows {
    first: BlockId,
    /// The rows before each block, and after the last.
    offsets: Vec<usize>,
    rows: RecordBatch,
}

impl SpanRows {
    pub(super) fn new(span: &Span, rows: RecordBatch) -> Self {
        let ends = span.row_ranges().map(|(_, rows)| rows.end);
        Self {
            first: span.first().id,
            offsets: [0].into_iter().chain(ends).collect(),
            rows,
        }
    }

    /// The rows of one of its blocks, as [`decode`](crate::FetchedSpan::decode) gives them.
    pub fn of_block(&self, id: BlockId) -> Result<RecordBatch> {
        let index = id.0.wrapping_sub(self.first.0) as usize;
        let Some(&[start, end, ..]) = self.offsets.get(index..) else {
            return Err(TableError::Invalid(format!("block {id} was not fetched")));
        };
        if end - start == self.rows.num_rows() {
            return Ok(self.rows.clone());
        }
        let cut = || -> Result<RecordBatch, ArrowError> {
            let (mut fields, mut arrays) = (Vec::new(), Vec::new());
            for (field, array) in (self.rows.schema_ref().fields().iter()).zip(self.rows.columns())
            {
                let array = excerpt(array, start..end)?;
                fields.push(Field::new(field.name(), array.data_type().clone(), true));
                arrays.push(array);
            }
            let schema = Arc::new(arrow_schema::Schema::new(fields));
            let options = RecordBatchOptions::new().with_row_count(Some(end - start));
            RecordBatch::try_new_with_options(schema, arrays, &options)
        };
        cut().map_err(|error| TableError::Invalid(format!("cannot cut out block {id}: {error}")))
    }
}
