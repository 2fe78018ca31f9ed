//! Computes the selected rows' tensors.
//!
//! Features are computed for the whole block, on its dictionaries, and rows are picked as the results
//! are written. Only when few rows are selected is it cheaper to pick them first.

use arrow_array::{ArrayRef, RecordBatch, RecordBatchOptions, UInt32Array};
use arrow_buffer::{BooleanBuffer, ScalarBuffer};
use arrow_cast::{CastOptions, cast_with_options};
use arrow_schema::{ArrowError, DataType, SchemaRef};
use arrow_select::take::take;

use super::definition::steps;
use super::shared::SharedInputs;
use super::{Plan, Selection};
use crate::graph::{Columns, Feature, column_named};
use crate::output::{Column, Layout, PickedRows, SparseColumn, dense, left_in};
use crate::{IdType, Tensors, TransformError};

/// Rows are picked first if no more than one in this many is selected.
const PICK_FIRST_BELOW: usize = 3;

impl Plan {
    /// Computes the rows of `selection`. `block` has [`value_columns`](Self::value_columns), and the
    /// same rows that the selection was made from.
    pub fn apply(
        &self,
        block: &RecordBatch,
        selection: &Selection,
    ) -> Result<Tensors, TransformError> {
        self.apply_columns(&[], &mut |name| column_named(block, name), selection)
    }

    /// As [`apply`](Self::apply), but asks for each column when it is needed, and lets go of it
    /// when it is done. Decoding on demand is faster, because a column is used while it is in cache.
    pub fn apply_with<E: From<TransformError>>(
        &self,
        selection: &Selection,
        column: impl FnMut(&str) -> Result<ArrayRef, E>,
    ) -> Result<Tensors, E> {
        self.apply_without(&[], selection, column)
    }

    /// The same, without the features that [`Layout::without`] would leave out.
    pub(crate) fn apply_without<E: From<TransformError>>(
        &self,
        is_left_out: &[bool],
        selection: &Selection,
        mut column: impl FnMut(&str) -> Result<ArrayRef, E>,
    ) -> Result<Tensors, E> {
        let mut failure = None;
        let mut columns = |name: &str| {
            column(name).map_err(|error| {
                failure = Some(error);
                TransformError::Input(format!("column `{name}` could not be read"))
            })
        };
        let result = self.apply_columns(is_left_out, &mut columns, selection);
        result.map_err(|error| failure.unwrap_or_else(|| error.into()))
    }

    fn apply_columns(
        &self,
        is_left_out: &[bool],
        columns: &mut Columns,
        selection: &Selection,
    ) -> Result<Tensors, TransformError> {
        let layout = self.layout.without(is_left_out);
        let wanted = left_in(self.dense.iter().chain(self.unshared()), is_left_out);
        let wanted = Vec::from_iter(self.labels.iter().chain(wanted));
        let block_rows = selection.kept.len();
        let mut whole = |name: &str| match columns(name)? {
            column if column.len() == block_rows => Ok(column),
            column => Err(TransformError::Input(format!(
                "column `{name}` has {} rows, but the selection is from {block_rows}",
                column.len()
            ))),
        };
        let shared_inputs = SharedInputs::read(self, &mut whole)?;
        let (shared, shared_replaced) = self.shared_rows(&shared_inputs, selection)?;
        let mut whole = |name: &str| match shared_inputs.column(name) {
            Some(column) => Ok(column.clone()),
            None => whole(name),
        };
        let rows = UInt32Array::new(selection.rows.clone(), None);
        let mut picked = |name: &str| Ok(take(&whole(name)?, &rows, None)?);
        let passthrough = self.passthrough(&mut picked, rows.len())?;

        let features = if rows.len() * PICK_FIRST_BELOW <= block_rows {
            self.features(
                (&wanted, &layout),
                &mut picked,
                &BooleanBuffer::new_set(rows.len()),
                &PickedRows::new(None),
            )?
        } else {
            let picked = match selection.is_shuffled {
                true => PickedRows::new(Some(&selection.rows)),
                false => PickedRows::kept(&selection.kept),
            };
            self.features((&wanted, &layout), &mut whole, &selection.kept, &picked)?
        };
        let shared_columns = shared.iter().flat_map(|shared| shared.columns.iter());
        let names = Vec::from_iter(wanted.into_iter().chain(self.shared()));
        let sparse = &names[features.labels.len() + features.dense.len()..];
        self.check_id_type(sparse, features.sparse.iter().chain(shared_columns))?;
        Ok(Tensors {
            layout,
            unfinished: None,
            positions: selection.positions.clone(),
            labels: features.labels.into(),
            dense: features.dense.into(),
            sample_weights: selection.sample_weights.clone(),
            sparse: features.sparse.into(),
            shared,
            passthrough,
            replaced: (names.into_iter())
                .zip(features.replaced.into_iter().chain(shared_replaced))
                .filter(|(_, count)| *count > 0)
                .map(|(feature, count)| (feature.name.clone(), count))
                .collect(),
        })
    }

