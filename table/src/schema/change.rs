//! The changes a live table allows: adding, retiring and widening a column.
//!
//! None of them rewrites a file or changes a stored value.

use std::collections::{HashMap, HashSet};
use std::fmt;

use serde::Serialize;

use super::{Column, ColumnType, Schema};
use crate::{ColumnId, Result, TableError};

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "change", rename_all = "snake_case")]
pub enum SchemaChange {
    Add {
        column: String,
        #[serde(rename = "type")]
        ty: ColumnType,
    },
    Retire {
        column: String,
    },
    Widen {
        column: String,
        from: ColumnType,
        to: ColumnType,
    },
}

impl fmt::Display for SchemaChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Add { column, ty } => write!(f, "add {column:?} as {ty}"),
            Self::Retire { column } => write!(f, "retire {column:?}"),
            Self::Widen { column, from, to } => write!(f, "widen {column:?} from {from} to {to}"),
        }
    }
}

impl Schema {
    /// What it takes to reach `wanted`'s names and types, or why no allowed change does.
    pub fn changes_to(&self, wanted: &Schema) -> Result<Vec<SchemaChange>> {
        let current = self.by_name();
        let mut changes = Vec::new();
        for Column { name, ty, .. } in &wanted.columns {
            let (column, to) = (name.clone(), *ty);
            match current.get(name.as_str()).map(|old| old.ty) {
                None => changes.push(SchemaChange::Add { column, ty: to }),
                Some(from) if from == to => {}
                Some(from) if from.widens_to(to) => {
                    changes.push(SchemaChange::Widen { column, from, to });
                }
                Some(from) => {
                    return Err(TableError::Invalid(format!(
                        "the column {column:?} cannot change from {from} to {to}: stored rows \
                         would lose or change their values. Only int32 to int64 and float32 to \
                         float64 are allowed; keep it as {from}, and add a column of the new type \
                         under another name"
                    )));
                }
            }
        }
        let kept: HashSet<&String> = wanted.columns.iter().map(|column| &column.name).collect();
        let (staying, retired): (Vec<_>, Vec<_>) = (self.columns.iter())
            .map(|column| &column.name)
            .partition(|name| kept.contains(name));
        let new_order = (wanted.columns.iter())
            .map(|column| &column.name)
            .filter(|name| current.contains_key(name.as_str()));
        if let Some((was, now)) = staying.into_iter().zip(new_order).find(|(a, b)| a != b) {
            return Err(TableError::Invalid(format!(
                "the column {now:?} cannot move before {was:?}: globs and files without a header \
                 follow the table's order. Put it back; new columns may go anywhere"
            )));
        }
        changes.extend(retired.into_iter().map(|name| SchemaChange::Retire {
            column: name.clone(),
        }));
        Ok(changes)
    }

    /// The next version: `wanted`'s columns, with new ones numbered from `first_unused`.
    pub(crate) fn followed_by(&self, wanted: &Schema, first_unused: ColumnId) -> Schema {
        let current = self.by_name();
        let mut next_id = first_unused;
        let mut columns = wanted.columns.clone();
        for column in &mut columns {
            if let Some(old) = current.get(column.name.as_str()) {
                column.id = old.id;
            } else {
                column.id = next_id;
                next_id.0 += 1;
            }
        }
        Schema {
            version: self.version + 1,
            columns,
        }
    }

    fn by_name(&self) -> HashMap<&str, &Column> {
        self.columns.iter().map(|c| (c.name.as_str(), c)).collect()
    }
}
