//! Finds the derived columns that were computed from values that an amendment changes.

use std::collections::HashSet;
use std::path::PathBuf;

use headrace_table::{BlockId, ColumnId, Result, Section, Table};
use serde::Serialize;

use super::amendment::Outcome;
use crate::definition::{Definition, Kind, Reader, Source};

/// Sections of one table that keep their old values until they are rebuilt.
#[derive(Clone, Debug, Serialize)]
pub struct Stale {
    pub table: String,
    /// `None` for the amended table itself.
    pub config: Option<PathBuf>,
    pub sections: Vec<String>,
    /// Why the table's sections are not known.
    pub error: Option<String>,
}

/// Those of `table` itself, and then those of each table that looks it up.
pub async fn stale_sections(table: &Table, outcome: &Outcome) -> Result<Vec<Stale>> {
    let first = match outcome.blocks.iter().next() {
        _ if outcome.resumed_at > Some(0) => BlockId(0),
        Some(run) => BlockId(*run.start()),
        None => return Ok(Vec::new()),
    };
    let schema = table.schema();
    let is_changed = |id: &ColumnId| outcome.columns.contains(id);
    let reads_changed = |section: &Section| {
        let mut reads = section.reads.iter().filter_map(|it| schema.column_id(it));
        reads.any(|id| is_changed(&id)) && table.filled_to(section.id) > Some(first)
    };
    let mut stale = vec![Stale {
        table: table.name().to_owned(),
        config: None,
        sections: with_dependents(table, reads_changed),
        error: None,
    }];

    let time = table
        .event_time_column()
        .and_then(|it| schema.column_id(it));
    let copies_changed = |section: &Section| match Definition::of(section).map(|it| it.kind) {
        Ok(Kind::Lookup {
            table: source,
            column_ids,
            ..
        }) => source == table.id() && column_ids.iter().chain(&time).any(is_changed),
        _ => false,
    };
    for reader in Reader::list(table).await? {
        let (sections, error) = match Source::open(&reader.config).await {
            Ok(opened) => (with_dependents(&opened.table, copies_changed), None),
            Err(error) => (Vec::new(), Some(error.to_string())),
        };
        stale.push(Stale {
            table: reader.name,
            config: Some(reader.config),
            sections,
            error,
        });
    }
    stale.retain(|stale| !stale.sections.is_empty() || stale.error.is_some());
    Ok(stale)
}

/// The names of the sections that are `chosen`, and of all that read them, however indirectly.
fn with_dependents(table: &Table, chosen: impl Fn(&Section) -> bool) -> Vec<String> {
    let schema = table.schema();
    let (mut names, mut columns) = (Vec::new(), HashSet::new());
    for section in &schema.derived {
        if chosen(section) || section.reads.iter().any(|name| columns.contains(name)) {
            names.push(section.name.clone());
            columns.extend(section.columns.iter().map(|column| &column.name));
        }
    }
    names
}
