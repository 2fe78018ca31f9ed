//! Keeps the nulls of absent fields from taking memory.
//!
//! Rows that name one of a table's 500 columns are 500 times larger as plain arrays than as text.
//! So on the way to the table, a column that is mostly null is run-end encoded, and the writer
//! expands it one block at a time.

use std::sync::Arc;

use arrow_array::types::Int32Type;
use arrow_array::{
    Array, ArrayRef, Int32Array, RecordBatch, RecordBatchOptions, RunArray, new_null_array,
};
use arrow_schema::{ArrowError, DataType, FieldRef, Schema, SchemaRef};

/// A run is consecutive nulls stored as one. A shorter one saves too little memory for its time.
const SHORTEST_RUN: usize = 16;
/// A run shorter than this takes more memory than its nulls would.
pub(super) const SHORTEST_SAVING_RUN: usize = 3;

/// How a decoded batch stores its nulls.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Layout {
    /// Every column has exactly its field's type.
    Plain,
    /// A column may be run-end encoded.
    Sparse,
}

impl Layout {
    /// The fewest nulls in a row that become a run.
    pub(super) fn shortest_run(self) -> usize {
        match self {
            Self::Plain => usize::MAX,
            Self::Sparse => SHORTEST_RUN,
        }
    }

    /// A column of `rows` nulls.
    pub fn nulls(self, data_type: &DataType, rows: usize) -> ArrayRef {
        match rows >= self.shortest_run() {
            true => runs(vec![rows as i32], &new_null_array(data_type, 1)),
            false => new_null_array(data_type, rows),
        }
    }
}

/// `ends` must rise, one for each of `values`.
pub(super) fn runs(ends: Vec<i32>, values: &dyn Array) -> ArrayRef {
    let runs = RunArray::<Int32Type>::try_new(&Int32Array::from(ends), values);
    Arc::new(runs.expect("every value has an end, and they rise"))
}

fn is_encoded(column: &ArrayRef) -> bool {
    matches!(column.data_type(), DataType::RunEndEncoded(..))
}

/// A batch with the fields of `schema`, except that run-end encoded columns keep their encoded
/// type.
pub fn sparse_batch(
    schema: &SchemaRef,
    columns: Vec<ArrayRef>,
    rows: usize,
) -> Result<RecordBatch, ArrowError> {
    let field = |(field, column): (&FieldRef, &ArrayRef)| match is_encoded(column) {
        true => Arc::new((**field).clone().with_data_type(column.data_type().clone())),
        false => Arc::clone(field),
    };
    let schema = match columns.iter().any(is_encoded) {
        true => {
            let fields = schema.fields().iter().zip(&columns).map(field);
            Arc::new(Schema::new(Vec::from_iter(fields)))
        }
        false => Arc::clone(schema),
    };
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    RecordBatch::try_new_with_options(schema, columns, &options)
}

/// Roughly how many more bytes `batch` would take as plain arrays. The writer needs that size to
/// decide where a block ends.
pub fn bytes_saved(batch: &RecordBatch) -> usize {
    let encoded = batch.columns().iter().filter(|column| is_encoded(column));
    encoded.count() * batch.num_rows() * size_of::<u64>()
}
