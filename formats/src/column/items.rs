//! Single values of one type, gathered for a column or for its lists.

use std::sync::Arc;

use arrow_array::types::{Float32Type, Float64Type, Int32Type, Int64Type, UInt64Type};
use arrow_array::{
    ArrayRef, ArrowPrimitiveType, BooleanArray, PrimitiveArray, StringArray,
    TimestampMicrosecondArray,
};
use arrow_buffer::{BooleanBuffer, NullBuffer, OffsetBuffer};
use arrow_schema::{DataType, TimeUnit};

use super::convert::{as_bool, as_float, as_integer, as_string, as_time, without_point};
use crate::value::{self, Cell, Misfit, Spelling, number};

pub(super) struct Items {
    pub(super) values: Values,
    pub(super) valid: Vec<bool>,
    /// Whether they are strings, and `123.0` is to be read as `123`.
    pub(super) has_float_ids: bool,
}

pub(super) enum Values {
    Bool(Vec<bool>),
    Int32(Vec<i32>),
    Int64(Vec<i64>),
    UInt64(Vec<u64>),
    Float32(Vec<f32>),
    Float64(Vec<f64>),
    Time(Vec<i64>, Option<Arc<str>>),
    String { offsets: Vec<i32>, bytes: Vec<u8> },
}

impl Items {
    pub(super) fn new(data_type: &DataType) -> Option<Self> {
        let values = match data_type {
            DataType::Boolean => Values::Bool(Vec::new()),
            DataType::Int32 => Values::Int32(Vec::new()),
            DataType::Int64 => Values::Int64(Vec::new()),
            DataType::UInt64 => Values::UInt64(Vec::new()),
            DataType::Float32 => Values::Float32(Vec::new()),
            DataType::Float64 => Values::Float64(Vec::new()),
            DataType::Timestamp(TimeUnit::Microsecond, zone) => {
                Values::Time(Vec::new(), zone.clone())
            }
            DataType::Utf8 => Values::String {
                offsets: vec![0],
                bytes: Vec::new(),
            },
            _ => return None,
        };
        Some(Self {
            values,
            valid: Vec::new(),
            has_float_ids: false,
        })
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.valid.len()
    }

    pub(super) fn bytes(&self) -> usize {
        let (width, text) = match &self.values {
            Values::Bool(_) => (1, 0),
            Values::Int32(_) | Values::Float32(_) => (4, 0),
            Values::String { bytes, .. } => (4, bytes.len()),
            _ => (8, 0),
        };
        self.len() * (width + size_of::<bool>()) + text
    }

    pub(super) fn is_string(&self) -> bool {
        matches!(self.values, Values::String { .. })
    }

