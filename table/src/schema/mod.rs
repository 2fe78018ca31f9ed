//! A table's columns. Files and readers match columns by id, never by name or place.

mod change;
mod section;

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, LazyLock};

use arrow_schema::{Field, SchemaRef};
pub use headrace_formats::{ColumnType, ValueType};
use headrace_settings::closest;
use serde::{Deserialize, Serialize};

pub use self::change::SchemaChange;
pub use self::section::Section;
use crate::{ColumnId, Result, TableError};

pub const MAX_COLUMNS: usize = 10_000;

// Parquet's field ids are signed, so the system columns sit just below `i32::MAX`.
impl ColumnId {
    pub const POSITION: Self = Self(2_147_483_000);
    pub const ACCEPT_TIME: Self = Self(2_147_483_001);
    pub const PRODUCER: Self = Self(2_147_483_002);
}

static SYSTEM_COLUMNS: LazyLock<[Column; 3]> = LazyLock::new(|| {
    [
        (ColumnId::POSITION, "_position", ValueType::Int64),
        (ColumnId::ACCEPT_TIME, "_accept_time", ValueType::Timestamp),
        (ColumnId::PRODUCER, "_producer", ValueType::String),
    ]
    .map(|(id, name, value)| Column::new(id, name.into(), ColumnType::Single(value)))
});

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Column {
    pub id: ColumnId,
    pub name: String,
    #[serde(rename = "type")]
    pub ty: ColumnType,
    /// For a derived column, how many sections have had its section's name before: each rebuild
    /// adds one. The digests of the features that read it depend on this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub generation: Option<u32>,
}

impl Column {
    /// The key of an Arrow field's metadata that holds a derived column's generation.
    pub const GENERATION_KEY: &str = "headrace:generation";

    pub fn new(id: ColumnId, name: String, ty: ColumnType) -> Self {
        Self {
            id,
            name,
            ty,
            generation: None,
        }
    }

    pub fn to_arrow(&self) -> Field {
        let field = Field::new(&self.name, self.ty.to_arrow(), true);
        let Some(generation) = self.generation else {
            return field;
        };
        let generation = (Self::GENERATION_KEY.to_owned(), generation.to_string());
        field.with_metadata(HashMap::from([generation]))
    }
}

/// One version of the user's columns, in order. A new table's is version 0.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Schema {
    pub version: u32,
    /// Those that producers fill.
    pub columns: Vec<Column>,
    /// Each comes after the sections that it reads.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub derived: Vec<Section>,
}

impl Schema {
    /// The schema of a new table. [`Table::create`](crate::Table::create) validates it.
    pub fn from_columns(columns: impl IntoIterator<Item = (String, ColumnType)>) -> Self {
        let columns = (1..)
            .map(ColumnId)
            .zip(columns)
            .map(|(id, (name, ty))| Column::new(id, name, ty))
            .collect();
        Self {
            version: 0,
            columns,
            derived: Vec::new(),
        }
    }

    /// The producers' columns.
    pub fn to_arrow(&self) -> SchemaRef {
        arrow_schema_of(self.columns.iter())
    }

    /// What a job can name: the producers' and the derived columns, `_position`, `_accept_time` and
    /// `_producer`.
    pub fn to_arrow_with_system(&self) -> SchemaRef {
        arrow_schema_of(self.all_columns())
    }

    /// What a writer supplies: the producers' columns, `_accept_time` and `_producer`.
    pub fn to_arrow_stored(&self) -> SchemaRef {
        arrow_schema_of(self.stored_columns())
    }

    /// Finds any column by name.
    pub fn column_id(&self, name: &str) -> Option<ColumnId> {
        let column = self.all_columns().find(|column| column.name == name)?;
        Some(column.id)
    }

