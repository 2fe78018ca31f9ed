//! The names that a table format gives to columns that its files store under others.

use std::sync::Arc;

use arrow_schema::{DataType, Field, FieldRef, Fields};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;

/// All the fields of a table, or of a struct in it. A stored field that is not here was dropped.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(in crate::files) struct Renames(pub Vec<Rename>);

#[derive(Debug, Clone, PartialEq, Eq)]
pub(in crate::files) struct Rename {
    pub stored_name: String,
    /// Parquet's field id. If both this and the file have one, the name does not count.
    pub stored_id: Option<i64>,
    pub name: String,
    /// Of its struct, or of the structs in its list or map.
    pub within: Renames,
}

impl Renames {
    /// Every field keeps its place, by which it is read. A dropped one becomes a struct with no
    /// name and no fields, so that nothing is read from it.
    pub fn apply(&self, stored: &Fields) -> Fields {
        let renamed = stored.iter().map(|field| match self.find(field) {
            Some(rename) => rename.within.inside(field).with_name(&rename.name),
            None => Field::new_struct("", Fields::empty(), true),
        });
        renamed.collect()
    }

    fn find(&self, field: &Field) -> Option<&Rename> {
        let id = field.metadata().get(PARQUET_FIELD_ID_META_KEY);
        let id = id.and_then(|id| id.parse::<i64>().ok());
        self.0.iter().find(|rename| match rename.stored_id.zip(id) {
            Some((wanted, id)) => wanted == id,
            None => rename.stored_name == *field.name(),
        })
    }

    fn inside(&self, field: &FieldRef) -> Field {
        let data_type = match field.data_type() {
            DataType::Struct(fields) => DataType::Struct(self.apply(fields)),
            DataType::List(item) => DataType::List(self.inside(item).into()),
            DataType::Map(entry, is_sorted) if let DataType::Struct(sides) = entry.data_type() => {
                let sides = Fields::from_iter(sides.iter().map(|side| self.inside(side)));
                let entry = Field::new_struct(entry.name(), sides, entry.is_nullable());
                DataType::Map(Arc::new(entry), *is_sorted)
            }
            other => other.clone(),
        };
        field.as_ref().clone().with_data_type(data_type)
    }
}
