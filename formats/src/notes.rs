//! Looks through decoded strings for signs that they are not what their writer meant.
//!
//! Text bound for a string column is never altered unless a flag says so. But `123.0` is another
//! id than `123`, and nothing later can tell, so the user must hear of it. Looking at the finished
//! columns serves every format, and costs the parsers nothing.

use std::collections::BTreeSet;

use arrow_array::cast::AsArray;
use arrow_array::types::Int32Type;
use arrow_array::{Array, ListArray, RecordBatch, StringArray};

use crate::value::Misfit;
use crate::value::number::{self, Exact};

/// What a column's strings suggest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Sign {
    FloatIds,
    RoundedIds,
    HiveNulls,
    /// With the character that seems to separate the items.
    UnsplitLists(char),
}

/// Gathers the signs in the batches of one input. No note quotes a value.
#[derive(Debug, Default)]
pub struct StringNotes {
    signs: BTreeSet<(String, Sign)>,
}

impl StringNotes {
    /// Looks for ids that were written as floats, which rows from any source may have.
    pub fn look_at_ids(&mut self, column: &str, array: &dyn Array) {
        let sign = strings_of(array).and_then(float_ids);
        self.signs.extend(sign.map(|sign| (column.into(), sign)));
    }

    /// Looks for every sign. `splits_lists` is whether lists were cut out of text at a separator
    /// that the user did not give.
    pub fn look_at_file(&mut self, batch: &RecordBatch, splits_lists: bool) {
        for (field, array) in batch.schema_ref().fields().iter().zip(batch.columns()) {
            let Some(strings) = strings_of(array) else {
                continue;
            };
            let lists = array.as_list_opt().filter(|_| splits_lists);
            let signs = [
                float_ids(strings),
                has_hive_null(strings).then_some(Sign::HiveNulls),
                lists.and_then(|lists| unsplit(lists, strings)),
            ];
            let signs = signs.into_iter().flatten();
            (self.signs).extend(signs.map(|sign| (field.name().clone(), sign)));
        }
    }

    /// Each note, with the flag of `import` and `send` that answers it.
    pub fn with_flags(&self) -> impl Iterator<Item = String> {
        self.signs.iter().map(|(column, sign)| {
            let remedy = match sign {
                Sign::FloatIds => format!("to read them as 123, pass --float-ids {column:?}"),
                Sign::RoundedIds => "export them in full".into(),
                Sign::HiveNulls => "if it means null, as in Hive, MySQL and PostgreSQL, pass \
                                    --null '\\N', or --escape hive if backslashes escape other \
                                    characters too"
                    .into(),
                Sign::UnsplitLists(separator) => {
                    format!("to split them, pass --list-separator '{separator}'")
                }
            };
            format!("column {column:?} {}; {remedy}", sign.cause())
        })
    }

    /// Each note, for a program that sends rows and so has no flags.
    pub fn for_senders(&self) -> impl Iterator<Item = String> {
        self.signs.iter().map(|(column, sign)| {
            let cause = sign.cause();
            format!("column {column:?} {cause}; give ids as integers or strings, never as floats")
        })
    }
}

impl Sign {
    fn cause(self) -> &'static str {
        match self {
            Self::FloatIds => {
                "has whole numbers written as floats, and as a string \"123.0\" is another id \
                 than \"123\""
            }
            Self::RoundedIds => {
                "has numbers like 1.23457E+18, which are long ids that have lost their last digits"
            }
            Self::HiveNulls => "has the text \\N, which was kept as a string",
            Self::UnsplitLists(_) => "has lists of one item that look like several",
        }
    }
}

fn strings_of(array: &dyn Array) -> Option<&StringArray> {
    match (array.as_run_opt::<Int32Type>(), array.as_list_opt::<i32>()) {
        (Some(runs), _) => strings_of(runs.values()),
        (_, Some(lists)) => lists.values().as_string_opt(),
        _ => array.as_string_opt(),
    }
}

/// Whether any of the strings has `byte`. Most columns are cleared by this one quick search.
fn holds(strings: &StringArray, byte: u8) -> bool {
    let offsets = strings.value_offsets();
    let used = offsets[0] as usize..offsets[strings.len()] as usize;
    memchr::memchr(byte, &strings.value_data()[used]).is_some()
}

fn has_hive_null(strings: &StringArray) -> bool {
    holds(strings, b'\\') && strings.iter().any(|text| text == Some("\\N"))
}

fn float_ids(strings: &StringArray) -> Option<Sign> {
    /// More fractions than this make it a column of prices or versions.
    const MOST_FRACTIONS: usize = 16;
    if !holds(strings, b'.') {
        return None;
    }
    let (mut whole, mut rounded, mut fractions) = (0, 0, 0);
    for text in strings.iter().flatten() {
        if !number::looks_like_float(text) {
            continue;
        }
        match number::integer(text) {
            Ok(_) => whole += 1,
            Err(Misfit::LostDigits) => rounded += 1,
            Err(Misfit::OutOfRange) if Exact::parse(text).is_ok_and(|n| n.exponent > 0) => {
                rounded += 1;
            }
            Err(Misfit::NotWhole) if fractions == MOST_FRACTIONS => return None,
            Err(Misfit::NotWhole) => fractions += 1,
            Err(_) => {}
        }
    }
    let sign = [Sign::FloatIds, Sign::RoundedIds][usize::from(rounded > 0)];
    (whole + rounded > fractions).then_some(sign)
}

/// A lone item such as `N1 N2 N3` is several ids. One such as `New York` may be too, if no list
/// has a second item.
fn unsplit(lists: &ListArray, items: &StringArray) -> Option<Sign> {
    let is_never_split = lists.offsets().lengths().all(|length| length < 2);
    let pairs = lists.offsets().windows(2);
    let lone = pairs.filter(|pair| pair[1] - pair[0] == 1);
    lone.map(|pair| items.value(pair[0] as usize).trim())
        .find_map(|item| {
            let separator = [';', ',', '^', ' ']
                .into_iter()
                .find(|&c| item.contains(c))?;
            let is_id = |part: &str| part.contains(|c: char| c.is_ascii_digit());
            (is_never_split || item.split(separator).all(is_id))
                .then_some(Sign::UnsplitLists(separator))
        })
}
