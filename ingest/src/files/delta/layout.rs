//! Turns the files that a Delta log names into parts of a data set, by one version's schema.

use std::path::Path;
use std::sync::Arc;

use delta_kernel::Snapshot;
use delta_kernel::schema::{DataType, StructType};
use delta_kernel::table_features::ColumnMappingMode;

use super::actions::{DataFile, Version};
use super::log::Log;
use crate::files::FileError;
use crate::files::data_set::{Part, Partition, Rename, Renames};

pub(super) struct Layout {
    /// It stays when the table is moved, and changes when it is dropped and made again.
    pub table_id: String,
    /// Each partition column's name in the log, and in the table.
    partition_columns: Vec<(String, String)>,
    renames: Option<Arc<Renames>>,
}

impl Layout {
    pub fn of(snapshot: &Snapshot) -> Self {
        let (configuration, schema) = (snapshot.table_configuration(), snapshot.schema());
        let (metadata, mode) = (
            configuration.metadata(),
            configuration.column_mapping_mode(),
        );
        let partition_columns = metadata.partition_columns().iter().map(|name| {
            let field = (schema.fields()).find(|field| field.name().eq_ignore_ascii_case(name));
            let physical = field.map_or(name.as_str(), |field| field.physical_name(mode));
            (physical.into(), name.clone())
        });
        Self {
            table_id: metadata.id().into(),
            partition_columns: partition_columns.collect(),
            renames: (mode != ColumnMappingMode::None).then(|| renames(&schema, mode).into()),
        }
    }

    /// What the table knows the rows of `file` by. A Delta table may hold two files with the same
    /// bytes, so that is not its content. `changed_at` is the [change](super::changes) that added
    /// it, if one did, since that may bring back a file that was there before.
    pub fn id(&self, file: &DataFile, changed_at: Option<Version>) -> [u8; 32] {
        let names = (&self.table_id, &file.path, file.vector_name(), changed_at);
        let names = serde_json::to_vec(&names).expect("they are plain data");
        blake3::derive_key("headrace file of a Delta table", &names)
    }

    /// Whether `file` has all that [`part`](Self::part) needs.
    pub fn describes(&self, file: &DataFile) -> bool {
        file.size.is_some()
            && (self.partition_columns.is_empty() || file.partition_values().is_some())
    }

    /// With no `id`, it is known as any other file is.
    pub async fn part(
        &self,
        log: &Log,
        file: &DataFile,
        id: Option<[u8; 32]>,
    ) -> Result<Part, FileError> {
        let path = log.path_within(&file.path)?;
        let mut part = log.set.part(Path::new(&path), file.size.unwrap_or(0))?;
        let values = self.partition_columns.iter().map(|(physical, name)| {
            let value = (file.partition_values()).and_then(|values| values.get(physical)?.clone());
            // Delta's protocol reads an empty value of any type as null.
            (name.clone(), value.filter(|value| !value.is_empty()))
        });
        part.partition = Partition(values.collect());
        (part.id, part.renames) = (id, self.renames.clone());
        if let Some(vector) = &file.deletion_vector {
            part.deleted_rows = log.deleted_rows(vector).await?;
        }
        Ok(part)
    }
}

fn renames(fields: &StructType, mode: ColumnMappingMode) -> Renames {
    let renames = fields.fields().map(|field| Rename {
        stored_name: field.physical_name(mode).into(),
        stored_id: (field.column_mapping_id()).filter(|_| mode == ColumnMappingMode::Id),
        name: field.name().clone(),
        within: renames_within(field.data_type(), mode),
    });
    Renames(renames.collect())
}

fn renames_within(data_type: &DataType, mode: ColumnMappingMode) -> Renames {
    match data_type {
        DataType::Struct(fields) => renames(fields, mode),
        DataType::Array(list) => renames_within(list.element_type(), mode),
        DataType::Map(map) => {
            let sides = [map.key_type(), map.value_type()].map(|side| renames_within(side, mode).0);
            Renames(sides.concat())
        }
        _ => Renames::default(),
    }
}
