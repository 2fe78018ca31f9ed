//! Gathers the values of one Avro field as an Arrow array. As on a topic, enums and UUIDs are
//! strings, and `bytes` and `fixed` become hex.

mod finish;

use std::sync::Arc;

use apache_avro::Schema;
use apache_avro::schema::UuidSchema;
use arrow_array::builder::BinaryBuilder;
use arrow_array::{ArrayRef, StringArray};
use arrow_buffer::{NullBufferBuilder, i256};
use arrow_schema::{DataType, Field, TimeUnit, UnionFields, UnionMode};

pub(super) use self::finish::finish_all;
use super::datum::{Datum, Fault, fixed_size};

/// The type that bytes declare, so that their hex is not taken for a number or a time.
pub(crate) const HEX: DataType = DataType::LargeUtf8;

pub(super) struct Column {
    /// What it declares. Its arrays may have a wider type, such as bytes for text that is not UTF-8.
    data_type: DataType,
    values: Values,
    nulls: NullBufferBuilder,
    /// If it is a union of null and one other type: whether null is the first or the second.
    null_branch: Option<usize>,
}

enum Values {
    /// Nulls, or values that are not wanted or that no column could hold.
    Skipped(Schema),
    Bool(Vec<bool>),
    Long(Vec<i64>),
    Float(Vec<f32>),
    Double(Vec<f64>),
    Decimal(Vec<i256>, Option<usize>),
    Text(BinaryBuilder, Option<usize>, Spelling),
    Enum(Vec<i32>, ArrayRef),
    /// Each list's length, and the items. A map's items are records of a key and a value.
    List(Vec<usize>, Box<Column>),
    Record(Vec<Column>),
    /// For each row its branch and its place there, and the branches.
    Union(Vec<(usize, usize)>, Vec<Column>),
}

/// How bytes become text.
#[derive(Clone, Copy)]
enum Spelling {
    AsTheyAre,
    Hex,
    Uuid,
}

impl Column {
    fn new(data_type: DataType, values: Values) -> Self {
        Self {
            data_type,
            values,
            nulls: NullBufferBuilder::new(0),
            null_branch: None,
        }
    }

    /// It declares a type that no column holds, so that a table which asks for it is told.
    pub fn skipped(schema: &Schema) -> Self {
        let data_type = match schema {
            Schema::Null => DataType::Null,
            _ => DataType::Union(UnionFields::empty(), UnionMode::Dense),
        };
        Self::new(data_type, Values::Skipped(schema.clone()))
    }

    pub fn single(schema: &Schema) -> Self {
        let long = |data_type| (data_type, Values::Long(Vec::new()));
        let time = |unit| long(DataType::Timestamp(unit, None));
        let text = |how| {
            (
                DataType::Utf8,
                Values::Text(BinaryBuilder::with_capacity(0, 0), fixed_size(schema), how),
            )
        };
        let (data_type, values) = match schema {
            Schema::Boolean => (DataType::Boolean, Values::Bool(Vec::new())),
            Schema::Int | Schema::TimeMillis => long(DataType::Int32),
            Schema::Long | Schema::TimeMicros => long(DataType::Int64),
            Schema::Date => long(DataType::Date32),
            Schema::TimestampMillis | Schema::LocalTimestampMillis => time(TimeUnit::Millisecond),
            Schema::TimestampMicros | Schema::LocalTimestampMicros => time(TimeUnit::Microsecond),
            Schema::TimestampNanos | Schema::LocalTimestampNanos => time(TimeUnit::Nanosecond),
            Schema::Float => (DataType::Float32, Values::Float(Vec::new())),
            Schema::Double => (DataType::Float64, Values::Double(Vec::new())),
            Schema::String | Schema::Uuid(UuidSchema::String) => text(Spelling::AsTheyAre),
            Schema::Uuid(_) => text(Spelling::Uuid),
            Schema::Bytes | Schema::Fixed(_) => (HEX, text(Spelling::Hex).1),
            Schema::Enum(choice) => {
                let symbols = Arc::new(StringArray::from_iter_values(&choice.symbols));
                (DataType::Utf8, Values::Enum(Vec::new(), symbols))
            }
            Schema::Decimal(decimal) if decimal.scale <= 76 => {
                let data_type = match (decimal.precision.get().min(76) as u8, decimal.scale as i8) {
                    (precision @ ..=38, scale) => DataType::Decimal128(precision, scale),
                    (precision, scale) => DataType::Decimal256(precision, scale),
                };
                (data_type, Values::Decimal(Vec::new(), fixed_size(schema)))
            }
            other => return Self::skipped(other),
        };
        Self::new(data_type, values)
    }

