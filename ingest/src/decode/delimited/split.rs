//! Splits delimited text into records and cells, with RFC 4180's quoting.
//!
//! This is not the `csv` crate for two reasons: delimiters may be longer than a byte, and a quote
//! that is never closed must cost one line rather than the rest of the file.

use std::borrow::Cow;

use crate::decode::MAX_COLUMNS;
use crate::decode::window::{count_line_ends, line_end_length, line_length};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Quoting {
    None,
    Quoted,
    /// Quoted, with doubled quotes inside.
    Escaped,
}

/// Where a cell's text lies in its record, quotes excluded.
#[derive(Debug, Clone, Copy)]
pub(super) struct Span {
    start: u32,
    end: u32,
    pub(super) quoting: Quoting,
}

impl Span {
    #[inline]
    fn new(start: usize, end: usize, quoting: Quoting) -> Self {
        Self {
            start: start as u32,
            end: end as u32,
            quoting,
        }
    }

    #[inline]
    pub(super) fn raw(self, record: &[u8]) -> &[u8] {
        &record[self.start as usize..self.end as usize]
    }

    pub(super) fn text(self, record: &[u8]) -> Cow<'_, str> {
        let text = String::from_utf8_lossy(self.raw(record));
        if self.quoting == Quoting::Escaped {
            text.replace("\"\"", "\"").into()
        } else {
            text
        }
    }
}

/// The extent of a record.
#[derive(Debug, Clone, Copy)]
pub(super) struct Record {
    /// Its length without its line end, and with it.
    pub(super) length: usize,
    pub(super) consumed: usize,
    pub(super) lines: u64,
    /// Whether its quotes pair up. If not, the record is one line and has no cells.
    pub(super) well_quoted: bool,
}

/// Splits the record that `text` starts with. With `padded`, a space after a delimiter belongs to it.
#[inline]
pub(super) fn split(text: &[u8], delimiter: &[u8], padded: bool, cells: &mut Vec<Span>) -> Record {
    cells.clear();
    let stop = memchr::memchr3(b'\n', b'\r', b'"', text).unwrap_or(text.len());
    let (length, lines, well_quoted) = match delimiter {
        &[delimiter] if !padded && text.get(stop) != Some(&b'"') => {
            split_plain(&text[..stop], delimiter, cells);
            (stop, 1, true)
        }
        _ => match split_quoted(text, delimiter, padded, cells) {
            Some(length) => (length, 1 + count_line_ends(&text[..length]), true),
            None => {
                cells.clear();
                (line_length(text), 1, false)
            }
        },
    };
    Record {
        length,
        consumed: length + line_end_length(&text[length..]),
        lines,
        well_quoted,
    }
}

/// Splits a line with no quotes. Finding 64 bytes' delimiters at once avoids a mispredicted
/// branch at the end of every cell.
#[inline]
fn split_plain(line: &[u8], delimiter: u8, cells: &mut Vec<Span>) {
    let (blocks, rest) = line.as_chunks::<64>();
    let mut last = [!delimiter; 64];
    last[..rest.len()].copy_from_slice(rest);
    let mut start = 0;
    for (index, block) in blocks.iter().chain([&last]).enumerate() {
        let mut found = places_of(delimiter, block);
        while found != 0 {
            let end = 64 * index + found.trailing_zeros() as usize;
            cells.push(Span::new(start, end, Quoting::None));
            start = end + 1;
            found &= found - 1;
        }
    }
    cells.push(Span::new(start, line.len(), Quoting::None));
}

/// A bit for each byte of `block` that equals `wanted`.
#[inline(always)]
fn places_of(wanted: u8, block: &[u8; 64]) -> u64 {
    // Multiplying by this gathers the lowest bit of each byte into the highest byte.
    const GATHER: u64 = 0x0102_0408_1020_4080;
    let flags = block.map(|byte| u8::from(byte == wanted));
    let words = flags.as_chunks::<8>().0.iter().enumerate();
    words.fold(0, |places, (index, word)| {
        places | (u64::from_le_bytes(*word).wrapping_mul(GATHER) >> 56) << (8 * index)
    })
}

/// Returns the record's length, or `None` if its quotes do not pair up.
fn split_quoted(
    text: &[u8],
    delimiter: &[u8],
    padded: bool,
    cells: &mut Vec<Span>,
) -> Option<usize> {
    let ends_cell = |at: usize| match text.get(at) {
        None | Some(b'\n' | b'\r') => true,
        Some(&byte) => byte == delimiter[0] && text[at..].starts_with(delimiter),
    };
    let mut start = 0;
    loop {
        let quoted = (text.get(start) == Some(&b'"'))
            .then(|| closing_quote(text, start + 1).filter(|&(close, _)| ends_cell(close + 1)));
        let end = match quoted {
            Some(Some((close, quoting))) => {
                cells.push(Span::new(start + 1, close, quoting));
                close + 1
            }
            // Many writers of tab-separated text never quote, so there a stray quote is data.
            Some(None) if delimiter != b"\t" && delimiter.len() == 1 => return None,
            _ => {
                let end = (start..text.len())
                    .find(|&at| ends_cell(at))
                    .unwrap_or(text.len());
                cells.push(Span::new(start, end, Quoting::None));
                end
            }
        };
        if matches!(text.get(end), None | Some(b'\n' | b'\r')) {
            return Some(end);
        } else if cells.len() > 2 * MAX_COLUMNS {
            return Some(end + line_length(&text[end..]));
        }
        start = end + delimiter.len();
        start += usize::from(padded && text.get(start) == Some(&b' '));
    }
}

fn closing_quote(text: &[u8], mut at: usize) -> Option<(usize, Quoting)> {
    let mut quoting = Quoting::Quoted;
    loop {
        at += memchr::memchr(b'"', &text[at..])?;
        if text.get(at + 1) != Some(&b'"') {
            return Some((at, quoting));
        }
        quoting = Quoting::Escaped;
        at += 2;
    }
}
