//! Columns as Parquet types. A column's id is its field id.

use std::sync::Arc;

use parquet::basic::{LogicalType, Repetition, TimeUnit, Type as Physical};
use parquet::errors::Result;
use parquet::schema::types::{SchemaDescriptor, Type, TypePtr};

use crate::{Column, ColumnType, Schema, ValueType};

pub(super) fn to_parquet(schema: &Schema) -> Result<SchemaDescriptor> {
    let fields = schema.stored_columns().map(field).collect::<Result<_>>()?;
    let root = Type::group_type_builder("schema").with_fields(fields);
    Ok(SchemaDescriptor::new(Arc::new(root.build()?)))
}

fn field(column: &Column) -> Result<TypePtr> {
    let id = Some(column.id.0 as i32);
    let item = match column.ty {
        ColumnType::Single(value) => return leaf(&column.name, value, id),
        ColumnType::List(item) => leaf("element", item, None)?,
    };
    let repeated = Type::group_type_builder("list")
        .with_repetition(Repetition::REPEATED)
        .with_fields(vec![item]);
    let list = Type::group_type_builder(&column.name)
        .with_repetition(Repetition::OPTIONAL)
        .with_logical_type(Some(LogicalType::List))
        .with_id(id)
        .with_fields(vec![Arc::new(repeated.build()?)]);
    list.build().map(Arc::new)
}

fn leaf(name: &str, value: ValueType, id: Option<i32>) -> Result<TypePtr> {
    let (physical, logical) = parquet_type(value);
    let leaf = Type::primitive_type_builder(name, physical)
        .with_repetition(Repetition::OPTIONAL)
        .with_logical_type(logical)
        .with_id(id);
    leaf.build().map(Arc::new)
}

fn parquet_type(value: ValueType) -> (Physical, Option<LogicalType>) {
    match value {
        ValueType::Bool => (Physical::BOOLEAN, None),
        ValueType::Int32 => (Physical::INT32, None),
        ValueType::Int64 => (Physical::INT64, None),
        ValueType::UInt64 => (Physical::INT64, Some(LogicalType::integer(64, false))),
        ValueType::Float32 => (Physical::FLOAT, None),
        ValueType::Float64 => (Physical::DOUBLE, None),
        ValueType::String => (Physical::BYTE_ARRAY, Some(LogicalType::String)),
        ValueType::Timestamp => (
            Physical::INT64,
            Some(LogicalType::timestamp(true, TimeUnit::MICROS)),
        ),
    }
}
