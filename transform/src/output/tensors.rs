//! One block's finished rows, in the compact form that workers keep and send.

use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_buffer::ScalarBuffer;

use super::column::held_bytes;
use super::{Column, Layout, SharedRows, SparseColumn, Unfinished, left_in};
use crate::IdType;

/// Rows in stream order. A feature whose values repeat is held as narrow keys and a table, and is
/// expanded only into a [`Batch`](crate::Batch). Cheap to clone.
#[derive(Clone, Debug, PartialEq)]
pub struct Tensors {
    /// The job's, without any `unfinished` features.
    pub(crate) layout: Arc<Layout>,
    /// What is left for a device to compute.
    pub(crate) unfinished: Option<Arc<Unfinished>>,
    pub(crate) positions: ScalarBuffer<i64>,
    /// One array for each label; a missing label is NaN.
    pub(crate) labels: Arc<[ScalarBuffer<f32>]>,
    /// One for each dense feature.
    pub(crate) dense: Arc<[Column<f32>]>,
    /// Empty unless the layout is sampled.
    pub(crate) sample_weights: ScalarBuffer<f32>,
    pub(crate) sparse: Arc<[SparseColumn]>,
    pub(crate) shared: Option<SharedRows>,
    pub(crate) passthrough: RecordBatch,
    pub(crate) replaced: Vec<(String, u64)>,
}

impl Tensors {
    pub fn len(&self) -> usize {
        self.positions.len()
    }

    pub fn is_empty(&self) -> bool {
        self.positions.is_empty()
    }

    pub fn positions(&self) -> &[i64] {
        &self.positions
    }

    /// The same rows, for a reader that has been given the [`replaced`](Self::replaced) counts.
    #[must_use]
    pub fn without_replaced(&self) -> Self {
        Self {
            replaced: Vec::new(),
            ..self.clone()
        }
    }

    /// Drops the features that [`Layout::without`] does.
    pub(crate) fn without(self, is_left_out: &[bool]) -> Self {
        let (dense, sparse) = is_left_out.split_at(self.dense.len());
        Self {
            layout: self.layout.without(is_left_out),
            dense: left_in(self.dense.iter(), dense).cloned().collect(),
            sparse: left_in(self.sparse.iter(), sparse).cloned().collect(),
            ..self
        }
    }

    /// Each label's values, in which a missing one is NaN.
    pub fn labels(&self) -> impl Iterator<Item = &[f32]> {
        self.labels.iter().map(|values| &**values)
    }

    /// The features in which NaN or infinite results became 0, and how many. The counts cover the
    /// whole block that [`Plan::apply`](crate::Plan::apply) saw, and survive the wire unchanged.
    pub fn replaced(&self) -> &[(String, u64)] {
        &self.replaced
    }

    /// About the memory that the rows will take as batches.
    #[doc(hidden)]
    pub fn expanded_size(&self) -> usize {
        let (layout, rows) = (&self.layout, 0..self.len());
        let compact = self.dense.iter().map(Column::byte_size);
        let compact = compact.chain(self.sparse.iter().map(SparseColumn::byte_size));
        let compact = compact.chain(self.shared.iter().map(SharedRows::byte_size));
        let ids = self.sparse.iter().map(|column| column.items(&rows).len());
        let id_size = match layout.id_type {
            IdType::Int32 => size_of::<i32>(),
            IdType::Int64 => size_of::<i64>(),
        };
        let weight_size = size_of::<f32>() * usize::from(layout.is_weighted());
        self.byte_size() - compact.sum::<usize>()
            + size_of::<f32>() * rows.len() * layout.dense_names.len()
            + size_of::<i32>() * rows.len() * layout.sparse.len()
            + (id_size + weight_size) * ids.sum::<usize>()
            + (self.shared.as_ref()).map_or(0, |shared| shared.expanded_size(id_size))
    }

    /// The memory that the rows take.
    pub fn byte_size(&self) -> usize {
        held_bytes(self.positions.inner())
            + self.len() * size_of::<f32>() * self.labels.len()
            + self.dense.iter().map(Column::byte_size).sum::<usize>()
            + size_of_val(&*self.sample_weights)
            + self
                .sparse
                .iter()
                .map(SparseColumn::byte_size)
                .sum::<usize>()
            + self.shared.as_ref().map_or(0, SharedRows::byte_size)
            + self.unfinished.as_deref().map_or(0, Unfinished::byte_size)
            + self.passthrough.get_array_memory_size()
    }
}
