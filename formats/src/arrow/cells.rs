//! Reads the values of an Arrow array as cells, so that they follow the same rules as text.

use arrow_array::cast::AsArray;
use arrow_array::types::{Float64Type, Int64Type, UInt64Type};
use arrow_array::{
    Array, ArrayRef, BinaryArray, BooleanArray, Float64Array, Int64Array, RecordBatch, StringArray,
    UInt64Array,
};
use arrow_cast::cast;
use arrow_schema::{ArrowError, DataType, TimeUnit};

use crate::Rejected;
use crate::value::{Cell, Misfit};

/// The families of Arrow types that a column can take values from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Family {
    Null,
    Bool,
    Signed,
    Unsigned,
    Float,
    Decimal,
    Time,
    Text,
    Binary,
}

impl Family {
    pub(crate) fn of(data_type: &DataType) -> Option<Self> {
        use DataType::*;
        Some(match data_type {
            Null => Self::Null,
            Boolean => Self::Bool,
            Int8 | Int16 | Int32 | Int64 | UInt8 | UInt16 | UInt32 => Self::Signed,
            UInt64 => Self::Unsigned,
            Float16 | Float32 | Float64 => Self::Float,
            Decimal32(..) | Decimal64(..) | Decimal128(..) | Decimal256(..) => Self::Decimal,
            Timestamp(..) | Date32 | Date64 => Self::Time,
            Utf8 | LargeUtf8 | Utf8View => Self::Text,
            Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => Self::Binary,
            Dictionary(_, values) => return Self::of(values),
            _ => return None,
        })
    }
}

pub(super) enum Cells {
    Null,
    Bool(BooleanArray),
    Signed(Int64Array),
    Unsigned(UInt64Array),
    Float(Float64Array),
    Decimal(StringArray),
    /// Counts of a unit, and the nanoseconds in that unit.
    Time(Int64Array, i64),
    Text(StringArray),
    Binary(BinaryArray),
}

impl Cells {
    pub(super) fn of(array: &ArrayRef) -> Result<Self, ArrowError> {
        if let Some(dictionary) = array.as_any_dictionary_opt() {
            // As fixed-size values, even the null rows would take their whole width.
            if let DataType::FixedSizeBinary(_) = dictionary.values().data_type() {
                let values = cast(dictionary.values(), &DataType::Binary)?;
                return Self::of(&dictionary.with_values(values));
            }
            return Self::of(&cast(array, dictionary.values().data_type())?);
        }
        let unsupported =
            || ArrowError::CastError(format!("no column holds {}", array.data_type()));
        let to = |data_type| cast(array, &data_type);
        let signed = || to(DataType::Int64).map(|array| array.as_primitive::<Int64Type>().clone());
        Ok(
            match Family::of(array.data_type()).ok_or_else(unsupported)? {
                Family::Null => Self::Null,
                Family::Bool => Self::Bool(array.as_boolean().clone()),
                Family::Signed => Self::Signed(signed()?),
                Family::Unsigned => Self::Unsigned(array.as_primitive::<UInt64Type>().clone()),
                Family::Float => {
                    Self::Float(to(DataType::Float64)?.as_primitive::<Float64Type>().clone())
                }
                Family::Decimal => Self::Decimal(to(DataType::Utf8)?.as_string().clone()),
                Family::Time => Self::Time(signed()?, nanos_per_unit(array.data_type())),
                Family::Text => Self::Text(to(DataType::Utf8)?.as_string().clone()),
                Family::Binary => Self::Binary(to(DataType::Binary)?.as_binary().clone()),
            },
        )
    }

