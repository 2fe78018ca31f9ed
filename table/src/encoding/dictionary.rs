//! Dictionaries: a page of distinct values, in order of first use, and an index for each value.

use std::hash::Hash;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::types::{ArrowDictionaryKeyType, Int32Type, UInt8Type, UInt16Type};
use arrow_array::{Array, ArrayRef, DictionaryArray, Int32Array, PrimitiveArray, StringArray};
use arrow_buffer::NullBuffer;
use parquet::basic::Encoding;

use super::bits::{
    HybridRun, Input, pack, packed_header, packed_len, push_varint, width_of, word_at, write_plain,
};
use super::interner::Interner;
use super::simd::{PADDING, Simd, Word};
use super::{Form, Malformed, Page, Parsed, Pattern, numbers};

/// Numbers that hardly repeat among this many will not repeat enough later.
const TRIAL: usize = 1024;
const SHORT_STRING: usize = 15;

pub(super) struct Dictionary {
    pub entries: usize,
    /// The entries, PLAIN-encoded.
    pub page: Vec<u8>,
    indices: Vec<u32>,
}

impl Dictionary {
    /// `None` if it would have more than `limit` entries. Each is stored as its low `size` bytes.
    pub fn of_numbers(values: &[i64], size: usize, limit: usize) -> Option<Self> {
        let mut known = Interner::new();
        let mut indices = Vec::with_capacity(values.len());
        for chunk in values.chunks(TRIAL) {
            indices.extend(chunk.iter().map(|&value| known.index_of(value)));
            if known.keys().len() > limit.min(indices.len() - indices.len() / 32) {
                return None;
            }
        }
        let mut page = Vec::new();
        write_plain(&mut page, known.keys(), size);
        Some(Self {
            entries: known.keys().len(),
            page,
            indices,
        })
    }

    /// Covers the strings that are not null.
    pub fn of_strings(strings: &StringArray) -> Self {
        let (offsets, text) = (strings.value_offsets(), strings.value_data());
        let span = |row: usize| offsets[row] as usize..offsets[row + 1] as usize;
        // Most ids are short enough to be compared as two words, without following a pointer.
        if strings.offsets().lengths().fold(0, usize::max) <= SHORT_STRING {
            Self::of_strings_by(strings, |row| short_key(text, span(row)))
        } else {
            Self::of_strings_by(strings, |row| &text[span(row)])
        }
    }

    /// The same, for strings that are given as `keys` into `entries`. Those may repeat or be unused.
    pub fn of_keys(keys: &Int32Array, entries: &StringArray) -> Self {
        const UNSEEN: u32 = u32::MAX;
        let (mut known, mut page) = (Interner::new(), Vec::new());
        let mut index_of_entry = vec![UNSEEN; entries.len()];
        let index_of = |key: i32| {
            let index = &mut index_of_entry[key as usize];
            if *index == UNSEEN {
                let (string, before) = (entries.value(key as usize).as_bytes(), known.keys().len());
                *index = known.index_of(string);
                if *index as usize == before {
                    page.extend((string.len() as u32).to_le_bytes());
                    page.extend_from_slice(string);
                }
            }
            *index
        };
        let indices = match keys.null_count() {
            0 => keys.values().iter().copied().map(index_of).collect(),
            _ => keys.iter().flatten().map(index_of).collect(),
        };
        Self {
            entries: known.keys().len(),
            page,
            indices,
        }
    }

    fn of_strings_by<K: Hash + Eq + Copy>(strings: &StringArray, key: impl Fn(usize) -> K) -> Self {
        let (mut known, mut page) = (Interner::new(), Vec::new());
        // Each row's number gives way to its index.
        let mut indices: Vec<u32> = match strings.nulls() {
            Some(nulls) => nulls.inner().set_indices_u32().collect(),
            None => (0..strings.len() as u32).collect(),
        };
        for slot in &mut indices {
            let (row, entries) = (*slot as usize, known.keys().len());
            *slot = known.index_of(key(row));
            if *slot as usize == entries {
                let string = strings.value(row).as_bytes();
                page.extend((string.len() as u32).to_le_bytes());
                page.extend_from_slice(string);
            }
        }
        Self {
            entries: known.keys().len(),
            page,
            indices,
        }
    }

