//! Checks an operator against the types of its inputs, and chooses how it runs.

use std::sync::Arc;

use super::fast_path::Binding;
use super::operator::{HasFastPath, Operator};
use super::plain;
use crate::types::Type;

/// `inputs` has the feature's own type, and then those of its operands.
pub(crate) fn bind(operator: Arc<dyn Operator>, inputs: &[Type]) -> Result<Binding, String> {
    match operator.fast_path() {
        Some(HasFastPath(fast_path)) => fast_path.bind(inputs[0], &inputs[1..]),
        None => plain::bind(operator, inputs),
    }
}
