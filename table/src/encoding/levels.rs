//! Parquet's levels, which say where the nulls and the lists' boundaries are.
//!
//! A single value has one level, of one bit: packed, that is Arrow's validity bitmap. A list has
//! a level for each item, or one if it has none: a repetition bit that is 0 where a list starts,
//! and two definition bits.

use std::sync::Arc;

use arrow_array::{Array, ArrayRef, ListArray};
use arrow_buffer::{BooleanBuffer, BooleanBufferBuilder, Buffer, NullBuffer, OffsetBuffer};
use arrow_schema::Field;

use super::bits::{HybridRun, Input, packed_len, word_at};
use super::{Malformed, Parsed};

const NULL_LIST: u8 = 0;
const EMPTY_LIST: u8 = 1;
const NULL_ITEM: u8 = 2;
const ITEM: u8 = 3;

pub(super) fn write_validity(out: &mut Vec<u8>, array: &dyn Array) {
    let len = array.len();
    match array.nulls().filter(|nulls| nulls.null_count() > 0) {
        None => write_run(out, HybridRun::Uniform(1), len),
        Some(nulls) if nulls.null_count() == len => write_run(out, HybridRun::Uniform(0), len),
        Some(nulls) => write_run(out, HybridRun::Packed(&packed_bits(nulls.inner())), len),
    }
}

pub(super) fn read_validity(input: &mut Input, len: usize) -> Parsed<Option<NullBuffer>> {
    Ok(match read_run(input, 1, len)? {
        HybridRun::Uniform(0) => Some(NullBuffer::new_null(len)),
        HybridRun::Uniform(_) => None,
        HybridRun::Packed(bits) => Some(BooleanBuffer::new(Buffer::from(bits), 0, len).into()),
    })
}

/// `bits` from the first bit of a byte, with zeros after the last.
pub(super) fn packed_bits(bits: &BooleanBuffer) -> Vec<u8> {
    let words = bits.bit_chunks().iter_padded();
    let mut bytes: Vec<u8> = words.flat_map(u64::to_le_bytes).collect();
    bytes.truncate(bits.len().div_ceil(8));
    bytes
}

/// Writes the levels of `lists` and returns their number.
pub(super) fn write_lists(out: &mut Vec<u8>, lists: &ListArray) -> usize {
    let lengths = || {
        let covered = lists.offsets().lengths().enumerate();
        covered.map(|(row, len)| if lists.is_null(row) { 0 } else { len })
    };
    let count: usize = lengths().map(|len| len.max(1)).sum();
    let mut repetitions = vec![u8::MAX; packed_len(count, 1)];
    let mut definitions = vec![u8::MAX; packed_len(count, 2)];
    let mut all_items = true;
    let mut define = |level: usize, definition: u8| {
        definitions[level / 4] ^= (ITEM ^ definition) << (level % 4 * 2);
        all_items = false;
    };

    let item_nulls = lists
        .values()
        .nulls()
        .filter(|nulls| nulls.null_count() > 0);
    let mut level = 0;
    for (row, len) in lengths().enumerate() {
        repetitions[level / 8] ^= 1 << (level % 8);
        if len == 0 {
            define(
                level,
                if lists.is_null(row) {
                    NULL_LIST
                } else {
                    EMPTY_LIST
                },
            );
        } else if let Some(nulls) = item_nulls {
            let first = lists.value_offsets()[row] as usize;
            for item in (0..len).filter(|item| nulls.is_null(first + item)) {
                define(level + item, NULL_ITEM);
            }
        }
        level += len.max(1);
    }

    let uniform_or = |uniform: bool, value: u8, packed| match uniform {
        true => HybridRun::Uniform(value),
        false => HybridRun::Packed(packed),
    };
    write_run(
        out,
        uniform_or(count == lists.len(), 0, &repetitions),
        count,
    );
    write_run(out, uniform_or(all_items, ITEM, &definitions), count);
    count
}

/// The shape of a list column.
pub(super) struct Lists {
    offsets: Vec<i32>,
    nulls: Option<NullBuffer>,
    pub item_nulls: Option<NullBuffer>,
}