    /// `wanted` are the labels, and the dense and unshared sparse features of `layout`.
    fn features(
        &self,
        (wanted, layout): (&[&Feature], &Layout),
        columns: &mut Columns,
        matters: &BooleanBuffer,
        picked: &PickedRows,
    ) -> Result<Features, TransformError> {
        let steps = steps(wanted.iter().copied());
        let first_sparse = self.labels.len() + layout.dense_widths.len();
        let mut labels = vec![None; self.labels.len()];
        let mut floats = vec![None; layout.dense_widths.len()];
        let mut sparse = vec![None; layout.sparse.len()];
        let mut replaced = vec![0; steps.len()];
        self.graph.run(columns, matters, &steps, |index, series| {
            if index < self.labels.len() {
                labels[index] = Some(dense::labels(series, picked));
            } else if index < first_sparse {
                let (column, count) = dense::finite(dense::floats(series, 0.0, picked));
                (floats[index - self.labels.len()], replaced[index]) = (Some(column), count);
            } else {
                let (column, count) =
                    SparseColumn::new(&layout.sparse[index - first_sparse], series, picked);
                (sparse[index - first_sparse], replaced[index]) = (Some(column), count);
            }
        })?;
        Ok(Features {
            labels: labels.into_iter().flatten().collect(),
            dense: floats.into_iter().flatten().collect(),
            sparse: sparse.into_iter().flatten().collect(),
            replaced,
        })
    }

    fn check_id_type<'a>(
        &self,
        features: &[&Feature],
        columns: impl Iterator<Item = &'a SparseColumn>,
    ) -> Result<(), TransformError> {
        if self.layout.id_type == IdType::Int64 {
            return Ok(());
        }
        for (feature, column) in features.iter().zip(columns) {
            if column.has_id_beyond_32_bits(self.graph.steps[feature.step].ty.kind) {
                return Err(TransformError::Value(format!(
                    r#"{}: `{}` has an id that does not fit id_type = "int32"; add a `hash` or `modulo`, or use "int64""#,
                    feature.key, feature.name
                )));
            }
        }
        Ok(())
    }

    /// Plain arrays, whatever dictionaries the block had.
    fn passthrough(
        &self,
        picked: &mut Columns,
        rows: usize,
    ) -> Result<RecordBatch, TransformError> {
        let schema = &self.layout.passthrough;
        let mut columns = Vec::new();
        for field in schema.fields() {
            columns.push(
                cast_strictly(&picked(field.name())?, field.data_type()).map_err(|error| {
                    TransformError::Value(format!(
                        "passthrough: `{}` was widened under the running job; restart it ({error})",
                        field.name()
                    ))
                })?,
            );
        }
        batch(schema.clone(), columns, rows)
    }
}

struct Features {
    labels: Vec<ScalarBuffer<f32>>,
    dense: Vec<Column<f32>>,
    sparse: Vec<SparseColumn>,
    /// For each of `labels`, `dense` and `sparse`, in that order.
    replaced: Vec<u64>,
}

/// A cast that fails on a value out of range, where Arrow's default would make it null.
pub(crate) fn cast_strictly(array: &ArrayRef, to: &DataType) -> Result<ArrayRef, ArrowError> {
    cast_with_options(
        array,
        to,
        &CastOptions {
            safe: false,
            ..CastOptions::default()
        },
    )
}

pub(crate) fn batch(
    schema: SchemaRef,
    columns: Vec<ArrayRef>,
    rows: usize,
) -> Result<RecordBatch, TransformError> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(
        schema, columns, &options,
    )?)
}
