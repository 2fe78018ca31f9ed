//! Fits Arrow data, from producers or from Parquet files, to the table's schema.

mod cells;
mod conform;
mod flatten;
mod ipc;
mod size;

pub(super) use cells::row_as_json;
pub use conform::conform;
pub use ipc::arrow_ipc;
