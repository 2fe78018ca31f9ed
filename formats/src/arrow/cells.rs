//! Reads the values of an Arrow array as cells, so that they follow the same rules as text.

use arrow_array::cast::AsArray;
use arrow_array::types::{Float64Type, Int64Type, UInt64Type};
use arrow_array::{
    Array, ArrayRef, BinaryArray, BooleanArray, Float64Array, Int64Array, RecordBatch, StringArray,
    UInt64Array,
};
use arrow_cast::cast;
use arrow_schema::{ArrowError, DataType, Field, TimeUnit};

use crate::Rejected;
use crate::value::{Cell, EXACT_FLOAT16, EXACT_FLOAT32, EXACT_FLOAT64, json_string};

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

pub(crate) enum Cells {
    Null,
    Bool(BooleanArray),
    Signed(Int64Array),
    Unsigned(UInt64Array),
    /// With the size from which their own width loses digits.
    Float(Float64Array, f64),
    Decimal(StringArray),
    /// Counts of a unit, the nanoseconds in that unit, and whether they make times or dates.
    Time(Int64Array, i64, fn(i64) -> Cell<'static>),
    Text(StringArray),
    Binary(BinaryArray),
}

impl Cells {
    pub(crate) fn of(array: &ArrayRef) -> Result<Self, ArrowError> {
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
                    let wide = to(DataType::Float64)?.as_primitive::<Float64Type>().clone();
                    Self::Float(wide, exact_below(array.data_type()))
                }
                Family::Decimal => Self::Decimal(to(DataType::Utf8)?.as_string().clone()),
                Family::Time => match array.data_type() {
                    time @ DataType::Timestamp(..) => {
                        Self::Time(signed()?, nanos_per_unit(time), Cell::Time)
                    }
                    date => Self::Time(signed()?, nanos_per_unit(date), Cell::Date),
                },
                Family::Text => Self::Text(to(DataType::Utf8)?.as_string().clone()),
                Family::Binary => Self::Binary(to(DataType::Binary)?.as_binary().clone()),
            },
        )
    }

    /// The value in `row`. For a time past what a column holds, it is an error with the time's JSON.
    #[inline]
    pub(crate) fn get(&self, row: usize) -> Result<Cell<'_>, String> {
        let cell = match self {
            Self::Null => None,
            Self::Bool(array) => array.is_valid(row).then(|| Cell::Bool(array.value(row))),
            Self::Signed(array) => array
                .is_valid(row)
                .then(|| Cell::Int(array.value(row).into())),
            Self::Unsigned(array) => array
                .is_valid(row)
                .then(|| Cell::Int(array.value(row).into())),
            Self::Float(array, exact_below) => array
                .is_valid(row)
                .then(|| Cell::from_float(array.value(row), *exact_below)),
            Self::Decimal(array) => array
                .is_valid(row)
                .then(|| Cell::Number(array.value(row).as_bytes())),
            Self::Text(array) => array
                .is_valid(row)
                .then(|| Cell::Text(array.value(row).as_bytes())),
            Self::Binary(array) => array
                .is_valid(row)
                .then(|| Cell::from_bytes(array.value(row))),
            Self::Time(array, unit, cell) if array.is_valid(row) => {
                let nanos = i128::from(array.value(row)) * i128::from(*unit);
                let micros = nanos.div_euclid(1_000).try_into();
                Some(cell(
                    micros.map_err(|_| format!("{{\"unix_ns\":{nanos}}}"))?,
                ))
            }
            Self::Time(..) => None,
        };
        Ok(cell.unwrap_or(Cell::Null))
    }
}

fn exact_below(float: &DataType) -> f64 {
    match float {
        DataType::Float16 => EXACT_FLOAT16,
        DataType::Float32 => EXACT_FLOAT32,
        _ => EXACT_FLOAT64,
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

/// A row of flat arrays as a JSON object that gives their columns the same values, or fails there too.
pub(super) fn row_as_json<'a>(
    columns: impl Iterator<Item = (&'a Field, &'a ArrayRef)>,
    row: usize,
) -> Vec<u8> {
    let members = columns.map(|(field, array)| {
        let values = |array: ArrayRef| match Cells::of(&array) {
            Ok(cells) => {
                let json = |item| {
                    cells
                        .get(item)
                        .map_or_else(|json| json, |cell| cell.json(Some(field.data_type())))
                };
                Vec::from_iter((0..array.len()).map(json)).join(",")
            }
            Err(error) => format!("{{\"error\":{}}}", json_string(&error.to_string())),
        };
        let value = match array.as_list_opt::<i32>() {
            Some(lists) if lists.is_null(row) => "null".into(),
            Some(lists) => format!("[{}]", values(lists.value(row))),
            None => values(array.slice(row, 1)),
        };
        format!("{}:{value}", json_string(field.name()))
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
        let fields = batch.schema_ref().fields().iter().map(AsRef::as_ref);
        Self {
            row: row as u64,
            line: row as u64 + 1,
            column,
            reason,
            raw: row_as_json(fields.zip(batch.columns()), row),
        }
    }
}
