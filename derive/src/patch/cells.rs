//! Values as bytes, so that rows of any types can be compared, sorted and spilled alike.
//!
//! A cell is 0 for null, or 1 and the value: a number's bytes, a string's length and bytes, or a
//! list's length and its items' cells. Equal cells are equal values, bit for bit.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{
    Float32Type, Float64Type, Int32Type, Int64Type, TimestampMicrosecondType, UInt64Type,
};
use arrow_array::{
    Array, ArrayRef, ArrowPrimitiveType, BooleanArray, ListArray, PrimitiveArray, StringArray,
};
use arrow_buffer::{
    BooleanBuffer, Buffer, MutableBuffer, NullBuffer, NullBufferBuilder, OffsetBuffer,
};
use arrow_cast::{CastOptions, cast_with_options};
use arrow_schema::Field;
use headrace_table::{ColumnType, Result, Timestamp, ValueType};

use super::invalid;
use super::tape::{take, take_sized};

/// `array` as exactly `ty`, with no dictionary. A value that does not fit is an error.
pub(crate) fn plain(array: &ArrayRef, ty: ColumnType) -> Result<ArrayRef> {
    let strictly = CastOptions {
        safe: false,
        ..CastOptions::default()
    };
    cast_with_options(array, &ty.to_arrow(), &strictly).map_err(|_| {
        invalid(format!(
            "a column no longer fits {ty}; if it was widened meanwhile, run the command again"
        ))
    })
}

/// The cells of a column.
pub(crate) struct Cells {
    nulls: Option<NullBuffer>,
    values: Values,
}

enum Values {
    Bools(BooleanBuffer),
    Numbers { bytes: Buffer, width: usize },
    Strings(StringArray),
    Lists(OffsetBuffer<i32>, Box<Cells>),
}

impl Cells {
    pub fn of(array: &ArrayRef, ty: ColumnType) -> Result<Self> {
        Ok(Self::of_plain(&plain(array, ty)?))
    }

    /// As [`of`](Self::of), but floats that SQL takes as equal have the same cell.
    pub fn of_key(array: &ArrayRef, ty: ColumnType) -> Result<Self> {
        if !matches!(ty.value_type(), ValueType::Float32 | ValueType::Float64) || ty.is_list() {
            return Self::of(array, ty);
        }
        let floats = plain(array, ColumnType::Single(ValueType::Float64))?;
        let canonical = |value: f64| {
            if value.is_nan() {
                f64::NAN
            } else {
                value + 0.0
            }
        };
        let floats = floats.as_primitive::<Float64Type>();
        Self::of(
            &(Arc::new(floats.unary::<_, Float64Type>(canonical)) as _),
            ty,
        )
    }

    pub(super) fn of_plain(array: &ArrayRef) -> Self {
        let values = if let Some(bools) = array.as_boolean_opt() {
            Values::Bools(bools.values().clone())
        } else if let Some(strings) = array.as_string_opt::<i32>() {
            Values::Strings(strings.clone())
        } else if let Some(lists) = array.as_list_opt::<i32>() {
            let items = Self::of_plain(lists.values());
            Values::Lists(lists.offsets().clone(), items.into())
        } else {
            let width = (array.data_type().primitive_width()).expect("all other types are numbers");
            let data = array.to_data();
            let bytes = data.buffers()[0].slice(data.offset() * width);
            Values::Numbers { bytes, width }
        };
        Self {
            nulls: array.nulls().cloned(),
            values,
        }
    }

    pub fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    /// Appends the cell of `row`.
    pub fn write(&self, row: usize, out: &mut Vec<u8>) {
        if self.is_null(row) {
            return out.push(0);
        }
        out.push(1);
        match &self.values {
            Values::Bools(bits) => out.push(bits.value(row).into()),
            Values::Numbers { bytes, width } => {
                out.extend_from_slice(&bytes[row * width..][..*width]);
            }
            Values::Strings(strings) => {
                let text = strings.value(row);
                out.extend((text.len() as u32).to_le_bytes());
                out.extend_from_slice(text.as_bytes());
            }
            Values::Lists(offsets, items) => {
                let range = offsets[row] as usize..offsets[row + 1] as usize;
                out.extend((range.len() as u32).to_le_bytes());
                range.for_each(|item| items.write(item, out));
            }
        }
    }
}

/// Takes the cell of a single value, and gives it as a person would write it.
pub(crate) fn describe_cell(cell: &mut &[u8], ty: ValueType) -> String {
    if take(cell) == [0] {
        return "null".into();
    }
    match ty {
        ValueType::Bool => (take(cell) == [1]).to_string(),
        ValueType::Int32 => i32::from_ne_bytes(take(cell)).to_string(),
        ValueType::Int64 => i64::from_ne_bytes(take(cell)).to_string(),
        ValueType::UInt64 => u64::from_ne_bytes(take(cell)).to_string(),
        ValueType::Float32 => f32::from_ne_bytes(take(cell)).to_string(),
        ValueType::Float64 => f64::from_ne_bytes(take(cell)).to_string(),
        ValueType::Timestamp => Timestamp(i64::from_ne_bytes(take(cell))).to_string(),
        ValueType::String => format!("{:.200?}", String::from_utf8_lossy(take_sized(cell))),
    }
}

