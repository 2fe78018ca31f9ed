//! Reads one value from its text: a number, a truth value, a time or a list.
//!
//! Each reader is pure, tries the plainest spelling first, and fails with a [`Misfit`].

mod cell;
pub(super) mod escapes;
pub(super) mod list;
pub(super) mod number;
pub(super) mod time;

use serde::{Deserialize, Serialize};

use crate::{MAX_LIST_ITEMS, Options, ReadOptions, TimeFormat};
pub(crate) use cell::{Cell, EXACT_FLOAT16, EXACT_FLOAT32, EXACT_FLOAT64, json_string};
use number::Decimals;
use time::DateOrder;

/// How an input writes its values, from the options or from a sample of it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Spelling {
    pub(super) decimals: Decimals,
    pub(super) date_order: Option<DateOrder>,
    pub(super) time_format: Option<TimeFormat>,
    pub(super) list_separator: Option<String>,
    /// Text that is null even in a string column.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) null: Option<String>,
    /// As [`ReadOptions::float_ids`].
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) float_ids: Vec<String>,
}

impl Spelling {
    pub(super) fn overridden_by(self, options: &Options) -> Self {
        let list_separator = options
            .list_separator
            .clone()
            .filter(|text| !text.is_empty());
        Self {
            decimals: options.decimal_mark.map_or(self.decimals, Decimals::Marked),
            time_format: options.time_format.clone().or(self.time_format),
            list_separator: list_separator.or(self.list_separator),
            ..self
        }
    }

    /// As [`overridden_by`](Self::overridden_by), with all the options.
    pub(super) fn given(mut self, options: &ReadOptions) -> Self {
        self.null = (options.null.clone().or(self.null)).filter(|text| !text.is_empty());
        self.float_ids.extend_from_slice(&options.float_ids);
        self.overridden_by(options)
    }

    #[inline(always)]
    pub(super) fn marks_null(&self, text: &[u8]) -> bool {
        self.null
            .as_ref()
            .is_some_and(|null| null.as_bytes() == text)
    }

    pub(super) fn has_float_ids(&self, column: &str) -> bool {
        self.float_ids.iter().any(|name| name == column)
    }
}

/// Why a value cannot go into its column.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Misfit {
    NotANumber,
    NotWhole,
    OutOfRange,
    LostDigits,
    AmbiguousMark,
    NotABool,
    NotATime,
    NotInTimeFormat,
    AmbiguousDate,
    NotText,
    NotAList,
    Abridged,
    TooManyItems,
    WrongKind,
}

impl Misfit {
    /// The cause and the remedy, for a value shown as `value` in a column of type `kind`.
    pub(super) fn explain(self, value: &str, kind: &str) -> String {
        match self {
            Self::NotANumber => format!(
                "{value} is not a number, and the column is {kind}; \
                 correct it, or leave it empty for null"
            ),
            Self::NotWhole => format!(
                "{value} is not a whole number, and the column is {kind}; \
                 round it, or store it in a float64 column"
            ),
            Self::OutOfRange => format!(
                "{value} is out of range for {kind}; correct it, or use a wider column \
                 (int64, float64, or uint64 or string for ids above 2^63)"
            ),
            Self::LostDigits => format!(
                "{value} has lost its last digits, as long ids do in floats and spreadsheets; \
                 export it in full"
            ),
            Self::AmbiguousMark => format!(
                "{value} could have a decimal mark or a thousands separator; \
                 pass --decimal-mark point or --decimal-mark comma"
            ),
            Self::NotABool => format!("{value} is not a bool; write true or false, or 1 or 0"),
            Self::NotATime => format!(
                "{value} is not a time; write RFC 3339 (2024-01-31T12:00:00Z) or a Unix time, \
                 or describe it with --time-format"
            ),
            Self::NotInTimeFormat => {
                format!("{value} does not match --time-format; correct the value or the format")
            }
            Self::AmbiguousDate => format!(
                "{value} could have the day or the month first; say which with --time-format, \
                 such as '%d/%m/%Y' or '%m/%d/%Y %H:%M:%S'"
            ),
            Self::NotText => {
                format!("{value} is not UTF-8 text; encode binary values as hex or base64")
            }
            Self::NotAList => format!(
                "{value} is not a list; write [a, b], or items with --list-separator between them"
            ),
            Self::Abridged => format!(
                "{value} has lost the items where NumPy printed \"...\"; write lists with tolist()"
            ),
            Self::TooManyItems => {
                format!("the list has more than the limit of {MAX_LIST_ITEMS} items; shorten it")
            }
            Self::WrongKind => format!(
                "{value} cannot be stored as {kind}; correct it, or use a column of its type"
            ),
        }
    }
}

/// `text` without the spaces around it, no-break spaces included.
pub(super) fn trim(text: &[u8]) -> &str {
    std::str::from_utf8(text).map_or("\u{fffd}", str::trim)
}

/// Whether trimmed text stands for null in a column that is not a string.
pub(super) fn is_null(text: &str) -> bool {
    const NULLS: [&str; 11] = [
        "", "null", "na", "n/a", "nan", "nat", "none", "nil", "\\n", "#n/a", "<na>",
    ];
    NULLS.iter().any(|null| text.eq_ignore_ascii_case(null))
}

pub(super) fn truth(text: &str) -> Result<bool, Misfit> {
    let is_one_of = |words: [&str; 6]| words.iter().any(|word| text.eq_ignore_ascii_case(word));
    if is_one_of(["1", "true", "t", "yes", "y", "1.0"]) {
        Ok(true)
    } else if is_one_of(["0", "false", "f", "no", "n", "0.0"]) {
        Ok(false)
    } else {
        Err(Misfit::NotABool)
    }
}