    pub(super) fn type_name(&self) -> &'static str {
        match self.values {
            Values::Bool(_) => "bool",
            Values::Int32(_) => "int32",
            Values::Int64(_) => "int64",
            Values::UInt64(_) => "uint64",
            Values::Float32(_) => "float32",
            Values::Float64(_) => "float64",
            Values::Time(..) => "timestamp",
            Values::String { .. } => "string",
        }
    }

    /// Adds a value, or on failure nothing. Strings and plain numbers take a fast path.
    #[inline(always)]
    pub(super) fn push(&mut self, cell: Cell, spelling: &Spelling) -> Result<(), Misfit> {
        let cell = match cell {
            Cell::Text(text) | Cell::Number(text) if spelling.marks_null(text) => Cell::Null,
            _ if self.has_float_ids => without_point(cell)?,
            _ => cell,
        };
        let plain = match cell {
            Cell::Null => {
                self.push_null();
                true
            }
            Cell::Text(text) => self.push_plain(text, spelling.decimals.point_is_decimal()),
            Cell::Number(text) => text != b"NaN" && self.push_plain(text, true),
            _ => false,
        };
        if plain {
            Ok(())
        } else {
            self.push_converted(cell, spelling)
        }
    }

    #[inline(always)]
    fn push_plain(&mut self, text: &[u8], point_is_decimal: bool) -> bool {
        #[inline(always)]
        fn push<T>(values: &mut Vec<T>, value: Option<T>) -> bool {
            value.map(|value| values.push(value)).is_some()
        }
        let integer = || number::plain_integer(text);
        let pushed = match &mut self.values {
            Values::String { offsets, bytes } => {
                bytes.extend_from_slice(text);
                offsets.push(bytes.len() as i32);
                true
            }
            Values::Int32(values) => push(values, integer().and_then(|v| v.try_into().ok())),
            Values::Int64(values) => push(values, integer()),
            Values::UInt64(values) => push(values, integer().and_then(|v| v.try_into().ok())),
            Values::Float32(values) => point_is_decimal && push(values, number::float(text).ok()),
            Values::Float64(values) => point_is_decimal && push(values, number::float(text).ok()),
            Values::Bool(_) | Values::Time(..) => false,
        };
        if pushed {
            self.valid.push(true);
        }
        pushed
    }

    #[inline(never)]
    fn push_converted(&mut self, cell: Cell, spelling: &Spelling) -> Result<(), Misfit> {
        // NaN is a value in a float column. In any other it is how pandas writes null.
        let holds_nan = matches!(self.values, Values::Float32(_) | Values::Float64(_));
        let is_null = match cell {
            Cell::Text(text) | Cell::Number(text) => {
                let text = value::trim(text);
                value::is_null(text) && !(holds_nan && text.eq_ignore_ascii_case("nan"))
            }
            Cell::Float(value) => value.is_nan() && !holds_nan,
            Cell::Binary(_) => return Err(Misfit::NotText),
            _ => false,
        };
        if is_null {
            self.push_null();
            return Ok(());
        }
        match &mut self.values {
            Values::Bool(values) => values.push(as_bool(cell)?),
            Values::Int32(values) => values.push(as_integer(cell, spelling)?),
            Values::Int64(values) => values.push(as_integer(cell, spelling)?),
            Values::UInt64(values) => values.push(as_integer(cell, spelling)?),
            Values::Float32(values) => values.push(as_float(cell, spelling, |v| v as f32)?),
            Values::Float64(values) => values.push(as_float(cell, spelling, |v| v)?),
            Values::Time(values, _) => values.push(as_time(cell, spelling)?),
            Values::String { offsets, bytes } => {
                bytes.extend_from_slice(as_string(cell)?.as_bytes());
                offsets.push(bytes.len() as i32);
            }
        }
        self.valid.push(true);
        Ok(())
    }

    #[inline]
    pub(super) fn push_null(&mut self) {
        match &mut self.values {
            Values::Bool(values) => values.push(false),
            Values::Int32(values) => values.push(0),
            Values::Int64(values) | Values::Time(values, _) => values.push(0),
            Values::UInt64(values) => values.push(0),
            Values::Float32(values) => values.push(0.0),
            Values::Float64(values) => values.push(0.0),
            Values::String { offsets, bytes } => offsets.push(bytes.len() as i32),
        }
        self.valid.push(false);
    }

    pub(super) fn truncate(&mut self, length: usize) {
        match &mut self.values {
            Values::Bool(values) => values.truncate(length),
            Values::Int32(values) => values.truncate(length),
            Values::Int64(values) | Values::Time(values, _) => values.truncate(length),
            Values::UInt64(values) => values.truncate(length),
            Values::Float32(values) => values.truncate(length),
            Values::Float64(values) => values.truncate(length),
            Values::String { offsets, bytes } => {
                offsets.truncate(length + 1);
                bytes.truncate(offsets[length] as usize);
            }
        }
        self.valid.truncate(length);
    }

    pub(super) fn finish(&mut self) -> ArrayRef {
        fn primitive<T: ArrowPrimitiveType>(
            values: &mut Vec<T::Native>,
            nulls: Option<NullBuffer>,
        ) -> ArrayRef {
            Arc::new(PrimitiveArray::<T>::new(take(values).into(), nulls))
        }
        let nulls = take_nulls(&mut self.valid);
        match &mut self.values {
            Values::Bool(values) => Arc::new(BooleanArray::new(take(values).into(), nulls)),
            Values::Int32(values) => primitive::<Int32Type>(values, nulls),
            Values::Int64(values) => primitive::<Int64Type>(values, nulls),
            Values::UInt64(values) => primitive::<UInt64Type>(values, nulls),
            Values::Float32(values) => primitive::<Float32Type>(values, nulls),
            Values::Float64(values) => primitive::<Float64Type>(values, nulls),
            Values::Time(values, zone) => {
                let times = TimestampMicrosecondArray::new(take(values).into(), nulls);
                Arc::new(times.with_timezone_opt(zone.clone()))
            }
            Values::String { offsets, bytes } => Arc::new(StringArray::new(
                take_offsets(offsets),
                take(bytes).into(),
                nulls,
            )),
        }
    }
}

/// Leaves room for a little more than was taken, since the next batch will be much like this one.
fn take<T>(values: &mut Vec<T>) -> Vec<T> {
    std::mem::replace(values, Vec::with_capacity(values.len() + values.len() / 16))
}

pub(super) fn take_offsets(offsets: &mut Vec<i32>) -> OffsetBuffer<i32> {
    let taken = take(offsets);
    offsets.push(0);
    OffsetBuffer::new(taken.into())
}

pub(super) fn take_nulls(valid: &mut Vec<bool>) -> Option<NullBuffer> {
    let nulls = NullBuffer::new(BooleanBuffer::collect_bool(valid.len(), |row| valid[row]));
    valid.clear();
    (nulls.null_count() > 0).then_some(nulls)
}
