//! JSON: finds where each row starts and ends, and has [`RowParser`] parse it.
//!
//! In JSON Lines a row is a line, so broken syntax rejects one row. In an array, or among objects
//! printed over many lines, rows are found by their brackets, so broken brackets fail the whole
//! input.
//!
//! `arrow-json` and `serde_json` are not used. `arrow-json` fails the whole batch at one bad row,
//! which must instead be rejected alone, with its text and line. `serde_json` turns a number into
//! an integer or a float before the column sees it, whereas a string column must keep its digits as
//! written. Neither takes the `NaN` and `Infinity` that Python writes. In
//! `examples/parsers.rs` ours has 1.2 times `arrow-json`'s speed on narrow rows and 2.9 times on wide
//! ones, and 0.9 and 1.2 times that of a reader written with `serde_json`.

mod fields;
mod maps;
mod row;
mod scan;

pub(super) use row::RowParser;
pub(super) use scan::Scanner;

use crate::error::Malformed;
use crate::fault::{Cause, Fault};
use crate::rows::Rows;
use crate::window::{LOOKAHEAD, Window, count_line_ends, line_end_length, line_length};
use crate::{DecodeError, MAX_ROW_BYTES};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Framing {
    Lines,
    /// Values one after another, or the elements of an array that is `open`.
    Brackets {
        open: bool,
    },
}

/// Blank lines, comments and Markdown fences, which people and editors put around JSON.
fn is_decoration(line: &[u8]) -> bool {
    line.is_empty() || line.starts_with(b"//") || line.starts_with(b"```")
}

/// `head` without the decoration lines at its start.
fn past_decoration(mut head: &[u8]) -> &[u8] {
    loop {
        head = head.trim_ascii_start();
        if head.is_empty() || !is_decoration(head) {
            return head;
        }
        head = &head[line_length(head)..];
    }
}

/// Whether text that starts with `head` is JSON, perhaps after a bad line or two.
pub(super) fn is_json(head: &[u8]) -> bool {
    let opens_object = |text: &[u8]| {
        let mut scanner = Scanner::new(text);
        scanner.take(b'{') && matches!(scanner.peek(), b'"' | b'}')
    };
    let head = past_decoration(head);
    if let Some(inside) = head.strip_prefix(b"[")
        && matches!(inside.trim_ascii_start().first(), Some(b'{' | b']'))
    {
        return true;
    }
    let is_object = |line: &[u8]| opens_object(line) && value_length(line) == Some(line.len());
    let lines = head.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii);
    opens_object(head) || lines.skip(1).take(3).any(is_object)
}

impl Framing {
    pub(super) fn of(head: &[u8]) -> Self {
        let head = past_decoration(head);
        let first_line = line_length(head);
        let by_brackets = match (head.first(), value_length(head)) {
            // A stray array on the first of several lines is a bad row.
            (Some(b'['), Some(length)) if length <= first_line => {
                !past_decoration(&head[length..]).starts_with(b"{")
            }
            (Some(b'['), _) => true,
            (Some(b'{'), Some(length)) if length > first_line => Scanner::new(&head[..length])
                .skip(0, &mut Vec::new())
                .is_ok(),
            (Some(b'{'), Some(length)) => head[length..first_line].trim_ascii().starts_with(b"{"),
            _ => false,
        };
        if by_brackets {
            Self::Brackets { open: false }
        } else {
            Self::Lines
        }
    }

    /// Hands the next row, if there is one, to `take` with its line. A row that is too long to
    /// look at is handed over as `None`.
    #[inline]
    pub(super) fn next_row(
        &mut self,
        window: &mut Window,
        take: impl FnOnce(Option<&[u8]>, u64),
    ) -> Result<bool, DecodeError> {
        match self {
            Self::Lines => next_line(window, take),
            Self::Brackets { open } => next_value(window, open, take),
        }
    }

