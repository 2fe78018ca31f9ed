//! Fits Arrow data, from producers or from Parquet files, to the table's schema.

mod cells;
mod conform;
mod convert;
mod flatten;
mod ipc;
mod size;

pub(super) use cells::Family;
pub use conform::Conformer;
pub use conform::conform;
pub(super) use flatten::{describe, item_type, leaves};
pub use ipc::arrow_ipc;
pub use ipc::arrow_ipc_within;
pub use size::row_sizes;
