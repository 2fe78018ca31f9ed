//! The names and shapes of a job's batches.

use std::iter::repeat_n;
use std::sync::Arc;

use arrow_schema::SchemaRef;

use crate::IdType;

/// What every batch of a job looks like. It is known before any row is read.
#[derive(Clone, Debug, PartialEq)]
pub struct Layout {
    pub label_names: Vec<String>,
    /// One name for each column of `dense`. A feature of several columns gives `name[0]`, `name[1]`…
    pub dense_names: Vec<String>,
    /// The features of a batch's `values`: the sparse ones that are not shared.
    pub sparse: Vec<SparseFeature>,
    /// The features of a batch's `shared`.
    pub shared: Vec<SparseFeature>,
    pub id_type: IdType,
    pub passthrough: SchemaRef,
    /// Whether batches have `sample_weights`.
    pub sampled: bool,
    /// How many of the dense columns each dense feature fills.
    pub(crate) dense_widths: Vec<usize>,
    /// Whether each of the job's sparse features is shared, in the job's order.
    pub(crate) is_shared: Vec<bool>,
}

/// One key of a KeyedJaggedTensor.
#[derive(Clone, Debug, PartialEq)]
pub struct SparseFeature {
    pub name: String,
    /// The embedding table that the feature looks up: its own name unless the job says otherwise.
    pub table: String,
    /// Every id is below this. `None` for ids that pass as they are.
    pub buckets: Option<u64>,
    pub is_list: bool,
    pub is_weighted: bool,
}

impl Layout {
    /// The names of `sparse`, in order.
    pub fn keys(&self) -> Vec<&str> {
        self.sparse.iter().map(|f| f.name.as_str()).collect()
    }

    /// The names of `shared`, in order.
    pub fn shared_keys(&self) -> Vec<&str> {
        self.shared.iter().map(|f| f.name.as_str()).collect()
    }

    /// The features of both `sparse` and `shared`, in the job's order: all that a model looks up.
    pub fn all_sparse(&self) -> impl Iterator<Item = &SparseFeature> {
        let (mut sparse, mut shared) = (self.sparse.iter(), self.shared.iter());
        (self.is_shared.iter()).filter_map(move |is_shared| match is_shared {
            true => shared.next(),
            false => sparse.next(),
        })
    }

    /// Whether batches have `weights`.
    pub fn is_weighted(&self) -> bool {
        self.sparse.iter().any(|feature| feature.is_weighted)
    }

    /// `is_left_out` has a flag for each dense feature and then for each of `sparse`, or is empty.
    pub(crate) fn without(self: &Arc<Self>, is_left_out: &[bool]) -> Arc<Self> {
        if !is_left_out.contains(&true) {
            return self.clone();
        }
        let (dense, sparse) = is_left_out.split_at(self.dense_widths.len());
        let widths = dense.iter().zip(&self.dense_widths);
        let columns = Vec::from_iter(widths.flat_map(|(&flag, &width)| repeat_n(flag, width)));
        let mut flags = sparse.iter();
        let mut stays = |is_shared: &bool| *is_shared || flags.next() != Some(&true);
        Arc::new(Self {
            label_names: self.label_names.clone(),
            dense_names: left_in(&self.dense_names, &columns).cloned().collect(),
            dense_widths: left_in(&self.dense_widths, dense).copied().collect(),
            sparse: left_in(&self.sparse, sparse).cloned().collect(),
            shared: self.shared.clone(),
            is_shared: (self.is_shared.iter().copied().filter(&mut stays)).collect(),
            passthrough: self.passthrough.clone(),
            ..**self
        })
    }
}

/// Those of `all` that have no flag, or one that is false.
pub(crate) fn left_in<T>(
    all: impl IntoIterator<Item = T>,
    is_left_out: &[bool],
) -> impl Iterator<Item = T> {
    let all = all.into_iter().enumerate();
    all.filter_map(|(index, one)| (is_left_out.get(index) != Some(&true)).then_some(one))
}

impl SparseFeature {
    /// Whether ids travel as 32 bits.
    pub(crate) fn is_narrow(&self) -> bool {
        self.buckets.is_some_and(crate::series::fits_narrow)
    }

    /// Whether ids travel with offsets in tensor format 1. If not, a row has at most one.
    pub(crate) fn is_jagged(&self) -> bool {
        self.is_list || self.is_weighted || !self.is_narrow()
    }
}
