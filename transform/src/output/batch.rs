//! A trainer's batch: slices of tensors, widened and laid out as PyTorch and TorchRec want them.
//!
//! Every array is allocated once and written once.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_buffer::ScalarBuffer;
use arrow_select::concat::concat_batches;

use super::sparse::{ABSENT, StoredIds};
use super::{Layout, SparseColumn, Tensors, dense};
use crate::{IdType, TransformError, simd};

/// One rank's rows for one step. B is `rows`; D, L and F count the layout's dense columns, labels
/// and sparse features.
#[derive(Clone, Debug, PartialEq)]
pub struct Batch {
    pub rows: usize,
    /// `[B, D]`
    pub dense: Vec<f32>,
    /// `[B, L]`; NaN where the label is missing.
    pub labels: Vec<f32>,
    /// `[B, L]`; false where the label is missing.
    pub label_mask: Vec<bool>,
    /// All ids of the first sparse feature, then all of the second, and so on.
    pub values: Ids,
    /// `[F, B]`
    pub lengths: Vec<i32>,
    /// One for each of `values`, if any feature has weights; the other features' are 1.
    pub weights: Option<Vec<f32>>,
    /// `[B]`, if the job samples: one over each row's chance of being kept.
    pub sample_weights: Option<Vec<f32>>,
    pub positions: Vec<i64>,
    pub passthrough: RecordBatch,
}

/// Sparse ids, in the job's `id_type`.
#[derive(Clone, Debug, PartialEq)]
pub enum Ids {
    I32(Vec<i32>),
    I64(Vec<i64>),
}

type Part<'a> = (&'a Tensors, Range<usize>);

impl Batch {
    /// Joins the given rows of each part, in order.
    pub fn assemble(layout: &Arc<Layout>, parts: &[Part]) -> Result<Self, TransformError> {
        for (tensors, range) in parts {
            if !Arc::ptr_eq(&tensors.layout, layout) && tensors.layout != *layout {
                return Err(TransformError::Input(
                    "these tensors belong to another job".into(),
                ));
            }
            if range.start > range.end || range.end > tensors.len() {
                let problem = format!("rows {range:?} are not among {} rows", tensors.len());
                return Err(TransformError::Input(problem));
            }
        }
        let rows = parts.iter().map(|(_, range)| range.len()).sum();
        let labels = join_matrix(parts, &vec![1; layout.label_names.len()], |t| &t.labels);
        let columns: Vec<_> = (0..layout.sparse.len())
            .flat_map(|f| parts.iter().map(move |(t, range)| (&t.sparse[f], range)))
            .collect();
        let mut lengths = Vec::with_capacity(rows * layout.sparse.len());
        // `Plan::apply` has checked that ids fit the job's type.
        let values = match layout.id_type {
            IdType::Int32 => Ids::I32(join_ids(&columns, &mut lengths, |id| id as i32)),
            IdType::Int64 => Ids::I64(join_ids(&columns, &mut lengths, |id| id)),
        };
        let passthrough: Vec<_> = (parts.iter())
            .map(|(t, range)| t.passthrough.slice(range.start, range.len()))
            .collect();
        Ok(Self {
            rows,
            dense: join_matrix(parts, &layout.dense_widths, |t| &t.dense),
            label_mask: simd::map(&labels, |label| !label.is_nan()),
            labels,
            values,
            lengths,
            weights: layout.is_weighted().then(|| join_weights(&columns)),
            sample_weights: layout.sampled.then(|| join(parts, |t| &t.sample_weights)),
            positions: join(parts, |t| &t.positions),
            passthrough: concat_batches(&layout.passthrough, &passthrough)?,
        })
    }
}

fn join<T: Copy>(parts: &[Part], array: impl Fn(&Tensors) -> &[T]) -> Vec<T> {
    let slices = parts
        .iter()
        .map(|(tensors, rows)| &array(tensors)[rows.clone()]);
    slices.collect::<Vec<_>>().concat()
}

fn join_matrix(
    parts: &[Part],
    widths: &[usize],
    arrays: impl Fn(&Tensors) -> &[ScalarBuffer<f32>],
) -> Vec<f32> {
    let rows: usize = parts.iter().map(|(_, rows)| rows.len()).sum();
    let mut matrix = Vec::with_capacity(rows * widths.iter().sum::<usize>());
    for (tensors, rows) in parts {
        let columns: Vec<&[f32]> = (arrays(tensors).iter().zip(widths))
            .map(|(array, width)| &array[rows.start * width..rows.end * width])
            .collect();
        dense::interleave(&mut matrix, &columns, widths, rows.len());
    }
    matrix
}

fn join_ids<T: Copy>(
    columns: &[(&SparseColumn, &Range<usize>)],
    lengths: &mut Vec<i32>,
    convert: impl Fn(i64) -> T + Copy,
) -> Vec<T> {
    let most = columns
        .iter()
        .map(|(column, rows)| column.items(rows).len());
    let mut values = Vec::with_capacity(most.sum());
    for (column, rows) in columns {
        if let Some(offsets) = &column.offsets {
            let (starts, ends) = (&offsets[rows.start..rows.end], &offsets[rows.start + 1..]);
            simd::extend_zip(lengths, starts, ends, |start, end| end - start);
        }
        let items = column.items(rows);
        match &column.ids {
            StoredIds::Wide(ids) => simd::extend(&mut values, &ids[items], convert),
            StoredIds::Narrow(ids) if column.offsets.is_some() => {
                simd::extend(&mut values, &ids[items], |id| convert(id.into()));
            }
            StoredIds::Narrow(ids) => {
                let ids = &ids[items];
                simd::extend(lengths, ids, |id| i32::from(id != ABSENT));
                simd::extend_except(&mut values, ids, ABSENT, |id| convert(id.into()));
            }
        }
    }
    values
}

fn join_weights(columns: &[(&SparseColumn, &Range<usize>)]) -> Vec<f32> {
    let most = columns
        .iter()
        .map(|(column, rows)| column.items(rows).len());
    let mut all = Vec::with_capacity(most.sum());
    for (column, rows) in columns {
        match &column.weights {
            Some(weights) => all.extend_from_slice(&weights[column.items(rows)]),
            None => all.resize(all.len() + column.id_count(rows), 1.0),
        }
    }
    all
}
