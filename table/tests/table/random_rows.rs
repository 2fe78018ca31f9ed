//! Seeded columns in the shapes that lead to each of the writer's encodings.

use std::sync::Arc;

use arrow_array::*;
use arrow_buffer::{NullBuffer, OffsetBuffer};
use arrow_schema::Field;
use headrace_table::{ColumnType, ValueType};
use rand::RngExt;
use rand::rngs::StdRng;

pub fn column(rng: &mut StdRng, ty: ColumnType, rows: usize) -> ArrayRef {
    // Start off a byte boundary, as a slice of a larger batch does.
    let skipped = rng.random_range(0..11);
    let whole = match ty {
        ColumnType::Single(value) => values(rng, value, skipped + rows),
        ColumnType::List(item) => lists(rng, item, skipped + rows),
    };
    whole.slice(skipped, rows)
}

fn one_of<T: Copy>(rng: &mut StdRng, choices: &[T]) -> T {
    choices[rng.random_range(0..choices.len())]
}

fn nulls(rng: &mut StdRng, len: usize) -> Option<NullBuffer> {
    let share = one_of(rng, &[0.0, 0.0, 0.0, 0.01, 0.5, 0.99, 1.0]);
    let nulls = (0..len).map(|_| !rng.random_bool(share)).collect();
    (share > 0.0 || rng.random()).then_some(nulls)
}

/// Null lists cover items too, which Arrow allows and Parquet does not.
fn lists(rng: &mut StdRng, item: ValueType, rows: usize) -> ArrayRef {
    let (least, most) = one_of(rng, &[(0, 0), (0, 1), (1, 1), (3, 3), (0, 6), (1, 70)]);
    let offsets = OffsetBuffer::from_lengths((0..rows).map(|_| rng.random_range(least..=most)));
    let items = values(rng, item, offsets[rows] as usize);
    let field = Arc::new(Field::new_list_field(item.to_arrow(), true));
    Arc::new(ListArray::new(field, offsets, items, nulls(rng, rows)))
}

fn numbers(rng: &mut StdRng, len: usize) -> Vec<i64> {
    const EXTREMES: [i64; 7] = [
        i64::MIN,
        i64::MAX,
        -1,
        0,
        1 << 31,
        (1 << 31) - 1,
        0x7ff8 << 48,
    ];
    let (base, bits) = (rng.random::<i64>(), rng.random_range(0..58));
    let shape = rng.random_range(0..6);
    let number = |index: usize| match shape {
        0 => base,
        1 => one_of(rng, &EXTREMES),
        2 => rng.random(),
        3 => base.wrapping_sub(index as i64 * 7),
        4 => rng.random_range(-300..300),
        _ => base.wrapping_add(rng.random_range(0..1 << bits)),
    };
    (0..len).map(number).collect()
}

fn values(rng: &mut StdRng, ty: ValueType, len: usize) -> ArrayRef {
    let (numbers, nulls) = (numbers(rng, len).into_iter(), nulls(rng, len));
    match ty {
        ValueType::Bool => Arc::new(BooleanArray::new(
            numbers.map(|n| n & 1 == 1).collect(),
            nulls,
        )),
        ValueType::Int32 => Arc::new(Int32Array::new(numbers.map(|n| n as i32).collect(), nulls)),
        ValueType::Int64 => Arc::new(Int64Array::new(numbers.collect(), nulls)),
        ValueType::UInt64 => Arc::new(UInt64Array::new(numbers.map(|n| n as u64).collect(), nulls)),
        ValueType::Float32 => {
            let floats = numbers.map(|n| f32::from_bits(n as u32));
            Arc::new(Float32Array::new(floats.collect(), nulls))
        }
        ValueType::Float64 => {
            let floats = numbers.map(|n| f64::from_bits(n as u64));
            Arc::new(Float64Array::new(floats.collect(), nulls))
        }
        ValueType::Timestamp => {
            Arc::new(TimestampMicrosecondArray::new(numbers.collect(), nulls).with_timezone("UTC"))
        }
        ValueType::String => {
            let (offsets, text, _) = StringArray::from_iter_values(numbers.map(text)).into_parts();
            Arc::new(StringArray::new(offsets, text, nulls))
        }
    }
}

/// Strings around the length that fits a hash key, some differing only in trailing NULs.
fn text(number: i64) -> String {
    let length = number.rem_euclid(23) as usize;
    match number.rem_euclid(4) {
        0 => "\0".repeat(length),
        1 => "é".repeat(length),
        _ => format!("{number:023}")[23 - length..23].into(),
    }
}