impl Lists {
    pub fn read(input: &mut Input, rows: usize, count: usize) -> Parsed<Self> {
        let starts = list_starts(read_run(input, 1, count)?, rows, count)?;
        match read_run(input, 2, count)? {
            HybridRun::Uniform(ITEM) => Ok(Self {
                offsets: starts,
                nulls: None,
                item_nulls: None,
            }),
            HybridRun::Uniform(_) => Err(Malformed("a list's levels are not packed")),
            HybridRun::Packed(definitions) => Self::defined_by(starts, definitions, count),
        }
    }

    /// Turns each list's first level into its first item.
    fn defined_by(mut offsets: Vec<i32>, definitions: &[u8], count: usize) -> Parsed<Self> {
        let definition = |level: usize| definitions[level / 4] >> (level % 4 * 2) & 3;
        let rows = offsets.len() - 1;
        let mut valid = Vec::with_capacity(rows.div_ceil(64));
        let (mut start, mut items) = (0, 0);
        for ends in offsets[1..].chunks_mut(64) {
            let mut word = 0;
            for (row, end) in ends.iter_mut().enumerate() {
                let first = definition(start as usize);
                word |= u64::from(first != NULL_LIST) << row;
                items += (*end - start) * i32::from(first >= NULL_ITEM);
                start = std::mem::replace(end, items);
            }
            valid.push(word);
        }
        let nulls = NullBuffer::from(BooleanBuffer::new(Buffer::from_vec(valid), 0, rows));

        let high_without_low = |byte: &u8| byte & !(byte << 1) & 0b1010_1010;
        let mut item_nulls = None;
        if definitions
            .iter()
            .map(high_without_low)
            .fold(0, |a, b| a | b)
            != 0
        {
            let mut valid = BooleanBufferBuilder::new(items as usize);
            let slots = (0..count).map(definition).filter(|&d| d >= NULL_ITEM);
            slots.for_each(|definition| valid.append(definition == ITEM));
            if valid.len() != items as usize {
                return Err(Malformed("a list's levels disagree"));
            }
            item_nulls = Some(valid.finish().into());
        }
        Ok(Self {
            offsets,
            nulls: Some(nulls).filter(|nulls| nulls.null_count() > 0),
            item_nulls,
        })
    }

    /// The number of items, nulls included.
    pub fn items(&self) -> usize {
        self.offsets.last().map_or(0, |&end| end as usize)
    }

    pub fn filled_with(self, items: ArrayRef) -> ListArray {
        let field = Arc::new(Field::new_list_field(items.data_type().clone(), true));
        ListArray::new(
            field,
            OffsetBuffer::new(self.offsets.into()),
            items,
            self.nulls,
        )
    }
}

/// The level at which each of `rows` lists starts, and then `count`.
fn list_starts(repetitions: HybridRun, rows: usize, count: usize) -> Parsed<Vec<i32>> {
    let mut starts = Vec::with_capacity(rows + 1);
    match repetitions {
        HybridRun::Uniform(_) => starts.extend(0..count.min(rows + 1) as i32),
        HybridRun::Packed(bits) => {
            for base in (0..count).step_by(64) {
                let mut zeros =
                    !word_at(bits, base / 8) & u64::MAX >> (base + 64).saturating_sub(count);
                starts.extend((0..zeros.count_ones()).map(|_| {
                    let start = base as u32 + zeros.trailing_zeros();
                    zeros &= zeros - 1;
                    start as i32
                }));
            }
        }
    }
    if starts.len() != rows || starts.first() != Some(&0) {
        return Err(Malformed("a list column has the wrong number of rows"));
    }
    starts.push(count as i32);
    Ok(starts)
}

fn write_run(out: &mut Vec<u8>, run: HybridRun, count: usize) {
    let start = out.len();
    out.extend([0; 4]);
    run.write(out, count);
    let len = (out.len() - start - 4) as u32;
    out[start..start + 4].copy_from_slice(&len.to_le_bytes());
}

fn read_run<'a>(input: &mut Input<'a>, width: u32, count: usize) -> Parsed<HybridRun<'a>> {
    HybridRun::read(&mut Input(input.length_prefixed()?), width, count)
}
