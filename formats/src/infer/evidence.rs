//! Narrows down a column's type as its values are seen.
//!
//! It chooses types that lose nothing: 64 bits for numbers, and a string for anything that could
//! be an id, such as `007` or `623049e6`.

use crate::types::{ColumnType, ValueType};

use crate::Options;
use crate::value::number::{self, Decimals};
use crate::value::{self, Cell, Misfit, Spelling, list, time};

/// How a sample's text is to be read.
pub(super) struct Reading {
    spelling: Spelling,
    /// Whether `12,5` is a number. Between commas it is more likely a list.
    commas_in_numbers: bool,
}

impl Reading {
    pub(super) fn new(options: &Options, delimiter: &str) -> Self {
        Self {
            spelling: Spelling::default().overridden_by(options),
            commas_in_numbers: delimiter != "," || options.decimal_mark.is_some(),
        }
    }
}

/// Which types the values seen so far have ruled out.
#[derive(Default)]
struct Values {
    seen: bool,
    not_bool: bool,
    not_int64: bool,
    not_uint64: bool,
    not_float: bool,
    /// Whether any is an integer that a float would round.
    wide_integer: bool,
    not_written_time: bool,
    not_numeric_time: bool,
    /// Whether any came as something other than a JSON string.
    bare: bool,
}

impl Values {
    /// With `quoted`, a `Cell::Text` is a JSON string, which does not make the column numeric even
    /// if it holds digits.
    fn see(&mut self, cell: Cell, quoted: bool, reading: &Reading) {
        let text = match cell {
            Cell::Text(text) | Cell::Number(text) => value::trim(text),
            Cell::Bool(_) => "true",
            _ => return,
        };
        if value::is_null(text) {
            return;
        }
        self.seen = true;
        self.bare |= !(quoted && matches!(cell, Cell::Text(_)));
        self.not_bool |= !text.eq_ignore_ascii_case("true") && !text.eq_ignore_ascii_case("false");
        let is_number =
            !self.not_float && is_number(text, matches!(cell, Cell::Number(_)), reading);
        let plain = number::canonical(text, Decimals::Unknown)
            .ok()
            .filter(|_| is_number);
        let integer = plain.and_then(|text| text.parse::<i128>().ok());
        self.not_float |= !is_number;
        self.wide_integer |= text.len() > 15 && number::are_digits(text.trim_start_matches('-'));
        self.not_int64 |= integer.is_none_or(|value| i64::try_from(value).is_err());
        self.not_uint64 |= integer.is_none_or(|value| u64::try_from(value).is_err());

        if !(self.not_written_time && self.not_numeric_time) {
            const YEARS_1980_TO_2099: std::ops::Range<i64> =
                315_532_800_000_000..4_102_444_800_000_000;
            let time = time::parse(text, &reading.spelling);
            let is_time = matches!(time, Ok(_) | Err(Misfit::AmbiguousDate));
            self.not_written_time |= !is_time || number::Exact::parse(text).is_ok();
            self.not_numeric_time |= !time.is_ok_and(|time| YEARS_1980_TO_2099.contains(&time));
        }
    }

    fn value_type(&self, name: &str) -> ValueType {
        if !self.seen {
            ValueType::String
        } else if !self.not_written_time || (!self.not_numeric_time && names_a_time(name)) {
            ValueType::Timestamp
        } else if !self.bare {
            ValueType::String
        } else if !self.not_bool {
            ValueType::Bool
        } else if !self.not_int64 {
            ValueType::Int64
        } else if !self.not_uint64 {
            ValueType::UInt64
        } else if !self.not_float && !self.wide_integer {
            ValueType::Float64
        } else {
            ValueType::String
        }
    }
}

fn is_number(text: &str, is_json_number: bool, reading: &Reading) -> bool {
    let digits = text.strip_prefix('-').unwrap_or(text).as_bytes();
    let is_padded = matches!(digits, [b'0', b'0'..=b'9', ..] | [b'+', ..]);
    let is_hex = text.contains(['e', 'E']) && !text.contains(['.', '-', '+']);
    let is_list = !reading.commas_in_numbers && text.contains(',') && !text.contains('.');
    if !is_json_number && (is_padded || is_hex || is_list || text.contains(' ')) {
        return false;
    }
    match number::canonical(text, Decimals::Unknown) {
        Ok(text) => number::float::<f64>(text.as_bytes()).is_ok(),
        Err(misfit) => misfit == Misfit::AmbiguousMark,
    }
}

fn names_a_time(name: &str) -> bool {
    let name = name.to_lowercase();
    let mut words = name.split(|c: char| !c.is_alphanumeric());
    name.contains("time")
        || name.contains("date")
        || words.any(|word| matches!(word, "ts" | "at" | "day" | "dt"))
}

/// What a column has shown, read both as single values and as lists.
#[derive(Default)]
pub(super) struct Evidence {
    singles: Values,
    items: Values,
    cells: u64,
    /// How many of the cells were lists.
    lists: u64,
    /// Whether any cell would be rejected as a list.
    unsplittable: bool,
}

impl Evidence {
    /// Sees a cell of delimited text.
    pub(super) fn see_text(&mut self, text: &str, reading: &Reading) {
        if text.is_empty() {
            return;
        }
        let cell = text.as_bytes();
        self.singles.see(Cell::Text(cell), false, reading);
        let separator = reading.spelling.list_separator.as_deref().unwrap_or("|");
        let split = list::split(cell, Some(separator), true, |item| {
            self.items.see(item, false, reading);
            Ok(())
        });
        let is_bracketed = text.starts_with('[') && text.ends_with(']');
        self.cells += 1;
        self.lists += u64::from(split.is_ok() && (is_bracketed || text.contains(separator)));
        self.unsplittable |= split.is_err();
    }

    /// Sees a JSON value, or an item of a JSON list.
    pub(super) fn see_json(&mut self, cell: Cell, reading: &Reading) {
        self.singles.see(cell, true, reading);
        self.items.see(cell, true, reading);
    }

    pub(super) fn see_json_list(&mut self) {
        self.lists += 1;
    }

    pub(super) fn has_values(&self) -> bool {
        self.singles.seen
    }

    /// A column is a list only if over a tenth of its cells look like one, so that a `|` in a few
    /// titles does not make the titles lists.
    pub(super) fn column_type(&self, name: &str) -> ColumnType {
        if 10 * self.lists > self.cells && !self.unsplittable {
            ColumnType::List(self.items.value_type(name))
        } else {
            ColumnType::Single(self.singles.value_type(name))
        }
    }
}
