//! Which cells each type of column takes, and as what value.

use crate::value::number::{self, Exact};
use crate::value::{self, Cell, Misfit, Spelling, time};

pub(super) fn as_bool(cell: Cell) -> Result<bool, Misfit> {
    match cell {
        Cell::Bool(value) => Ok(value),
        Cell::Int(0) | Cell::Float(0.0) => Ok(false),
        Cell::Int(1) | Cell::Float(1.0) => Ok(true),
        Cell::Text(text) | Cell::Number(text) => value::truth(value::trim(text)),
        _ => Err(Misfit::NotABool),
    }
}

pub(super) fn as_integer<T: TryFrom<i128>>(cell: Cell, spelling: &Spelling) -> Result<T, Misfit> {
    let value = match cell {
        Cell::Bool(value) => value.into(),
        Cell::Int(value) => value,
        Cell::Float(value) => number::integer_from_float(value)?,
        Cell::Rounded(value) => {
            return number::integer_from_float(value).and(Err(Misfit::LostDigits));
        }
        Cell::Number(text) => number::integer(value::trim(text))?,
        Cell::Text(text) => {
            number::integer(&number::canonical(value::trim(text), spelling.decimals)?)?
        }
        _ => return Err(Misfit::WrongKind),
    };
    value.try_into().map_err(|_| Misfit::OutOfRange)
}

pub(super) fn as_float<F>(
    cell: Cell,
    spelling: &Spelling,
    narrow: fn(f64) -> F,
) -> Result<F, Misfit>
where
    F: fast_float2::FastFloat + Into<f64>,
{
    let wide = match cell {
        Cell::Bool(value) => u8::from(value).into(),
        Cell::Int(value) => value as f64,
        Cell::Float(value) | Cell::Rounded(value) => value,
        Cell::Number(text) => return number::float(text),
        Cell::Text(text) => {
            let text = number::canonical(value::trim(text), spelling.decimals)?;
            return number::float(text.as_bytes());
        }
        _ => return Err(Misfit::WrongKind),
    };
    let value = narrow(wide);
    if wide.is_finite() && value.into().is_infinite() {
        Err(Misfit::OutOfRange)
    } else {
        Ok(value)
    }
}

pub(super) fn as_time(cell: Cell, spelling: &Spelling) -> Result<i64, Misfit> {
    match cell {
        Cell::Time(micros) | Cell::Date(micros) => Ok(micros),
        Cell::Int(digits) => time::from_number(
            Exact {
                digits,
                exponent: 0,
            },
            spelling,
        ),
        Cell::Float(value) | Cell::Rounded(value) => time::parse(&value.to_string(), spelling),
        Cell::Text(text) | Cell::Number(text) => time::parse(value::trim(text), spelling),
        Cell::Null | Cell::Bool(_) | Cell::Binary(_) => Err(Misfit::NotATime),
    }
}

/// The text of a value that is not text. A float must be whole, as an id is once pandas has met a
/// null beside it: a fraction has no one spelling.
pub(super) fn as_string(cell: Cell) -> Result<String, Misfit> {
    match cell {
        Cell::Bool(_) | Cell::Int(_) => Ok(cell.show()),
        Cell::Float(value) if value.fract() == 0.0 => Ok((value as i64).to_string()),
        Cell::Rounded(_) => Err(Misfit::LostDigits),
        Cell::Time(_) | Cell::Date(_) => cell.time_as_text().ok_or(Misfit::NotATime),
        _ => Err(Misfit::WrongKind),
    }
}

/// The cell that text stands for in a column of ids, some of which were written as floats.
pub(super) fn without_point(cell: Cell) -> Result<Cell, Misfit> {
    let (Cell::Text(text) | Cell::Number(text)) = cell else {
        return Ok(cell);
    };
    let text = value::trim(text);
    match number::looks_like_float(text).then(|| number::integer(text)) {
        Some(Ok(id)) => Ok(Cell::Int(id)),
        Some(Err(Misfit::LostDigits)) => Err(Misfit::LostDigits),
        Some(Err(Misfit::OutOfRange)) if text.contains(['e', 'E']) => Err(Misfit::LostDigits),
        // A decimal may be wider than any integer.
        Some(Err(Misfit::OutOfRange)) => {
            let whole = text.trim_end_matches('0').strip_suffix('.');
            Ok(whole.map_or(cell, |whole| Cell::Text(whole.as_bytes())))
        }
        _ => Ok(cell),
    }
}
