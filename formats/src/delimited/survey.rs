//! Learns from a file's first rows how it spells its values.
//!
//! A spelling is adopted only where the rows prove it and none contradicts it: `12,5` proves a
//! decimal comma, and `31/01/2024` that days come first.

use arrow_schema::{DataType, Schema};

use super::sample::SampleRecord;
use crate::excerpt::quote;
use crate::value::number::{self, Decimals};
use crate::value::{Spelling, list, time};
use crate::{DecimalMark, DecodeError, Options};

pub(super) fn survey(
    records: &[SampleRecord],
    targets: &[Option<usize>],
    schema: &Schema,
    delimiter: &str,
    options: &Options,
    notes: &mut Vec<String>,
) -> Result<Spelling, DecodeError> {
    let (mut numbers, mut times, mut string_lists) = (Vec::new(), Vec::new(), Vec::new());
    for (place, column) in targets.iter().enumerate() {
        let Some(field) = column.map(|column| schema.field(column)) else {
            continue;
        };
        let whole = records
            .iter()
            .filter(|record| record.cells.len() >= targets.len());
        let cells = whole
            .map(|record| record.cells[place].trim())
            .filter(|cell| !cell.is_empty());
        match field.data_type() {
            DataType::Timestamp(..) => {
                let first = times.len();
                times.extend(cells);
                if options.time_format.is_none() {
                    refuse_day_counts(field.name(), &times[first..])?;
                    notes.extend(early_time_note(field.name(), &times[first..]));
                    notes.extend(hour_stamp_note(field.name(), &times[first..]));
                }
            }
            DataType::List(item) if item.data_type() == &DataType::Utf8 => {
                string_lists.extend(cells)
            }
            other if other.is_numeric() => numbers.extend(cells),
            _ => {}
        }
    }
    let surveyed = Spelling {
        decimals: decimals(&numbers, delimiter),
        date_order: unanimous(times.iter().filter_map(|cell| time::order_shown(cell))),
        list_separator: list_separator(&string_lists).map(String::from),
        ..Spelling::default()
    };
    if options.decimal_mark.is_none() && surveyed.decimals == Decimals::Marked(DecimalMark::Comma) {
        notes.push("read numbers with a decimal comma; --decimal-mark overrides that".into());
    }
    if let (None, Some(separator)) = (&options.list_separator, &surveyed.list_separator) {
        notes.push(format!(
            "split lists at {separator:?}; --list-separator overrides that"
        ));
    }
    Ok(surveyed.overridden_by(options))
}

pub(crate) fn decimals(numbers: &[&str], delimiter: &str) -> Decimals {
    let marks = || numbers.iter().filter_map(|cell| number::mark_shown(cell));
    match unanimous(marks()) {
        // In a comma-separated file a stray "1,5" is more likely a mistake than the rule.
        Some(DecimalMark::Comma) if delimiter == "," => Decimals::Unknown,
        Some(mark) => Decimals::Marked(mark),
        None if delimiter == ";" => Decimals::Doubtful,
        None => Decimals::Unknown,
    }
}

pub(crate) fn unanimous<T: PartialEq>(mut signs: impl Iterator<Item = T>) -> Option<T> {
    let first = signs.next()?;
    signs.all(|sign| sign == first).then_some(first)
}

/// The separator of lists of strings, if it is not the default bar.
fn list_separator(cells: &[&str]) -> Option<&'static str> {
    let bare = || {
        cells
            .iter()
            .filter(|cell| list::inside_brackets(cell, "|").is_none())
    };
    let shown = ["|", ";", ","]
        .into_iter()
        .find(|sign| bare().any(|cell| cell.contains(sign)));
    shown.filter(|&separator| separator != "|")
}

/// A number such as 202401 is a Unix time in 1970, which is seldom what was meant.
fn early_time_note(column: &str, cells: &[&str]) -> Option<String> {
    const THE_1970S: std::ops::Range<i64> = 1..315_532_800_000_000;
    let is_early = |cell: &&&str| {
        number::Exact::parse(cell).is_ok()
            && time::parse(cell, &Spelling::default()).is_ok_and(|time| THE_1970S.contains(&time))
    };
    let early = quote(cells.iter().find(is_early)?.as_bytes());
    Some(format!(
        "column {column:?}: read {early} as a Unix time before 1980; --time-format overrides that"
    ))
}

/// 2024013112 is noon on a day of 2024, and as a Unix time a moment of 2034.
fn hour_stamp_note(column: &str, cells: &[&str]) -> Option<String> {
    let is_stamp = |cell: &&str| {
        let minutes = format!("{cell}00");
        let stamp = jiff::civil::DateTime::strptime("%Y%m%d%H%M", minutes);
        cell.len() == 10 && stamp.is_ok_and(|stamp| (2000..2100).contains(&stamp.year()))
    };
    (!cells.is_empty() && cells.iter().all(is_stamp)).then(|| {
        format!(
            "column {column:?}: read Unix times after 2032, which could be dates with an hour; if \
             they are, pass --time-format %Y%m%d%H"
        )
    })
}

/// A spreadsheet's dates from 1954 to 2119 would pass for Unix times on the first day of 1970.
fn refuse_day_counts(column: &str, cells: &[&str]) -> Result<(), DecodeError> {
    let is_day_count = |cell: &&str| {
        cell.parse()
            .is_ok_and(|days| (20_000.0..80_000.0).contains(&days))
    };
    match cells.first() {
        Some(first) if cells.iter().all(is_day_count) => Err(DecodeError::Column {
            column: column.into(),
            reason: format!(
                "{} could be a spreadsheet's date or a Unix time; \
                 pass --time-format spreadsheet or --time-format unix_s",
                quote(first.as_bytes())
            ),
        }),
        _ => Ok(()),
    }
}
