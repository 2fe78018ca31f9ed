//! Computes the selected rows' tensors.
//!
//! Features are computed for the whole block, on its dictionaries, and rows are picked as the results
//! are written. Only when few rows are selected is it cheaper to pick them first.

use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, RecordBatchOptions, UInt32Array};
use arrow_schema::{Field, Schema, SchemaRef};
use arrow_select::take::take;

use super::{Plan, Selection};
use crate::output::{DenseColumn, SparseColumn, interleave};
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
        if block.num_rows() != selection.kept.len() {
            let (given, expected) = (block.num_rows(), selection.kept.len());
            return Err(TransformError::Input(format!(
                "a selection from {expected} rows does not fit {given} rows"
            )));
        }
        let mut tensors = if selection.len() * PICK_FIRST_BELOW <= block.num_rows() {
            let columns = self
                .value_columns
                .iter()
                .map(|name| pick(block, name, &selection.rows));
            let columns = columns.collect::<Result<Vec<_>, _>>()?;
            let fields = (self.value_columns.iter().zip(&columns))
                .map(|(name, column)| Field::new(name, column.data_type().clone(), true));
            let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
            self.compute(
                &batch(schema, columns, selection.len())?,
                &Selection::all(selection.len()),
            )?
        } else {
            self.compute(block, selection)?
        };
        tensors.positions = selection.positions.clone();
        tensors.sample_weights = selection.sample_weights.clone();
        Ok(tensors)
    }

    fn compute(
        &self,
        block: &RecordBatch,
        selection: &Selection,
    ) -> Result<Tensors, TransformError> {
        let is_whole_block = selection.len() == block.num_rows() && !selection.is_shuffled;
        let rows = (!is_whole_block).then_some(selection.rows.as_slice());
        let first_sparse = self.labels.len() + self.dense.len();
        let steps = self.output_steps();
        let mut floats: Vec<_> = (0..first_sparse).map(|_| None).collect();
        let mut sparse = vec![None; self.sparse.len()];
        let mut replaced = vec![0; steps.len()];

        self.graph
            .run(block, &selection.kept, &steps, |index, series| {
                if index < self.labels.len() {
                    floats[index] = Some(DenseColumn::new(&series, 1, f32::NAN).with_one_nan());
                } else if index < first_sparse {
                    let width = self.graph.steps[steps[index]]
                        .ty
                        .width()
                        .expect("binding refuses dense lists");
                    let column = floats[index].insert(DenseColumn::new(&series, width, 0.0));
                    replaced[index] = column.zero_non_finite(rows, block.num_rows());
                } else {
                    let (column, count) =
                        SparseColumn::new(&self.layout.sparse[index - first_sparse], series, rows);
                    (sparse[index - first_sparse], replaced[index]) = (Some(column), count);
                }
            })?;

        let floats: Vec<DenseColumn> = floats.into_iter().flatten().collect();
        let (labels, dense) = floats.split_at(self.labels.len());
        let sparse: Arc<[SparseColumn]> = sparse.into_iter().flatten().collect();
        self.check_id_type(&sparse)?;
        let features = self.labels.iter().chain(&self.dense).chain(&self.sparse);
        Ok(Tensors {
            layout: self.layout.clone(),
            positions: selection.positions.clone(),
            labels: interleave(labels, &selection.rows).into(),
            dense: interleave(dense, &selection.rows).into(),
            sample_weights: selection.sample_weights.clone(),
            sparse,
            passthrough: self.passthrough(block, &selection.rows)?,
            replaced: (features.zip(replaced))
                .filter(|(_, count)| *count > 0)
                .map(|(feature, count)| (feature.name.clone(), count))
                .collect(),
        })
    }

    fn check_id_type(&self, columns: &[SparseColumn]) -> Result<(), TransformError> {
        if self.layout.id_type == IdType::Int64 {
            return Ok(());
        }
        for (feature, column) in self.sparse.iter().zip(columns) {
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
        block: &RecordBatch,
        rows: &[u32],
    ) -> Result<RecordBatch, TransformError> {
        let schema = &self.layout.passthrough;
        let mut columns = Vec::new();
        for field in schema.fields() {
            columns.push(arrow_cast::cast(
                &pick(block, field.name(), rows)?,
                field.data_type(),
            )?);
        }
        batch(schema.clone(), columns, rows.len())
    }
}

fn pick(block: &RecordBatch, name: &str, rows: &[u32]) -> Result<ArrayRef, TransformError> {
    Ok(take(
        crate::graph::column_named(block, name)?,
        &UInt32Array::from(rows.to_vec()),
        None,
    )?)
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
