//! Builds one column of a batch from cells. Unlike Arrow's builders it can take rows back, so a
//! row is written as it is parsed and undone if a later cell is bad.

use std::sync::Arc;

use arrow_array::types::{Float32Type, Float64Type, Int32Type, Int64Type, UInt64Type};
use arrow_array::{
    ArrayRef, ArrowPrimitiveType, BooleanArray, ListArray, PrimitiveArray, StringArray,
    TimestampMicrosecondArray,
};
use arrow_buffer::{BooleanBuffer, NullBuffer, OffsetBuffer};
use arrow_schema::{DataType, Field, FieldRef, TimeUnit};

use super::value::number::{self, Exact};
use super::value::{self, Cell, Misfit, Spelling, list, time};
use super::{DecodeError, MAX_LIST_ITEMS};

pub(super) struct Column {
    /// The values, or for a list column the items of all its lists.
    pub(super) items: Items,
    lists: Option<Lists>,
}

struct Lists {
    item: FieldRef,
    /// Starts with 0. Items past the last offset belong to the list being written.
    offsets: Vec<i32>,
    valid: Vec<bool>,
}

impl Column {
    pub(super) fn new(field: &Field) -> Result<Self, DecodeError> {
        let (item_type, lists) = match field.data_type() {
            DataType::List(item) => {
                let lists = Lists {
                    item: item.clone(),
                    offsets: vec![0],
                    valid: Vec::new(),
                };
                (item.data_type(), Some(lists))
            }
            other => (other, None),
        };
        let items = Items::new(item_type).ok_or_else(|| DecodeError::Column {
            column: field.name().clone(),
            reason: format!("this version has no column type {item_type}; upgrade Headrace"),
        })?;
        Ok(Self { items, lists })
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.lists
            .as_ref()
            .map_or(self.items.len(), |lists| lists.valid.len())
    }

    #[inline]
    pub(super) fn is_list(&self) -> bool {
        self.lists.is_some()
    }

    /// The column's type, as the config writes it.
    pub(super) fn type_name(&self) -> String {
        let item = self.items.type_name();
        if self.is_list() {
            format!("list<{item}>")
        } else {
            item.into()
        }
    }

    /// Adds a row. For a list column, text is a list written in a cell and a number is a list of one.
    #[inline(always)]
    pub(super) fn push(&mut self, cell: Cell, spelling: &Spelling) -> Result<(), Misfit> {
        if self.is_list() {
            self.push_list(cell, spelling)
        } else {
            self.items.push(cell, spelling)
        }
    }

    fn push_list(&mut self, cell: Cell, spelling: &Spelling) -> Result<(), Misfit> {
        let of_strings = self.items.is_string();
        let valid = match cell {
            Cell::Null | Cell::Number(b"NaN") => false,
            Cell::Text(text) if !of_strings && value::is_null(value::trim(text)) => false,
            Cell::Text(text) => {
                let separator = spelling.list_separator.as_deref();
                list::split(text, separator, of_strings, |item| {
                    self.push_item(item, spelling)
                })?;
                true
            }
            _ => self.push_item(cell, spelling).map(|()| true)?,
        };
        self.end_list(valid);
        Ok(())
    }

    /// How many items the list being written has.
    #[inline]
    pub(super) fn open_items(&self) -> usize {
        let closed = self.lists.as_ref().and_then(|lists| lists.offsets.last());
        self.items.len() - closed.map_or(0, |&offset| offset as usize)
    }

    /// Adds an item to the list being written.
    #[inline]
    pub(super) fn push_item(&mut self, cell: Cell, spelling: &Spelling) -> Result<(), Misfit> {
        if self.open_items() == MAX_LIST_ITEMS {
            return Err(Misfit::TooManyItems);
        }
        self.items.push(cell, spelling)
    }

    #[inline]
    pub(super) fn end_list(&mut self, valid: bool) {
        if let Some(lists) = &mut self.lists {
            lists.offsets.push(self.items.len() as i32);
            lists.valid.push(valid);
        }
    }

    #[inline]
    pub(super) fn push_null(&mut self) {
        if self.is_list() {
            self.end_list(false)
        } else {
            self.items.push_null()
        }
    }

