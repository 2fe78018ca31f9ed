//! Fits Arrow data, from producers or from files, to the table's schema.

mod cells;
mod conform;
mod convert;
mod extract;
mod file;
mod flatten;
mod ipc;
mod size;
mod sources;

pub(super) use cells::{Cells, Family};
pub use conform::Conformer;
pub use conform::conform;
pub use file::ArrowFile;
pub use flatten::UUID_METADATA;
pub(super) use flatten::{describe, is_one_entry, item_type, leaves};
pub use ipc::arrow_ipc;
pub use ipc::arrow_ipc_within;
pub use size::row_sizes;