/// Turns cells back into an array.
pub(super) struct CellBuilder {
    ty: ValueType,
    /// For a list column, the lists.
    lists: Option<Runs>,
    /// The single values, or the lists' items, as runs of `bytes`.
    values: Runs,
    bytes: MutableBuffer,
}

/// Where each value ends, and whether it is null.
struct Runs {
    ends: Vec<usize>,
    nulls: NullBufferBuilder,
}

impl CellBuilder {
    pub fn new(ty: ColumnType) -> Self {
        Self {
            ty: ty.value_type(),
            lists: ty.is_list().then(Runs::new),
            values: Runs::new(),
            bytes: MutableBuffer::new(0),
        }
    }

    pub fn push(&mut self, mut cell: &[u8]) {
        let Some(lists) = &mut self.lists else {
            return self.push_value(&mut cell);
        };
        let is_valid = take(&mut cell) == [1];
        let items = match is_valid {
            true => u32::from_le_bytes(take(&mut cell)) as usize,
            false => 0,
        };
        lists.nulls.append(is_valid);
        lists.ends.push(self.values.nulls.len() + items);
        (0..items).for_each(|_| self.push_value(&mut cell));
    }

    fn push_value(&mut self, cell: &mut &[u8]) {
        let is_valid = take(cell) == [1];
        self.values.nulls.append(is_valid);
        match (self.ty, is_valid) {
            (ValueType::String, true) => self.bytes.extend_from_slice(take_sized(cell)),
            (ValueType::String, false) => {}
            (ValueType::Bool, _) => self.push_number::<1>(cell, is_valid),
            (ValueType::Int32 | ValueType::Float32, _) => self.push_number::<4>(cell, is_valid),
            _ => self.push_number::<8>(cell, is_valid),
        }
        if self.ty == ValueType::String {
            self.values.ends.push(self.bytes.len());
        }
    }

    fn push_number<const WIDTH: usize>(&mut self, cell: &mut &[u8], is_valid: bool) {
        let bytes = if is_valid { take(cell) } else { [0; WIDTH] };
        self.bytes.extend_from_slice(&bytes);
    }

    pub fn finish(mut self) -> Result<ArrayRef> {
        let (ty, bytes) = (self.ty, Buffer::from(self.bytes));
        let nulls = self.values.nulls.finish();
        let values: ArrayRef = match ty {
            ValueType::Bool => {
                let bits = bytes.iter().map(|&byte| byte == 1).collect();
                Arc::new(BooleanArray::new(bits, nulls))
            }
            ValueType::String => {
                let strings = StringArray::try_new(self.values.offsets()?, bytes, nulls);
                Arc::new(strings.map_err(invalid)?)
            }
            ValueType::Int32 => numbers::<Int32Type>(ty, bytes, nulls),
            ValueType::Int64 => numbers::<Int64Type>(ty, bytes, nulls),
            ValueType::UInt64 => numbers::<UInt64Type>(ty, bytes, nulls),
            ValueType::Float32 => numbers::<Float32Type>(ty, bytes, nulls),
            ValueType::Float64 => numbers::<Float64Type>(ty, bytes, nulls),
            ValueType::Timestamp => numbers::<TimestampMicrosecondType>(ty, bytes, nulls),
        };
        let Some(mut lists) = self.lists else {
            return Ok(values);
        };
        let field = Arc::new(Field::new_list_field(ty.to_arrow(), true));
        let lists = ListArray::try_new(field, lists.offsets()?, values, lists.nulls.finish());
        Ok(Arc::new(lists.map_err(invalid)?))
    }
}

impl Runs {
    fn new() -> Self {
        Self {
            ends: vec![0],
            nulls: NullBufferBuilder::new(0),
        }
    }

    fn offsets(&self) -> Result<OffsetBuffer<i32>> {
        let ends: Result<Vec<_>, _> = self.ends.iter().map(|&end| i32::try_from(end)).collect();
        let ends = ends.map_err(|_| invalid("the new values of one block take over 2 GiB"))?;
        Ok(OffsetBuffer::new(ends.into()))
    }
}

fn numbers<T: ArrowPrimitiveType>(
    ty: ValueType,
    bytes: Buffer,
    nulls: Option<NullBuffer>,
) -> ArrayRef {
    Arc::new(PrimitiveArray::<T>::new(bytes.into(), nulls).with_data_type(ty.to_arrow()))
}
