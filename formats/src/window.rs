//! A sliding view of a text stream, as UTF-8.
//!
//! The view always reaches further than the longest allowed row, or to the end of the input. So
//! a parser never has to stop halfway through a row and resume.

use std::io::Read;

use crate::encoding::Transcoder;
use crate::{DecodeError, MAX_ROW_BYTES};

/// The least that the view holds before the input ends: a longest row, and room for its line end.
pub(super) const LOOKAHEAD: usize = MAX_ROW_BYTES + 1024;
const REFILL_BYTES: usize = 3 << 20;

pub(super) struct Window<'a> {
    source: Box<dyn Read + Send + 'a>,
    transcoder: Transcoder,
    buffer: Vec<u8>,
    start: usize,
    exhausted: bool,
    line: u64,
}

impl<'a> Window<'a> {
    pub(super) fn new(
        source: Box<dyn Read + Send + 'a>,
        encoding: Option<&str>,
    ) -> Result<Self, DecodeError> {
        Ok(Self {
            source,
            transcoder: Transcoder::new(encoding)?,
            buffer: Vec::new(),
            start: 0,
            exhausted: false,
            line: 1,
        })
    }

    /// The text ahead, up to [`LOOKAHEAD`] bytes of it. It is empty only at the end of the input.
    #[inline]
    pub(super) fn ahead(&mut self) -> Result<&[u8], DecodeError> {
        while !self.exhausted && self.buffer.len() - self.start < LOOKAHEAD {
            self.refill()?;
        }
        let end = self.buffer.len().min(self.start + LOOKAHEAD);
        Ok(&self.buffer[self.start..end])
    }

    #[cold]
    fn refill(&mut self) -> Result<(), DecodeError> {
        self.buffer.drain(..self.start);
        self.start = 0;
        let from = self.buffer.len();
        self.read(REFILL_BYTES)?;
        if !self.exhausted {
            self.read(self.transcoder.bytes_wanted_after(&self.buffer[from..]))?;
        }
        self.transcoder
            .convert(&mut self.buffer, from, self.exhausted)
    }

    fn read(&mut self, bytes: usize) -> Result<(), DecodeError> {
        let mut source = self.source.by_ref().take(bytes as u64);
        self.exhausted = source.read_to_end(&mut self.buffer)? < bytes;
        Ok(())
    }

    /// The line on which the text ahead starts, from 1.
    pub(super) fn line(&self) -> u64 {
        self.line
    }

    /// Passes over `bytes` of the text ahead, which hold `lines` line ends.
    #[inline]
    pub(super) fn advance(&mut self, bytes: usize, lines: u64) {
        self.start += bytes;
        self.line += lines;
    }

    /// Passes over the rest of the line, however long.
    pub(super) fn skip_line(&mut self) -> Result<(), DecodeError> {
        loop {
            let text = self.ahead()?;
            let end = line_length(text);
            // At the view's last byte, a CR may be half of a CRLF.
            if end + 1 < LOOKAHEAD {
                let length = end + line_end_length(&text[end..]);
                self.advance(length, 1);
                return Ok(());
            }
            self.advance(end, 0);
        }
    }

    pub(super) fn guessed_latin1(&self) -> bool {
        self.transcoder.guessed_latin1()
    }
}

/// The length of the first line, without its end.
#[inline]
pub(super) fn line_length(text: &[u8]) -> usize {
    memchr::memchr2(b'\n', b'\r', text).unwrap_or(text.len())
}

/// The length of the LF, CRLF or CR that `text` starts with, or 0.
#[inline]
pub(super) fn line_end_length(text: &[u8]) -> usize {
    match text {
        [b'\r', b'\n', ..] => 2,
        [b'\r' | b'\n', ..] => 1,
        _ => 0,
    }
}

pub(super) fn count_line_ends(text: &[u8]) -> u64 {
    let is_end = |&at: &usize| text[at] == b'\n' || text.get(at + 1) != Some(&b'\n');
    memchr::memchr2_iter(b'\n', b'\r', text)
        .filter(is_end)
        .count() as u64
}
