//! SQL expressions, for filters and `expr` features, with results as DuckDB gives them.
//!
//! Arrow's compute kernels are not used, because their results differ. They fail a whole block on an
//! overflow in a row that `CASE` or `AND` guards, fail on `% 0` where SQL gives null, tell -0 from 0,
//! and count and case strings by other rules. DataFusion is too large to build. In `examples/sql_kernels.rs` this runs at 0.6 to 1.2
//! times the speed of the same filters written by hand with those kernels.

mod arithmetic;
mod cast;
mod compare;
mod evaluate;
mod expr;
mod functions;
mod kernel;
mod like;
mod literal;
mod operand;
mod parse;
mod prune;
mod tokens;
mod types;
mod typing;
mod vector;

pub(crate) use expr::Expr;
pub(crate) use parse::parse;
