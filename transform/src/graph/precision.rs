//! The precision in which a step's values were stored, which `bucketize` can compare in.

use std::sync::Arc;

use super::steps::{Action, Graph, StepId};
use crate::ops::Op;
use crate::types::Kind;

impl Graph {
    /// The kind of `step`, looking back through the operators that widen floats without computing
    /// on them. After `fill_null`, a float32 column's values are still float32s.
    pub fn stored_kind(&self, mut step: StepId) -> Kind {
        while let Action::Apply { op, .. } = &self.steps[step].action
            && matches!(
                op,
                Op::FillNull(_) | Op::Clamp(_) | Op::First(_) | Op::Last(_) | Op::FixedLength(_)
            )
        {
            step = self.steps[step].inputs[0];
        }
        self.steps[step].ty.kind
    }

    /// `op` as it applies to `input`.
    pub(super) fn settle_precision(&self, op: Op, input: StepId) -> Op {
        match op {
            Op::Bucketize(options) => {
                Op::Bucketize(Arc::new(options.for_input(self.stored_kind(input))))
            }
            other => other,
        }
    }
}
