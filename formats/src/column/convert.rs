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
        Cell::Number(text) => number::integer(value::trim(text))?,
        Cell::Text(text) => {
            number::integer(&number::canonical(value::trim(text), spelling.decimals)?)?
        }
        Cell::Null | Cell::Time(_) => return Err(Misfit::WrongKind),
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
        Cell::Float(value) => value,
        Cell::Number(text) => return number::float(text),
        Cell::Text(text) => {
            let text = number::canonical(value::trim(text), spelling.decimals)?;
            return number::float(text.as_bytes());
        }
        Cell::Null | Cell::Time(_) => return Err(Misfit::WrongKind),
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
        Cell::Time(micros) => Ok(micros),
        Cell::Int(digits) => time::from_number(
            Exact {
                digits,
                exponent: 0,
            },
            spelling,
        ),
        Cell::Float(value) => time::parse(&value.to_string(), spelling),
        Cell::Text(text) | Cell::Number(text) => time::parse(value::trim(text), spelling),
        Cell::Null | Cell::Bool(_) => Err(Misfit::NotATime),
    }
}