    /// Reads a row into `rows`. Returns false at the end of the input.
    pub(super) fn read_row(
        &mut self,
        window: &mut Window,
        parser: &mut RowParser,
        rows: &mut Rows,
    ) -> Result<bool, DecodeError> {
        self.next_row(window, |text, line| {
            // All rows of a one-line array are on line 1, so report the row's position instead.
            let line = if line == 1 { rows.number + 1 } else { line };
            let outcome = text.map_or_else(
                || Err(Fault::of_row(Cause::TooLong)),
                |text| parser.parse(text, rows),
            );
            rows.end(outcome, line, text.unwrap_or_default());
        })
    }
}

fn next_line(
    window: &mut Window,
    take: impl FnOnce(Option<&[u8]>, u64),
) -> Result<bool, DecodeError> {
    loop {
        let line = window.line();
        let text = window.ahead()?;
        if text.is_empty() {
            return Ok(false);
        }
        let length = line_length(text);
        if length > MAX_ROW_BYTES {
            take(None, line);
            window.skip_line()?;
            return Ok(true);
        }
        let consumed = length + line_end_length(&text[length..]);
        // Concatenating files leaves their byte-order marks at the starts of lines.
        let row = &text[..length];
        let row = row
            .strip_prefix(b"\xef\xbb\xbf")
            .unwrap_or(row)
            .trim_ascii();
        if is_decoration(row) {
            window.advance(consumed, 1);
            continue;
        }
        take(Some(row), line);
        window.advance(consumed, 1);
        return Ok(true);
    }
}

fn next_value(
    window: &mut Window,
    open: &mut bool,
    take: impl FnOnce(Option<&[u8]>, u64),
) -> Result<bool, DecodeError> {
    loop {
        let line = window.line();
        let text = window.ahead()?;
        let broken = |problem| Err(Malformed::JsonBrackets { line, problem }.into());
        let (length, lines) = match text {
            [] if *open => return broken("the array is never closed"),
            [] => return Ok(false),
            [b'\r' | b'\n', ..] => (line_end_length(text), 1),
            [b' ' | b'\t' | b',', ..] => (1, 0),
            [b'[', ..] if !*open => (1, 0),
            [b']', ..] if *open => (1, 0),
            [b']' | b'}', ..] => return broken("a bracket closes nothing"),
            _ if is_decoration(text) => (line_length(text), 0),
            _ => {
                let Some(length) = value_length(text).filter(|&n| n <= MAX_ROW_BYTES) else {
                    if text.len() < LOOKAHEAD {
                        return broken("a bracket or a quote is never closed");
                    }
                    take(None, line);
                    return skip_long_value(window).map(|()| true);
                };
                take(Some(&text[..length]), line);
                let lines = count_line_ends(&text[..length]);
                window.advance(length, lines);
                return Ok(true);
            }
        };
        *open ^= matches!(text[0], b'[' | b']');
        window.advance(length, lines);
    }
}

/// Follows brackets and quotes to the end of a value, across any number of stretches of text.
#[derive(Default)]
struct ValueEnd {
    depth: usize,
    in_string: bool,
    escaped: bool,
}

impl ValueEnd {
    /// How much of `text` belongs to the value, if the value ends there.
    fn find(&mut self, text: &[u8]) -> Option<usize> {
        for (at, &byte) in text.iter().enumerate() {
            if self.in_string {
                self.in_string = self.escaped || byte != b'"';
                self.escaped = !self.escaped && byte == b'\\';
                continue;
            }
            match (byte, self.depth) {
                (b'"', _) => self.in_string = true,
                (b'{' | b'[', _) => self.depth += 1,
                (b'}' | b']' | b',' | b'\n' | b'\r', 0) => return Some(at),
                (b'}' | b']', 1) => return Some(at + 1),
                (b'}' | b']', _) => self.depth -= 1,
                _ => {}
            }
        }
        None
    }
}

fn value_length(text: &[u8]) -> Option<usize> {
    ValueEnd::default().find(text)
}

fn skip_long_value(window: &mut Window) -> Result<(), DecodeError> {
    let mut end = ValueEnd::default();
    loop {
        let text = window.ahead()?;
        let found = end.find(text);
        let length = found.unwrap_or(text.len());
        let lines = count_line_ends(&text[..length]);
        window.advance(length, lines);
        if found.is_some() || length == 0 {
            return Ok(());
        }
    }
}
