//! A section's definition, as the table's log holds it. The log is not encrypted, so this names
//! the section's `where` by a keyed hash.

use std::time::Duration;

use headrace_table::{ColumnId, ColumnType, Result, Section, TableError, TableId};
use serde::{Deserialize, Serialize};

use super::aggregate::WindowValue;
use super::invalid;
use crate::engine::{self, Rule};

const FORMAT: u32 = 1;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Definition {
    format: u32,
    /// This table's key columns.
    pub by: Vec<String>,
    #[serde(flatten)]
    pub kind: Kind,
    /// The name under which the `where` is stored.
    #[serde(rename = "where", default, skip_serializing_if = "Option::is_none")]
    pub(super) filter: Option<String>,
    pub(super) delay_micros: u64,
    /// Whether the config left the delay out. It then stays as it is, whatever the default becomes.
    pub(super) delay_is_default: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Kind {
    History {
        columns: Vec<String>,
        last: usize,
        within_micros: Option<u64>,
    },
    Window {
        over_micros: u64,
        hop_micros: u64,
        values: Vec<WindowValue>,
    },
    Lookup {
        /// The source table, wherever its config moves.
        table: TableId,
        /// The source's key columns, in the order of [`Definition::by`].
        on: Vec<String>,
        columns: Vec<String>,
        /// The ids of `on` and then `columns`. A column that is retired and added again is another.
        column_ids: Vec<ColumnId>,
        /// Whether the source has an event time.
        by_time: bool,
    },
}

impl Definition {
    pub(super) fn new(by: Vec<String>, kind: Kind) -> Self {
        Self {
            format: FORMAT,
            by,
            kind,
            filter: None,
            delay_micros: 0,
            delay_is_default: true,
        }
    }

    pub fn of(section: &Section) -> Result<Self> {
        #[derive(Deserialize)]
        struct Outline {
            format: u32,
        }
        let what = format!("the definition of `{}`", section.name);
        let unreadable = |error| TableError::Invalid(format!("{what} cannot be read: {error}"));
        let Outline { format } = serde_json::from_str(&section.definition).map_err(unreadable)?;
        if format > FORMAT {
            return Err(TableError::NewerFormat {
                what,
                found: format,
                supported: FORMAT,
            });
        }
        let definition: Self = serde_json::from_str(&section.definition).map_err(unreadable)?;
        match definition.own_names().len() == section.columns.len() {
            true => Ok(definition),
            false => invalid(format!("{what} does not match its columns")),
        }
    }

    pub(super) fn to_text(&self) -> String {
        serde_json::to_string(self).expect("a definition is plain data")
    }

    pub(super) fn means_the_same_as(&self, other: &Self) -> bool {
        (&self.by, &self.kind, &self.filter, self.delay_micros)
            == (&other.by, &other.kind, &other.filter, other.delay_micros)
    }

    /// The table that a lookup reads.
    pub fn source_table(&self) -> Option<TableId> {
        match self.kind {
            Kind::Lookup { table, .. } => Some(table),
            _ => None,
        }
    }

    /// The columns whose values the engine gets, in order. A lookup's are its source's.
    pub fn value_names(&self) -> Vec<&str> {
        match &self.kind {
            Kind::History { columns, .. } | Kind::Lookup { columns, .. } => {
                columns.iter().map(String::as_str).collect()
            }
            Kind::Window { values, .. } => {
                let names = values.iter().filter_map(|value| value.column.as_deref());
                indexmap::IndexSet::<&str>::from_iter(names)
                    .into_iter()
                    .collect()
            }
        }
    }

    /// The names of the columns that it gives, without the section's name in front.
    pub(super) fn own_names(&self) -> Vec<&str> {
        match &self.kind {
            Kind::Window { values, .. } => values.iter().map(|value| &*value.name).collect(),
            _ => self.value_names(),
        }
    }

    /// `values` are the types of [`Self::value_names`].
    pub(super) fn rule(&self, values: Vec<ColumnType>) -> Rule {
        let kind = match &self.kind {
            &Kind::History {
                last,
                within_micros,
                ..
            } => engine::Kind::History {
                last,
                within: within_micros.map(Duration::from_micros),
            },
            Kind::Window {
                over_micros,
                hop_micros,
                values,
            } => {
                let columns = self.value_names();
                engine::Kind::Window {
                    over: Duration::from_micros(*over_micros),
                    hop: Duration::from_micros(*hop_micros),
                    aggregates: values.iter().map(|it| it.aggregate(&columns)).collect(),
                }
            }
            &Kind::Lookup { by_time, .. } => engine::Kind::Lookup { by_time },
        };
        Rule {
            kind,
            delay: Duration::from_micros(self.delay_micros),
            values,
        }
    }
}
