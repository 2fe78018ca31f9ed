//! The changes a live table allows: adding, retiring and widening a column, and adding, removing
//! and rebuilding a section of derived columns.
//!
//! None of them rewrites a file or changes a stored value. A deriver fills sections afterwards.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::Arc;

use serde::Serialize;

use super::{Column, ColumnType, Schema, Section};
use crate::{BlockId, ColumnId, Result, SectionId, TableError};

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
    AddSection {
        section: String,
    },
    RemoveSection {
        section: String,
    },
    /// The section is computed again, for old rows too.
    Rebuild {
        section: String,
    },
}

impl fmt::Display for SchemaChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Add { column, ty } => write!(f, "add {column:?} as {ty}"),
            Self::Retire { column } => write!(f, "retire {column:?}"),
            Self::Widen { column, from, to } => write!(f, "widen {column:?} from {from} to {to}"),
            Self::AddSection { section } => write!(f, "derive {section:?}"),
            Self::RemoveSection { section } => write!(f, "remove the derived {section:?}"),
            Self::Rebuild { section } => write!(f, "rebuild the derived {section:?}"),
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
        changes.extend(self.section_changes_to(wanted));
        Ok(changes)
    }

    /// As [`changes_to`](Self::changes_to), if exactly the sections in `rebuilt` are computed again.
    pub(crate) fn changes_rebuilding(
        &self,
        wanted: &Schema,
        rebuilt: &[String],
    ) -> Result<Vec<SchemaChange>> {
        let mut changes = self.changes_to(wanted)?;
        for change in &changes {
            if let SchemaChange::Rebuild { section } = change
                && !rebuilt.contains(section)
            {
                return Err(TableError::Invalid(format!(
                    "the definition of `{section}` has changed, and so would its stored values; run \
                     `headrace derive --rebuild {section}`, or give the new definition another name"
                )));
            }
        }
        for name in rebuilt {
            let section = name.clone();
            let change = SchemaChange::Rebuild { section };
            let stays = self.section(name).and(wanted.section(name)).is_some();
            if stays && !changes.contains(&change) {
                changes.push(change);
            }
        }
        Ok(changes)
    }

    fn section_changes_to<'a>(&'a self, wanted: &'a Schema) -> impl Iterator<Item = SchemaChange> {
        let removed = (self.derived.iter()).filter(|old| wanted.section(&old.name).is_none());
        let removed = removed.map(|old| SchemaChange::RemoveSection {
            section: old.name.clone(),
        });
        let new = wanted.derived.iter().filter_map(|new| {
            let section = new.name.clone();
            match self.section(&new.name) {
                None => Some(SchemaChange::AddSection { section }),
                Some(old) if old.means_the_same_as(new) => None,
                Some(_) => Some(SchemaChange::Rebuild { section }),
            }
        });
        removed.chain(new)
    }

    /// `wanted` as the version after all of `earlier`. Columns and sections that stay keep their
    /// ids, except that the sections named in `rebuilt` get new ones.
    pub(crate) fn following(
        earlier: &[Arc<Schema>],
        wanted: &Schema,
        rebuilt: &[String],
        next_block: BlockId,
    ) -> Schema {
        let known = earlier.iter().flat_map(|schema| schema.readable_columns());
        let mut last_column = known.map(|column| column.id.0).max().unwrap_or(0);
        let mut number = |column: &mut Column, old: Option<&Column>| {
            last_column += u32::from(old.is_none());
            column.id = old.map_or(ColumnId(last_column), |old| old.id);
        };
        let mut next = wanted.clone();
        next.version = earlier.len() as u32;
        let current = earlier.last().map(|schema| schema.by_name());
        for column in &mut next.columns {
            let old = current.as_ref().and_then(|known| known.get(&*column.name));
            number(column, old.copied());
        }

        let known = || earlier.iter().flat_map(|schema| &schema.derived);
        let mut last_section = known().map(|section| section.id.0).max().unwrap_or(0);
        for section in &mut next.derived {
            let old = earlier.last().and_then(|now| now.section(&section.name));
            if let Some(old) = old.filter(|old| !rebuilt.contains(&old.name)) {
                section.clone_from(old);
                continue;
            }
            last_section += 1;
            (section.id, section.first_new_block) = (SectionId(last_section), next_block);
            let namesakes = known().filter(|known| known.name == section.name);
            let generation = namesakes.map(Section::generation).max();
            for column in &mut section.columns {
                let mut kept = old.into_iter().flat_map(|old| &old.columns);
                let kept = kept.find(|old| (&old.name, old.ty) == (&column.name, column.ty));
                number(column, kept);
                column.generation = Some(generation.map_or(0, |last| last + 1));
            }
        }
        next
    }

    fn by_name(&self) -> HashMap<&str, &Column> {
        self.columns.iter().map(|c| (c.name.as_str(), c)).collect()
    }
}
