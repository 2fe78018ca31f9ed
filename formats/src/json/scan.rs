//! JSON's tokens. Numbers stay text, so that the column decides how to read them, and `NaN` and
//! `Infinity` count as numbers because Python writes them.

use crate::MAX_DEPTH;
use crate::excerpt::quote;
use crate::fault::{Cause, Fault};
use crate::value::Cell;
use crate::value::escapes::unescape;

pub(super) type Scanned<T> = Result<T, Box<Fault>>;

#[derive(Clone)]
pub(crate) struct Scanner<'a> {
    text: &'a [u8],
    pub(super) at: usize,
}

impl<'a> Scanner<'a> {
    pub(crate) fn new(text: &'a [u8]) -> Self {
        Self { text, at: 0 }
    }

    /// The next byte that is not white space, or 0 at the end.
    #[inline(always)]
    pub(crate) fn peek(&mut self) -> u8 {
        loop {
            match self.text.get(self.at) {
                Some(b' ' | b'\t' | b'\n' | b'\r') => self.at += 1,
                Some(&byte) => return byte,
                None => return 0,
            }
        }
    }

    #[inline(always)]
    pub(crate) fn take(&mut self, byte: u8) -> bool {
        let found = self.peek() == byte;
        self.at += usize::from(found);
        found
    }

    /// Takes `bytes` if the text goes on with exactly them.
    #[inline(always)]
    pub(super) fn take_exactly(&mut self, bytes: &[u8]) -> bool {
        let found = self.text[self.at..].starts_with(bytes);
        if found {
            self.at += bytes.len();
        }
        found
    }

