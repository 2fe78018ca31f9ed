//! Builds an Arrow array from the words of entries. It is the reverse of `cells.rs`.
//!
//! A history repeats each string up to `last` times, so strings go into a dictionary.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::types::Int32Type;
use arrow_array::{
    ArrayRef, BooleanArray, DictionaryArray, Float32Array, Float64Array, Int32Array, Int64Array,
    ListArray, StringArray, TimestampMicrosecondArray, UInt64Array,
};
use arrow_buffer::{Buffer, NullBufferBuilder, OffsetBuffer};
use arrow_schema::{ArrowError, Field};
use foldhash::HashMap;
use headrace_table::{ColumnType, ValueType};

use super::entry::{Run, Slot, range_of};
use super::varint::Reader;

pub(super) struct Column {
    ty: ColumnType,
    /// The items of a type of 64 bits.
    wide: Vec<u64>,
    /// The items of any other type. A string is its place in `strings`.
    narrow: Vec<u32>,
    strings: Strings,
    nulls: NullBufferBuilder,
    /// How many items there are after each list.
    list_ends: Vec<usize>,
    list_nulls: NullBufferBuilder,
}

impl Column {
    /// `items` is a guess.
    pub fn new(ty: ColumnType, items: usize) -> Self {
        let wide = if is_wide(ty.value_type()) { items } else { 0 };
        Self {
            ty,
            wide: Vec::with_capacity(wide),
            narrow: Vec::with_capacity(items - wide),
            strings: Strings::default(),
            nulls: NullBufferBuilder::new(items),
            list_ends: Vec::new(),
            list_nulls: NullBufferBuilder::new(0),
        }
    }

    /// Appends an item for each entry.
    #[inline]
    pub fn extend(&mut self, run: Run, slot: Slot) {
        let mut null_bits = 0;
        let words = run.entries().map(|entry| {
            null_bits |= entry[slot.null_word];
            entry[slot.word]
        });
        let rows = words.len();
        match self.ty.value_type() {
            ValueType::String => {
                let codes = words.map(|span| self.strings.code(run.heap, range_of(span)));
                self.narrow.extend(codes);
            }
            ty if is_wide(ty) => self.wide.extend(words),
            _ => self.narrow.extend(words.map(|word| word as u32)),
        }
        match null_bits & slot.null_bit {
            0 => self.nulls.append_n_non_nulls(rows),
            _ => (run.entries()).for_each(|entry| self.nulls.append(!slot.is_null(entry))),
        }
    }

    /// Appends an item that is not a string, or a null of any type.
    #[inline]
    pub fn push(&mut self, word: Option<u64>) {
        match self.ty.value_type() {
            ValueType::String => self.narrow.push(self.strings.code(&[], 0..0)),
            ty if is_wide(ty) => self.wide.push(word.unwrap_or(0)),
            _ => self.narrow.push(word.unwrap_or(0) as u32),
        }
        self.nulls.append(word.is_some());
    }

    pub fn push_string(&mut self, string: &[u8]) {
        self.narrow.push(self.strings.code(string, 0..string.len()));
        self.nulls.append_non_null();
    }

    /// Makes a list of the items since the last.
    #[inline]
    pub fn end_list(&mut self, is_valid: bool) {
        self.list_ends.push(self.wide.len() + self.narrow.len());
        self.list_nulls.append(is_valid);
    }

    /// Appends a row: the value in a run of one entry, or null if there is none.
    #[inline]
    pub fn copy(&mut self, run: Option<Run>, slot: Slot) {
        match (self.ty, run) {
            (ColumnType::Single(_), Some(run)) => self.extend(run, slot),
            (ColumnType::Single(_), None) => self.push(None),
            (ColumnType::List(_), Some(run)) => {
                let mut items = Reader(run.bytes(run.words[slot.word]));
                while self.copy_item(&mut items).is_some() {}
                self.end_list(!slot.is_null(run.words));
            }
            (ColumnType::List(_), None) => self.end_list(false),
        }
    }

    fn copy_item(&mut self, items: &mut Reader) -> Option<()> {
        match (items.number()?, self.ty.value_type()) {
            (0, _) => self.push(None),
            (_, ValueType::String) => self.push_string(items.bytes()?),
            _ => self.push(Some(items.number()?)),
        }
        Some(())
    }

    /// What its items would take as a plain array.
    #[inline]
    pub fn plain_bytes(&self) -> usize {
        8 * self.wide.len() + 4 * self.narrow.len() + self.strings.plain_bytes
    }

