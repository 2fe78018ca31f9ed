//! What a user may say about an input, where its content does not.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// Each option overrides what would be detected.
#[derive(Debug, Clone, Default)]
pub struct Options {
    /// What separates the cells of delimited text.
    pub delimiter: Option<String>,
    /// The names of the cells of delimited text that has no header.
    pub columns: Option<Vec<String>>,
    /// What separates the items of a list written in one cell.
    pub list_separator: Option<String>,
    pub time_format: Option<TimeFormat>,
    pub decimal_mark: Option<DecimalMark>,
    /// The text's encoding, as a WHATWG label such as `shift_jis`.
    pub encoding: Option<String>,
}

/// What stands between a number's whole part and its fraction. The other mark groups thousands.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DecimalMark {
    Point,
    Comma,
}

impl FromStr for DecimalMark {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "." | "point" => Ok(Self::Point),
            "," | "comma" => Ok(Self::Comma),
            _ => Err("the decimal mark is `point` or `comma`".into()),
        }
    }
}

/// How times are written.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TimeFormat {
    /// Numbers count units of this many nanoseconds since 1970.
    Unix(u32),
    /// Numbers count days since the end of 1899, as spreadsheets do.
    Spreadsheet,
    Strftime(String),
}

impl FromStr for TimeFormat {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "unix_s" | "%s" => Ok(Self::Unix(1_000_000_000)),
            "unix_ms" => Ok(Self::Unix(1_000_000)),
            "unix_us" => Ok(Self::Unix(1_000)),
            "unix_ns" => Ok(Self::Unix(1)),
            "spreadsheet" => Ok(Self::Spreadsheet),
            _ if text.contains('%') => Ok(Self::Strftime(text.into())),
            _ => Err(
                "a time format is a strftime pattern such as '%d/%m/%Y %H:%M', \
                      or one of unix_s, unix_ms, unix_us, unix_ns and spreadsheet"
                    .into(),
            ),
        }
    }
}
