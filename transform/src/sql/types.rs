//! SQL's types, and its arithmetic and comparison operators.

use std::cmp::Ordering;

use crate::types::Kind;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum SqlType {
    Null,
    Bool,
    Int32,
    Int64,
    UInt64,
    Int128,
    /// With this many digits after the point.
    Decimal(u32),
    Float32,
    Float64,
    Text,
    Time,
    /// Held as the time of its midnight.
    Date,
    Interval,
    List(Kind),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    /// `//`: truncates integers, and is plain division otherwise.
    WholeDivide,
    Remainder,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

impl Comparison {
    pub fn holds(self, order: Ordering) -> bool {
        match self {
            Self::Equal => order.is_eq(),
            Self::NotEqual => order.is_ne(),
            Self::Less => order.is_lt(),
            Self::LessOrEqual => order.is_le(),
            Self::Greater => order.is_gt(),
            Self::GreaterOrEqual => order.is_ge(),
        }
    }
}

/// Why a row has no result. It never quotes the row, since it may reach a log.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Fault {
    /// It is an error, as in DuckDB, and never wraps.
    #[error("a result is out of range for {0}; cast an operand to a wider type, as in `x::double`")]
    Overflow(SqlType),
    #[error("a string is not a valid {0}; `{1}` gives null for such rows")]
    Unreadable(SqlType, &'static str),
    #[error("{0}")]
    TooLarge(&'static str),
}

impl From<Kind> for SqlType {
    fn from(kind: Kind) -> Self {
        match kind {
            Kind::Bool => Self::Bool,
            Kind::Int32 => Self::Int32,
            Kind::Int64 => Self::Int64,
            Kind::UInt64 => Self::UInt64,
            Kind::Float32 => Self::Float32,
            Kind::Float64 => Self::Float64,
            Kind::Text => Self::Text,
            Kind::Time => Self::Time,
        }
    }
}

impl std::fmt::Display for SqlType {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(match self {
            Self::Null => "null",
            Self::Bool => "bool",
            Self::Int32 => "int32",
            Self::Int64 => "int64",
            Self::UInt64 => "uint64",
            Self::Int128 => "int128",
            Self::Decimal(_) => "decimal",
            Self::Float32 => "float32",
            Self::Float64 => "float64",
            Self::Text => "string",
            Self::Time => "timestamp",
            Self::Interval => "interval",
            Self::Date => "date",
            Self::List(kind) => return write!(f, "list<{}>", kind.name()),
        })
    }
}

impl SqlType {
    /// The table's type that a feature, or a list's item, of this type becomes.
    pub fn kind(self) -> Result<Kind, String> {
        Ok(match self {
            Self::Bool => Kind::Bool,
            Self::Int32 | Self::Null => Kind::Int32,
            Self::Int64 | Self::Int128 => Kind::Int64,
            Self::UInt64 => Kind::UInt64,
            Self::Float32 => Kind::Float32,
            Self::Float64 | Self::Decimal(_) => Kind::Float64,
            Self::Text => Kind::Text,
            Self::Time | Self::Date => Kind::Time,
            Self::List(kind) => kind,
            Self::Interval => {
                return Err("the result is an interval; `epoch(…)` gives its seconds".into());
            }
        })
    }

    /// The type of a list's items.
    pub fn item(self) -> Option<Self> {
        match self {
            Self::List(kind) => Some(kind.into()),
            _ => None,
        }
    }

    pub fn is_integer(self) -> bool {
        matches!(
            self,
            Self::Int32 | Self::Int64 | Self::UInt64 | Self::Int128
        )
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::Float32 | Self::Float64)
    }

    pub fn is_number(self) -> bool {
        self.is_integer() || self.is_float() || matches!(self, Self::Decimal(_))
    }

    /// Whether values are held as `i128` rather than `i64`.
    pub fn is_wide(self) -> bool {
        matches!(self, Self::UInt64 | Self::Int128 | Self::Decimal(_))
    }

    pub fn scale(self) -> u32 {
        if let Self::Decimal(scale) = self {
            scale
        } else {
            0
        }
    }

    /// Whether an integer, or a decimal's digits, fit this type.
    pub fn holds(self, value: i128) -> bool {
        match self {
            Self::Int32 => i32::try_from(value).is_ok(),
            Self::UInt64 => u64::try_from(value).is_ok(),
            Self::Int128 => true,
            Self::Decimal(_) => value.unsigned_abs() < 10u128.pow(MAX_DECIMAL_DIGITS),
            _ => i64::try_from(value).is_ok(),
        }
    }
}

pub(super) const MAX_DECIMAL_DIGITS: u32 = 38;
