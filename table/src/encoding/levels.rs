//! Parquet's levels, which say where the nulls and the lists' boundaries are.
//!
//! A single value has one level, of one bit: packed, that is Arrow's validity bitmap. A list has
//! a level for each item, or one if it has none: a repetition bit that is 0 where a list starts,
//! and two definition bits.

use std::sync::Arc;

use arrow_array::{Array, ArrayRef, ListArray};
use arrow_buffer::{BooleanBuffer, BooleanBufferBuilder, Buffer, NullBuffer, OffsetBuffer};
use arrow_schema::Field;

use super::bits::{HybridRun, Input, packed_len};
use super::simd::{ListLevels, ListShape, Simd};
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
    pub offsets: OffsetBuffer<i32>,
    pub nulls: Option<NullBuffer>,
    pub item_nulls: Option<NullBuffer>,
}

const OTHER_ROWS: Malformed = Malformed("a list column has the wrong number of rows");

/// The `count` levels of `rows` lists.
pub(super) fn read_list_levels<'a>(
    input: &mut Input<'a>,
    rows: usize,
    count: usize,
) -> Parsed<ListLevels<'a>> {
    let repetitions = match read_run(input, 1, count)? {
        HybridRun::Packed(bits) if i32::try_from(count).is_ok() => bits,
        HybridRun::Uniform(0) if count == rows => &[],
        _ => return Err(OTHER_ROWS),
    };
    let definitions = match read_run(input, 2, count)? {
        HybridRun::Uniform(ITEM) => None,
        HybridRun::Uniform(_) => return Err(Malformed("a list's levels are not packed")),
        HybridRun::Packed(bits) => Some(bits),
    };
    Ok(ListLevels {
        count,
        repetitions,
        definitions,
    })
}

impl Lists {
    pub fn of(levels: ListLevels, rows: usize) -> Parsed<Self> {
        let (count, definitions) = (levels.count, levels.definitions);
        let ListShape { offsets, validity } = Simd::best().list_shape(levels, rows);
        if offsets.len() != rows + 1 || offsets[0] != 0 {
            return Err(OTHER_ROWS);
        }
        let items = offsets[rows] as usize;
        let nulls = definitions
            .map(|_| NullBuffer::from(BooleanBuffer::new(Buffer::from_vec(validity), 0, rows)));
        Ok(Self {
            #[allow(unsafe_code)]
            // SAFETY: the offsets start at 0, and those of a `ListShape` never fall.
            offsets: unsafe { OffsetBuffer::new_unchecked(offsets.into()) },
            nulls: nulls.filter(|nulls| nulls.null_count() > 0),
            item_nulls: definitions.map_or(Ok(None), |bits| item_nulls(bits, count, items))?,
        })
    }

    /// The number of items, nulls included.
    pub fn items(&self) -> usize {
        self.offsets[self.offsets.len() - 1] as usize
    }

    pub fn filled_with(self, items: ArrayRef) -> ListArray {
        let field = Arc::new(Field::new_list_field(items.data_type().clone(), true));
        ListArray::new(field, self.offsets, items, self.nulls)
    }
}

/// Which of the `items` that `count` definitions describe are null, if any is.
fn item_nulls(definitions: &[u8], count: usize, items: usize) -> Parsed<Option<NullBuffer>> {
    let high_without_low = |byte: &u8| byte & !(byte << 1) & 0b1010_1010;
    if (definitions.iter().map(high_without_low)).fold(0, |a, b| a | b) == 0 {
        return Ok(None);
    }
    let definition = |level: usize| definitions[level / 4] >> (level % 4 * 2) & 3;
    let mut valid = BooleanBufferBuilder::new(items);
    let slots = (0..count).map(definition).filter(|&d| d >= NULL_ITEM);
    slots.for_each(|definition| valid.append(definition == ITEM));
    if valid.len() != items {
        return Err(Malformed("a list's levels disagree"));
    }
    Ok(Some(valid.finish().into()))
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