    /// [`Self::plain_bytes`] must be at most 2 GiB, so that offsets fit in 32 bits.
    pub fn finish(mut self) -> Result<ArrayRef, ArrowError> {
        let nulls = self.nulls.finish();
        let bits = match self.ty.value_type() {
            ValueType::Bool => self.narrow.iter().map(|&bit| bit != 0).collect(),
            ty if is_wide(ty) => Buffer::from_vec(self.wide),
            _ => Buffer::from_vec(std::mem::take(&mut self.narrow)),
        };
        let items: ArrayRef = match self.ty.value_type() {
            ValueType::Bool => {
                let bits = arrow_buffer::BooleanBuffer::new(bits, 0, self.narrow.len());
                Arc::new(BooleanArray::new(bits, nulls))
            }
            ValueType::Int32 => Arc::new(Int32Array::new(bits.into(), nulls)),
            ValueType::Int64 => Arc::new(Int64Array::new(bits.into(), nulls)),
            ValueType::UInt64 => Arc::new(UInt64Array::new(bits.into(), nulls)),
            ValueType::Float32 => Arc::new(Float32Array::new(bits.into(), nulls)),
            ValueType::Float64 => Arc::new(Float64Array::new(bits.into(), nulls)),
            ValueType::Timestamp => {
                Arc::new(TimestampMicrosecondArray::new(bits.into(), nulls).with_timezone("UTC"))
            }
            ValueType::String => {
                let (codes, strings) = (Int32Array::new(bits.into(), nulls), self.strings.finish());
                Arc::new(DictionaryArray::<Int32Type>::try_new(codes, strings?)?)
            }
        };
        if !self.ty.is_list() {
            return Ok(items);
        }
        let field = Arc::new(Field::new_list_field(items.data_type().clone(), true));
        let (offsets, nulls) = (offsets(&self.list_ends), self.list_nulls.finish());
        Ok(Arc::new(ListArray::try_new(field, offsets, items, nulls)?))
    }
}

#[inline]
fn is_wide(ty: ValueType) -> bool {
    use ValueType::{Float64, Int64, Timestamp, UInt64};
    matches!(ty, Int64 | UInt64 | Float64 | Timestamp)
}

fn offsets(ends: &[usize]) -> OffsetBuffer<i32> {
    OffsetBuffer::new([0].iter().chain(ends).map(|&end| end as i32).collect())
}

/// Distinct strings, numbered in order of first use.
#[derive(Default)]
struct Strings {
    /// Those of up to 15 bytes, as a number that ends with their length. Most ids are that short.
    short: HashMap<u128, u32>,
    long: HashMap<Box<[u8]>, u32>,
    text: Vec<u8>,
    ends: Vec<usize>,
    plain_bytes: usize,
}

impl Strings {
    #[inline]
    fn code(&mut self, heap: &[u8], range: Range<usize>) -> u32 {
        let (rest, len) = (&heap[range.start..], range.end - range.start);
        self.plain_bytes += len;
        let known = match len < size_of::<u128>() {
            true => self.short.get(&short_key(rest, len)),
            false => self.long.get(&rest[..len]),
        };
        match known {
            Some(&code) => code,
            None => self.add(&rest[..len]),
        }
    }

    #[inline(never)]
    fn add(&mut self, string: &[u8]) -> u32 {
        let code = self.ends.len() as u32;
        match string.len() < size_of::<u128>() {
            true => self.short.insert(short_key(string, string.len()), code),
            false => self.long.insert(string.into(), code),
        };
        self.text.extend_from_slice(string);
        self.ends.push(self.text.len());
        code
    }

    fn finish(self) -> Result<ArrayRef, ArrowError> {
        let strings = StringArray::try_new(offsets(&self.ends), self.text.into(), None)?;
        Ok(Arc::new(strings))
    }
}

/// Of the first `len` of `bytes`. Reading past them, where it can, saves a copy.
#[inline]
fn short_key(bytes: &[u8], len: usize) -> u128 {
    let loaded = bytes.first_chunk().copied().unwrap_or_else(|| {
        let mut padded = [0; size_of::<u128>()];
        padded[..len].copy_from_slice(&bytes[..len]);
        padded
    });
    u128::from_le_bytes(loaded) & ((1 << (8 * len)) - 1) | (len as u128) << 120
}
