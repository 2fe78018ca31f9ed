//! The types a column can have, their names in a config and their Arrow forms.

use std::fmt;
use std::str::FromStr;

use arrow_schema::{DataType, TimeUnit};
use serde::{Deserialize, Serialize};

/// The type of a single value or of a list's items.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ValueType {
    Bool,
    Int32,
    Int64,
    UInt64,
    Float32,
    Float64,
    String,
    Timestamp,
}

impl ValueType {
    pub const ALL: [Self; 8] = [
        Self::Bool,
        Self::Int32,
        Self::Int64,
        Self::UInt64,
        Self::Float32,
        Self::Float64,
        Self::String,
        Self::Timestamp,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Bool => "bool",
            Self::Int32 => "int32",
            Self::Int64 => "int64",
            Self::UInt64 => "uint64",
            Self::Float32 => "float32",
            Self::Float64 => "float64",
            Self::String => "string",
            Self::Timestamp => "timestamp",
        }
    }

    pub fn to_arrow(self) -> DataType {
        match self {
            Self::Bool => DataType::Boolean,
            Self::Int32 => DataType::Int32,
            Self::Int64 => DataType::Int64,
            Self::UInt64 => DataType::UInt64,
            Self::Float32 => DataType::Float32,
            Self::Float64 => DataType::Float64,
            Self::String => DataType::Utf8,
            Self::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        }
    }
}

/// A column's type. Every column, and every list item, may be null.
///
/// ```
/// use headrace_formats::{ColumnType, ValueType};
///
/// assert_eq!("list<int64>".parse(), Ok(ColumnType::List(ValueType::Int64)));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum ColumnType {
    Single(ValueType),
    List(ValueType),
}

impl ColumnType {
    #[inline]
    pub fn value_type(self) -> ValueType {
        let (Self::Single(value) | Self::List(value)) = self;
        value
    }

    #[inline]
    pub fn is_list(self) -> bool {
        matches!(self, Self::List(_))
    }

    pub fn to_arrow(self) -> DataType {
        match self {
            Self::Single(value) => value.to_arrow(),
            Self::List(item) => DataType::new_list(item.to_arrow(), true),
        }
    }

    /// Whether `wider` holds every value of this type.
    pub fn widens_to(self, wider: Self) -> bool {
        use ValueType::{Float32, Float64, Int32, Int64};
        self.is_list() == wider.is_list()
            && matches!(
                (self.value_type(), wider.value_type()),
                (Int32, Int64) | (Float32, Float64)
            )
    }
}

impl fmt::Display for ColumnType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Single(value) => f.write_str(value.name()),
            Self::List(item) => write!(f, "list<{}>", item.name()),
        }
    }
}

impl FromStr for ColumnType {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let item = text
            .strip_prefix("list<")
            .and_then(|rest| rest.strip_suffix('>'));
        let name = item.unwrap_or(text).trim();
        match ValueType::ALL.into_iter().find(|ty| ty.name() == name) {
            Some(value) if item.is_some() => Ok(Self::List(value)),
            Some(value) => Ok(Self::Single(value)),
            None => Err(format!(
                "unknown type {text:?}; use one of {}, or a list of one, as in list<int64>",
                ValueType::ALL.map(ValueType::name).join(", ")
            )),
        }
    }
}

impl TryFrom<String> for ColumnType {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<ColumnType> for String {
    fn from(ty: ColumnType) -> Self {
        ty.to_string()
    }
}