    fn width(&self) -> u32 {
        width_of(self.entries as u64 - 1).max(1)
    }

    /// The bytes that the indices take.
    pub fn indices_len(&self) -> usize {
        packed_len(self.indices.len(), self.width())
    }

    pub fn write_indices(&self, out: &mut Vec<u8>) {
        let width = self.width();
        out.push(width as u8);
        if self.entries == 1 {
            HybridRun::Uniform(0).write(out, self.indices.len());
        } else {
            push_varint(out, packed_header(self.indices.len()));
            pack(out, &self.indices, width);
        }
    }

    /// The indices, packed at the least width that is a multiple of 8, and their bytes each.
    pub fn indices_in_whole_bytes(&self) -> (Vec<u8>, usize) {
        let (mut packed, width) = (Vec::new(), self.width().next_multiple_of(8));
        pack(&mut packed, &self.indices, width);
        packed.truncate(self.indices.len() * width as usize / 8);
        (packed, width as usize / 8)
    }

    /// `pattern` is that of the entries.
    pub fn into_page(self, pattern: Option<Pattern>) -> Page {
        Page {
            encoding: Encoding::PLAIN,
            count: self.entries,
            bytes: self.page,
            values_at: 0,
            pattern,
            repeats: None,
        }
    }
}

/// A short string's bytes, and its length.
#[inline]
fn short_key(text: &[u8], span: Range<usize>) -> (u64, u64) {
    let low_bytes = |count: usize| u64::MAX.unbounded_shr(64 - 8 * count as u32);
    let len = span.end - span.start;
    let head = word_at(text, span.start) & low_bytes(len.min(8));
    let tail = word_at(text, span.start + 8) & low_bytes(len.saturating_sub(8));
    (head, tail | (len as u64) << 56)
}

/// Reads `count` indices into `entries` and gives them their slots. A null's key is 0.
pub(super) fn read_keys(
    mut input: Input,
    count: usize,
    nulls: Option<NullBuffer>,
    entries: ArrayRef,
    form: Form,
) -> Parsed<ArrayRef> {
    let width = input.byte()?.into();
    let indices = Indices {
        run: HybridRun::read(&mut input, width, count)?,
        width,
        count,
    };
    // The largest key is left unused, so that a reader can let it stand for null.
    let fits = |bits: u32| form == Form::Compact && width <= bits && entries.len() < 1 << bits;
    if fits(8) {
        indices.into_keys::<UInt8Type, u8>(nulls, entries)
    } else if fits(16) {
        indices.into_keys::<UInt16Type, u16>(nulls, entries)
    } else {
        indices.into_keys::<Int32Type, u32>(nulls, entries)
    }
}

struct Indices<'a> {
    run: HybridRun<'a>,
    width: u32,
    count: usize,
}

impl Indices<'_> {
    /// `W` has the size of `K`.
    fn into_keys<K: ArrowDictionaryKeyType, W: Word>(
        self,
        nulls: Option<NullBuffer>,
        entries: ArrayRef,
    ) -> Parsed<ArrayRef> {
        let mut keys: Vec<W> = Vec::with_capacity(self.count + PADDING);
        let max = match self.run {
            HybridRun::Packed(packed) => {
                Simd::best().unpack(&mut keys, packed, self.width, self.count)
            }
            HybridRun::Uniform(key) => {
                keys.resize(self.count, W::truncate(key.into()));
                W::truncate(key.into())
            }
        };
        if max.as_usize() >= entries.len().min(i32::MAX as usize) {
            return Err(Malformed("an index is past its dictionary"));
        }
        let keys = PrimitiveArray::<K>::new(numbers::in_slots(keys, nulls.as_ref()).into(), nulls);
        #[allow(unsafe_code)]
        // SAFETY: no key exceeds `max`, which is within `entries`. `try_new` would check each again.
        let array = unsafe { DictionaryArray::new_unchecked(keys, entries) };
        Ok(Arc::new(array))
    }
}
