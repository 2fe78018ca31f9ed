//! SQL expressions, for filters and `expr` features, with results as DuckDB gives them.
//!
//! An expression is an atom and a flat list of stages, each applied to the result so far: `a + b > c`
//! is `a`, then `+ b`, then `> c`. A chain of any length is therefore a loop. Only right-hand
//! operands recurse, and the parser limits how deep they go.

mod arithmetic;
mod cast;
mod evaluate;
mod like;
mod literal;
mod parse;
mod prune;
mod tokens;
mod typing;
mod vector;

use std::cmp::Ordering;

use like::Pattern;
pub(crate) use parse::parse;
use vector::{Set, Vector};

/// A typed expression over numbered inputs.
#[derive(Clone, Debug)]
pub(crate) struct Expr {
    atom: Atom,
    stages: Vec<Stage>,
    ty: Ty,
    /// A bare literal adapts to the type of what it meets.
    is_literal: bool,
    /// Whether some part takes a number as a condition, which holds unless the number is 0.
    pub tests_a_number: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Ty {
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

#[derive(Clone, Debug)]
enum Atom {
    Input(usize, Ty),
    /// One row.
    Constant(Box<Vector>),
    Case {
        branches: Vec<(Expr, Expr)>,
        otherwise: Box<Expr>,
    },
}

/// Operands have been cast to one type already.
#[derive(Clone, Debug)]
enum Stage {
    Cast {
        from: Ty,
        to: Ty,
    },
    Arithmetic(Arithmetic, Ty, Expr),
    Abs(Ty),
    Negate(Ty),
    Length,
    Compare(Comparison, Expr),
    Between(Expr, Expr),
    In {
        constants: Box<Set>,
        others: Vec<Expr>,
    },
    Like(Pattern),
    IsNull,
    IsDistinctFrom(Expr),
    Not,
    And(Expr),
    Or(Expr),
    Coalesce(Expr),
    NullIf {
        compared_as: Ty,
        from: Ty,
        other: Expr,
    },
}

impl Stage {
    fn operands(&self) -> impl Iterator<Item = &Expr> {
        let (one, more): (Option<&Expr>, &[Expr]) = match self {
            Self::Arithmetic(_, _, right)
            | Self::Compare(_, right)
            | Self::IsDistinctFrom(right)
            | Self::And(right)
            | Self::Or(right)
            | Self::Coalesce(right)
            | Self::NullIf { other: right, .. } => (Some(right), &[]),
            Self::Between(low, high) => (Some(low), std::slice::from_ref(high)),
            Self::In { others, .. } => (None, others),
            Self::Cast { .. }
            | Self::Abs(_)
            | Self::Negate(_)
            | Self::Length
            | Self::Like(_)
            | Self::IsNull
            | Self::Not => (None, &[]),
        };
        one.into_iter().chain(more)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    /// `//`: truncates integers, and is plain division otherwise.
    WholeDivide,
    Remainder,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

impl Comparison {
    fn holds(self, order: Ordering) -> bool {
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
pub(crate) struct Overflow(Ty);

impl std::fmt::Display for Ty {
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

impl Ty {
    fn is_integer(self) -> bool {
        matches!(
            self,
            Self::Int32 | Self::Int64 | Self::UInt64 | Self::Int128
        )
    }

    fn is_float(self) -> bool {
        matches!(self, Self::Float32 | Self::Float64)
    }

    fn is_number(self) -> bool {
        self.is_integer() || self.is_float() || matches!(self, Self::Decimal(_))
    }

    /// Whether values are held as `i128` rather than `i64`.
    fn is_wide(self) -> bool {
        matches!(self, Self::UInt64 | Self::Int128 | Self::Decimal(_))
    }

    fn scale(self) -> u32 {
        if let Self::Decimal(scale) = self {
            scale
        } else {
            0
        }
    }

    /// Whether an integer, or a decimal's digits, fit this type.
    fn holds(self, value: i128) -> bool {
        match self {
            Self::Int32 => i32::try_from(value).is_ok(),
            Self::UInt64 => u64::try_from(value).is_ok(),
            Self::Int128 => true,
            Self::Decimal(_) => value.unsigned_abs() < 10u128.pow(MAX_DECIMAL_DIGITS),
            _ => i64::try_from(value).is_ok(),
        }
    }
}

const MAX_DECIMAL_DIGITS: u32 = 38;
