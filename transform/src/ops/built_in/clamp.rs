//! `clamp`: bounds on numbers.

use serde::{Deserialize, Serialize};

use super::checks::{require, require_numbers};
use crate::literal::Number;
use crate::ops::effect::{Effect, Instruction};
use crate::ops::fast_path::{Binding, FastPath, Kernel};
use crate::ops::math;
use crate::series::{Values, owned};
use crate::simd;
use crate::types::{Kind, Type};

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Clamp {
    min: Option<Number>,
    max: Option<Number>,
}

impl FastPath for Clamp {
    fn check(&self) -> Result<(), String> {
        match (self.min, self.max) {
            (None, None) => Err("give `min`, `max` or both".into()),
            (Some(min), Some(max)) => {
                require(min.get() <= max.get(), "`min` is above `max`; swap them")
            }
            _ => Ok(()),
        }
    }

    fn bind(&self, input: Type, _: &[Type]) -> Result<Binding, String> {
        require_numbers(input)?;
        let Self { min, max } = *self;
        let low = min.map_or(Some(i64::MIN), Number::whole);
        let high = max.map_or(Some(i64::MAX), Number::whole);
        let (Some(low), Some(high), true) = (low, high, input.kind.is_integer()) else {
            let (min, max) = (
                min.map_or(f64::NEG_INFINITY, Number::get),
                max.map_or(f64::INFINITY, Number::get),
            );
            let kernel = Kernel::on_values(move |values| clamp_floats(values, min, max));
            let effect = Effect::of([Instruction::ClampFloat(min, max)]);
            return Ok(kernel.with_effect(effect).giving(input.floats()));
        };
        // Integers stay integers between whole bounds, and may then have a bucket count.
        let output = match (input.kind, input.buckets) {
            (Kind::UInt64, _) if max.is_none() => input,
            (_, Some(buckets)) if high >= 0 => {
                input.ids(Some(((buckets - 1) as i64).max(low).min(high) as u64 + 1))
            }
            _ if max.is_some() && high >= 0 && (low >= 0 || input.kind == Kind::UInt64) => {
                input.ids(Some(high as u64 + 1))
            }
            _ => input.ids(None),
        };
        let signed = Instruction::ClampSigned(low, high);
        let effect = Effect::of(match (input.kind, max) {
            (Kind::UInt64, None) => vec![Instruction::ClampUnsigned(low.max(0) as u64, u64::MAX)],
            (Kind::UInt64, _) => vec![Instruction::ClampUnsigned(0, i64::MAX as u64), signed],
            _ => vec![signed],
        });
        let high = max.map(|_| high);
        let kernel = Kernel::on_values(move |values| clamp_integers(values, low, high));
        Ok(kernel.with_effect(effect).giving(output))
    }
}

fn clamp_floats(values: Values, min: f64, max: f64) -> Values {
    let mut x = values.into_floats();
    simd::update(&mut x, move |x| math::clamp(x, min, max));
    Values::Float(x.into())
}

fn clamp_integers(values: Values, min: i64, max: Option<i64>) -> Values {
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
