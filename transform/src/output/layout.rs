//! The names and shapes of a job's batches.

use arrow_schema::SchemaRef;

use crate::IdType;

/// What every batch of a job looks like. It is known before any row is read.
#[derive(Clone, Debug, PartialEq)]
pub struct Layout {
    pub label_names: Vec<String>,
    /// One name for each column of `dense`. A feature of several columns gives `name[0]`, `name[1]`…
    pub dense_names: Vec<String>,
    pub sparse: Vec<SparseFeature>,
    pub id_type: IdType,
    pub passthrough: SchemaRef,
    /// Whether batches have `sample_weights`.
    pub sampled: bool,
    /// How many of the dense columns each dense feature fills.
    pub(crate) dense_widths: Vec<usize>,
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
    /// The sparse features' names, in order.
    pub fn keys(&self) -> Vec<&str> {
        self.sparse.iter().map(|f| f.name.as_str()).collect()
    }

    /// Whether batches have `weights`.
    pub fn is_weighted(&self) -> bool {
        self.sparse.iter().any(|feature| feature.is_weighted)
    }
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
