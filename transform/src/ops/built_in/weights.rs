//! `weights`: a number for each id, taken from another feature.

use serde::{Deserialize, Serialize};

use super::checks::require_numbers;
use crate::ops::fast_path::{Binding, FastPath, Kernel};
use crate::series::{Series, Values, ranges};
use crate::types::Type;

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Weights {
    from: String,
}

impl FastPath for Weights {
    fn operands(&self) -> &[String] {
        std::slice::from_ref(&self.from)
    }

    fn bind(&self, input: Type, operands: &[Type]) -> Result<Binding, String> {
        require_numbers(operands[0])?;
        let kernel = Kernel::new(|series, operands, _| Ok(attach_weights(series, &operands[0])));
        Ok(kernel.giving(Type {
            is_weighted: true,
            ..input
        }))
    }
}

/// A single weight goes to every id of its row, and a list of them goes item by item. A list of the
/// wrong length gives NaNs, which get counted.
fn attach_weights(series: Series, weights: &Series) -> Series {
    let given = Values::filled(
        weights.values.clone().into_rounded(),
        weights.nulls.as_ref(),
        0.0,
    );
    let given = match &weights.keys {
        Some(keys) => keys.look_up(&given).into(),
        None => given,
    };
    let offsets = series.offsets();
    let mut attached = Vec::with_capacity(series.items());
    for (items, own) in ranges(&offsets).zip(ranges(&weights.offsets())) {
        match weights.offsets {
            _ if own.len() == items.len() => attached.extend_from_slice(&given[own]),
            None => attached.resize(items.end, given[own.start]),
            Some(_) => attached.resize(items.end, f32::NAN),
        }
    }
    Series {
        weights: Some(attached.into()),
        ..series
    }
}
