//! Finds the one type that operands of different types are cast to, by DuckDB's rules.

use super::expr::Expr;
use super::types::SqlType;

const LIST_REMEDY: &str = "; ask for an item, as in `x[1]`, or use `len(x)` or `list_contains`";

/// The type that all of `operands` are cast to.
pub(super) fn common_type<'a>(
    operands: impl IntoIterator<Item = &'a Expr>,
) -> Result<SqlType, String> {
    let mut operands = operands.into_iter().map(Operand::of);
    let first = operands.next().expect("every caller has an operand");
    Ok(operands.try_fold(first, Operand::combine)?.ty())
}

pub(super) fn comparable_type<'a>(
    operands: impl IntoIterator<Item = &'a Expr>,
) -> Result<SqlType, String> {
    match common_type(operands)? {
        SqlType::List(_) => Err(format!("lists cannot be compared or nested{LIST_REMEDY}")),
        ty => Ok(ty),
    }
}

#[derive(Clone, Copy)]
enum Operand {
    Typed(SqlType),
    /// Takes any other integer type that holds it.
    IntegerLiteral(SqlType, i128),
    /// Is read as any other type.
    TextLiteral,
    /// Is a date beside a date, and otherwise a time.
    DateLiteral,
    /// `[]` takes the type of any other list.
    EmptyList(SqlType),
}

impl Operand {
    fn of(expr: &Expr) -> Self {
        match expr.constant().filter(|_| expr.is_literal) {
            Some(value) if expr.ty.is_integer() => Self::IntegerLiteral(expr.ty, value.integer(0)),
            Some(_) if expr.ty == SqlType::Text => Self::TextLiteral,
            _ if expr.is_date_literal() => Self::DateLiteral,
            _ if expr.is_empty_list() => Self::EmptyList(expr.ty),
            _ => Self::Typed(expr.ty),
        }
    }

    fn ty(self) -> SqlType {
        match self {
            Self::Typed(ty) | Self::IntegerLiteral(ty, _) | Self::EmptyList(ty) => ty,
            Self::TextLiteral => SqlType::Text,
            Self::DateLiteral => SqlType::Time,
        }
    }

    fn combine(self, other: Self) -> Result<Self, String> {
        Ok(Self::Typed(match (self, other) {
            (Self::Typed(SqlType::Null), other) | (other, Self::Typed(SqlType::Null)) => other.ty(),
            (Self::TextLiteral, other) | (other, Self::TextLiteral) => other.ty(),
            (Self::IntegerLiteral(_, value), Self::Typed(ty))
            | (Self::Typed(ty), Self::IntegerLiteral(_, value))
                if ty.is_integer() && ty.holds(value) =>
            {
                ty
            }
            (Self::DateLiteral, Self::Typed(SqlType::Date))
            | (Self::Typed(SqlType::Date), Self::DateLiteral) => SqlType::Date,
            (Self::EmptyList(_), Self::Typed(list @ SqlType::List(_)))
            | (Self::Typed(list @ SqlType::List(_)), Self::EmptyList(_)) => list,
            _ => wider(self.ty(), other.ty())?,
        }))
    }
}

fn wider(a: SqlType, b: SqlType) -> Result<SqlType, String> {
    let either = |ty: SqlType| a == ty || b == ty;
    Ok(match (a, b) {
        _ if a == b => a,
        (SqlType::Bool, number) | (number, SqlType::Bool) if number.is_number() => number,
        (SqlType::Date, SqlType::Time) | (SqlType::Time, SqlType::Date) => SqlType::Time,
        (SqlType::List(a), SqlType::List(b)) => SqlType::List(wider(a.into(), b.into())?.kind()?),
        (SqlType::List(_), _) | (_, SqlType::List(_)) => {
            return Err(format!("cannot mix {a} and {b}{LIST_REMEDY}"));
        }
        _ if !a.is_number() || !b.is_number() => {
            let remedy = match either(SqlType::Time) {
                true => "; quote a time, as in '2025-01-31 08:00:00'",
                false if either(SqlType::Text) => "; quote the value to compare strings, as in '7'",
                false => "",
            };
            return Err(format!("cannot mix {a} and {b}{remedy}"));
        }
        _ if either(SqlType::Float64) => SqlType::Float64,
        _ if either(SqlType::Float32) => SqlType::Float32,
        (SqlType::Decimal(_), _) | (_, SqlType::Decimal(_)) => {
            SqlType::Decimal(a.scale().max(b.scale()))
        }
        _ if either(SqlType::Int128) || either(SqlType::UInt64) => SqlType::Int128,
        _ => SqlType::Int64,
    })
}
