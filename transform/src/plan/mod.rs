//! A job bound to a table's schema: a pure function from a block's rows to its tensors.
//!
//! A block is done in two calls, so that its other columns need not be decoded if no row survives:
//! [`Plan::select`] chooses and orders rows, and [`Plan::apply`] computes their features.

mod apply;
mod bind;
mod cautions;
mod definition;
mod order;
mod rules;
mod select;
mod shared;

pub(crate) use apply::{batch, cast_strictly};
pub use definition::Plan;
pub use order::order_key;
pub(crate) use select::positions;
pub use select::{RowCounts, Selection};
