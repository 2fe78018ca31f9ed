//! `bucketize`: numbers to ids, by the borders that they lie between.

use serde::{Deserialize, Serialize};

use super::checks::{require, require_numbers, require_size};
use crate::literal::Number;
use crate::ops::effect::{Effect, Instruction};
use crate::ops::fast_path::{Binding, FastPath, Kernel};
use crate::series::{Series, Values};
use crate::simd;
use crate::types::{Kind, Type};

/// Up to this many borders, comparing with each is faster than a binary search.
const FEW_BORDERS: usize = 24;

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Bucketize {
    borders: Option<Vec<Number>>,
    pub quantiles: Option<usize>,
    /// Left out when unset, so that older workers still read the job.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub precision: Option<Precision>,
}

/// What values and borders are rounded to before they are compared.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Precision {
    /// Float32 for a float32 column, as `torch.bucketize` compares. A graph never holds this one:
    /// see [`Bucketize::for_input`].
    Column,
    Float32,
    Float64,
}

impl FastPath for Bucketize {
    fn check(&self) -> Result<(), String> {
        match (&self.borders, self.quantiles) {
            (Some(borders), None) => {
                require_size("the number of borders", borders.len(), 1)?;
                let sorted = borders.is_sorted_by_key(|border| border.get());
                require(
                    sorted,
                    "`borders` are out of order; sort them from low to high",
                )
            }
            (None, Some(n)) => require_size("quantiles", n, 2),
            _ => Err("give either `borders`, or `quantiles` and run `headrace fit`".into()),
        }
    }

    fn bind(&self, input: Type, _: &[Type]) -> Result<Binding, String> {
        require_numbers(input)?;
        let Some(borders) = self.written_borders() else {
            return Ok(Binding::unfitted(
                input.ids(self.quantiles.map(|n| n as u64)),
            ));
        };
        let kernel = self.for_input(input.kind).kernel(&borders);
        Ok(kernel.giving(input.ids(Some(borders.len() as u64 + 1))))
    }
}

impl Bucketize {
    /// `None` if they are fitted.
    pub fn written_borders(&self) -> Option<Vec<f64>> {
        let borders = self.borders.as_ref()?;
        Some(borders.iter().map(|border| border.get()).collect())
    }

    /// The same, with `precision = "column"` settled for values that were stored as `kind`. So
    /// widening the column changes the feature's digest, as it may change its ids.
    pub fn for_input(&self, kind: Kind) -> Self {
        let precision = match self.precision {
            Some(Precision::Column) => (kind == Kind::Float32).then_some(Precision::Float32),
            settled => settled,
        };
        Self {
            borders: self.borders.clone(),
            precision,
            ..*self
        }
    }

    /// A border that a float32 of the same digits lies above, if no precision was chosen.
    pub fn misplaced_border(&self) -> Option<f64> {
        let borders = self
            .written_borders()
            .filter(|_| self.precision.is_none())?;
        (borders.into_iter()).find(|&border| f64::from(border as f32) > border)
    }

    /// One for each of `borders`, ascending. A value's id is the number of thresholds below it,
    /// compared as float64, whatever the precision and however borders repeat.
    pub fn thresholds(&self, borders: &[f64]) -> Vec<f64> {
        let is_narrow = self.precision == Some(Precision::Float32);
        let mut thresholds = Vec::with_capacity(borders.len());
        for run in borders.chunk_by(|a, b| a == b) {
            // One copy of a repeated border counts on being reached, which is on passing the float below it.
            let (reached, passed) = match (run[0], run[0] as f32) {
                (_, narrow) if is_narrow => (
                    last_rounding_to(narrow.next_down()),
                    last_rounding_to(narrow),
                ),
                (wide, _) => (wide.next_down(), wide),
            };
            thresholds.push(if run.len() > 1 { reached } else { passed });
            thresholds.extend(std::iter::repeat_n(passed, run.len() - 1));
        }
        // Borders that differ may round to one float32.
        thresholds.sort_by(f64::total_cmp);
        thresholds
    }

    pub fn kernel(&self, borders: &[f64]) -> Kernel {
        let thresholds = self.thresholds(borders);
        let effect = Effect::of([Instruction::Bucketize(thresholds.as_slice().into())]);
        Kernel::on_series(move |series| bucketize(series, &thresholds)).with_effect(effect)
    }
}

/// The greatest float64 that rounds to `value`.
fn last_rounding_to(value: f32) -> f64 {
    if value == f32::INFINITY {
        return f64::INFINITY;
    }
    // Rounding treats infinity as the float after the greatest, which would be 2^128.
    let limit = 2.0 * (1u128 << 127) as f64;
    let widen = |value: f32| f64::from(value).clamp(-limit, limit);
    let middle = f64::midpoint(widen(value), widen(value.next_up()));
    match middle as f32 == value {
        true => middle,
        false => middle.next_down(),
    }
}

/// The count of thresholds below a value. NaN has no id.
fn bucketize(series: Series, thresholds: &[f64]) -> Series {
    let values = series.values.clone().into_floats();
    let ids = if thresholds.len() <= FEW_BORDERS {
        let mut ids = Vec::with_capacity(values.len());
        for chunk in values.chunks(512) {
            let mut counts = [0u64; 512];
            for &border in thresholds {
                simd::update_zip(&mut counts, chunk, move |count, value| {
                    count + u64::from(border < value)
                });
            }
            simd::extend(&mut ids, &counts[..chunk.len()], |count| count as u32);
        }
        ids
    } else {
        simd::map(&values, |value| {
            thresholds.partition_point(|&border| border < value) as u32
        })
    };
    let is_number = simd::test(&values, |value| !value.is_nan());
    series
        .map_values(|_| Values::Narrow(ids.into()))
        .null_unless(is_number)
}

#[cfg(test)]
mod tests {
    use super::last_rounding_to;

    #[test]
    fn the_next_float64_rounds_to_another_float32() {
        let least = f32::from_bits(1);
        let edges = [0.0, least, 0.1, 0.7, 1.0, 16_777_216.0, f32::MAX];
        let values = edges.into_iter().flat_map(|edge| [edge, -edge]);
        for value in values.chain([f32::NEG_INFINITY]) {
            let last = last_rounding_to(value);
            assert_eq!(last as f32, value);
            assert!(last.next_up() as f32 > value, "{value}");
        }
    }
}
