//! What a user may say about an input, where its content does not.

use std::ops::Deref;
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

/// [`Options`], and those that change what a string column gets. Programs build `Options` field by
/// field, so new options go here.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct ReadOptions {
    pub basic: Options,
    /// What a backslash means in delimited text.
    pub escape: Option<Escape>,
    /// Text that stands for null in every column, such as `\N`. If it is empty, no text does.
    pub null: Option<String>,
    /// String columns in which a whole float, such as `123.0`, is read as `123`.
    pub float_ids: Vec<String>,
}

impl Deref for ReadOptions {
    type Target = Options;

    fn deref(&self) -> &Options {
        &self.basic
    }
}

impl From<Options> for ReadOptions {
    fn from(basic: Options) -> Self {
        Self {
            basic,
            ..Self::default()
        }
    }
}

impl From<&Options> for ReadOptions {
    fn from(basic: &Options) -> Self {
        basic.clone().into()
    }
}

impl From<&ReadOptions> for ReadOptions {
    fn from(options: &ReadOptions) -> Self {
        options.clone()
    }
}

/// What a backslash means in delimited text.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Escape {
    /// It is an ordinary character, and a quote inside quotes is doubled, as in RFC 4180.
    #[default]
    None,
    /// Inside quotes it escapes a quote or a backslash.
    Spark,
    /// It escapes any character, `\N` is null, and quotes are ordinary characters. MySQL and
    /// PostgreSQL write text this way too.
    Hive,
}

impl Escape {
    pub(crate) fn is_none(&self) -> bool {
        *self == Self::None
    }
}

impl FromStr for Escape {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "none" => Ok(Self::None),
            "spark" | "backslash" | "\\" => Ok(Self::Spark),
            "hive" | "mysql" | "postgres" => Ok(Self::Hive),
            _ => Err(
                "it is `spark` (\\\" inside quotes), `hive` (\\t and \\N, as MySQL and \
                      PostgreSQL write too) or `none`"
                    .into(),
            ),
        }
    }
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
