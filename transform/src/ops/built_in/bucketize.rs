//! `bucketize`: numbers to ids, by the borders that they lie between.

use serde::{Deserialize, Serialize};

use super::checks::{require, require_numbers, require_size};
use crate::literal::Number;
use crate::ops::fast_path::{Binding, FastPath, Kernel};
use crate::series::{Series, Values};
use crate::simd;
use crate::types::Type;

/// Up to this many borders, comparing with each is faster than a binary search.
const FEW_BORDERS: usize = 24;

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Bucketize {
    borders: Option<Vec<Number>>,
    pub quantiles: Option<usize>,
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
        let Some(borders) = &self.borders else {
            return Ok(Binding::unfitted(
                input.ids(self.quantiles.map(|n| n as u64)),
            ));
        };
        let kernel = Self::kernel(borders.iter().map(|border| border.get()).collect());
        Ok(kernel.giving(input.ids(Some(borders.len() as u64 + 1))))
    }
}

impl Bucketize {
    pub fn kernel(borders: Vec<f64>) -> Kernel {
        Kernel::on_series(move |series| bucketize(series, &borders))
    }
}

/// The count of borders below a value, plus one where it equals a repeated border. NaN has no id.
fn bucketize(series: Series, borders: &[f64]) -> Series {
    // One copy of a repeated border counts on being reached, which is on passing the float below it.
    let mut passed: Vec<f64> = borders.to_vec();
    for run in passed
        .chunk_by_mut(|a, b| a == b)
        .filter(|run| run.len() > 1)
    {
        run[0] = run[0].next_down();
    }
    let values = series.values.clone().into_floats();
    let ids = if borders.len() <= FEW_BORDERS {
        let mut ids = Vec::with_capacity(values.len());
        for chunk in values.chunks(512) {
            let mut counts = [0u64; 512];
            for &border in &passed {
                simd::update_zip(&mut counts, chunk, move |count, value| {
                    count + u64::from(border < value)
                });
            }
            simd::extend(&mut ids, &counts[..chunk.len()], |count| count as u32);
        }
        ids
    } else {
        simd::map(&values, |value| {
            passed.partition_point(|&border| border < value) as u32
        })
    };
    let is_number = simd::test(&values, |value| !value.is_nan());
    series
        .map_values(|_| Values::Narrow(ids.into()))
        .null_unless(is_number)
}
