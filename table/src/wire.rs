//! Heads, schemas and blocks as the messages of `proto/table.proto`, and as the JSON that peers of
//! wire version 0 use in their place.
//!
//! Each conversion names every field, so a field that is added to a type and not to its message
//! fails to compile.

use std::sync::Arc;

use headrace_proto::v1::{
    BlockInfo, DataFileInfo, RowRange, ScalarType, SchemaColumn, TableHead, TableSchema, TimeBounds,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{
    Block, BlockId, Column, ColumnId, ColumnType, CommitNumber, DataFile, Head, Position, Schema,
    Timestamp, ValueType,
};

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum WireError {
    #[error("`{field}` is missing or out of range")]
    Field { field: &'static str },
    #[error(transparent)]
    Json(#[from] serde_json::Error),
}

/// A value that roles send each other.
pub trait Wire: Serialize + DeserializeOwned {
    type Message;

    fn to_message(&self) -> Self::Message;

    fn from_message(message: Self::Message) -> Result<Self, WireError>;

    fn to_json(&self) -> String {
        serde_json::to_string(self).expect("the table's types are valid JSON")
    }

    /// Reads the message, or else the JSON field that it replaces.
    fn from_either(message: Option<Self::Message>, json: &str) -> Result<Self, WireError> {
        match message {
            Some(message) => Self::from_message(message),
            None => Ok(serde_json::from_str(json)?),
        }
    }
}

fn required<T>(value: Option<T>, field: &'static str) -> Result<T, WireError> {
    value.ok_or(WireError::Field { field })
}

impl Wire for Head {
    type Message = TableHead;

    fn to_message(&self) -> TableHead {
        TableHead {
            commit: self.commit.0,
            time: self.time.0,
            next_block: self.next_block.0,
            next_position: self.next_position.0,
            schema_version: self.schema_version,
            oldest_block: self.oldest_block.0,
            oldest_position: self.oldest_position.0,
            revision: self.revision,
        }
    }

    fn from_message(head: TableHead) -> Result<Self, WireError> {
        Ok(Self {
            commit: CommitNumber(head.commit),
            time: Timestamp(head.time),
            next_block: BlockId(head.next_block),
            next_position: Position(head.next_position),
            schema_version: head.schema_version,
            oldest_block: BlockId(head.oldest_block),
            oldest_position: Position(head.oldest_position),
            revision: head.revision,
        })
    }
}

/// Derived columns travel as ordinary ones, since only those who read the log need to know more.
impl Wire for Schema {
    type Message = TableSchema;

    fn to_message(&self) -> TableSchema {
        let columns = self.readable_columns().map(|column| SchemaColumn {
            id: column.id.0,
            name: column.name.clone(),
            scalar_type: scalar_type(column.ty.value_type()).into(),
            is_list: column.ty.is_list(),
            generation: column.generation,
        });
        TableSchema {
            version: self.version,
            columns: columns.collect(),
        }
    }

    fn from_message(schema: TableSchema) -> Result<Self, WireError> {
        let columns = schema.columns.into_iter().map(column_of);
        Ok(Self {
            version: schema.version,
            columns: columns.collect::<Result<_, _>>()?,
            derived: Vec::new(),
        })
    }

    fn to_json(&self) -> String {
        serde_json::to_string(&self.flattened()).expect("a schema is valid JSON")
    }
}

fn column_of(column: SchemaColumn) -> Result<Column, WireError> {
    let is_sent = |value: &ValueType| scalar_type(*value) == column.scalar_type();
    let value = required(ValueType::ALL.into_iter().find(is_sent), "scalar_type")?;
    Ok(Column {
        id: ColumnId(column.id),
        name: column.name,
        ty: match column.is_list {
            true => ColumnType::List(value),
            false => ColumnType::Single(value),
        },
        generation: column.generation,
    })
}

fn scalar_type(value: ValueType) -> ScalarType {
    match value {
        ValueType::Bool => ScalarType::Bool,
        ValueType::Int32 => ScalarType::Int32,
        ValueType::Int64 => ScalarType::Int64,
        ValueType::UInt64 => ScalarType::Uint64,
        ValueType::Float32 => ScalarType::Float32,
        ValueType::Float64 => ScalarType::Float64,
        ValueType::String => ScalarType::String,
        ValueType::Timestamp => ScalarType::Timestamp,
    }
}

/// Send it [as its reader sees it](Block::as_read_by), which has no edits left to tell.
impl Wire for Block {
    type Message = BlockInfo;

    fn to_message(&self) -> BlockInfo {
        let bounds = |(earliest, latest): (Timestamp, Timestamp)| TimeBounds {
            earliest: earliest.0,
            latest: latest.0,
        };
        let erased_rows = self.holes.iter().map(|rows| RowRange {
            start: *rows.start(),
            end: rows.end().saturating_add(1),
        });
        BlockInfo {
            id: self.id.0,
            first_position: self.first.0,
            rows: self.rows,
            commit_time: self.commit_time.0,
            decoded_bytes: self.decoded_bytes,
            accept_times: Some(bounds(self.accept_times)),
            event_times: self.event_times.map(bounds),
            revision: self.revision,
            erased_rows: erased_rows.collect(),
            origin_checksum: self.origin,
            file: Some(file_info(&self.file)),
            row_group: self.place.into(),
        }
    }

    fn from_message(block: BlockInfo) -> Result<Self, WireError> {
        let times = |bounds: TimeBounds| (Timestamp(bounds.earliest), Timestamp(bounds.latest));
        let holes = block.erased_rows.iter().map(|rows| rows.start..rows.end);
        Ok(Self {
            id: BlockId(block.id),
            first: Position(block.first_position),
            rows: block.rows,
            commit_time: Timestamp(block.commit_time),
            decoded_bytes: block.decoded_bytes,
            accept_times: times(required(block.accept_times, "accept_times")?),
            event_times: block.event_times.map(times),
            revision: block.revision,
            edits: Default::default(),
            holes: holes.collect(),
            origin: block.origin_checksum,
            file: Arc::new(file_of(required(block.file, "file")?)?),
            place: required(block.row_group.try_into().ok(), "row_group")?,
        })
    }
}

fn file_info(file: &DataFile) -> DataFileInfo {
    DataFileInfo {
        path: file.path.clone(),
        bytes: file.bytes,
        checksum: file.checksum,
        footer_bytes: file.footer_bytes,
        footer_checksum: file.footer_checksum,
        skipped_bytes: file.skipped_bytes,
        blocks: file.blocks.into(),
        row_group_ends: file.row_group_ends.iter().map(|&end| end.into()).collect(),
        schema_version: file.schema_version,
        master_key: file.master_key.clone(),
        column_order: file.column_order,
    }
}

fn file_of(file: DataFileInfo) -> Result<DataFile, WireError> {
    let ends = file.row_group_ends.iter().map(|&end| end.try_into().ok());
    let ends: Option<Vec<u16>> = ends.collect();
    Ok(DataFile {
        path: file.path,
        bytes: file.bytes,
        checksum: file.checksum,
        footer_bytes: file.footer_bytes,
        footer_checksum: file.footer_checksum,
        skipped_bytes: file.skipped_bytes,
        blocks: required(file.blocks.try_into().ok(), "blocks")?,
        row_group_ends: required(ends.filter(|ends| ends.is_sorted()), "row_group_ends")?,
        schema_version: file.schema_version,
        master_key: file.master_key,
        column_order: file.column_order,
        // A reader finds the columns in the file's own directory.
        later: Default::default(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// No two numbers are alike, so a pair of swapped fields shows.
    const BLOCK: &str = r#"{"id":1,"first":2,"rows":300,"commit_time":4,"decoded_bytes":5,
        "accept_times":[-6,7],"event_times":[8,9],"revision":10,"holes":[[11,11],[13,299]],
        "origin":18446744073709551615,"row_group":14,"file":{"path":"data/a.parquet","bytes":15,
        "checksum":16,"footer_bytes":17,"footer_checksum":18,"skipped_bytes":19,"blocks":20,
        "schema_version":21,"master_key":"key","column_order":22,"row_group_ends":[12,20]}}"#;
    const HEAD: &str = r#"{"commit":1,"time":2,"next_block":3,"next_position":4,"schema_version":5,
        "oldest_block":6,"oldest_position":7,"revision":8}"#;

    fn survives<T: Wire + PartialEq + std::fmt::Debug>(value: T) {
        assert_eq!(T::from_either(Some(value.to_message()), "").unwrap(), value);
        assert_eq!(T::from_either(None, &value.to_json()).unwrap(), value);
    }

    #[test]
    fn both_forms_carry_every_field() {
        let block = Block::from_either(None, BLOCK).unwrap();
        survives(block.clone());
        survives(Block {
            event_times: None,
            ..block
        });
        survives(Head::from_either(None, HEAD).unwrap());
        let types = (ValueType::ALL.into_iter())
            .flat_map(|value| [ColumnType::Single(value), ColumnType::List(value)]);
        let schema = Schema::from_columns(types.map(|ty| (ty.to_string(), ty)));
        survives(Schema {
            version: 3,
            ..schema
        });
    }

    #[test]
    fn a_message_that_cannot_be_right_is_refused_by_field() {
        let refusal = |spoil: fn(&mut BlockInfo)| {
            let mut block = Block::from_either(None, BLOCK).unwrap().to_message();
            spoil(&mut block);
            Block::from_message(block).unwrap_err().to_string()
        };
        assert!(refusal(|block| block.file = None).starts_with("`file`"));
        assert!(refusal(|block| block.accept_times = None).starts_with("`accept_times`"));
        assert!(refusal(|block| block.row_group = 1 << 16).starts_with("`row_group`"));

        let of_a_later_version = SchemaColumn {
            scalar_type: 99,
            ..SchemaColumn::default()
        };
        let error = column_of(of_a_later_version).unwrap_err();
        assert!(error.to_string().starts_with("`scalar_type`"));
    }
}