    /// The string whose quote is at `at`, with its escapes as they are.
    pub(super) fn raw_string_at(&self, at: usize) -> &'a [u8] {
        &self.text[at + 1..string_end(self.text, at + 1).unwrap_or(self.text.len())]
    }

    pub(super) fn is_finished(&mut self) -> bool {
        self.peek() == 0 && self.at == self.text.len()
    }

    #[cold]
    pub(super) fn expected(&self, what: &'static str) -> Box<Fault> {
        let rest = &self.text[self.at..];
        Fault::of_row(Cause::InvalidJson {
            byte: self.at + 1,
            expected: what,
            found: (!rest.is_empty()).then(|| quote(&rest[..rest.len().min(16)])),
        })
    }

    /// Takes the bracket that opens an object or array at `depth`. Returns whether anything is in it.
    #[inline]
    pub(crate) fn open(&mut self, close: u8, depth: usize) -> Scanned<bool> {
        if depth >= MAX_DEPTH {
            return Err(Fault::of_row(Cause::TooDeep));
        }
        self.at += 1;
        Ok(!self.take(close))
    }

    /// After a member or an element: whether another follows. A last comma is forgiven.
    #[inline(always)]
    pub(crate) fn has_more(&mut self, close: u8) -> Scanned<bool> {
        if self.take(b',') {
            Ok(!self.take(close))
        } else if self.take(close) {
            Ok(false)
        } else {
            Err(self.expected(if close == b'}' {
                "',' or '}'"
            } else {
                "',' or ']'"
            }))
        }
    }

    /// Takes a member's name and its colon.
    pub(crate) fn key<'s>(&mut self, scratch: &'s mut Vec<u8>) -> Scanned<&'s [u8]>
    where
        'a: 's,
    {
        if self.peek() != b'"' {
            return Err(self.expected("a name in double quotes"));
        }
        let key = self.string(scratch)?;
        if self.take(b':') {
            Ok(key)
        } else {
            Err(self.expected("':'"))
        }
    }

    /// Takes a value that is not an object or an array.
    #[inline(always)]
    pub(crate) fn scalar<'s>(&mut self, scratch: &'s mut Vec<u8>) -> Scanned<Cell<'s>>
    where
        'a: 's,
    {
        match self.peek() {
            b'"' => self.string(scratch).map(Cell::Text),
            b'n' if self.take_exactly(b"null") => Ok(Cell::Null),
            b't' if self.take_exactly(b"true") => Ok(Cell::Bool(true)),
            b'f' if self.take_exactly(b"false") => Ok(Cell::Bool(false)),
            _ => self.number().map(Cell::Number),
        }
    }

    #[inline(always)]
    fn string<'s>(&mut self, scratch: &'s mut Vec<u8>) -> Scanned<&'s [u8]>
    where
        'a: 's,
    {
        let start = self.at + 1;
        let end = quote_or_backslash(self.text, start);
        if self.text.get(end) == Some(&b'"') {
            self.at = end + 1;
            return Ok(&self.text[start..end]);
        }
        let Some(end) = string_end(self.text, end) else {
            self.at = self.text.len();
            return Err(self.expected("a closing quote"));
        };
        if let Err(offset) = unescape(&self.text[start..end], scratch) {
            self.at = start + offset;
            return Err(self.expected("an escape such as \\n or \\u00e9"));
        }
        self.at = end + 1;
        Ok(scratch)
    }

    #[inline(always)]
    fn number(&mut self) -> Scanned<&'a [u8]> {
        let start = self.at;
        self.take_exactly(b"-");
        let mut whole = self.take_exactly(b"0") || self.take_digits();
        if whole {
            if self.take_exactly(b".") {
                whole = self.take_digits();
            }
            if whole && matches!(self.text.get(self.at), Some(b'e' | b'E')) {
                self.at += 1;
                self.at += usize::from(matches!(self.text.get(self.at), Some(b'+' | b'-')));
                whole = self.take_digits();
            }
        } else {
            whole = self.take_exactly(b"Infinity") || self.take_exactly(b"NaN");
        }
        if whole {
            return Ok(&self.text[start..self.at]);
        }
        self.at = start;
        Err(self.expected("a value"))
    }

    #[inline(always)]
    fn take_digits(&mut self) -> bool {
        let start = self.at;
        while self.text.get(self.at).is_some_and(u8::is_ascii_digit) {
            self.at += 1;
        }
        self.at > start
    }

    /// Passes over any value, checking its syntax.
    pub(crate) fn skip(&mut self, depth: usize, scratch: &mut Vec<u8>) -> Scanned<()> {
        let close = match self.peek() {
            b'{' => b'}',
            b'[' => b']',
            _ => return self.scalar(scratch).map(drop),
        };
        let mut more = self.open(close, depth)?;
        while more {
            if close == b'}' {
                self.key(scratch)?;
            }
            self.skip(depth + 1, scratch)?;
            more = self.has_more(close)?;
        }
        Ok(())
    }
}

/// The place of the first `"` or `\` from `at` on, or the text's length. Ids are short, so testing
/// eight bytes at a time in line beats a call to `memchr`.
#[inline(always)]
fn quote_or_backslash(text: &[u8], mut at: usize) -> usize {
    const ONES: u64 = u64::MAX / 0xff;
    let zero_bytes = |word: u64| word.wrapping_sub(ONES) & !word & (ONES << 7);
    while let Some(bytes) = text.get(at..).and_then(|rest| rest.first_chunk()) {
        let word = u64::from_le_bytes(*bytes);
        let found = zero_bytes(word ^ (ONES * 0x22)) | zero_bytes(word ^ (ONES * 0x5c));
        if found != 0 {
            return at + found.trailing_zeros() as usize / 8;
        }
        at += 8;
    }
    (at..text.len())
        .find(|&at| matches!(text[at], b'"' | b'\\'))
        .unwrap_or(text.len())
}

/// The place of the quote that closes the string in which `at` lies.
pub(super) fn string_end(text: &[u8], mut at: usize) -> Option<usize> {
    loop {
        at = quote_or_backslash(text, at);
        match text.get(at)? {
            b'"' => return Some(at),
            _ => at += 2,
        }
    }
}
