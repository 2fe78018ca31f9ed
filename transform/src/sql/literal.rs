//! The values and types of literals.

use arrow_buffer::BooleanBuffer;
use jiff::Timestamp;
use jiff::civil::{DateTime, date};

use super::expr::{Atom, Expr};
use super::types::{MAX_DECIMAL_DIGITS, SqlType};
use super::vector::{Data, Vector};

pub(super) const EPOCH: DateTime = date(1970, 1, 1).at(0, 0, 0, 0);
const MICROS_PER_SECOND: i64 = 1_000_000;
pub(super) const MICROS_PER_DAY: i64 = 86_400 * MICROS_PER_SECOND;

impl Expr {
    pub(super) fn literal(value: Vector, ty: SqlType) -> Self {
        Self {
            atom: Atom::Constant(Box::new(value)),
            operations: Vec::new(),
            ty,
            is_literal: true,
            tests_a_number: false,
        }
    }

    pub(super) fn null() -> Self {
        Self::literal(Vector::null(SqlType::Null), SqlType::Null)
    }

    pub(super) fn bool(value: bool) -> Self {
        Self::literal(
            Vector::new(Data::Bool(BooleanBuffer::from(vec![value]))),
            SqlType::Bool,
        )
    }

    pub(super) fn float(value: f64) -> Self {
        Self::literal(Vector::new(Data::Float(vec![value])), SqlType::Float64)
    }

    pub(super) fn exact(digits: i128, ty: SqlType) -> Self {
        Self::literal(Vector::new(Vector::integers(ty, vec![digits])), ty)
    }

    /// `1` is the smallest integer type that holds it, `1.0` a decimal, and `1e0` a float64.
    pub(super) fn number(written: &str) -> Result<Self, String> {
        let text = written.replace('_', "");
        if let Ok(value) = text.parse::<i128>() {
            // DuckDB sizes an int32 by its magnitude.
            let ty = match value {
                _ if value.unsigned_abs() <= i32::MAX as u128 => SqlType::Int32,
                _ if SqlType::Int64.holds(value) => SqlType::Int64,
                _ => SqlType::Int128,
            };
            return Ok(Self::exact(value, ty));
        }
        if let Some((whole, fraction)) = text.split_once('.')
            && whole.trim_start_matches('-').len() + fraction.len() <= MAX_DECIMAL_DIGITS as usize
            && let Ok(digits) = format!("{whole}{fraction}").parse()
        {
            return Ok(Self::exact(digits, SqlType::Decimal(fraction.len() as u32)));
        }
        text.parse()
            .map(Self::float)
            .map_err(|_| format!("`{written}` is not a number"))
    }

    /// `DATE '2025-01-31'` is a time, unless it meets a date or a number of days.
    pub(super) fn date(written: &str) -> Result<Self, String> {
        Ok(Self {
            is_literal: true,
            ..Self::from_text(day_of(written.trim()), SqlType::Time)?
        })
    }

    pub(super) fn is_date_literal(&self) -> bool {
        self.is_literal && self.ty == SqlType::Time
    }

    /// A string read as `ty`, as in `ts > '2025-01-31'`.
    pub(super) fn from_text(written: &str, ty: SqlType) -> Result<Self, String> {
        let parsed = read(written.trim(), ty);
        let example = match ty {
            SqlType::Time => "; write one as '2025-01-31' or '2025-01-31 08:00:00+01:00'",
            SqlType::Interval => "; write one as '90 minutes', in units from microseconds to weeks",
            _ => "",
        };
        let mut parsed =
            parsed.ok_or_else(|| format!("'{written}' is not a valid {ty}{example}"))?;
        parsed.is_literal = false;
        Ok(parsed)
    }
}

pub(super) fn read(text: &str, ty: SqlType) -> Option<Expr> {
    match ty {
        SqlType::Time => time(text).map(|micros| Expr::exact(micros.into(), ty)),
        SqlType::Date => time(day_of(text)).map(|micros| Expr::exact(micros.into(), ty)),
        SqlType::List(_) => None,
        SqlType::Interval => interval(text).map(|micros| Expr::exact(micros.into(), ty)),
        SqlType::Bool => match text.to_ascii_lowercase().as_str() {
            "true" | "t" | "yes" | "y" | "1" => Some(Expr::bool(true)),
            "false" | "f" | "no" | "n" | "0" => Some(Expr::bool(false)),
            _ => None,
        },
        SqlType::Float32 => text
            .parse::<f32>()
            .ok()
            .and_then(|v| Expr::float(v.into()).cast(ty).ok()),
        SqlType::Float64 => text.parse().ok().map(Expr::float),
        _ => Expr::number(text).and_then(|number| number.cast(ty)).ok(),
    }
}

fn day_of(time: &str) -> &str {
    time.split([' ', 'T']).next().unwrap_or_default()
}

/// A time with no offset is in UTC.
fn time(text: &str) -> Option<i64> {
    let text = text.strip_suffix(" UTC").unwrap_or(text);
    match text.parse::<Timestamp>() {
        Ok(time) => Some(time.as_nanosecond().div_euclid(1000) as i64),
        Err(_) => text.parse().ok().map(micros_in_utc),
    }
}

/// Unlike a `Timestamp`, this reaches 9999-12-31, which often stands for "never".
pub(super) fn micros_in_utc(time: DateTime) -> i64 {
    time.duration_since(EPOCH).as_nanos().div_euclid(1000) as i64
}

/// Pairs such as `1 hour 30 minutes`.
fn interval(text: &str) -> Option<i64> {
    let words: Vec<&str> = text.split_whitespace().collect();
    let (pairs @ [_, ..], []) = words.as_chunks::<2>() else {
        return None;
    };
    pairs.iter().try_fold(0i64, |total, [count, name]| {
        total.checked_add(count.parse::<i64>().ok()?.checked_mul(unit(name)?)?)
    })
}

/// The microseconds in a unit of fixed length.
pub(super) fn unit(name: &str) -> Option<i64> {
    let name = name.to_ascii_lowercase();
    Some(match name.strip_suffix('s').unwrap_or(&name) {
        "microsecond" => 1,
        "millisecond" => 1000,
        "second" => MICROS_PER_SECOND,
        "minute" => 60 * MICROS_PER_SECOND,
        "hour" => 3600 * MICROS_PER_SECOND,
        "day" => MICROS_PER_DAY,
        "week" => 7 * MICROS_PER_DAY,
        _ => return None,
    })
}
