//! A dictionary of strings. A history repeats each string up to `last` times, so it needs one.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, StringArray};
use arrow_buffer::OffsetBuffer;
use arrow_schema::ArrowError;
use foldhash::HashMap;

/// Distinct strings, numbered in order of first use.
#[derive(Default)]
pub(super) struct Strings {
    /// Those of up to 15 bytes, as a number that ends with their length. Most ids are that short.
    short: HashMap<u128, u32>,
    long: HashMap<Box<[u8]>, u32>,
    text: Vec<u8>,
    ends: Vec<usize>,
}

impl Strings {
    #[inline]
    pub fn code(&mut self, heap: &[u8], range: Range<usize>) -> u32 {
        let (rest, len) = (&heap[range.start..], range.end - range.start);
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

    /// The bytes of all the strings.
    pub fn bytes(&self) -> usize {
        self.text.len()
    }

    #[inline]
    pub fn len_of(&self, code: u32) -> usize {
        let before = code.checked_sub(1);
        self.ends[code as usize] - before.map_or(0, |before| self.ends[before as usize])
    }

    /// [`Self::bytes`] must be under 2 GiB.
    pub fn finish(self) -> Result<ArrayRef, ArrowError> {
        let offsets = [0]
            .iter()
            .chain(&self.ends)
            .map(|&end| end as i32)
            .collect();
        let strings = StringArray::try_new(OffsetBuffer::new(offsets), self.text.into(), None)?;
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
