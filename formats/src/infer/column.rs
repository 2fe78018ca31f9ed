//! What a draft says of one column.

use crate::types::ColumnType;

/// What a column seems to be for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Meaning {
    Label,
    /// Values that stand for things, so that only their equality matters.
    Id,
    /// Integers from 0 up.
    Count,
    /// Any other quantity, or a truth value.
    Measure,
    /// Lists of floats that all have this length.
    Vector(usize),
    Time,
    /// Nothing that a model should be given without a look.
    Unclear,
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DraftedColumn {
    pub name: String,
    pub ty: ColumnType,
    pub meaning: Meaning,
    /// What the type and meaning rest on, in a few words. It may show values.
    pub evidence: String,
    /// A sentence that names a doubtful cell, and what to do about it.
    pub note: Option<String>,
    /// Whether the values come from folders' names, and not from the files.
    pub is_partition: bool,
}
