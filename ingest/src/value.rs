//! Single values, for the two things that the join does row by row: keys and outcomes.
//!
//! A value has one form whatever its column's width, so keys still meet after a widening.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{
    Float32Type, Float64Type, Int32Type, Int64Type, TimestampMicrosecondType, UInt64Type,
};
use arrow_array::{
    Array, ArrayRef, BooleanArray, Float32Array, Float64Array, Int32Array, Int64Array, ListArray,
    StringArray, TimestampMicrosecondArray, UInt64Array,
};
use arrow_buffer::OffsetBuffer;
use arrow_schema::{DataType, Field};
use bytes::{Buf, BufMut};
use headrace_table::{ColumnType, ValueType};

use crate::Combine;

#[derive(Clone, Debug, Default, PartialEq, PartialOrd)]
pub(crate) enum Value {
    #[default]
    Null,
    /// Also booleans and timestamps.
    Integer(i128),
    Float(f64),
    Text(String),
    List(Vec<Value>),
}

impl Value {
    /// `array` must have one of the table's types.
    pub fn at(array: &dyn Array, row: usize) -> Self {
        if array.is_null(row) {
            return Self::Null;
        }
        match array.data_type() {
            DataType::Boolean => Self::Integer(array.as_boolean().value(row).into()),
            DataType::Int32 => Self::Integer(array.as_primitive::<Int32Type>().value(row).into()),
            DataType::Int64 => Self::Integer(array.as_primitive::<Int64Type>().value(row).into()),
            DataType::UInt64 => Self::Integer(array.as_primitive::<UInt64Type>().value(row).into()),
            DataType::Timestamp(..) => {
                let times = array.as_primitive::<TimestampMicrosecondType>();
                Self::Integer(times.value(row).into())
            }
            DataType::Float32 => Self::Float(array.as_primitive::<Float32Type>().value(row).into()),
            DataType::Float64 => Self::Float(array.as_primitive::<Float64Type>().value(row)),
            DataType::Utf8 => Self::Text(array.as_string::<i32>().value(row).into()),
            _ => {
                let items = array.as_list::<i32>().value(row);
                Self::List((0..items.len()).map(|i| Self::at(&items, i)).collect())
            }
        }
    }

    /// Keys are hashed in this form, so it can never change.
    pub fn write(&self, out: &mut Vec<u8>) {
        match self {
            Self::Null => out.put_u8(0),
            Self::Integer(value) => {
                out.put_u8(1);
                out.put_i128(*value);
            }
            Self::Float(value) => {
                out.put_u8(2);
                out.put_f64(*value);
            }
            Self::Text(text) => {
                out.put_u8(3);
                out.put_u32(text.len() as u32);
                out.put_slice(text.as_bytes());
            }
            Self::List(items) => {
                out.put_u8(4);
                out.put_u32(items.len() as u32);
                items.iter().for_each(|item| item.write(out));
            }
        }
    }

    /// Reads what this process wrote and has since authenticated.
    pub fn read(input: &mut &[u8]) -> Self {
        match input.get_u8() {
            1 => Self::Integer(input.get_i128()),
            2 => Self::Float(input.get_f64()),
            3 => {
                let length = input.get_u32() as usize;
                Self::Text(String::from_utf8_lossy(&input.copy_to_bytes(length)).into())
            }
            4 => Self::List((0..input.get_u32()).map(|_| Self::read(input)).collect()),
            _ => Self::Null,
        }
    }

    /// Takes in a value that was accepted later. A null says nothing.
    pub fn combine(&mut self, later: Self, rule: Combine) {
        match (rule, &mut *self, later) {
            (_, Self::Null, later) => *self = later,
            (Combine::Sum, Self::Integer(sum), Self::Integer(more)) => *sum += more,
            (Combine::Sum, Self::Float(sum), Self::Float(more)) => *sum += more,
            (Combine::Max, most, later) if later.exceeds(most) => *most = later,
            _ => {}
        }
    }

