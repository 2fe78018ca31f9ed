//! A zstd frame for values that follow a [`Pattern`], which we can read without decompressing it.
//!
//! In a PLAIN page, what varies from value to value alternates with a *filler* that does not: the
//! zeros above a small integer, or the length in front of a string. So the frame's literals are the
//! varying bytes, and each of its sequences says the same: take one value's literals, then copy the
//! filler from the value before. zstd stores such sequences in no bits at all. Digits get a Huffman
//! code in which each has four bits. Other readers decompress the frame as they would any other. We
//! only collect its literals, having checked that the rest is byte for byte what we write.
//!
//! | Block | Holds |
//! |---|---|
//! | Raw | The page up to the end of the second value |
//! | One sequence | The filler after that value. It sets the offset that all later sequences repeat |
//! | The rest | Values and their fillers, up to zstd's 128 KiB a block |
//!
//! RFC 8878 defines the fields.

use super::zstd_blocks::{
    ALL_CODES_FIXED, Block, COMPRESSED, LONG_SIZES, MIN_MATCH, RAW, push_bytes, take_number,
    write_block,
};
use crate::encoding::{Input, Malformed, Parsed, Part, Pattern, Stripped};

/// zstd's magic number, a flag for a content size of eight bytes, and a window of 128 KiB. The
/// library uses eight bytes only from 4 GiB, so no other frame of a page starts like this.
const FRAME_START: [u8; 6] = [0x28, 0xb5, 0x2f, 0xfd, 0xc0, 7 << 3];
const MAX_BLOCK_BYTES: usize = 128 << 10;
/// Fewer values would not repay the headers.
const MIN_VALUES: usize = 32;
const OPENING_VALUES: usize = 2;

const UNEXPECTED: Malformed = Malformed("a page does not decompress");

/// The sizes of a value's parts.
#[derive(Clone, Copy)]
struct Layout {
    len: usize,
    filler: usize,
    /// Whether each filler comes before its value, so that none follows the last.
    is_string: bool,
}

impl Layout {
    fn integers(len: usize) -> Option<Self> {
        (1..=4).contains(&len).then(|| Self {
            len,
            filler: 8 - len,
            is_string: false,
        })
    }

    fn strings(len: usize) -> Option<Self> {
        (len.is_multiple_of(8) && literal_length_code(len).is_some()).then_some(Self {
            len,
            filler: 4,
            is_string: true,
        })
    }

    fn stride(self) -> usize {
        self.len + self.filler
    }

    /// The bytes in front of the first value.
    fn lead(self) -> usize {
        usize::from(self.is_string) * self.filler
    }

    fn opening_len(self) -> usize {
        self.lead() + self.stride() + self.len
    }

    /// No literals, and one sequence with an offset of its own.
    fn offset_block(self) -> [u8; 7] {
        // An offset is stored as its bits below the highest, and a stream ends with a set bit.
        let offset = self.stride() as u8 + 3;
        let match_code = (self.filler - MIN_MATCH) as u8;
        [
            0,
            1,
            ALL_CODES_FIXED,
            0,
            offset.ilog2() as u8,
            match_code,
            offset,
        ]
    }

    /// Appends the sequences section of a block of `values`.
    fn write_sequences(self, out: &mut Vec<u8>, values: usize, is_last: bool) {
        let count = values - usize::from(is_last && self.is_string);
        match count {
            0 => return out.push(0),
            1..0x80 => out.push(count as u8),
            _ => out.extend((count as u16 | 0x8000).to_be_bytes()),
        }
        let (code, extra_bits) =
            literal_length_code(self.len).expect("a layout's length has a code");
        out.extend([ALL_CODES_FIXED, code, 0, (self.filler - MIN_MATCH) as u8]);
        out.resize(out.len() + count * extra_bits / 8, 0);
        out.push(1 << (count * extra_bits % 8));
    }
}

