//! Turns an Arrow array, plain or dictionary, into the words that entries hold.
//!
//! Integers and times are widened to 64 bits, and floats keep their own bits. A list becomes bytes:
//! for each item 0 if it is null, or else 1 and then its word or its string.

use arrow_array::cast::AsArray;
use arrow_array::types::{
    Float32Type, Float64Type, Int32Type, Int64Type, TimestampMicrosecondType, UInt64Type,
};
use arrow_array::{Array, ArrowPrimitiveType, ListArray};
use arrow_buffer::{Buffer, NullBuffer};
use arrow_schema::{DataType, TimeUnit};
use headrace_table::{ColumnType, ValueType};

use super::entry::{range_of, span_of};
use super::error::{EngineError, Result};
use super::varint;

pub(super) struct Cells {
    pub words: Vec<u64>,
    nulls: Option<NullBuffer>,
    heap: Buffer,
}

impl Cells {
    /// The array must hold `ty`, or a type that widens to it.
    pub fn of(array: &dyn Array, ty: ColumnType) -> Result<Self> {
        let held = type_of(array.data_type());
        if !held.is_some_and(|held| held == ty || held.widens_to(ty)) {
            let held = array.data_type();
            return Err(EngineError::Invalid(format!(
                "a column of {held} was given where {ty} is needed"
            )));
        }
        let mut cells = Self::presence(array);
        if let Some(dictionary) = array.as_any_dictionary_opt() {
            let entries = Self::of(dictionary.values(), ty)?;
            cells.words = match entries.words.is_empty() {
                true => vec![0; array.len()],
                false => (dictionary.normalized_keys().iter())
                    .map(|&key| entries.words[key])
                    .collect(),
            };
            cells.heap = entries.heap;
        } else if let ColumnType::List(item) = ty {
            cells.read_lists(array.as_list(), item)?;
        } else {
            cells.read_values(array, ty.value_type());
        }
        Ok(cells)
    }

    /// Only which rows are null.
    pub fn presence(array: &dyn Array) -> Self {
        Self {
            words: Vec::new(),
            nulls: array.logical_nulls(),
            heap: Buffer::default(),
        }
    }

    fn read_values(&mut self, array: &dyn Array, ty: ValueType) {
        let is_narrow = matches!(array.data_type(), DataType::Int32 | DataType::Float32);
        self.words = match ty {
            ValueType::Bool => array.as_boolean().values().iter().map(u64::from).collect(),
            ValueType::Int64 if !is_narrow => words::<Int64Type>(array, |n| n as u64),
            ValueType::Int32 | ValueType::Int64 => words::<Int32Type>(array, |n| n as u64),
            ValueType::UInt64 => words::<UInt64Type>(array, |n| n),
            ValueType::Timestamp => words::<TimestampMicrosecondType>(array, |n| n as u64),
            ValueType::Float32 => words::<Float32Type>(array, |x| x.to_bits().into()),
            ValueType::Float64 if !is_narrow => words::<Float64Type>(array, f64::to_bits),
            ValueType::Float64 => words::<Float32Type>(array, |x| f64::from(x).to_bits()),
            ValueType::String => {
                let strings = array.as_string::<i32>();
                self.heap = strings.values().clone();
                let ends = strings.value_offsets().windows(2);
                ends.map(|ends| span_of(ends[0] as usize..ends[1] as usize))
                    .collect()
            }
        };
    }

    fn read_lists(&mut self, lists: &ListArray, item: ValueType) -> Result<()> {
        let items = Self::of(lists.values(), ColumnType::Single(item))?;
        let mut heap = Vec::new();
        for ends in lists.value_offsets().windows(2) {
            let start = heap.len();
            for at in ends[0] as usize..ends[1] as usize {
                heap.push(u8::from(!items.is_null(at)));
                match item {
                    _ if items.is_null(at) => {}
                    ValueType::String => varint::push_bytes(&mut heap, items.bytes(at)),
                    _ => varint::push(&mut heap, items.words[at]),
                }
            }
            if u32::try_from(heap.len()).is_err() {
                let reason = "a block's column of lists takes more than 4 GiB; leave it out";
                return Err(EngineError::Invalid(reason.into()));
            }
            self.words.push(span_of(start..heap.len()));
        }
        self.heap = heap.into();
        Ok(())
    }

    #[inline]
    pub fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    /// Of a string or a list.
    #[inline]
    pub fn bytes(&self, row: usize) -> &[u8] {
        &self.heap[range_of(self.words[row])]
    }
}

fn words<T: ArrowPrimitiveType>(array: &dyn Array, word: impl Fn(T::Native) -> u64) -> Vec<u64> {
    let values = array.as_primitive::<T>().values();
    values.iter().copied().map(word).collect()
}

/// The type of column that arrays of this Arrow type hold.
pub(super) fn type_of(arrow: &DataType) -> Option<ColumnType> {
    let single = match arrow {
        DataType::Dictionary(_, entries) => return type_of(entries),
        DataType::List(item) => match type_of(item.data_type())? {
            ColumnType::Single(item) => return Some(ColumnType::List(item)),
            ColumnType::List(_) => return None,
        },
        DataType::Timestamp(TimeUnit::Microsecond, _) => ValueType::Timestamp,
        _ => (ValueType::ALL.into_iter()).find(|ty| ty.to_arrow() == *arrow)?,
    };
    Some(ColumnType::Single(single))
}
