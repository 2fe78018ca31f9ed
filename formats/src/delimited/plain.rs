//! The fast path for delimited text. A line is plain if it has no quotes and the right number of
//! cells.
//!
//! Many plain lines are split first and then converted a column at a time, so that each loop writes
//! to one buffer. Going row by row, 40 columns would write to over 100 buffers in turn, which the
//! CPU cache cannot hold. Any other line, or one with a bad value, is left to the general parser,
//! which gives the same values.

use crate::MAX_ROW_BYTES;
use crate::window::line_end_length;

/// Few enough bytes that the text and its cell starts stay in the L1 and L2 caches.
const BYTES_AT_ONCE: usize = 48 << 10;

#[derive(Default)]
pub(super) struct PlainLines {
    /// `width + 1` offsets for each line: the start of each cell, then one past the line's end.
    /// Entries after the last line are left over from earlier calls.
    starts: Vec<u32>,
    /// For each line, where the next one starts.
    ends: Vec<usize>,
    width: usize,
}

impl PlainLines {
    /// Splits the plain lines that `text` starts with, `most` at most, and returns how many.
    pub(super) fn split(&mut self, text: &[u8], delimiter: u8, width: usize, most: usize) -> usize {
        self.ends.clear();
        self.width = width;
        let mut start = 0;
        while self.ends.len() < most && start < BYTES_AT_ONCE {
            let Some(length) = memchr::memchr3(b'\n', b'\r', b'"', &text[start..]) else {
                break;
            };
            let end = start + length;
            let is_blank = text[start..end]
                .iter()
                .all(|&b| b == delimiter || b.is_ascii_whitespace());
            if matches!(text[end..], [b'"', ..] | [b'\r'])
                || length > MAX_ROW_BYTES
                || is_blank
                || !self.split_line(text, start, end, delimiter)
            {
                break;
            }
            start = end + line_end_length(&text[end..]);
            self.ends.push(start);
        }
        if let Err(error) = simdutf8::compat::from_utf8(&text[..start]) {
            self.ends.retain(|&end| end <= error.valid_up_to());
        }
        self.ends.len()
    }

    /// Returns whether the line has the right number of cells.
    #[inline]
    fn split_line(&mut self, text: &[u8], start: usize, end: usize, delimiter: u8) -> bool {
        let first = self.ends.len() * (self.width + 1);
        // Offsets are written eight at a time, so leave room for a whole 64-byte block of extra
        // ones.
        let room = first + self.width + 1 + 64;
        if self.starts.len() < room {
            self.starts.resize(room, 0);
        }
        let starts = &mut self.starts[first..room];
        starts[0] = start as u32;
        let mut count = 1;
        for at in (start..end).step_by(64) {
            let mut places =
                places_of(delimiter, &text[at..]) & (u64::MAX >> (at + 64).saturating_sub(end));
            let found = places.count_ones() as usize;
            if count + found > self.width {
                return false;
            }
            // Writing a few too many costs less than a mispredicted end of loop.
            for eight in starts[count..]
                .as_chunks_mut::<8>()
                .0
                .iter_mut()
                .take(found.div_ceil(8))
            {
                for slot in eight {
                    *slot = at as u32 + places.trailing_zeros() + 1;
                    places &= places.wrapping_sub(1);
                }
            }
            count += found;
        }
        starts[count] = end as u32 + 1;
        count == self.width
    }

    /// Where the cell at `place` starts and ends, in each of the first `lines` lines.
    #[inline]
    pub(super) fn cells(
        &self,
        place: usize,
        lines: usize,
    ) -> impl ExactSizeIterator<Item = (usize, usize)> + Clone {
        let lines = self.starts[..lines * (self.width + 1)].chunks_exact(self.width + 1);
        lines.map(move |starts| (starts[place] as usize, starts[place + 1] as usize - 1))
    }

    /// The bytes of the first `lines` lines.
    pub(super) fn length(&self, lines: usize) -> usize {
        self.ends[..lines].last().copied().unwrap_or(0)
    }
}

/// A bit for each of the first 64 bytes of `text` that equals `wanted`.
#[inline(always)]
fn places_of(wanted: u8, text: &[u8]) -> u64 {
    const ONES: u64 = u64::MAX / 0xff;
    const LOW_BITS: u64 = ONES * 0x7f;
    // Multiplying by this gathers the lowest bit of each byte into the highest byte.
    const GATHER: u64 = 0x0102_0408_1020_4080;
    let Some(block) = text.first_chunk::<64>() else {
        return text
            .iter()
            .rev()
            .fold(0, |places, &byte| places << 1 | u64::from(byte == wanted));
    };
    block
        .as_chunks::<8>()
        .0
        .iter()
        .enumerate()
        .fold(0, |places, (index, word)| {
            let differences = u64::from_le_bytes(*word) ^ (ONES * u64::from(wanted));
            let equal = !(((differences & LOW_BITS) + LOW_BITS) | differences | LOW_BITS) >> 7;
            places | (equal.wrapping_mul(GATHER) >> 56) << (8 * index)
        })
}