/// The code whose extra bits are all zero for `len`, and the number of those bits.
fn literal_length_code(len: usize) -> Option<(u8, usize)> {
    match len {
        1..16 => Some((len as u8, 0)),
        16 => Some((16, 1)),
        24 => Some((20, 2)),
        32 => Some((22, 3)),
        40 => Some((23, 3)),
        48 => Some((24, 4)),
        64 => Some((25, 6)),
        _ => None,
    }
}

/// The frame for PLAIN `values` that follow `pattern`, or `None` if it does not suit them.
pub(super) fn write(values: &[u8], pattern: Pattern) -> Option<Vec<u8>> {
    let layout = match pattern {
        Pattern::Narrow { len } => Layout::integers(len)?,
        Pattern::Digits { len, .. } => Layout::strings(len)?,
    };
    let stride = layout.stride();
    if values.len() < MIN_VALUES * stride {
        return None;
    }
    let mut out = Vec::with_capacity(values.len() / 2 + 256);
    out.extend(FRAME_START);
    out.extend((values.len() as u64).to_le_bytes());
    write_block(&mut out, RAW, &values[..layout.opening_len()], false);
    write_block(&mut out, COMPRESSED, &layout.offset_block(), false);

    let mut runs = values[OPENING_VALUES * stride..].chunks(MAX_BLOCK_BYTES / stride * stride);
    let (mut literals, mut block) = (Vec::new(), Vec::new());
    while let Some(run) = runs.next() {
        literals.clear();
        for value in run.chunks_exact(stride) {
            literals.extend_from_slice(&value[layout.lead()..][..layout.len]);
        }
        block.clear();
        match pattern {
            Pattern::Narrow { .. } => {
                push_bytes(&mut block, RAW | LONG_SIZES | literals.len() << 4, 3);
                block.extend_from_slice(&literals);
            }
            Pattern::Digits { alphabet, .. } => write_digits(&mut block, &literals, &alphabet),
        }
        let is_last = runs.len() == 0;
        layout.write_sequences(&mut block, run.len() / stride, is_last);
        write_block(&mut out, COMPRESSED, &block, is_last);
    }
    Some(out)
}

/// Appends a literals section in which each of `digits` is its place in `alphabet`.
fn write_digits(out: &mut Vec<u8>, digits: &[u8], alphabet: &[u8; 16]) {
    let mut codes = [0; 256];
    for (code, &digit) in (0..).zip(alphabet) {
        codes[usize::from(digit)] = code;
    }
    let pack = |pair: &[u8]| codes[usize::from(pair[0])] << 4 | codes[usize::from(pair[1])];
    write_digits_header(out, digits.len(), alphabet);
    // A stream is read from its end, which a set bit marks.
    for stream in digits.chunks(digits.len() / 4) {
        out.extend(stream.rchunks_exact(2).map(pack));
        out.push(1);
    }
}

/// The sizes, a Huffman tree with equal weights, and the lengths of three of the four streams.
fn write_digits_header(out: &mut Vec<u8>, digits: usize, alphabet: &[u8; 16]) {
    // The last symbol's weight is implied.
    let mut weights = vec![0; usize::from(alphabet[15]).div_ceil(2)];
    for &digit in &alphabet[..15] {
        weights[usize::from(digit / 2)] |= 0x10 >> (digit % 2 * 4);
    }
    let stream = digits / 8 + 1;
    let stored = 1 + weights.len() + 6 + 4 * stream;
    push_bytes(out, COMPRESSED | LONG_SIZES | digits << 4 | stored << 22, 5);
    out.push(127 + alphabet[15]);
    out.extend(weights);
    (0..3).for_each(|_| push_bytes(out, stream, 2));
}

fn require(holds: bool) -> Parsed<()> {
    holds.then_some(()).ok_or(UNEXPECTED)
}

pub(super) fn is_frame(bytes: &[u8]) -> bool {
    bytes.starts_with(&FRAME_START)
}

