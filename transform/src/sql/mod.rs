//! SQL expressions, for filters and `expr` features, with results as DuckDB gives them.

mod arithmetic;
mod cast;
mod evaluate;
mod expr;
mod like;
mod literal;
mod parse;
mod prune;
mod tokens;
mod types;
mod typing;
mod vector;

pub(crate) use expr::Expr;
pub(crate) use parse::parse;
