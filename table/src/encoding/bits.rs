//! Varints and Parquet's bit packing: groups of eight values, least significant bit first.

use super::{Malformed, Parsed};

/// The widest value that, wherever it starts in a byte, lies within one 64-bit word.
pub(super) const MAX_WIDTH: u32 = 56;

/// Bytes still to be read. Every read is checked.
pub(crate) struct Input<'a>(pub &'a [u8]);

impl<'a> Input<'a> {
    pub fn take(&mut self, len: usize) -> Parsed<&'a [u8]> {
        self.0.split_off(..len).ok_or(Malformed("it ends early"))
    }

    pub fn byte(&mut self) -> Parsed<u8> {
        Ok(self.take(1)?[0])
    }

    /// The bytes behind a four-byte length.
    pub fn length_prefixed(&mut self) -> Parsed<&'a [u8]> {
        let prefix = self.take(4)?;
        self.take(u32::from_le_bytes([prefix[0], prefix[1], prefix[2], prefix[3]]) as usize)
    }

    pub fn varint(&mut self) -> Parsed<u64> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.byte()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(Malformed("a number is too long"))
    }

    pub fn zigzag(&mut self) -> Parsed<i64> {
        let value = self.varint()?;
        Ok((value >> 1) as i64 ^ -((value & 1) as i64))
    }
}

pub(crate) fn push_varint(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

pub(crate) fn push_zigzag(out: &mut Vec<u8>, value: i64) {
    push_varint(out, (value << 1 ^ value >> 63) as u64);
}

/// Appends the low `size` bytes, four or eight, of each number.
pub(super) fn write_plain(out: &mut Vec<u8>, numbers: &[i64], size: usize) {
    match size {
        4 => out.extend(numbers.iter().flat_map(|&n| (n as u32).to_le_bytes())),
        _ => out.extend(numbers.iter().flat_map(|n| n.to_le_bytes())),
    }
}

/// One run of Parquet's RLE and bit-packing hybrid.
#[derive(Clone, Copy)]
pub(super) enum HybridRun<'a> {
    /// Every value is this one.
    Uniform(u8),
    Packed(&'a [u8]),
}

impl<'a> HybridRun<'a> {
    /// Reads a run of exactly `count` values. A uniform run's width must not exceed 8.
    pub fn read(input: &mut Input<'a>, width: u32, count: usize) -> Parsed<Self> {
        let header = input.varint()?;
        if header == (count as u64) << 1 && width <= 8 {
            Ok(Self::Uniform(input.byte()?))
        } else if header == packed_header(count) && width <= 32 {
            Ok(Self::Packed(input.take(packed_len(count, width))?))
        } else {
            Err(Malformed("a run does not cover its page"))
        }
    }

    pub fn write(self, out: &mut Vec<u8>, count: usize) {
        match self {
            Self::Uniform(value) => {
                push_varint(out, (count as u64) << 1);
                out.push(value);
            }
            Self::Packed(bytes) => {
                push_varint(out, packed_header(count));
                out.extend_from_slice(bytes);
            }
        }
    }
}

pub(super) fn packed_header(count: usize) -> u64 {
    (count.div_ceil(8) as u64) << 1 | 1
}

pub(super) fn packed_len(count: usize, width: u32) -> usize {
    count.div_ceil(8) * width as usize
}

/// The bits needed for values up to `max`.
pub(super) fn width_of(max: u64) -> u32 {
    u64::BITS - max.leading_zeros()
}

/// Appends `values`, each below `2^width`, with zeros to fill the last group.
pub(super) fn pack(out: &mut Vec<u8>, values: &[impl Into<u64> + Copy], width: u32) {
    let start = out.len();
    let len = packed_len(values.len(), width);
    out.resize(start + len + 8, 0);
    let packed = &mut out[start..];
    let (mut pending, mut pending_bits, mut at) = (0u64, 0, 0);
    for &value in values {
        pending |= value.into() << pending_bits;
        pending_bits += width;
        packed[at..at + 8].copy_from_slice(&pending.to_le_bytes());
        at += pending_bits as usize / 8;
        pending >>= pending_bits & !7;
        pending_bits %= 8;
    }
    out.truncate(start + len);
}

#[inline]
pub(super) fn value_at(packed: &[u8], width: u32, index: usize) -> u64 {
    let bit = index * width as usize;
    word_at(packed, bit / 8) >> (bit % 8) & ((1 << width) - 1)
}

/// The eight bytes at `at`, with zeros for those past the end.
#[inline]
pub(super) fn word_at(bytes: &[u8], at: usize) -> u64 {
    let rest = bytes.get(at..).unwrap_or_default();
    match rest.first_chunk() {
        Some(word) => u64::from_le_bytes(*word),
        None => (rest.iter().rev()).fold(0, |word, &byte| word << 8 | u64::from(byte)),
    }
}