    /// Finds any column by id.
    pub fn column(&self, id: ColumnId) -> Option<&Column> {
        // Until the schema changes, ids count from 1. That spares wide tables the search.
        let likely = self.columns.get((id.0 as usize).wrapping_sub(1));
        (likely.into_iter().chain(self.all_columns())).find(|column| column.id == id)
    }

    pub(crate) fn all_columns(&self) -> impl Iterator<Item = &Column> {
        self.readable_columns().chain(SYSTEM_COLUMNS.iter())
    }

    /// Positions are assigned at commit, after the file is written, so no file stores them.
    pub(crate) fn stored_columns(&self) -> impl Iterator<Item = &Column> {
        (self.columns.iter().chain(SYSTEM_COLUMNS.iter()))
            .filter(|column| column.id != ColumnId::POSITION)
    }

    /// `names` are those of the producers' columns.
    fn validate_sections<'a>(&'a self, mut names: HashSet<&'a String>) -> Result<()> {
        let invalid = |reason: String| Err(TableError::Invalid(reason));
        names.extend(SYSTEM_COLUMNS.iter().map(|system| &system.name));
        let mut sections = HashSet::new();
        for section in &self.derived {
            let own = &section.name;
            if !sections.insert(own) || section.columns.is_empty() {
                return invalid(format!(
                    "the derived section `{own}` must be listed once, and give at least one column"
                ));
            }
            if let Some(name) = section.reads.iter().find(|name| !names.contains(name)) {
                return invalid(format!(
                    "the derived section `{own}` reads {name:?}, which the table would not have"
                ));
            }
            let mut columns = section.columns.iter().map(|column| &column.name);
            if let Some(name) = columns.find(|name| !names.insert(name)) {
                return invalid(format!(
                    "the derived section `{own}` gives {name:?}, which is in use; rename one of them"
                ));
            }
        }
        match self.readable_columns().count() {
            ..=MAX_COLUMNS => Ok(()),
            count => invalid(format!(
                "with the derived ones there are {count} columns; a table has at most {MAX_COLUMNS}"
            )),
        }
    }

    /// Checks the names and the count, and that `event_time` names a timestamp column.
    pub fn validate(&self, event_time: Option<&str>) -> Result<()> {
        let invalid = |reason: String| Err(TableError::Invalid(reason));
        if !(1..=MAX_COLUMNS).contains(&self.columns.len()) {
            let count = self.columns.len();
            return invalid(format!(
                "[columns] lists {count} columns; a table needs between 1 and {MAX_COLUMNS}"
            ));
        }
        let mut seen = HashSet::new();
        for Column { name, .. } in &self.columns {
            if name.is_empty() {
                return invalid("[columns] has a column with an empty name; name it".into());
            }
            if SYSTEM_COLUMNS.iter().any(|system| system.name == *name) {
                return invalid(format!(
                    "[columns] has {name:?}, which Headrace adds to every row; rename it"
                ));
            }
            if !seen.insert(name) {
                return invalid(format!("the column {name:?} is listed twice; remove one"));
            }
        }
        self.validate_sections(seen)?;
        let Some(name) = event_time else {
            return Ok(());
        };
        match self.columns.iter().find(|column| column.name == name) {
            Some(column) if column.ty == ColumnType::Single(ValueType::Timestamp) => Ok(()),
            Some(column) => invalid(format!(
                "event_time names {name:?}, which is {}; it must be a timestamp column",
                column.ty
            )),
            None => {
                let names = self.columns.iter().map(|column| column.name.as_str());
                let remedy = match closest(name, names) {
                    Some(near) => format!("did you mean {near:?}?"),
                    None => "list it there as a timestamp".into(),
                };
                invalid(format!(
                    "event_time names {name:?}, which is not in [columns]; {remedy}"
                ))
            }
        }
    }
}

fn arrow_schema_of<'a>(columns: impl Iterator<Item = &'a Column>) -> SchemaRef {
    let fields: Vec<Field> = columns.map(Column::to_arrow).collect();
    Arc::new(arrow_schema::Schema::new(fields))
}
