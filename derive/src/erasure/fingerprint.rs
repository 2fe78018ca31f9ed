//! Keyed 64-bit hashes of values. Two that collide cost only a needless recomputation.

use arrow_array::cast::AsArray;
use arrow_array::types::{Float64Type, Int32Type, Int64Type, TimestampMicrosecondType, UInt64Type};
use arrow_array::{Array, ArrayRef};
use arrow_schema::DataType;
use headrace_table::{ColumnType, Keys, Result, ValueType};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::patch::plain;

/// Stands for a value that has been amended, so that any other may be what was derived from.
pub(super) const UNKNOWN: u64 = 0;
pub(super) const NULL: u64 = 1;

#[derive(Clone, Copy)]
pub(super) struct Fingerprinter(u64);

impl Fingerprinter {
    pub fn new(keys: &Keys) -> Self {
        let hash = keys.keyed_hash("ghosts", &[]);
        Self(u64::from_le_bytes(std::array::from_fn(|at| hash[at])))
    }

    /// One for each row. It is the same whether a column is narrow or wide, plain or a dictionary.
    pub fn of(self, array: &ArrayRef) -> Result<Vec<u64>> {
        let hash = |bytes: &[u8]| xxh3_64_with_seed(bytes, self.0).max(NULL + 1);
        let number = |bits: Option<u64>| bits.map_or(NULL, |bits| hash(&bits.to_le_bytes()));
        let signed = |value: Option<i64>| number(value.map(|value| value as u64));
        let widened = |ty| plain(array, ColumnType::Single(ty));
        Ok(match array.data_type() {
            DataType::Dictionary(..) => {
                let dictionary = array.as_dictionary::<Int32Type>();
                let values = self.of(dictionary.values())?;
                let keys = dictionary.keys().iter();
                Vec::from_iter(keys.map(|key| key.map_or(NULL, |key| values[key as usize])))
            }
            DataType::List(_) => {
                let lists = array.as_list::<i32>();
                let (items, offsets) = (self.of(lists.values())?, lists.offsets());
                Vec::from_iter((0..lists.len()).map(|row| match lists.is_valid(row) {
                    true => hash(bytemuck::cast_slice(
                        &items[offsets[row] as usize..offsets[row + 1] as usize],
                    )),
                    false => NULL,
                }))
            }
            DataType::Utf8 => {
                let texts = array.as_string::<i32>().iter();
                Vec::from_iter(texts.map(|text| text.map_or(NULL, |text| hash(text.as_bytes()))))
            }
            DataType::Float32 | DataType::Float64 => {
                let bits = |it: f64| if it.is_nan() { f64::NAN } else { it + 0.0 }.to_bits();
                let floats = widened(ValueType::Float64)?;
                let floats = floats.as_primitive::<Float64Type>().iter();
                Vec::from_iter(floats.map(|float| number(float.map(bits))))
            }
            DataType::UInt64 => {
                Vec::from_iter(array.as_primitive::<UInt64Type>().iter().map(number))
            }
            DataType::Timestamp(..) => {
                let times = array.as_primitive::<TimestampMicrosecondType>();
                Vec::from_iter(times.iter().map(signed))
            }
            _ => {
                let integers = widened(ValueType::Int64)?;
                Vec::from_iter(integers.as_primitive::<Int64Type>().iter().map(signed))
            }
        })
    }

    /// As [`of`](Self::of), for each column.
    pub fn of_each<'a>(self, arrays: impl IntoIterator<Item = &'a ArrayRef>) -> Result<Prints> {
        let columns = arrays.into_iter().map(|array| self.of(array));
        Ok(Prints(columns.collect::<Result<_>>()?))
    }
}

/// The fingerprints of some columns.
pub(super) struct Prints(pub Vec<Vec<u64>>);

impl Prints {
    pub fn row(&self, row: usize) -> impl Iterator<Item = u64> {
        self.0.iter().map(move |column| column[row])
    }
}

/// Each row's time, in microseconds.
pub(super) fn micros(times: &ArrayRef) -> Result<Vec<Option<i64>>> {
    let times = plain(times, ColumnType::Single(ValueType::Timestamp))?;
    Ok((times.as_primitive::<TimestampMicrosecondType>().iter()).collect())
}
