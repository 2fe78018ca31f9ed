//! The part of a plan that chooses rows.

use std::sync::Arc;

use crate::graph::StepId;
use crate::sql::Expr;

/// The steps that decide which rows are kept.
#[derive(Clone, Debug, Default)]
pub(super) struct Rules {
    pub filter: Option<Filter>,
    pub split_key: Option<StepId>,
    pub labels: Vec<StepId>,
    /// Which of `labels` is 0 in the rows that are down-sampled.
    pub negatives_by: Option<usize>,
}

#[derive(Clone, Debug)]
pub(super) struct Filter {
    pub condition: Arc<Expr>,
    pub inputs: Vec<StepId>,
    pub canonical: String,
}

impl Rules {
    pub fn steps(&self) -> Vec<StepId> {
        let filter = self.filter.iter().flat_map(|filter| &filter.inputs);
        filter
            .chain(&self.split_key)
            .chain(&self.labels)
            .copied()
            .collect()
    }
}