    pub fn record<'n>(names: impl IntoIterator<Item = &'n str>, columns: Vec<Self>) -> Self {
        let fields = names
            .into_iter()
            .zip(&columns)
            .map(|(name, column)| column.field(name));
        Self::new(DataType::Struct(fields.collect()), Values::Record(columns))
    }

    pub fn list(items: Self) -> Self {
        let data_type = DataType::List(items.field("item").into());
        Self::new(data_type, Values::List(Vec::new(), items.into()))
    }

    pub fn map(values: Self) -> Self {
        let entries = Self::record(
            ["key", "value"],
            vec![Self::single(&Schema::String), values],
        );
        let data_type = DataType::Map(entries.field("entries").into(), false);
        Self::new(data_type, Values::List(Vec::new(), entries.into()))
    }

    /// Its union with null, which is the branch at `null_branch`.
    pub fn or_null(mut self, null_branch: usize) -> Self {
        self.null_branch = Some(null_branch);
        self
    }

    /// Numbers of several types are read as the widest, and a mix of numbers and text as text.
    pub fn union(branches: Vec<Self>, schema: &Schema) -> Self {
        let types = branches.iter().map(|branch| &branch.data_type);
        let types = Vec::from_iter(types.filter(|ty| !ty.is_null()));
        let data_type = match &types[..] {
            [] => {
                return Self {
                    data_type: DataType::Null,
                    ..Self::skipped(schema)
                };
            }
            [only] => (*only).clone(),
            _ if types.iter().all(|ty| ty.is_integer()) => DataType::Int64,
            // As float64, a float32 would no longer show that it has lost digits.
            _ if types
                .iter()
                .all(|ty| ty.is_integer() || **ty == DataType::Float32) =>
            {
                DataType::Float32
            }
            _ if types.iter().all(|ty| ty.is_integer() || ty.is_floating()) => DataType::Float64,
            _ if types.iter().any(|ty| ty.is_nested()) => return Self::skipped(schema),
            _ if types.contains(&&HEX) => HEX,
            _ => DataType::Utf8,
        };
        Self::new(data_type, Values::Union(Vec::new(), branches))
    }

    pub fn field(&self, name: &str) -> Field {
        Field::new(name, self.data_type.clone(), true)
    }

    pub fn read(&mut self, datum: &mut Datum) -> Result<(), Fault> {
        if let Some(null) = self.null_branch
            && datum.index(2)? == null
        {
            return self.push_null(datum);
        }
        datum.weigh()?;
        self.nulls.append_non_null();
        match &mut self.values {
            Values::Skipped(schema) => datum.skip(schema, 0)?,
            Values::Bool(values) => values.push(datum.array()? != [0]),
            Values::Long(values) => values.push(datum.long()?),
            Values::Float(values) => values.push(f32::from_le_bytes(datum.array()?)),
            Values::Double(values) => values.push(f64::from_le_bytes(datum.array()?)),
            Values::Decimal(values, size) => values.push(signed(datum.bytes(*size)?)?),
            Values::Text(values, size, spelling) => match (spelling, datum.bytes(*size)?) {
                (Spelling::AsTheyAre, bytes) => values.append_value(bytes),
                (Spelling::Uuid, bytes) if let Ok(id) = uuid::Uuid::from_slice(bytes) => {
                    values.append_value(id.to_string());
                }
                (_, bytes) => values.append_value(hex::encode(bytes)),
            },
            Values::Enum(keys, symbols) => keys.push(datum.index(symbols.len())? as i32),
            Values::List(lengths, items) => lengths.push(datum.each_item(|item| items.read(item))?),
            Values::Record(fields) => fields.iter_mut().try_for_each(|field| field.read(datum))?,
            Values::Union(picks, branches) => {
                let branch = datum.index(branches.len())?;
                picks.push((branch, branches[branch].nulls.len()));
                branches[branch].read(datum)?;
            }
        }
        Ok(())
    }

    fn push_null(&mut self, datum: &mut Datum) -> Result<(), Fault> {
        datum.weigh()?;
        self.nulls.append_null();
        match &mut self.values {
            Values::Skipped(_) => {}
            Values::Bool(values) => values.push(false),
            Values::Long(values) => values.push(0),
            Values::Float(values) => values.push(0.0),
            Values::Double(values) => values.push(0.0),
            Values::Decimal(values, _) => values.push(i256::ZERO),
            Values::Text(values, ..) => values.append_null(),
            Values::Enum(keys, _) => keys.push(0),
            Values::List(lengths, _) => lengths.push(0),
            Values::Record(fields) => fields.iter_mut().try_for_each(|f| f.push_null(datum))?,
            Values::Union(picks, branches) => {
                picks.push((0, branches[0].nulls.len()));
                branches[0].push_null(datum)?;
            }
        }
        Ok(())
    }
}

/// A decimal's digits, which are big-endian in two's complement.
fn signed(bytes: &[u8]) -> Result<i256, Fault> {
    let is_negative = bytes.first().is_some_and(|&first| first >= 0x80);
    let mut wide = [if is_negative { 0xff } else { 0 }; 32];
    let start = wide.len().checked_sub(bytes.len()).ok_or(Fault::Number)?;
    wide[start..].copy_from_slice(bytes);
    Ok(i256::from_be_bytes(wide))
}
