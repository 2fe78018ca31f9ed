//! Arithmetic on vectors of one type. Integers and decimals are exact, or else overflow.

use arrow_buffer::{BooleanBuffer, NullBuffer};

use super::types::{Arithmetic, Fault, SqlType};
use super::vector::{Data, Vector, rounded};
use crate::simd;

pub(super) fn binary(
    a: &Vector,
    op: Arithmetic,
    b: &Vector,
    ty: SqlType,
    matters: &BooleanBuffer,
) -> Result<Vector, Fault> {
    let mut nulls = NullBuffer::union(a.nulls.as_ref(), b.nulls.as_ref());
    let zero_divisor_is_null = match op {
        Arithmetic::WholeDivide => true,
        Arithmetic::Remainder => !ty.is_float(),
        _ => false,
    };
    if zero_divisor_is_null {
        nulls = NullBuffer::union(nulls.as_ref(), Some(&non_zero(b).into()));
    }
    if let (Data::Float(a), Data::Float(b)) = (&a.data, &b.data) {
        return Ok(Vector {
            data: rounded(floats(a, op, b), ty),
            nulls,
        });
    }
    if let (Data::Int(a), Data::Int(b)) = (&a.data, &b.data)
        && let Some(values) = in_64_bits(a, op, b, ty)
    {
        let data = Data::Int(values.into());
        return Ok(Vector { data, nulls });
    }
    exact(ty, nulls, matters, |row| {
        let (a, b) = (a.integer(row), b.integer(row));
        match op {
            Arithmetic::Add => a.checked_add(b),
            Arithmetic::Subtract => a.checked_sub(b),
            Arithmetic::Multiply => a.checked_mul(b),
            Arithmetic::Divide | Arithmetic::WholeDivide => a.checked_div(b),
            Arithmetic::Remainder => a.checked_rem(b),
        }
    })
}

/// The usual case, in which no row overflows. If one does, [`exact`] finds out whether it matters.
fn in_64_bits(a: &[i64], op: Arithmetic, b: &[i64], ty: SqlType) -> Option<Vec<i64>> {
    fn each(a: &[i64], b: &[i64], op: impl Fn(i64, i64) -> Option<i64>) -> Option<Vec<i64>> {
        let mut fits = true;
        let results = a.iter().zip(b).map(|(&a, &b)| {
            let result = op(a, b);
            fits &= result.is_some();
            result.unwrap_or(0)
        });
        let results = results.collect();
        fits.then_some(results)
    }
    let results = match op {
        _ if ty.is_wide() => None,
        Arithmetic::Add => each(a, b, i64::checked_add),
        Arithmetic::Subtract => each(a, b, i64::checked_sub),
        Arithmetic::Multiply => each(a, b, i64::checked_mul),
        Arithmetic::Divide | Arithmetic::WholeDivide => each(a, b, i64::checked_div),
        Arithmetic::Remainder => each(a, b, i64::checked_rem),
    }?;
    let overflows = ty == SqlType::Int32 && simd::any(&results, |r| i32::try_from(r).is_err());
    (!overflows).then_some(results)
}

pub(super) fn unary(
    value: &Vector,
    ty: SqlType,
    matters: &BooleanBuffer,
    on_integer: fn(i128) -> Option<i128>,
    on_float: fn(f64) -> f64,
) -> Result<Vector, Fault> {
    let nulls = value.nulls.clone();
    match &value.data {
        Data::Float(values) => Ok(Vector {
            data: Data::Float(simd::map(values, on_float)),
            nulls,
        }),
        _ => exact(ty, nulls, matters, |row| on_integer(value.integer(row))),
    }
}

/// A vector of `ty` from `compute(row)`, which must fit in each row that matters and is not null.
pub(super) fn exact(
    ty: SqlType,
    nulls: Option<NullBuffer>,
    matters: &BooleanBuffer,
    compute: impl Fn(usize) -> Option<i128>,
) -> Result<Vector, Fault> {
    let mut values = Vec::with_capacity(matters.len());
    for row in 0..matters.len() {
        let result = compute(row).filter(|&result| ty.holds(result));
        if result.is_none() && matters.value(row) && nulls.as_ref().is_none_or(|n| n.is_valid(row))
        {
            return Err(Fault::Overflow(ty));
        }
        values.push(result.unwrap_or(0));
    }
    Ok(Vector {
        data: Vector::integers(ty, values),
        nulls,
    })
}

pub(super) fn non_zero(vector: &Vector) -> BooleanBuffer {
    match &vector.data {
        Data::Float(values) => simd::test(values, |value| value != 0.0),
        Data::Int(values) => simd::test(values, |value| value != 0),
        _ => BooleanBuffer::collect_bool(vector.len(), |row| vector.integer(row) != 0),
    }
}

fn floats(a: &[f64], op: Arithmetic, b: &[f64]) -> Vec<f64> {
    let mut out = Vec::new();
    match op {
        Arithmetic::Add => simd::extend_zip(&mut out, a, b, |a, b| a + b),
        Arithmetic::Subtract => simd::extend_zip(&mut out, a, b, |a, b| a - b),
        Arithmetic::Multiply => simd::extend_zip(&mut out, a, b, |a, b| a * b),
        Arithmetic::Divide | Arithmetic::WholeDivide => {
            simd::extend_zip(&mut out, a, b, |a, b| a / b)
        }
        // A remainder is exact, so every platform gives the same one.
        Arithmetic::Remainder => simd::extend_zip(&mut out, a, b, |a, b| a % b),
    }
    out
}
