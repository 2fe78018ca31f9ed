//! Conversions between types, rounding where and as DuckDB does.

use arrow_buffer::BooleanBuffer;

use super::arithmetic::{exact, non_zero, rounded};
use super::types::{Overflow, SqlType};
use super::vector::{Data, Vector};
use crate::simd;

pub(super) fn cast(
    value: Vector,
    from: SqlType,
    to: SqlType,
    matters: &BooleanBuffer,
) -> Result<Vector, Overflow> {
    let nulls = value.nulls.clone();
    let data = match (&value.data, to) {
        _ if from == to => return Ok(value),
        _ if from == SqlType::Null => return Ok(Vector::null(to).repeat(value.len())),
        (Data::Int(_), SqlType::Int64) | (Data::Float(_), SqlType::Float64) => return Ok(value),
        (_, SqlType::Bool) => Data::Bool(non_zero(&value)),
        (Data::Float(values), SqlType::Float32) => {
            let too_large = simd::test(values, |v| v.is_finite() && (v as f32).is_infinite());
            if (&(&too_large & matters) & &value.valid()).count_set_bits() > 0 {
                return Err(Overflow(to));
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
fn rescale(digits: i128, from: u32, to: u32) -> Option<i128> {
    if to >= from {
        return digits.checked_mul(10i128.pow(to - from));
    }
    let unit = 10i128.pow(from - to);
    Some(digits.checked_add(unit / 2 * digits.signum())? / unit)
}
