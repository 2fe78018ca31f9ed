//! Reads fixed-size values into a buffer that has a slot, of zeros, for each null too.

use arrow_buffer::{Buffer, NullBuffer, ToByteSlice};

use super::simd::{PADDING, Simd, Word};
use super::{Malformed, Parsed, Part, Stripped};

// Parquet's values are little-endian, and are copied to Arrow's buffers as they are.
const _: () = assert!(cfg!(target_endian = "little"));

/// The bytes that the largest of `values` needs, if none is negative and that is at most four.
pub(super) fn narrow_len(values: &[i64]) -> Option<usize> {
    let all = u32::try_from(values.iter().fold(0, |all, value| all | value)).ok()?;
    Some(all.max(1).ilog2() as usize / 8 + 1)
}

/// `dense` has a word for each slot that is not null.
pub(super) fn read_plain<W: Word>(dense: &[u8], nulls: Option<&NullBuffer>) -> Buffer {
    let Some(nulls) = nulls else {
        let mut words = Vec::with_capacity(dense.len() / size_of::<W>());
        words.extend(dense.chunks_exact(size_of::<W>()).map(|word| {
            let mut bytes = [0; 8];
            bytes[..size_of::<W>()].copy_from_slice(word);
            W::truncate(u64::from_le_bytes(bytes))
        }));
        return Buffer::from_vec(words);
    };
    let mut slots: Vec<W> = Vec::with_capacity(nulls.len() + PADDING);
    Simd::best().spread(&mut slots, dense, &nulls.inner().sliced(), nulls.len());
    Buffer::from_vec(slots)
}

pub(super) fn in_slots<W: Word>(dense: Vec<W>, nulls: Option<&NullBuffer>) -> Buffer {
    match nulls {
        Some(_) => read_plain::<W>(dense.to_byte_slice(), nulls),
        None => Buffer::from_vec(dense),
    }
}

pub(super) fn read_stripped<W: Word>(
    stripped: &Stripped,
    nulls: Option<&NullBuffer>,
) -> Parsed<Buffer> {
    const UNEXPECTED: Malformed = Malformed("a page's numbers are not as it says");
    let Stripped { len, count, .. } = *stripped;
    let is_wide = size_of::<W>() > size_of::<u32>();
    let mut narrow: Vec<u32> = Vec::with_capacity(if is_wide { 0 } else { count + PADDING });
    let mut wide: Vec<u64> = Vec::with_capacity(if is_wide { count } else { 0 });
    for part in &stripped.parts {
        let (Part::Bytes(bytes), 1..=4) = (part, len) else {
            return Err(UNEXPECTED);
        };
        Simd::best().unpack(&mut narrow, bytes, 8 * len as u32, bytes.len() / len);
        if is_wide {
            wide.extend(narrow.drain(..).map(u64::from));
        }
    }
    match is_wide {
        _ if narrow.len() + wide.len() != count => Err(UNEXPECTED),
        true => Ok(in_slots(wide, nulls)),
        false => Ok(in_slots(narrow, nulls)),
    }
}
