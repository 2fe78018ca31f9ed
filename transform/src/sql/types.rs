//! SQL's types, and its arithmetic and comparison operators.

use std::cmp::Ordering;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum SqlType {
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
    Interval,
    /// Held as its length, which is all that an expression can ask of it.
    List,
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

/// A result that its type cannot hold. It is an error, as in DuckDB, and never wraps.
#[derive(Debug, thiserror::Error)]
#[error("a result is out of range for {0}; cast an operand to a wider type, as in `x::double`")]
pub(crate) struct Overflow(pub(super) SqlType);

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
            Self::List => "list",
        })
    }
}

impl SqlType {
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
