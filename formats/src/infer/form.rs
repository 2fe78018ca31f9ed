//! Sorts one value by its form, using the readers that `import` uses.

use crate::value::number::{self, Exact};
use crate::value::{self, Cell, Misfit, Spelling, time};
use crate::{DecimalMark, ReadOptions};

/// How a sample's text is to be read, and where the reader stands.
pub(super) struct Reading {
    pub(super) spelling: Spelling,
    /// Whether `12,5` is a number. Between commas it may as well be a list.
    commas_in_numbers: bool,
    /// Whether `import` would read a string as a list, if its column were one.
    pub(super) splits_strings: bool,
    /// "line" or "row".
    unit: &'static str,
    /// Such as " of part-2.csv". Empty if the sample is one file.
    part: String,
    pub(super) number: u64,
}

impl Reading {
    pub(super) fn new(
        options: &ReadOptions,
        delimiter: &str,
        unit: &'static str,
        part: &str,
    ) -> Self {
        Self {
            spelling: Spelling::default().given(options),
            commas_in_numbers: delimiter != ",",
            splits_strings: true,
            unit,
            part: match part {
                "" => String::new(),
                _ => format!(" of {part}"),
            },
            number: 0,
        }
    }

    /// Such as "line 3".
    pub(super) fn place(&self) -> String {
        match self.number {
            0 => format!("the {}{}", self.unit, self.part),
            number => format!("{} {number}{}", self.unit, self.part),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Form {
    /// `true` or `false`.
    Truth,
    /// `yes`, `n`, `t` and the like, which may as well be words.
    YesOrNo,
    Integer,
    /// `123.0`.
    WholeFloat,
    /// A whole float too large to have kept its last digits.
    Rounded,
    Fraction,
    /// `1,234`, with nothing to say what the comma is.
    Ambiguous,
    Time,
    /// What people and programs write for a missing value, and `import` does not take for null.
    Placeholder,
    /// The heading of a row of sums, or a cell of the row of types that ClickHouse writes.
    Total,
    /// A number with a sign of its unit: `$9.99`, `12%` or `3 kg`.
    Amount,
    Word,
    /// Other text that has a digit.
    Code,
    // A number may have one of these forms as well, each of which is a reason to doubt it.
    /// `007` or `+49`.
    Padded,
    /// `623049e6`.
    Hex,
    /// `12,5` or `98 117`.
    Listlike,
}

impl Form {
    pub(super) const COUNT: usize = Self::Listlike as usize + 1;

    pub(super) fn is_doubt(self) -> bool {
        matches!(self, Self::Padded | Self::Hex | Self::Listlike)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Value<'a> {
    pub(super) cell: Cell<'a>,
    pub(super) form: Form,
    pub(super) doubt: Option<Form>,
    pub(super) whole: Option<i128>,
    pub(super) number: Option<f64>,
}

impl<'a> Value<'a> {
    /// `None` for a null.
    pub(super) fn of(cell: Cell<'a>, reading: &Reading) -> Option<Self> {
        let value = |form, whole, number| Self {
            cell,
            form,
            doubt: None,
            whole,
            number,
        };
        Some(match cell {
            Cell::Null => return None,
            Cell::Bool(_) => value(Form::Truth, None, None),
            Cell::Binary(_) => value(Form::Word, None, None),
            Cell::Time(_) | Cell::Date(_) => value(Form::Time, None, None),
            Cell::Int(whole) => value(Form::Integer, Some(whole), Some(whole as f64)),
            Cell::Rounded(float) => value(Form::Rounded, None, Some(float)),
            Cell::Float(float) if float.is_nan() => return None,
            Cell::Float(float) => match number::integer_from_float(float) {
                Ok(whole) => value(Form::WholeFloat, Some(whole), Some(float)),
                Err(Misfit::LostDigits) => value(Form::Rounded, None, Some(float)),
                Err(_) => value(Form::Fraction, None, Some(float)),
            },
            Cell::Text(text) if reading.spelling.marks_null(text) => return None,
            Cell::Text(text) | Cell::Number(text) => {
                let text = value::trim(text);
                if value::is_null(text) {
                    return None;
                }
                let is_text = matches!(cell, Cell::Text(_));
                let decimals = match is_text {
                    true => reading.spelling.decimals,
                    false => number::Decimals::Marked(DecimalMark::Point),
                };
                match as_number(text, decimals) {
                    Some((form, whole, number)) => Self {
                        doubt: doubt(text, reading).filter(|_| is_text),
                        ..value(form, whole, number)
                    },
                    None => value(form_of_text(text, reading), None, None),
                }
            }
        })
    }

    /// The value as text, without the spaces around it.
    pub(super) fn text(&self) -> std::borrow::Cow<'a, str> {
        match self.cell {
            Cell::Text(text) | Cell::Number(text) => value::trim(text).into(),
            Cell::Float(float) | Cell::Rounded(float) => float.to_string().into(),
            cell => cell.show().into(),
        }
    }
}

fn as_number(text: &str, decimals: number::Decimals) -> Option<(Form, Option<i128>, Option<f64>)> {
    if let Some(whole) = number::plain_integer(text.as_bytes()) {
        return Some((Form::Integer, Some(whole.into()), Some(whole as f64)));
    }
    let plain = match number::canonical(text, decimals) {
        Ok(plain) => plain,
        Err(Misfit::AmbiguousMark) if text.ends_with(|c: char| c.is_ascii_digit()) => {
            // It must be a number under one mark or the other.
            let under = |mark| as_marked(text, mark);
            let is_number = under(DecimalMark::Point) || under(DecimalMark::Comma);
            return is_number.then_some((Form::Ambiguous, None, None));
        }
        Err(_) => return None,
    };
    let float = number::float::<f64>(plain.as_bytes()).ok()?;
    let has_exponent = plain.contains(['e', 'E']);
    let whole_form = match has_exponent || plain.contains('.') {
        true => Form::WholeFloat,
        false => Form::Integer,
    };
    let (form, whole) = match number::integer(&plain) {
        Ok(whole) => (whole_form, Some(whole)),
        Err(Misfit::LostDigits) => (Form::Rounded, None),
        Err(Misfit::OutOfRange) if has_exponent && float.fract() == 0.0 => (Form::Rounded, None),
        Err(Misfit::OutOfRange) if float.abs() >= u64::MAX as f64 => (whole_form, Some(i128::MAX)),
        Err(_) => (Form::Fraction, None),
    };
    Some((form, whole, Some(float)))
}

fn as_marked(text: &str, mark: DecimalMark) -> bool {
    number::canonical(text, number::Decimals::Marked(mark))
        .is_ok_and(|plain| Exact::parse(&plain).is_ok())
}

fn doubt(number: &str, reading: &Reading) -> Option<Form> {
    let digits = number.strip_prefix('-').unwrap_or(number);
    let is_marked = matches!(reading.spelling.decimals, number::Decimals::Marked(_));
    let has_point = number.contains('.');
    let has_comma = !reading.commas_in_numbers && number.contains(',') && !has_point;
    match digits.as_bytes() {
        [b'0', b'0'..=b'9', ..] => Some(Form::Padded),
        [b'+', ..] if !has_point => Some(Form::Padded),
        _ if number.contains(['e', 'E']) && !number.contains(['.', '-', '+']) => Some(Form::Hex),
        _ if !is_marked && (has_comma || number.contains(' ')) => Some(Form::Listlike),
        _ => None,
    }
}

fn form_of_text(text: &str, reading: &Reading) -> Form {
    const PLACEHOLDERS: &str = "n.a.|n/d|(null)|<null>|[null]|(blank)|(none)|(not set)|missing|\
        undefined|0000-00-00|0000-00-00 00:00:00|#div/0!|#value!|#ref!|#name?|#num!|#null!";
    const TOTALS: &str = "total|totals|grand total|subtotal|sub total|sub-total|sum|average|\
        summe|gesamt|gesamtergebnis|totale|total général|totaal|итого|合计|总计|合計";
    let is_in = |list: &str, text: &str| list.split('|').any(|known| known == text);
    let lower = match text.len() {
        ..=20 => text.to_lowercase(),
        _ => String::new(),
    };
    let has_digit = text.contains(|c: char| c.is_ascii_digit());
    match lower.as_str() {
        "true" | "false" => Form::Truth,
        word if value::truth(word).is_ok() => Form::YesOrNo,
        word if is_in(PLACEHOLDERS, word) => Form::Placeholder,
        _ if is_in(TOTALS, &heading(text)) => Form::Total,
        _ if is_type_name(text) => Form::Total,
        _ if text.chars().all(|c| "-‐–—−?.…#*_".contains(c)) => Form::Placeholder,
        _ if !has_digit => Form::Word,
        _ => match time::parse(text, &reading.spelling) {
            Ok(_) | Err(Misfit::AmbiguousDate) => Form::Time,
            Err(_) if is_amount(text, reading) => Form::Amount,
            Err(_) => Form::Code,
        },
    }
}

/// `total`, of `Total:` or `Total (3 stores)`. Empty if it is too long to be such a word.
fn heading(text: &str) -> String {
    let word = text
        .split([':', '('])
        .next()
        .filter(|word| word.len() <= 20);
    word.unwrap_or_default().trim_end().to_lowercase()
}

fn is_type_name(text: &str) -> bool {
    let name = text.strip_prefix("Nullable(").unwrap_or(text);
    let name = name.split(['(', ')']).next().unwrap_or(name);
    let family = name.trim_end_matches(|c: char| c.is_ascii_digit());
    matches!(
        family,
        "Int" | "UInt" | "Float" | "Decimal" | "Bool" | "Date" | "DateTime" | "Array"
    )
}

fn is_amount(text: &str, reading: &Reading) -> bool {
    const SIGNS: &str = "$€£¥₹₩₽%";
    let is_unit = |word: &str| word.len() <= 3 && word.chars().all(char::is_alphabetic);
    let number = match text.split_once(' ') {
        Some((number, unit)) | Some((unit, number)) if is_unit(unit) => number,
        _ if text.contains(|c| SIGNS.contains(c)) => {
            text.trim_matches(|c: char| SIGNS.contains(c) || c == '-' || c.is_whitespace())
        }
        _ => return false,
    };
    as_number(number, reading.spelling.decimals).is_some()
}