    /// Takes back all but the first `rows` rows, and any list being written.
    pub(super) fn truncate(&mut self, rows: usize) {
        let mut items = rows;
        if let Some(lists) = &mut self.lists {
            lists.offsets.truncate(rows + 1);
            lists.valid.truncate(rows);
            items = lists.offsets[rows] as usize;
        }
        self.items.truncate(items);
    }

    /// Hands over the rows so far, and starts afresh.
    pub(super) fn finish(&mut self) -> ArrayRef {
        let items = self.items.finish();
        let Some(lists) = &mut self.lists else {
            return items;
        };
        let offsets = take_offsets(&mut lists.offsets);
        Arc::new(ListArray::new(
            lists.item.clone(),
            offsets,
            items,
            take_nulls(&mut lists.valid),
        ))
    }
}

/// Single values of one type.
pub(super) struct Items {
    values: Values,
    valid: Vec<bool>,
}

enum Values {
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
    fn new(data_type: &DataType) -> Option<Self> {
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
        })
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.valid.len()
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

    /// Adds a value, or on failure nothing. Strings and plain numbers take the short way.
    #[inline(always)]
    pub(super) fn push(&mut self, cell: Cell, spelling: &Spelling) -> Result<(), Misfit> {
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
                // A float is refused: 123.0 is most likely an id that has already been altered.
                let (Cell::Bool(_) | Cell::Int(_)) = cell else {
                    return Err(Misfit::WrongKind);
                };
                bytes.extend_from_slice(cell.show().as_bytes());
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

    fn truncate(&mut self, length: usize) {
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

fn take_offsets(offsets: &mut Vec<i32>) -> OffsetBuffer<i32> {
    let taken = take(offsets);
    offsets.push(0);
    OffsetBuffer::new(taken.into())
}

fn take_nulls(valid: &mut Vec<bool>) -> Option<NullBuffer> {
    let nulls = NullBuffer::new(BooleanBuffer::collect_bool(valid.len(), |row| valid[row]));
    valid.clear();
    (nulls.null_count() > 0).then_some(nulls)
}

fn as_bool(cell: Cell) -> Result<bool, Misfit> {
    match cell {
        Cell::Bool(value) => Ok(value),
        Cell::Int(0) | Cell::Float(0.0) => Ok(false),
        Cell::Int(1) | Cell::Float(1.0) => Ok(true),
        Cell::Text(text) | Cell::Number(text) => value::truth(value::trim(text)),
        _ => Err(Misfit::NotABool),
    }
}

fn as_integer<T: TryFrom<i128>>(cell: Cell, spelling: &Spelling) -> Result<T, Misfit> {
    let value = match cell {
        Cell::Bool(value) => value.into(),
        Cell::Int(value) => value,
        Cell::Float(value) => number::integer_from_float(value)?,
        Cell::Number(text) => number::integer(value::trim(text))?,
        Cell::Text(text) => {
            number::integer(&number::canonical(value::trim(text), spelling.decimals)?)?
        }
        Cell::Null | Cell::Time(_) => return Err(Misfit::WrongKind),
    };
    value.try_into().map_err(|_| Misfit::OutOfRange)
}

fn as_float<F>(cell: Cell, spelling: &Spelling, narrow: fn(f64) -> F) -> Result<F, Misfit>
where
    F: fast_float2::FastFloat + Into<f64>,
{
    let wide = match cell {
        Cell::Bool(value) => u8::from(value).into(),
        Cell::Int(value) => value as f64,
        Cell::Float(value) => value,
        Cell::Number(text) => return number::float(text),
        Cell::Text(text) => {
            let text = number::canonical(value::trim(text), spelling.decimals)?;
            return number::float(text.as_bytes());
        }
        Cell::Null | Cell::Time(_) => return Err(Misfit::WrongKind),
    };
    let value = narrow(wide);
    if wide.is_finite() && value.into().is_infinite() {
        Err(Misfit::OutOfRange)
    } else {
        Ok(value)
    }
}

fn as_time(cell: Cell, spelling: &Spelling) -> Result<i64, Misfit> {
    match cell {
        Cell::Time(micros) => Ok(micros),
        Cell::Int(digits) => time::from_number(
            Exact {
                digits,
                exponent: 0,
            },
            spelling,
        ),
        Cell::Float(value) => time::parse(&value.to_string(), spelling),
        Cell::Text(text) | Cell::Number(text) => time::parse(value::trim(text), spelling),
        Cell::Null | Cell::Bool(_) => Err(Misfit::NotATime),
    }
}
