//! A parsed and typed expression.
//!
//! An expression is an atom and a flat list of operations, each applied to the result so far:
//! `a + b > c` is `a`, then `+ b`, then `> c`. A chain of any length is therefore a loop. Only
//! right-hand operands recurse, and the parser limits how deep they go.

use super::compare::Set;
use super::kernel::Kernel;
use super::like::Pattern;
use super::types::{Arithmetic, Comparison, SqlType};
use super::vector::Vector;

/// A typed expression over numbered inputs.
#[derive(Clone, Debug)]
pub(crate) struct Expr {
    pub(super) atom: Atom,
    pub(super) operations: Vec<Operation>,
    pub(super) ty: SqlType,
    /// A bare literal adapts to the type of what it meets.
    pub(super) is_literal: bool,
    /// Whether some part takes a number as a condition, which holds unless the number is 0.
    pub tests_a_number: bool,
}

#[derive(Clone, Debug)]
pub(super) enum Atom {
    Input(usize, SqlType),
    /// The lengths of an input that is a list.
    Lengths(usize),
    /// One row.
    Constant(Box<Vector>),
    Case {
        branches: Vec<(Expr, Expr)>,
        otherwise: Box<Expr>,
    },
}

/// Operands have been cast to one type already.
#[derive(Clone, Debug)]
pub(super) enum Operation {
    Cast {
        from: SqlType,
        to: SqlType,
    },
    Arithmetic(Arithmetic, SqlType, Expr),
    Abs(SqlType),
    Negate(SqlType),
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
    /// A function, whose first argument is the result so far.
    Call(Kernel, Vec<Expr>),
    NullIf {
        compared_as: SqlType,
        from: SqlType,
        other: Expr,
    },
}

impl Operation {
    pub fn operands(&self) -> impl Iterator<Item = &Expr> {
        let (one, more): (Option<&Expr>, &[Expr]) = match self {
            Self::Arithmetic(_, _, right)
            | Self::Compare(_, right)
            | Self::IsDistinctFrom(right)
            | Self::And(right)
            | Self::Or(right)
            | Self::Coalesce(right)
            | Self::NullIf { other: right, .. } => (Some(right), &[]),
            Self::Between(low, high) => (Some(low), std::slice::from_ref(high)),
            Self::In { others, .. } | Self::Call(_, others) => (None, others),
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