    /// The value in `row`. One that no column can hold comes with its reason and its JSON.
    #[inline]
    pub(super) fn get(&self, row: usize) -> Result<Cell<'_>, (Misfit, String)> {
        let cell = match self {
            Self::Null => None,
            Self::Bool(array) => array.is_valid(row).then(|| Cell::Bool(array.value(row))),
            Self::Signed(array) => array
                .is_valid(row)
                .then(|| Cell::Int(array.value(row).into())),
            Self::Unsigned(array) => array
                .is_valid(row)
                .then(|| Cell::Int(array.value(row).into())),
            Self::Float(array) => array.is_valid(row).then(|| Cell::Float(array.value(row))),
            Self::Decimal(array) => array
                .is_valid(row)
                .then(|| Cell::Number(array.value(row).as_bytes())),
            Self::Text(array) => array
                .is_valid(row)
                .then(|| Cell::Text(array.value(row).as_bytes())),
            Self::Time(array, unit) if array.is_valid(row) => {
                let nanos = i128::from(array.value(row)) * i128::from(*unit);
                let micros = nanos.div_euclid(1_000).try_into();
                Some(Cell::Time(micros.map_err(|_| {
                    (Misfit::NotATime, format!("{{\"unix_ns\":{nanos}}}"))
                })?))
            }
            Self::Binary(array) if array.is_valid(row) => {
                let bytes = array.value(row);
                if simdutf8::basic::from_utf8(bytes).is_err() {
                    return Err((
                        Misfit::NotText,
                        format!("{{\"hex\":\"{}\"}}", hex::encode(bytes)),
                    ));
                }
                Some(Cell::Text(bytes))
            }
            Self::Time(..) | Self::Binary(_) => None,
        };
        Ok(cell.unwrap_or(Cell::Null))
    }

    fn json(&self, row: usize) -> String {
        match self.get(row) {
            Ok(Cell::Float(f64::INFINITY)) => "Infinity".into(),
            Ok(Cell::Float(f64::NEG_INFINITY)) => "-Infinity".into(),
            Ok(Cell::Number(text)) => String::from_utf8_lossy(text).into(),
            Ok(Cell::Text(text)) => json_string(&String::from_utf8_lossy(text)),
            Ok(Cell::Time(micros)) => match jiff::Timestamp::from_microsecond(micros) {
                Ok(time) => format!("\"{time}\""),
                Err(_) => format!("{{\"unix_us\":{micros}}}"),
            },
            Ok(cell) => cell.show(),
            Err((_, json)) => json,
        }
    }
}

fn nanos_per_unit(data_type: &DataType) -> i64 {
    match data_type {
        DataType::Date32 => 86_400_000_000_000,
        DataType::Timestamp(TimeUnit::Second, _) => 1_000_000_000,
        DataType::Timestamp(TimeUnit::Microsecond, _) => 1_000,
        DataType::Timestamp(TimeUnit::Nanosecond, _) => 1,
        _ => 1_000_000,
    }
}

fn json_string(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// A row of flat columns as a JSON object that decodes to the same values, or fails the same way.
pub(super) fn row_as_json<'a>(
    columns: impl Iterator<Item = (&'a str, &'a ArrayRef)>,
    row: usize,
) -> Vec<u8> {
    let values = |array: ArrayRef| match Cells::of(&array) {
        Ok(cells) => (0..array.len())
            .map(|item| cells.json(item))
            .collect::<Vec<_>>()
            .join(","),
        Err(error) => format!("{{\"error\":{}}}", json_string(&error.to_string())),
    };
    let members = columns.map(|(name, array)| {
        let value = match array.as_list_opt::<i32>() {
            Some(lists) if lists.is_null(row) => "null".into(),
            Some(lists) => format!("[{}]", values(lists.value(row))),
            None => values(array.slice(row, 1)),
        };
        format!("{}:{value}", json_string(name))
    });
    format!("{{{}}}", members.collect::<Vec<_>>().join(",")).into_bytes()
}

impl Rejected {
    /// Rejects a row of a decoded batch, for a reason of the caller's.
    pub fn from_batch(
        batch: &RecordBatch,
        row: usize,
        column: Option<String>,
        reason: String,
    ) -> Self {
        let names = batch
            .schema_ref()
            .fields()
            .iter()
            .map(|field| field.name().as_str());
        Self {
            row: row as u64,
            line: row as u64 + 1,
            column,
            reason,
            raw: row_as_json(names.zip(batch.columns()), row),
        }
    }
}
