//! Splits delimited text into records and cells, with RFC 4180's quoting or with backslashes.
//!
//! A delimiter may be longer than a byte. A quote that is never closed makes one line bad, rather
//! than the rest of the file.

use std::borrow::Cow;
use std::ops::Range;

use crate::window::{count_line_ends, line_end_length, line_length};
use crate::{Escape, MAX_COLUMNS};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Quoting {
    None,
    Quoted,
    /// Quoted, with doubled quotes inside.
    Escaped,
    /// Quoted, with backslashes before quotes or backslashes.
    Spark,
    /// Not quoted, with backslashes before any characters.
    Hive,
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
        match self.quoting {
            Quoting::None | Quoting::Quoted => text,
            Quoting::Escaped => text.replace("\"\"", "\"").into(),
            Quoting::Spark | Quoting::Hive => unescape(&text, self.quoting).into(),
        }
    }
}

/// What Hive, MySQL and PostgreSQL write for null.
pub(super) const HIVE_NULL: &str = "\\N";

/// The text of a cell that has backslashes in it.
fn unescape(text: &str, quoting: Quoting) -> String {
    let (mut plain, mut characters) = (String::new(), text.chars());
    while let Some(character) = characters.next() {
        let escaped = (character == '\\').then(|| characters.next()).flatten();
        match (escaped, quoting) {
            (None, _) => plain.push(character),
            (Some(escaped @ ('"' | '\\')), _) => plain.push(escaped),
            (Some(other), Quoting::Spark) => plain.extend(['\\', other]),
            (Some(escaped), _) => plain.push(match escaped {
                't' => '\t',
                'n' => '\n',
                'r' => '\r',
                'b' => '\u{8}',
                'f' => '\u{c}',
                'v' => '\u{b}',
                '0' => '\0',
                'Z' => '\u{1a}',
                other => other,
            }),
        }
    }
    plain
}

/// How much text a record takes. A record is one line, or several if a quoted cell holds line ends.
#[derive(Debug, Clone, Copy)]
pub(super) struct Extent {
    /// Its bytes without its line end.
    pub(super) length: usize,
    /// Its bytes with its line end.
    pub(super) consumed: usize,
    pub(super) lines: u64,
    /// Whether its quotes pair up. If not, the record is one line and has no cells.
    pub(super) well_quoted: bool,
}

/// Splits the record that `text` starts with. With `padded`, a space after a delimiter belongs to it.
#[inline]
pub(super) fn split(
    text: &[u8],
    delimiter: &[u8],
    padded: bool,
    escape: Escape,
    cells: &mut Vec<Span>,
) -> Extent {
    cells.clear();
    let length = match escape {
        Escape::None => split_cells(text, delimiter, padded, closing_quote, cells),
        Escape::Spark => split_cells(text, delimiter, padded, unescaped_quote, cells),
        Escape::Hive => Some(split_unquoted(text, delimiter, cells)),
    };
    let (length, lines, well_quoted) = match length {
        Some(length) => (length, 1 + count_line_ends(&text[..length]), true),
        None => {
            cells.clear();
            (line_length(text), 1, false)
        }
    };
    Extent {
        length,
        consumed: length + line_end_length(&text[length..]),
        lines,
        well_quoted,
    }
}

/// Returns the record's length, or `None` if its quotes do not pair up.
fn split_cells(
    text: &[u8],
    delimiter: &[u8],
    padded: bool,
    closing_quote: impl Fn(&[u8], usize) -> Option<(usize, Quoting)>,
    cells: &mut Vec<Span>,
) -> Option<usize> {
    let ends_cell = |at: usize| match text.get(at) {
        None | Some(b'\n' | b'\r') => true,
        Some(&byte) => byte == delimiter[0] && text[at..].starts_with(delimiter),
    };
    // Many writers of tab-separated text never quote, so there a stray quote is data.
    let always_quotes = delimiter != b"\t" && delimiter.len() == 1;
    let mut start = 0;
    loop {
        let is_cell = |close| {
            ends_cell(close + 1) && (always_quotes || !swallows_rows(text, start..close, delimiter))
        };
        let quoted = (text.get(start) == Some(&b'"'))
            .then(|| closing_quote(text, start + 1).filter(|&(close, _)| is_cell(close)));
        let end = match quoted {
            Some(Some((close, quoting))) => {
                cells.push(Span::new(start + 1, close, quoting));
                close + 1
            }
            Some(None) if always_quotes => return None,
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

/// Splits a record in which a backslash takes any meaning from the character after it. Returns the
/// record's length. `\N` becomes an empty cell, which is null.
fn split_unquoted(text: &[u8], delimiter: &[u8], cells: &mut Vec<Span>) -> usize {
    let (mut start, mut at, mut quoting) = (0, 0, Quoting::None);
    loop {
        let is_last = matches!(text.get(at), None | Some(b'\n' | b'\r'));
        if is_last || text[at..].starts_with(delimiter) {
            cells.push(match &text[start..at] {
                cell if cell == HIVE_NULL.as_bytes() => Span::new(at, at, Quoting::None),
                // Where null has a mark of its own, an empty cell is the empty string.
                [] => Span::new(at, at, Quoting::Quoted),
                _ => Span::new(start, at, quoting),
            });
            if is_last || cells.len() > 2 * MAX_COLUMNS {
                return at + line_length(&text[at..]);
            }
            at += delimiter.len();
            (start, quoting) = (at, Quoting::None);
        } else if text[at] == b'\\' {
            (at, quoting) = (text.len().min(at + 2), Quoting::Hive);
        } else {
            at += 1;
        }
    }
}

/// Whether `quoted` is really whole rows between two stray quotes: it holds a delimiter and a line
/// end, and the lines on both sides of that end have as many cells.
fn swallows_rows(text: &[u8], quoted: Range<usize>, delimiter: &[u8]) -> bool {
    let delimiters = |text: &[u8]| memchr::memmem::find_iter(text, delimiter).count();
    let end = quoted.start + line_length(&text[quoted.clone()]);
    if end == quoted.end || delimiters(&text[quoted]) == 0 {
        return false;
    }
    let next = &text[end + line_end_length(&text[end..])..];
    delimiters(&text[..end]) == delimiters(&next[..line_length(next)])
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

fn unescaped_quote(text: &[u8], mut at: usize) -> Option<(usize, Quoting)> {
    let mut quoting = Quoting::Quoted;
    loop {
        at += memchr::memchr2(b'"', b'\\', text.get(at..)?)?;
        if text[at] == b'"' {
            return Some((at, quoting));
        }
        quoting = Quoting::Spark;
        at += 2;
    }
}
