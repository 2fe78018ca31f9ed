//! Dictionaries: a page of distinct values, in order of first use, and an index for each value.

use std::hash::Hash;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::types::Int32Type;
use arrow_array::{Array, ArrayRef, DictionaryArray, Int32Array, StringArray};
use arrow_buffer::{Buffer, NullBuffer};

use super::bits::{
    HybridRun, Input, pack, packed_header, push_varint, unpack, width_of, word_at, write_plain,
};
use super::interner::Interner;
use super::spread::{PADDING, Word};
use super::{Malformed, Parsed};

/// Past this, a reader's table of per-entry results no longer fits in cache.
const MAX_NUMBER_ENTRIES: usize = 1 << 16;
/// A dictionary of numbers pays only if its entries are used this often on average.
const MIN_USES: usize = 3;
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
    /// `None` if `values` repeat too little. Each is stored as its low `size` bytes.
    pub fn of_numbers(values: &[i64], size: usize) -> Option<Self> {
        let limit = MAX_NUMBER_ENTRIES.min(values.len() / MIN_USES);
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

    pub fn write_indices(&self, out: &mut Vec<u8>) {
        let width = width_of(self.entries as u64 - 1).max(1);
        out.push(width as u8);
        if self.entries == 1 {
            HybridRun::Uniform(0).write(out, self.indices.len());
        } else {
            push_varint(out, packed_header(self.indices.len()));
            pack(out, &self.indices, width);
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
) -> Parsed<ArrayRef> {
    let width = input.byte()?.into();
    let mut keys = Vec::with_capacity(count + PADDING);
    let max = match HybridRun::read(&mut input, width, count)? {
        HybridRun::Packed(packed) => unpack(&mut keys, packed, width, count),
        HybridRun::Uniform(key) => {
            keys.resize(count, key.into());
            key.into()
        }
    };
    if max as usize >= entries.len().min(i32::MAX as usize) {
        return Err(Malformed("an index is past its dictionary"));
    }
    if let Some(nulls) = &nulls {
        keys = u32::spread(keys, nulls);
    }
    let keys = Int32Array::new(Buffer::from_vec(keys).into(), nulls);
    #[allow(unsafe_code)]
    // SAFETY: no key exceeds `max`, which is within `entries`. `try_new` would check each again.
    let array = unsafe { DictionaryArray::<Int32Type>::new_unchecked(keys, entries) };
    Ok(Arc::new(array))
}
