//! Fills a column from many unquoted cells of one text at once.
//!
//! Short strings and integers are moved as whole words, without a branch on their length or on
//! whether they are null: in real logs neither can be predicted.

use super::Column;
use super::items::{Items, Values};
use crate::value::{Cell, Spelling};

impl Column {
    /// Adds a row for each start and end in `cells`, null where they are equal. Stops at the first
    /// that does not fit, and returns how many did.
    pub(crate) fn extend(
        &mut self,
        text: &[u8],
        cells: impl ExactSizeIterator<Item = (usize, usize)> + Clone,
        spelling: &Spelling,
    ) -> usize {
        if spelling.null.is_none() {
            return self.extend_unmarked(text, cells, spelling);
        }
        let emptied = cells.map(
            |(start, end)| match spelling.marks_null(&text[start..end]) {
                true => (start, start),
                false => (start, end),
            },
        );
        self.extend_unmarked(text, emptied, spelling)
    }

    fn extend_unmarked(
        &mut self,
        text: &[u8],
        cells: impl ExactSizeIterator<Item = (usize, usize)> + Clone,
        spelling: &Spelling,
    ) -> usize {
        let (before, count) = (self.len(), cells.len());
        let may_be_plain = !self.is_list() && !self.items.has_float_ids;
        if may_be_plain && self.items.extend_plain(text, cells.clone()) {
            return count;
        }
        self.truncate(before);
        let mut cells = cells.map(|(start, end)| {
            if start == end {
                Cell::Null
            } else {
                Cell::Text(&text[start..end])
            }
        });
        cells
            .position(|cell| self.push(cell, spelling).is_err())
            .unwrap_or(count)
    }
}

impl Items {
    /// Returns false if any cell needs the general rules. What was added is then meaningless.
    fn extend_plain(
        &mut self,
        text: &[u8],
        cells: impl ExactSizeIterator<Item = (usize, usize)> + Clone,
    ) -> bool {
        let all_plain = match &mut self.values {
            Values::String { offsets, bytes } => {
                extend_strings(offsets, bytes, text, cells.clone());
                true
            }
            Values::Int32(values) => extend_integers(values, text, cells.clone(), |value| value),
            Values::Int64(values) => extend_integers(values, text, cells.clone(), i64::from),
            _ => return false,
        };
        self.valid.extend(cells.map(|(start, end)| start != end));
        all_plain
    }
}

#[inline(never)]
fn extend_strings(
    offsets: &mut Vec<i32>,
    bytes: &mut Vec<u8>,
    text: &[u8],
    cells: impl Iterator<Item = (usize, usize)> + Clone,
) {
    const WORD: usize = 16;
    let first = bytes.len();
    let mut length = first;
    offsets.extend(cells.clone().map(|(start, end)| {
        length += end - start;
        length as i32
    }));
    bytes.resize(length + WORD, 0);
    let mut rest = &mut bytes[first..];
    for (start, end) in cells {
        match (text[start..].first_chunk::<WORD>(), rest.first_chunk_mut()) {
            (Some(word), Some(place)) if end - start <= WORD => *place = *word,
            _ => rest[..end - start].copy_from_slice(&text[start..end]),
        }
        rest = &mut rest[end - start..];
    }
    bytes.truncate(length);
}

#[inline(never)]
fn extend_integers<T>(
    values: &mut Vec<T>,
    text: &[u8],
    cells: impl Iterator<Item = (usize, usize)>,
    widen: impl Fn(i32) -> T,
) -> bool {
    let mut all_plain = true;
    values.extend(cells.map(|(start, end)| {
        let value = short_integer(text, start, end);
        all_plain &= value.is_some();
        widen(value.unwrap_or(0))
    }));
    all_plain
}

/// Up to eight digits after an optional minus, or 0 for an empty cell.
#[inline(always)]
fn short_integer(text: &[u8], start: usize, end: usize) -> Option<i32> {
    const ONES: u64 = u64::MAX / 0xff;
    let is_negative = (text.get(start) == Some(&b'-')) & (end - start > 1);
    let start = start + usize::from(is_negative);
    let unused = 8usize.checked_sub(end - start)? as u32;
    let word = u64::from_le_bytes(*text[start..].first_chunk()?);
    // Shifting drops the bytes past the cell, and leaves zeros before its first digit.
    let digits = (word ^ (ONES * 0x30)).unbounded_shl(8 * unused);
    let are_digits = (digits | digits.wrapping_add(ONES * 0x76)) & (ONES * 0x80) == 0;
    let pairs = digits.wrapping_mul(10 << 8 | 1) >> 8 & 0x00ff_00ff_00ff_00ff;
    let fours = pairs.wrapping_mul(100 << 16 | 1) >> 16 & 0x0000_ffff_0000_ffff;
    let value = (fours.wrapping_mul(10_000 << 32 | 1) >> 32) as i32;
    are_digits.then_some(if is_negative {
        value.wrapping_neg()
    } else {
        value
    })
}
