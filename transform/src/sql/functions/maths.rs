//! Maths. `libm` is plain Rust, so unlike the platform's functions it gives the same bits everywhere.

use super::{Call, Function};
use crate::sql::expr::Operation;
use crate::sql::types::SqlType::{self, Bool, Decimal, Float64, Int32, Int64, Int128, UInt64};
use crate::sql::types::{Arithmetic, Fault};
use crate::sql::typing::Built;
use crate::sql::vector::Value;

pub(super) const FUNCTIONS: &[Function] = &[
    ("abs", |call| {
        let [number] = call.counted(1, 1)?.into_array();
        number.signed(Some(Operation::Abs))
    }),
    ("mod", |call| {
        let [a, b] = call.counted(2, 2)?.into_array();
        a.arithmetic(Arithmetic::Remainder, b)
    }),
    ("floor", |call| round(call.counted(1, 1)?, Rounding::Down)),
    ("ceil ceiling", |call| {
        round(call.counted(1, 1)?, Rounding::Up)
    }),
    ("trunc", |call| {
        round(call.counted(1, 2)?, Rounding::TowardsZero)
    }),
    ("round", |call| {
        round(call.counted(1, 2)?, Rounding::Nearest)
    }),
    ("sign", |call| {
        call.taking(1, &[Float64])?.giving(Int32, |row| {
            Ok((i64::from(row.float(0) > 0.0) - i64::from(row.float(0) < 0.0)).into())
        })
    }),
    ("sqrt", |call| of_one(call, f64::sqrt)),
    ("cbrt", |call| of_one(call, libm::cbrt)),
    ("exp", |call| of_one(call, libm::exp)),
    ("ln", |call| of_one(call, libm::log)),
    ("log2", |call| of_one(call, libm::log2)),
    ("log10", |call| of_one(call, libm::log10)),
    ("log", |call| match call.arguments.len() {
        1 => of_one(call, libm::log10),
        _ => of_two(call, |base, x| libm::log10(x) / libm::log10(base)),
    }),
    ("pow power ^ **", |call| of_two(call, libm::pow)),
    ("sin", |call| of_one(call, libm::sin)),
    ("cos", |call| of_one(call, libm::cos)),
    ("tan", |call| of_one(call, libm::tan)),
    ("asin", |call| of_one(call, libm::asin)),
    ("acos", |call| of_one(call, libm::acos)),
    ("atan", |call| of_one(call, libm::atan)),
    ("atan2", |call| of_two(call, libm::atan2)),
    ("tanh", |call| of_one(call, libm::tanh)),
    ("radians", |call| of_one(call, f64::to_radians)),
    ("degrees", |call| of_one(call, f64::to_degrees)),
    ("isnan", |call| test(call, f64::is_nan)),
    ("isinf", |call| test(call, f64::is_infinite)),
    ("isfinite", |call| test(call, f64::is_finite)),
    ("&", |call| of_bits(call, |a, b| a & b)),
    ("|", |call| of_bits(call, |a, b| a | b)),
    ("xor", |call| of_bits(call, |a, b| a ^ b)),
];

fn of_one(call: Call, compute: fn(f64) -> f64) -> Built {
    call.taking(1, &[Float64])?
        .giving(Float64, move |row| Ok(compute(row.float(0)).into()))
}

fn of_two(call: Call, compute: fn(f64, f64) -> f64) -> Built {
    (call.taking(2, &[Float64; 2])?).giving(Float64, move |row| {
        Ok(compute(row.float(0), row.float(1)).into())
    })
}

fn test(call: Call, holds: fn(f64) -> bool) -> Built {
    call.taking(1, &[Float64])?
        .giving(Bool, move |row| Ok(holds(row.float(0)).into()))
}

fn of_bits(call: Call, compute: fn(i128, i128) -> i128) -> Built {
    match call.counted(2, 2)?.of_one_type()? {
        (ty, call) if ty.is_integer() || ty == SqlType::Null => {
            call.giving(
                ty,
                move |row| Ok(compute(row.exact(0), row.exact(1)).into()),
            )
        }
        (ty, call) => Err(format!("`{}` takes integers, not a {ty}", call.name)),
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Rounding {
    Down,
    Up,
    TowardsZero,
    /// Halves go away from zero.
    Nearest,
}

fn round(call: Call, rounding: Rounding) -> Built {
    let has_places = call.arguments.len() == 2;
    let places = match has_places {
        true => call.whole_number(1, "its decimal places")?.clamp(-400, 400) as i32,
        false => 0,
    };
    let ty = match call.ty(0) {
        ty if ty.is_integer() && matches!(rounding, Rounding::Down | Rounding::Up) => Float64,
        UInt64 if rounding == Rounding::Nearest => Int128,
        SqlType::Null => Int64,
        ty if ty.is_number() => ty,
        _ => return Err(call.misfit(0, "number")),
    };
    let call = call.keeping(0).casting(|_, number| number.cast(ty))?;
    if ty.is_float() {
        let unit = libm::pow(10.0, places.abs().into());
        return call.giving(ty, move |row| {
            Ok(rounding.of_float(row.float(0), places, unit).into())
        });
    }
    let (scale, places) = (ty.scale(), places.min(ty.scale() as i32));
    let gives = if scale > 0 {
        Decimal(places.max(0) as u32)
    } else {
        ty
    };
    let dropped = 10i128.checked_pow((scale as i32 - places) as u32);
    call.giving(gives, move |row| {
        let Some(dropped) = dropped else {
            return Ok(Value::Exact(0));
        };
        let zeros = 10i128.pow(places.min(0).unsigned_abs());
        let digits = rounding
            .of_quotient(row.exact(0), dropped)
            .checked_mul(zeros);
        digits.map(Value::Exact).ok_or(Fault::Overflow(gives))
    })
}

impl Rounding {
    /// `unit` is 10 to the magnitude of `places`.
    fn of_float(self, x: f64, places: i32, unit: f64) -> f64 {
        let whole = match self {
            Self::Down => f64::floor,
            Self::Up => f64::ceil,
            Self::TowardsZero => f64::trunc,
            Self::Nearest => f64::round,
        };
        let (result, if_lost) = match places {
            _ if !x.is_finite() => return x,
            0.. => (whole(x * unit) / unit, x),
            _ => (whole(x / unit) * unit, 0.0),
        };
        if result.is_finite() { result } else { if_lost }
    }

    fn of_quotient(self, digits: i128, divisor: i128) -> i128 {
        let rest = digits % divisor;
        let goes_away_from_zero = match self {
            Self::Down => rest < 0,
            Self::Up => rest > 0,
            Self::TowardsZero => false,
            Self::Nearest => rest.abs() >= divisor - rest.abs(),
        };
        digits / divisor + i128::from(goes_away_from_zero) * rest.signum()
    }
}
