//! Operators from numbers to numbers, and `fill_null`. Floats are computed as float64.

use super::math;
use crate::series::{Series, Values, owned};
use crate::simd;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Formula {
    Clamp { min: f64, max: f64 },
    Log1p,
    Log { offset: f64 },
    Logit { eps: f64 },
    BoxCox { lambda: f64, offset: f64 },
    Normalize { mean: f64, std: f64 },
}

impl Formula {
    pub fn apply(self, values: Values) -> Values {
        let mut x = values.into_floats();
        match self {
            Self::Clamp { min, max } => simd::update(&mut x, move |x| clamp(x, min, max)),
            Self::Log1p => math::ln_1p(&mut x),
            Self::Log { offset }
            | Self::BoxCox {
                lambda: 0.0,
                offset,
            } => {
                simd::update(
                    &mut x,
                    #[inline(always)]
                    move |x| math::ln(x + offset),
                );
            }
            Self::Logit { eps } => simd::update(
                &mut x,
                #[inline(always)]
                move |x| {
                    let p = clamp(x, eps, 1.0 - eps);
                    math::ln(p / (1.0 - p))
                },
            ),
            Self::BoxCox { lambda, offset } => {
                simd::update(
                    &mut x,
                    #[inline(always)]
                    move |x| math::ln(x + offset),
                );
                simd::update(
                    &mut x,
                    #[inline(always)]
                    move |ln| math::exp_m1(lambda * ln) / lambda,
                );
            }
            Self::Normalize { mean, std } => simd::update(&mut x, move |x| (x - mean) / std),
        }
        Values::Float(x.into())
    }
}

/// NaN stays NaN.
#[inline(always)]
fn clamp(x: f64, min: f64, max: f64) -> f64 {
    let x = if x < min { min } else { x };
    if x > max { max } else { x }
}

pub(super) fn clamp_integers(values: Values, min: i64, max: Option<i64>) -> Values {
    let mut signed = match (values, max) {
        (Values::Unsigned(values), None) => {
            let min = min.max(0) as u64;
            return Values::Unsigned(simd::map(&values, |value| value.max(min)).into());
        }
        (Values::Unsigned(values), Some(_)) => {
            simd::map(&values, |value| value.min(i64::MAX as u64) as i64)
        }
        (Values::Int(values), _) => owned(values),
        (narrow, _) => owned(narrow.ids()),
    };
    let max = max.unwrap_or(i64::MAX);
    simd::update(&mut signed, move |value| value.max(min).min(max));
    Values::Int(signed.into())
}

pub(super) fn fill_integer(mut series: Series, filler: i64) -> Series {
    let nulls = series.nulls.take();
    let nulls = nulls.as_ref();
    series.map_values(|values| match values {
        _ if nulls.is_none() => values,
        Values::Int(values) => Values::Int(Values::filled(values, nulls, filler)),
        Values::Unsigned(values) => Values::Unsigned(Values::filled(values, nulls, filler as u64)),
        Values::Narrow(_) => Values::Int(Values::filled(values.ids(), nulls, filler)),
        _ => Values::Float(Values::filled(
            values.into_floats().into(),
            nulls,
            filler as f64,
        )),
    })
}

pub(super) fn fill_float(mut series: Series, filler: f64) -> Series {
    let nulls = series.nulls.take();
    series.map_values(|values| {
        Values::Float(Values::filled(
            values.into_floats().into(),
            nulls.as_ref(),
            filler,
        ))
    })
}

pub(super) fn fill_text(mut series: Series, filler: &str) -> Series {
    if let (Some(nulls), Values::Text(texts)) = (series.nulls.take(), &series.values) {
        let fill = |(text, is_valid)| if is_valid { text } else { filler.as_bytes() };
        series.values = Values::Text(texts.iter().zip(&nulls).map(fill).collect());
    }
    series
}
