//! The casts that must be asked for: to and from strings, and from a time to its date.

use std::fmt::{Display, LowerExp};

use arrow_buffer::BooleanBuffer;

use super::Call;
use super::times::civil;
use crate::sql::cast::{cast, cast_items};
use crate::sql::expr::Expr;
use crate::sql::kernel::Kernel;
use crate::sql::literal::{self, MICROS_PER_DAY};
use crate::sql::types::{Fault, SqlType};
use crate::sql::typing::Built;
use crate::sql::vector::{Value, VectorBuilder};

impl Expr {
    /// `CAST(x AS to)`
    pub(in crate::sql) fn cast_as_asked(self, to: SqlType) -> Built {
        let from = if self.is_date_literal() {
            SqlType::Date
        } else {
            self.ty
        };
        match conversion(from, to, false) {
            // A literal that cannot be read is refused at once.
            Some(kernel) if self.constant_text().is_none() => {
                Call::of("CAST", self).apply(kernel, to)
            }
            _ => self.cast(to),
        }
    }

    /// `TRY_CAST(x AS to)`
    pub(in crate::sql) fn try_cast(self, to: SqlType) -> Built {
        match conversion(self.ty, to, true) {
            Some(kernel) => Call::of("TRY_CAST", self).apply(kernel, to),
            None => self.cast(to),
        }
    }
}

/// `None` leaves it to the implicit casts.
fn conversion(from: SqlType, to: SqlType, tries: bool) -> Option<Kernel> {
    Some(match (from, to) {
        _ if from == to => return None,
        (SqlType::List(from), SqlType::List(to)) => {
            let items = conversion(from.into(), to.into(), tries)?;
            Kernel::on_vectors(move |lists, matters| {
                cast_items(&lists[0], matters, |all, matters| {
                    items.run(&[all], matters)
                })
            })
        }
        (SqlType::Null | SqlType::Interval | SqlType::List(_), _) | (_, SqlType::List(_)) => {
            return None;
        }
        _ if tries && from.is_number() && to.is_number() => or_null(from, to),
        (SqlType::Time, SqlType::Date) => Kernel::on_rows(to, |row| {
            Ok((row.exact(0) - row.exact(0).rem_euclid(MICROS_PER_DAY.into())).into())
        }),
        (_, SqlType::Text) => Kernel::on_rows(to, move |row| Ok(write(&row.value(0), from).into())),
        (SqlType::Text, _) => Kernel::on_rows(to, move |row| match read(row.text(0), to) {
            None if !tries => Err(Fault::Unreadable(to, "TRY_CAST")),
            value => Ok(value.into()),
        }),
        _ => return None,
    })
}

/// A cast between numbers that gives null for one that does not fit.
fn or_null(from: SqlType, to: SqlType) -> Kernel {
    Kernel::on_vectors(move |numbers, matters| {
        cast(numbers[0].clone(), from, to, matters).or_else(|_| {
            let (mut each, one) = (VectorBuilder::new(to), BooleanBuffer::new_set(1));
            for row in 0..matters.len() as u32 {
                let number = cast(numbers[0].take(&[row]), from, to, &one);
                each.push(
                    number
                        .as_ref()
                        .map_or(Value::Null, |number| number.value(0)),
                )?;
            }
            Ok(each.finish())
        })
    })
}

fn write(value: &Value, ty: SqlType) -> Option<String> {
    Some(match (value, ty) {
        (&Value::Float(x), SqlType::Float32) => write_float(x as f32),
        (&Value::Float(x), _) => write_float(x),
        (&Value::Exact(bit), SqlType::Bool) => (bit != 0).to_string(),
        (&Value::Exact(micros), SqlType::Date) => civil(micros)?.date().to_string(),
        (&Value::Exact(micros), SqlType::Time) => civil(micros)?
            .strftime("%Y-%m-%d %H:%M:%S%.f+00")
            .to_string(),
        (&Value::Exact(digits), SqlType::Decimal(scale @ 1..)) => {
            let (sign, unit) = (if digits < 0 { "-" } else { "" }, 10u128.pow(scale));
            let (whole, fraction) = (digits.unsigned_abs() / unit, digits.unsigned_abs() % unit);
            format!("{sign}{whole}.{fraction:00$}", scale as usize)
        }
        (Value::Exact(integer), _) => integer.to_string(),
        _ => return None,
    })
}

/// The fewest digits that read back the same, laid out as Python and DuckDB do.
fn write_float(x: impl Display + LowerExp) -> String {
    let scientific = format!("{x:e}");
    let parts = scientific.split_once('e');
    match parts.and_then(|(digits, exponent)| Some((digits, exponent.parse::<i32>().ok()?))) {
        None => scientific.to_ascii_lowercase(),
        Some((_, -4..16)) => match x.to_string() {
            plain if plain.contains('.') => plain,
            whole => whole + ".0",
        },
        Some((digits, exponent)) => format!("{digits}e{exponent:+03}"),
    }
}

fn read(text: &str, ty: SqlType) -> Option<Value<'static>> {
    // Plain integers are the usual case, and need no expression made of them.
    if let (true, Ok(integer)) = (ty.is_integer(), text.parse()) {
        return ty.holds(integer).then_some(Value::Exact(integer));
    }
    // An underscore may stand between two digits.
    let is_digit = |c: char| c.is_ascii_digit();
    let mut around = text
        .match_indices('_')
        .map(|(at, _)| (&text[..at], &text[at + 1..]));
    if !around.all(|(before, after)| before.ends_with(is_digit) && after.starts_with(is_digit)) {
        return None;
    }
    match literal::read(&text.trim().replace('_', ""), ty)?
        .constant()?
        .value(0)
    {
        // With an exponent it was read as a float, which may have lost digits.
        Value::Exact(value)
            if ty.is_integer() && value.abs() > 1 << 53 && text.contains(['e', 'E']) =>
        {
            None
        }
        Value::Exact(value) => Some(Value::Exact(value)),
        Value::Float(value) => Some(Value::Float(value)),
        _ => None,
    }
}
