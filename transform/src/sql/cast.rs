//! Conversions between types, rounding where and as DuckDB does.

use std::sync::Arc;

use arrow_buffer::{BooleanBuffer, BooleanBufferBuilder};

use super::arithmetic::{exact, non_zero};
use super::types::{Fault, SqlType};
use super::vector::{Data, Vector, rounded};
use crate::simd;

pub(super) fn cast(
    value: Vector,
    from: SqlType,
    to: SqlType,
    matters: &BooleanBuffer,
) -> Result<Vector, Fault> {
    let nulls = value.nulls.clone();
    let data = match (&value.data, to) {
        _ if from == to => return Ok(value),
        _ if from == SqlType::Null => return Ok(Vector::null(to).repeat(value.len())),
        (Data::List(..), _) => {
            let [from, to] = [from, to].map(|list| list.item().expect("both are lists"));
            return cast_items(&value, matters, |items, matters| {
                cast(items, from, to, matters)
            });
        }
        (Data::Int(_), SqlType::Int64 | SqlType::Time) | (Data::Float(_), SqlType::Float64) => {
            return Ok(value);
        }
        (_, SqlType::Bool) => Data::Bool(non_zero(&value)),
        (Data::Float(values), SqlType::Float32) => {
            let too_large = simd::test(values, |v| v.is_finite() && (v as f32).is_infinite());
            if (&(&too_large & matters) & &value.valid()).count_set_bits() > 0 {
                return Err(Fault::Overflow(to));
            }
            rounded(values.clone(), to)
        }
        (Data::Float(values), _) => {
            let whole = |v: f64| v.is_finite().then(|| v.round_ties_even() as i128);
            return exact(to, nulls, matters, |row| whole(values[row]));
        }
        (Data::Int(values), SqlType::Float32) => {
            Data::Float(simd::map(values, |v| f64::from(v as f32)))
        }
        (Data::Int(values), SqlType::Float64) => Data::Float(simd::map(values, |v| v as f64)),
        (_, SqlType::Float32 | SqlType::Float64) => {
            let convert = |row| to_float(value.integer(row), from.scale(), to);
            Data::Float((0..value.len()).map(convert).collect())
        }
        _ => {
            return exact(to, nulls, matters, |row| {
                rescale(value.integer(row), from.scale(), to.scale())
            });
        }
    };
    Ok(Vector { data, nulls })
}

/// The same lists with their items converted. An item matters if a list that has it does.
pub(super) fn cast_items(
    lists: &Vector,
    matters: &BooleanBuffer,
    convert: impl FnOnce(Vector, &BooleanBuffer) -> Result<Vector, Fault>,
) -> Result<Vector, Fault> {
    let Data::List(items, bounds) = &lists.data else {
        unreachable!("typing lets only lists through")
    };
    let mut used = BooleanBufferBuilder::new(items.len());
    used.append_n(items.len(), false);
    for item in matters.set_indices().flat_map(|row| lists.list(row).1) {
        used.set_bit(item, true);
    }
    let items = convert(Vector::clone(items), &used.finish())?;
    Ok(Vector {
        data: Data::List(Arc::new(items), bounds.clone()),
        nulls: lists.nulls.clone(),
    })
}

/// Digits that a float cannot hold exactly are converted as a whole part plus a fraction.
fn to_float(digits: i128, scale: u32, to: SqlType) -> f64 {
    let unit = 10i128.pow(scale);
    let magnitude = digits.unsigned_abs();
    if to == SqlType::Float32 && magnitude <= 1 << f32::MANTISSA_DIGITS {
        return f64::from(digits as f32 / unit as f32);
    }
    let value = if magnitude <= 1 << f64::MANTISSA_DIGITS {
        digits as f64 / unit as f64
    } else {
        (digits / unit) as f64 + (digits % unit) as f64 / unit as f64
    };
    if to == SqlType::Float32 {
        f64::from(value as f32)
    } else {
        value
    }
}

/// Halves round away from zero.
pub(super) fn rescale(digits: i128, from: u32, to: u32) -> Option<i128> {
    if to >= from {
        return digits.checked_mul(10i128.pow(to - from));
    }
    let unit = 10i128.pow(from - to);
    Some(digits.checked_add(unit / 2 * digits.signum())? / unit)
}
