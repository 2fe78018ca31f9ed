//! Which columns a data file holds: those of the schema that it was first written with, any that
//! amendments have added or widened since, and the sections that have been filled.

use std::collections::HashSet;
use std::sync::Arc;

use crate::block::LaterColumns;
use crate::{DataFile, Result, Schema, Table, TableFile};

impl Table {
    /// The columns of `file`, with the derived ones as ordinary ones.
    pub fn columns_in(&self, file: &TableFile) -> Result<Arc<Schema>> {
        self.schema_of(file.data())
    }

    pub(crate) fn schema_of(&self, file: &DataFile) -> Result<Arc<Schema>> {
        self.schema_with(file, &file.later)
    }

    /// The columns that `file` would hold with `later` in place of its own.
    pub(crate) fn schema_with(&self, file: &DataFile, later: &LaterColumns) -> Result<Arc<Schema>> {
        let unknown = || (self.env()).damaged(&file.path, "its schema is not in the log");
        let first = self.schema_at(file.schema_version).ok_or_else(unknown)?;
        if later.is_empty() && first.derived.is_empty() {
            return Ok(first);
        }
        let mut columns = first.columns.clone();
        for amended in &later.amended {
            match columns.iter_mut().find(|column| column.id == amended.id) {
                Some(column) => column.clone_from(amended),
                None => columns.push(amended.clone()),
            }
        }
        for &id in &later.sections {
            let state = self.state();
            let mut sections = state.schemas.iter().rev().flat_map(|known| &known.derived);
            let section = sections.find(|section| section.id == id);
            columns.extend_from_slice(&section.ok_or_else(unknown)?.columns);
        }
        // Other readers of Parquet go by name, so a retired column gives way to its successor.
        let mut names = HashSet::new();
        for column in columns.iter_mut().rev() {
            if !names.insert(column.name.clone()) {
                column.name = format!("{} (retired column {})", column.name, column.id);
            }
        }
        Ok(Arc::new(Schema {
            version: first.version,
            columns,
            derived: Vec::new(),
        }))
    }
}
