//! Tallies the rows of an Arrow column.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::types::{
    Float32Type, Float64Type, Int32Type, Int64Type, TimestampMicrosecondType, UInt64Type,
};
use arrow_array::{Array, ArrowPrimitiveType};
use arrow_schema::DataType;
use headrace_table::ValueType;

use crate::tally::{Sizes, SortKey, Tally};

/// The order of values is judged from about this many, evenly spaced, so that a counter whose
/// neighbours are shuffled still rises.
const ORDER_POINTS: usize = 16;

/// One tally for each of `pieces`, which are ranges of the column's rows.
pub fn count(column: &dyn Array, ty: ValueType, pieces: &[Range<usize>]) -> Vec<Tally> {
    let list = column.as_list_opt::<i32>();
    let items = list.map_or(column, |list| list.values().as_ref());
    let (keys, null_items) = (sort_keys(items), items.logical_nulls());
    let value = |item: usize| {
        let key = *keys.get(item)?;
        let number = key.number(ty);
        let is_null = null_items.as_ref().is_some_and(|nulls| nulls.is_null(item));
        (!is_null && !number.is_nan()).then_some((key, number))
    };
    let tally = |rows: &Range<usize>| {
        let mut counter = Counter::new(rows.len());
        for row in rows.clone() {
            let Some(list) = list else {
                let value = value(row);
                counter.add_row(value.is_none());
                value.into_iter().for_each(|value| counter.add_value(value));
                continue;
            };
            counter.add_row(list.is_null(row));
            if list.is_valid(row) {
                let offsets = list.value_offsets();
                let items = offsets[row] as usize..offsets[row + 1] as usize;
                counter.tally.zeros += u64::from(items.is_empty());
                (items.filter_map(value)).for_each(|value| counter.add_value(value));
            }
        }
        counter.finish()
    };
    pieces.iter().map(tally).collect()
}

/// A null's key is arbitrary.
fn sort_keys(array: &dyn Array) -> Vec<SortKey> {
    fn each<T: ArrowPrimitiveType>(
        array: &dyn Array,
        key: impl Fn(T::Native) -> SortKey,
    ) -> Vec<SortKey> {
        let values = array.as_primitive::<T>().values();
        values.iter().map(|&value| key(value)).collect()
    }
    if let Some(dictionary) = array.as_dictionary_opt::<Int32Type>() {
        let entries = sort_keys(dictionary.values().as_ref());
        let entry = |place: i32| entries.get(place as usize).copied().unwrap_or(SortKey(0));
        return each::<Int32Type>(dictionary.keys(), entry);
    }
    match array.data_type() {
        DataType::Boolean => (array.as_boolean().values().iter())
            .map(|value| SortKey(value.into()))
            .collect(),
        DataType::Utf8 => (array.as_string::<i32>().offsets().lengths())
            .map(|length| SortKey(length as u64))
            .collect(),
        DataType::Int32 => each::<Int32Type>(array, |value| SortKey::of_signed(value.into())),
        DataType::Int64 => each::<Int64Type>(array, SortKey::of_signed),
        DataType::UInt64 => each::<UInt64Type>(array, SortKey),
        DataType::Float32 => each::<Float32Type>(array, |value| SortKey::of_float(value.into())),
        DataType::Float64 => each::<Float64Type>(array, SortKey::of_float),
        DataType::Timestamp(..) => each::<TimestampMicrosecondType>(array, SortKey::of_signed),
        other => unreachable!("no table has a column of {other}"),
    }
}

/// The base-2 logarithm of the magnitude to within 0.01, from the float's bits.
fn size_of(number: f64) -> f64 {
    const FRACTION_BITS: u64 = (1 << 52) - 1;
    let bits = number.abs().to_bits();
    let fraction = f64::from_bits(bits & FRACTION_BITS | 1.0_f64.to_bits()) - 1.0;
    f64::from((bits >> 52) as i32 - 1023) + fraction * (1.3466 - 0.3466 * fraction)
}

struct Counter {
    tally: Tally,
    sum: f64,
    squares: f64,
    /// The nulls since the last value. `None` before the first value.
    open_run: Option<u32>,
    previous: Option<SortKey>,
    order_stride: usize,
    until_order_point: usize,
}

impl Counter {
    fn new(rows: usize) -> Self {
        Self {
            tally: Tally::default(),
            sum: 0.0,
            squares: 0.0,
            open_run: None,
            previous: None,
            order_stride: rows / ORDER_POINTS,
            until_order_point: 0,
        }
    }

    fn add_row(&mut self, is_null: bool) {
        self.tally.rows += 1;
        if is_null {
            self.tally.nulls += 1;
            self.open_run = self.open_run.map(|nulls| nulls + 1);
        } else if let Some(nulls @ 1..) = self.open_run.replace(0) {
            self.tally.null_runs += 1;
            self.tally.nulls_in_runs += nulls;
        }
    }

    fn add_value(&mut self, (key, number): (SortKey, f64)) {
        let tally = &mut self.tally;
        (tally.lowest, tally.highest) = (tally.lowest.min(key), tally.highest.max(key));
        if number == 0.0 || number.is_infinite() {
            tally.zeros += u64::from(number == 0.0);
            return;
        }
        let (size, sizes) = (size_of(number), &mut tally.sizes);
        if sizes.count == 0 {
            (sizes.first, sizes.last) = (size as f32, size as f32);
        }
        if self.until_order_point == 0 {
            sizes.note_move(sizes.last, size as f32);
            (sizes.last, self.until_order_point) = (size as f32, self.order_stride);
        } else {
            self.until_order_point -= 1;
        }
        sizes.count += 1;
        sizes.repeats += u32::from(self.previous.replace(key) == Some(key));
        sizes.seen |= 1 << ((key.0 ^ key.0 >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 58);
        self.sum += size;
        self.squares += size * size;
    }

    fn finish(self) -> Tally {
        let count = self.tally.sizes.count.max(1) as f64;
        let mean = self.sum / count;
        Tally {
            sizes: Sizes {
                mean: mean as f32,
                variance: (self.squares / count - mean * mean).max(0.0) as f32,
                ..self.tally.sizes
            },
            ..self.tally
        }
    }
}
