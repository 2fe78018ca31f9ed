//! Derived columns, as the table sees them: named groups that are filled after rows are committed.

use serde::{Deserialize, Serialize};

use super::{Column, ColumnType, Schema};
use crate::{BlockId, ColumnId, SectionId};

/// The columns of one history, window or lookup.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Section {
    /// New for each addition and each rebuild.
    pub id: SectionId,
    pub name: String,
    /// The table's next block when the section was added or rebuilt.
    pub first_new_block: BlockId,
    /// Only the deriver reads it. It is in the log, so it must hold no value from a row.
    pub definition: String,
    /// The names of the columns that it is computed from.
    pub reads: Vec<String>,
    pub columns: Vec<Column>,
}

impl Section {
    /// A section to ask for. The table gives it and its columns their ids.
    pub fn new(
        name: impl Into<String>,
        definition: impl Into<String>,
        reads: Vec<String>,
        columns: impl IntoIterator<Item = (String, ColumnType)>,
    ) -> Self {
        let columns = columns.into_iter();
        Self {
            id: SectionId(0),
            name: name.into(),
            first_new_block: BlockId(0),
            definition: definition.into(),
            reads,
            columns: Vec::from_iter(columns.map(|(name, ty)| Column::new(ColumnId(0), name, ty))),
        }
    }

    pub fn column_ids(&self) -> impl Iterator<Item = ColumnId> {
        self.columns.iter().map(|column| column.id)
    }

    /// How many sections have had its name before it.
    pub fn generation(&self) -> u32 {
        (self.columns.first().and_then(|column| column.generation)).unwrap_or(0)
    }

    /// Whether both would give the same columns from the same rows.
    pub(super) fn means_the_same_as(&self, other: &Self) -> bool {
        let outline = |column: &Column| (column.name.clone(), column.ty);
        self.definition == other.definition
            && (self.columns.iter().map(outline)).eq(other.columns.iter().map(outline))
    }
}

impl Schema {
    pub fn section(&self, name: &str) -> Option<&Section> {
        self.derived.iter().find(|section| section.name == name)
    }

    /// The section that computes `column`, if it is derived.
    pub fn section_of(&self, column: ColumnId) -> Option<&Section> {
        (self.derived.iter()).find(|section| section.column_ids().any(|id| id == column))
    }

    /// The producers' columns, and then the derived ones.
    pub fn readable_columns(&self) -> impl Iterator<Item = &Column> {
        let derived = self.derived.iter().flat_map(|section| &section.columns);
        self.columns.iter().chain(derived)
    }

    /// The same columns, with the derived ones as ordinary ones. A trainer needs no more.
    #[must_use]
    pub fn flattened(&self) -> Self {
        Self {
            version: self.version,
            columns: self.readable_columns().cloned().collect(),
            derived: Vec::new(),
        }
    }
}
