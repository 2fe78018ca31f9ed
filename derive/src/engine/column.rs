//! Builds an Arrow array from the words of entries. It is the reverse of `cells.rs`.
//!
//! Values are first gathered in whatever order is cheapest. Each row of the array is then a *pick*:
//! a range of those values, which other rows may share.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::types::Int32Type;
use arrow_array::{
    ArrayRef, BooleanArray, DictionaryArray, Float32Array, Float64Array, Int32Array, Int64Array,
    ListArray, TimestampMicrosecondArray, UInt64Array,
};
use arrow_buffer::{BooleanBufferBuilder, Buffer, NullBuffer, NullBufferBuilder, OffsetBuffer};
use arrow_schema::{ArrowError, Field};
use headrace_table::{ColumnType, ValueType};

use super::entry::{Run, Slot, range_of};
use super::strings::Strings;
use super::varint::Reader;

pub(super) type Pick = Range<usize>;

pub(super) struct Column {
    ty: ColumnType,
    /// The items of a type of 64 bits.
    wide: Vec<u64>,
    /// The items of any other type. A string is its place in `strings`.
    narrow: Vec<u32>,
    strings: Strings,
    nulls: NullBufferBuilder,
    /// Where the values are themselves lists, the items of each, or `None` for a null one.
    /// Otherwise it is empty, and each value is one item.
    lists: Vec<Option<Range<usize>>>,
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
            lists: Vec::new(),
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

    /// Appends the value, of the column's own type, in a run of one entry; or null if there is none.
    #[inline]
    pub fn copy(&mut self, run: Option<Run>, slot: Slot) {
        match (self.ty, run.filter(|run| !slot.is_null(run.words))) {
            (ColumnType::Single(_), Some(run)) => self.extend(run, slot),
            (ColumnType::Single(_), None) => self.push(None),
            (ColumnType::List(_), Some(run)) => {
                let (start, mut items) =
                    (self.nulls.len(), Reader(run.bytes(run.words[slot.word])));
                while self.copy_item(&mut items).is_some() {}
                self.lists.push(Some(start..self.nulls.len()));
            }
            (ColumnType::List(_), None) => self.lists.push(None),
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

    /// What it takes so far, which is no more than [`Self::plain_bytes`] will be.
    #[inline]
    pub fn bytes(&self) -> usize {
        8 * self.wide.len() + 4 * self.narrow.len() + self.strings.bytes()
    }

    #[inline]
    fn items_of(&self, pick: &Pick) -> Range<usize> {
        match self.lists.get(pick.start) {
            Some(list) => list.clone().unwrap_or_default(),
            None => pick.clone(),
        }
    }

    fn count(&self, picks: &[Pick]) -> usize {
        picks.iter().map(|pick| self.items_of(pick).len()).sum()
    }

    /// What these rows would take as a plain array.
    pub fn plain_bytes(&self, picks: &[Pick]) -> usize {
        let width = if is_wide(self.ty.value_type()) { 8 } else { 4 };
        if self.ty.value_type() != ValueType::String {
            return width * self.count(picks);
        }
        let mut before = Vec::with_capacity(self.narrow.len() + 1);
        before.push(0);
        before.extend(self.narrow.iter().scan(0, |total, &code| {
            *total += width + self.strings.len_of(code);
            Some(*total)
        }));
        let items = picks.iter().map(|pick| self.items_of(pick));
        items
            .map(|items| before[items.end] - before[items.start])
            .sum()
    }

    fn picked<T: Copy>(&self, items: &[T], picks: &[Pick]) -> Vec<T> {
        if !self.ty.is_list() {
            return picks.iter().map(|pick| items[pick.start]).collect();
        }
        let mut picked = Vec::with_capacity(self.count(picks));
        (picks.iter()).for_each(|pick| picked.extend_from_slice(&items[self.items_of(pick)]));
        picked
    }

    fn picked_nulls(&self, picks: &[Pick]) -> Option<NullBuffer> {
        let (bits, mut picked) = (
            self.nulls.as_slice()?,
            BooleanBufferBuilder::new(picks.len()),
        );
        (picks.iter()).for_each(|pick| picked.append_packed_range(self.items_of(pick), bits));
        Some(picked.finish().into())
    }

    /// [`Self::plain_bytes`] must be at most 2 GiB, so that offsets fit in 32 bits.
    pub fn finish(mut self, picks: &[Pick]) -> Result<ArrayRef, ArrowError> {
        let (ty, nulls) = (self.ty.value_type(), self.picked_nulls(picks));
        let bits = match is_wide(ty) {
            true => Buffer::from_vec(self.picked(&self.wide, picks)),
            false => Buffer::from_vec(self.picked(&self.narrow, picks)),
        };
        let items: ArrayRef = match ty {
            ValueType::Bool => {
                let bits = bits.typed_data::<u32>().iter().map(|&bit| bit != 0);
                Arc::new(BooleanArray::new(bits.collect(), nulls))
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
                let strings = std::mem::take(&mut self.strings).finish()?;
                let codes = Int32Array::new(bits.into(), nulls);
                Arc::new(DictionaryArray::<Int32Type>::try_new(codes, strings)?)
            }
        };
        if !self.ty.is_list() {
            return Ok(items);
        }
        let field = Arc::new(Field::new_list_field(items.data_type().clone(), true));
        let offsets =
            OffsetBuffer::from_lengths(picks.iter().map(|pick| self.items_of(pick).len()));
        let is_valid = |pick: &Pick| self.lists[pick.start].is_some();
        let nulls = (self.lists.contains(&None)).then(|| picks.iter().map(is_valid).collect());
        Ok(Arc::new(ListArray::try_new(field, offsets, items, nulls)?))
    }
}

#[inline]
fn is_wide(ty: ValueType) -> bool {
    use ValueType::{Float64, Int64, Timestamp, UInt64};
    matches!(ty, Int64 | UInt64 | Float64 | Timestamp)
}