    /// Every number exceeds NaN, so NaN is the maximum only where there is nothing else.
    pub fn exceeds(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Float(this), Self::Float(other)) if other.is_nan() => !this.is_nan(),
            _ => self > other,
        }
    }

    /// Unlike `==`, it tells the two zeros apart, and finds NaN the same as itself.
    pub fn is_identical(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Float(this), Self::Float(other)) => this.to_bits() == other.to_bits(),
            _ => self == other,
        }
    }

    pub fn heap_bytes(&self) -> usize {
        match self {
            Self::Text(text) => text.len(),
            Self::List(items) => items.iter().map(|i| size_of_val(i) + i.heap_bytes()).sum(),
            _ => 0,
        }
    }

    /// A sum that does not fit its column stops at the column's limit.
    pub fn to_array(values: &[Self], ty: ColumnType) -> ArrayRef {
        let ColumnType::Single(single) = ty else {
            return Self::to_list_array(values, ty.value_type());
        };
        let integers = |low: i128, high: i128| {
            values.iter().map(move |value| match value {
                Self::Integer(value) => Some(*value.clamp(&low, &high)),
                _ => None,
            })
        };
        let longs = || integers(i64::MIN.into(), i64::MAX.into()).map(|v| v.map(|v| v as i64));
        let floats = values.iter().map(|value| match value {
            Self::Float(value) => Some(*value),
            _ => None,
        });
        match single {
            ValueType::Bool => {
                Arc::new(BooleanArray::from_iter(longs().map(|v| v.map(|v| v != 0))))
            }
            ValueType::Int32 => {
                let values = integers(i32::MIN.into(), i32::MAX.into());
                Arc::new(Int32Array::from_iter(values.map(|v| v.map(|v| v as i32))))
            }
            ValueType::Int64 => Arc::new(Int64Array::from_iter(longs())),
            ValueType::UInt64 => {
                let values = integers(0, u64::MAX.into());
                Arc::new(UInt64Array::from_iter(values.map(|v| v.map(|v| v as u64))))
            }
            ValueType::Timestamp => {
                Arc::new(TimestampMicrosecondArray::from_iter(longs()).with_timezone("UTC"))
            }
            ValueType::Float32 => {
                Arc::new(Float32Array::from_iter(floats.map(|v| v.map(|v| v as f32))))
            }
            ValueType::Float64 => Arc::new(Float64Array::from_iter(floats)),
            ValueType::String => Arc::new(StringArray::from_iter(values.iter().map(|v| match v {
                Self::Text(text) => Some(text),
                _ => None,
            }))),
        }
    }

    fn to_list_array(values: &[Self], item: ValueType) -> ArrayRef {
        let lists = values.iter().map(|value| match value {
            Self::List(items) => items.as_slice(),
            _ => &[],
        });
        let items: Vec<Self> = lists.clone().flatten().cloned().collect();
        Arc::new(ListArray::new(
            Arc::new(Field::new_list_field(item.to_arrow(), true)),
            OffsetBuffer::from_lengths(lists.map(<[Self]>::len)),
            Self::to_array(&items, ColumnType::Single(item)),
            Some(values.iter().map(|value| *value != Self::Null).collect()),
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::Value::{Float, Integer, List, Null, Text};
    use super::*;

    #[test]
    fn every_type_goes_through_bytes_and_arrays() {
        for single in ValueType::ALL {
            let one = match single {
                ValueType::Float32 | ValueType::Float64 => Float(-0.5),
                ValueType::String => Text("é".into()),
                _ => Integer(1),
            };
            let list = List(vec![one.clone(), Null]);
            for (ty, value) in [
                (ColumnType::Single(single), one),
                (ColumnType::List(single), list),
            ] {
                let array = Value::to_array(&[Null, value.clone()], ty);
                assert_eq!(array.data_type(), &ty.to_arrow());
                assert_eq!(Value::at(&array, 0), Null);
                let mut bytes = Vec::new();
                Value::at(&array, 1).write(&mut bytes);
                assert_eq!(Value::read(&mut bytes.as_slice()), value);
            }
        }
    }

    #[test]
    fn rules_pass_over_nulls() {
        for (rule, expected) in [(Combine::First, 2), (Combine::Max, 5), (Combine::Sum, 6)] {
            let mut value = Null;
            for later in [Null, Integer(2), Null, Integer(5), Integer(-1)] {
                value.combine(later, rule);
            }
            assert_eq!(value, Integer(expected));
        }
    }

    #[test]
    fn a_sum_never_wraps() {
        let array = Value::to_array(&[Integer(1 << 40)], ColumnType::Single(ValueType::Int32));
        assert_eq!(Value::at(&array, 0), Integer(i32::MAX.into()));
    }
}