/// The values in a frame that passes [`is_frame`], and the size that it decompresses to.
pub(super) fn read(frame: &[u8]) -> Parsed<(Stripped<'_>, usize)> {
    let mut input = Input(frame);
    input.take(FRAME_START.len())?;
    let size = take_number(&mut input, 8)?;
    let (opening, ends_early) = read_block(&mut input, RAW)?;
    // An opening of integers is shorter than any of strings.
    let layout = match opening.len() {
        len @ 8..=12 => Layout::integers(len - 8),
        len => Layout::strings(len.saturating_sub(8) / 2),
    };
    let layout = layout.filter(|layout| layout.opening_len() == opening.len());
    let layout = layout.ok_or(UNEXPECTED)?;
    let filler = (layout.len as u64 * u64::from(layout.is_string)).to_le_bytes();
    let (lead, rest) = opening.split_at(layout.lead());
    let (first, second) = (&rest[..layout.len], &rest[layout.stride()..]);
    require(
        !ends_early
            && filler.starts_with(lead)
            && filler.starts_with(&rest[layout.len..layout.stride()]),
    )?;
    require(read_block(&mut input, COMPRESSED)? == (&layout.offset_block()[..], false))?;

    let mut stripped = Stripped {
        len: layout.len,
        count: OPENING_VALUES,
        parts: Vec::with_capacity(8),
    };
    stripped.parts.extend([first, second].map(Part::Bytes));
    let mut expected = Vec::with_capacity(128);
    loop {
        let (block, is_last) = read_block(&mut input, COMPRESSED)?;
        let mut block = Input(block);
        let literals = match layout.is_string {
            true => read_digits(&mut block, &mut stripped.parts, &mut expected)?,
            false => {
                let header = take_number(&mut block, 3)?;
                require(header & 15 == RAW | LONG_SIZES)?;
                stripped.parts.push(Part::Bytes(block.take(header >> 4)?));
                header >> 4
            }
        };
        let values = literals / layout.len;
        require(values > 0 && values * layout.len == literals)?;
        expected.clear();
        layout.write_sequences(&mut expected, values, is_last);
        require(block.0 == expected)?;
        stripped.count += values;
        if is_last {
            require(input.0.is_empty() && stripped.count * layout.stride() == size)?;
            return Ok((stripped, size));
        }
    }
}

/// A block's content, and whether it is its frame's last.
fn read_block<'a>(input: &mut Input<'a>, kind: usize) -> Parsed<(&'a [u8], bool)> {
    let block = Block::read(input)?;
    require(block.kind == kind)?;
    Ok((block.content, block.is_last))
}

/// Adds the four streams of a literals section to `parts`, and returns their number of digits.
fn read_digits<'a>(
    block: &mut Input<'a>,
    parts: &mut Vec<Part<'a>>,
    expected: &mut Vec<u8>,
) -> Parsed<usize> {
    let mut header = Input(block.0);
    let digits = take_number(&mut header, 5)? >> 4 & ((1 << 18) - 1);
    let last = header.byte()?.checked_sub(127).ok_or(UNEXPECTED)?;
    let weights = header.take(usize::from(last).div_ceil(2))?;
    let has_weight = |digit: &u8| weights[usize::from(digit / 2)] & 0xf0 >> (digit % 2 * 4) != 0;
    let mut used = (0..last).filter(has_weight);
    let mut alphabet = [last; 16];
    for digit in &mut alphabet[..15] {
        *digit = used.next().ok_or(UNEXPECTED)?;
    }
    expected.clear();
    write_digits_header(expected, digits, &alphabet);
    require(block.take(expected.len())? == &expected[..])?;
    for _ in 0..4 {
        parts.push(Part::Nibbles(block.take(digits / 8)?, alphabet));
        require(block.byte()? == 1)?;
    }
    Ok(digits)
}

#[cfg(test)]
mod tests;
