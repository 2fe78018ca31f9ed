//! A trainer's batch: slices of tensors, widened and laid out as PyTorch and TorchRec want them.
//!
//! Every array is allocated once. This is where keys are looked up, so an id is written at its full width only once.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_select::concat::concat_batches;

use super::{Column, Ids, Layout, SharedLists, Tensors, dense, sparse};
use crate::{TransformError, simd};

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
    /// The sparse features with `shared = true`, if the job has any. They are not among the F.
    pub shared: Option<SharedLists>,
    /// `[B]`, if the job samples: one over each row's chance of being kept.
    pub sample_weights: Option<Vec<f32>>,
    pub positions: Vec<i64>,
    pub passthrough: RecordBatch,
}

pub(super) type Part<'a> = (&'a Tensors, Range<usize>);

impl Batch {
    /// Joins the given rows of each part, in order.
    pub fn assemble(layout: &Arc<Layout>, parts: &[Part]) -> Result<Self, TransformError> {
        let mut batch = Self::without_features(layout, parts)?;
        let mut dense = Vec::with_capacity(batch.rows * layout.dense_names.len());
        for (tensors, range) in parts {
            let widths = &layout.dense_widths;
            dense::interleave(&mut dense, &tensors.dense, widths, range.clone());
        }
        batch.dense = dense;
        let columns = (0..layout.sparse.len())
            .flat_map(|f| parts.iter().map(move |(t, range)| (&t.sparse[f], range)));
        (batch.values, batch.lengths, batch.weights) =
            sparse::join(&layout.sparse, layout.id_type, columns);
        Ok(batch)
    }

    /// All but `dense`, `values`, `lengths` and `weights`, which are left empty.
    pub(super) fn without_features(
        layout: &Arc<Layout>,
        parts: &[Part],
    ) -> Result<Self, TransformError> {
        let is_own = |own: &Arc<Layout>| Arc::ptr_eq(own, layout) || own == layout;
        if !parts.iter().all(|(tensors, _)| is_own(&tensors.layout)) {
            return Err(TransformError::Input(
                "these tensors belong to another job".into(),
            ));
        }
        let batch = Self::assemble_for_host(layout, parts)?;
        let label_widths = vec![1; layout.label_names.len()];
        let mut labels = Vec::with_capacity(batch.rows * label_widths.len());
        for (tensors, range) in parts {
            let columns: Vec<_> = tensors.labels.iter().cloned().map(Column::plain).collect();
            dense::interleave(&mut labels, &columns, &label_widths, range.clone());
        }
        Ok(Self {
            label_mask: simd::map(&labels, |label| !label.is_nan()),
            labels,
            sample_weights: (layout.sampled).then(|| join(parts, |t| &t.sample_weights)),
            ..batch
        })
    }

    /// Only what no device makes: `rows`, `shared`, `positions` and `passthrough`.
    pub(crate) fn assemble_for_host(
        layout: &Layout,
        parts: &[Part],
    ) -> Result<Self, TransformError> {
        for (tensors, range) in parts {
            if range.start > range.end || range.end > tensors.len() {
                let problem = format!("rows {range:?} are not among {} rows", tensors.len());
                return Err(TransformError::Input(problem));
            }
        }
        let rows: usize = parts.iter().map(|(_, range)| range.len()).sum();
        let shared = (!layout.shared.is_empty()).then(|| {
            let parts = (parts.iter()).filter_map(|(t, range)| Some((t.shared.as_ref()?, range)));
            SharedLists::assemble(layout, rows, parts)
        });
        let passthrough: Vec<_> = (parts.iter())
            .map(|(t, range)| t.passthrough.slice(range.start, range.len()))
            .collect();
        Ok(Self {
            rows,
            dense: Vec::new(),
            labels: Vec::new(),
            label_mask: Vec::new(),
            values: Ids::I64(Vec::new()),
            lengths: Vec::new(),
            weights: None,
            shared,
            sample_weights: None,
            positions: join(parts, |t| &t.positions),
            passthrough: concat_batches(&layout.passthrough, &passthrough)?,
        })
    }
}

fn join<T: Copy>(parts: &[Part], array: impl Fn(&Tensors) -> &[T]) -> Vec<T> {
    let mut all = Vec::with_capacity(parts.iter().map(|(_, rows)| rows.len()).sum());
    for (tensors, rows) in parts {
        simd::extend(&mut all, &array(tensors)[rows.clone()], |value| value);
    }
    all
}
