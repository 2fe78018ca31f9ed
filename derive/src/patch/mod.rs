//! Changes single values in stored rows. Amendments and the repairs after an erasure both do so.
//!
//! A *cell* is one value as bytes, whatever its type. A [`Patch`] proposes cells for a block's
//! rows, [`Changes`] keeps those that differ from what is stored, and [`Scan::rewrite`] gives a
//! file the result. Cells that outgrow memory wait on a [`Tape`], which is encrypted.

mod cells;
mod changes;
mod listed;
mod listed_block;
mod scan;
mod sorter;
mod tape;

pub(crate) use cells::{Cells, describe_cell, plain};
pub(crate) use changes::{Changes, Patch, check_size};
pub(crate) use listed::{Listed, append_cell};
pub(crate) use listed_block::ListedBlock;
pub(crate) use scan::{Scan, distinct, is_overtaken, positions};
pub(crate) use sorter::Sorter;
pub(crate) use tape::{Tape, take, take_sized};

pub(crate) fn invalid(cause: impl ToString) -> headrace_table::TableError {
    headrace_table::TableError::Invalid(cause.to_string())
}
