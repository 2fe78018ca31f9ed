//! Which stored values are no longer those that a section was derived from.

use std::ops::Range;

use foldhash::HashMap;
use headrace_table::{ColumnId, RangeSet, Result, SectionId, Table};

use crate::amend::Record;

/// For some columns, the positions at which they have been amended.
#[derive(Default)]
pub(super) struct AmendedCells(HashMap<ColumnId, RangeSet>);

impl AmendedCells {
    /// All amendments of `columns` in the rows `within`, and perhaps in others. With a `section`,
    /// only those that were made since it was added or rebuilt.
    pub async fn load(
        table: &Table,
        section: Option<SectionId>,
        columns: &[ColumnId],
        within: Range<u64>,
    ) -> Result<Self> {
        let mut cells = Self::default();
        for (path, span) in Record::list(table).await? {
            if span.end <= within.start || within.end <= span.start {
                continue;
            }
            let Some(record) = Record::get(table, &path).await? else {
                continue;
            };
            if let (Some(id), Some(then)) = (section, table.schema_at(record.schema_version))
                && then.derived.iter().all(|section| section.id != id)
            {
                continue;
            }
            for id in record.columns.iter().filter(|id| columns.contains(id)) {
                let positions = cells.0.entry(*id).or_default();
                record.positions().for_each(|run| positions.insert(run));
            }
        }
        Ok(cells)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has(&self, column: ColumnId, position: u64) -> bool {
        (self.0.get(&column)).is_some_and(|positions| positions.contains(position))
    }

    /// Whether any of the columns has been amended at `position`.
    pub fn has_row(&self, position: u64) -> bool {
        (self.0.values()).any(|positions| positions.contains(position))
    }
}
