//! Columns that are computed from a table's earlier rows, or from another table, and stored in it.
//!
//! Each module uses only those before it: [`engine`] keeps the state and computes values,
//! [`definition`] reads the config's sections, [`role`] follows a table and fills its files, and
//! `patch`, [`amend`] and [`erasure`] change values that are already stored.

pub mod amend;
pub mod definition;
pub mod engine;
pub mod erasure;
mod patch;
pub mod role;
