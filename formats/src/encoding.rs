//! Works out a text's encoding and converts it to UTF-8, a stretch at a time.
//!
//! Bytes that are invalid in the encoding stay invalid in the output, so their row is rejected
//! and no replacement character ever reaches a column.
//!
//! `encoding_rs` reads byte-order marks and does all the converting. Text with no mark is guessed at
//! here, because `chardetng` would misread files that load today: one damaged byte turns UTF-8 into
//! Latin-1, a column of Latin-1 prices such as `£5` becomes Shift JIS, and UTF-16 is never detected.

use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};

use crate::DecodeError;
use crate::error::Malformed;

/// The least text that a guess sees from the first byte that is not ASCII, unless the input ends.
const EVIDENCE_BYTES: usize = 64 << 10;

pub(super) struct Transcoder {
    state: State,
    at_start: bool,
    guessed_latin1: bool,
}

enum State {
    /// Only ASCII so far, which UTF-8 and Latin-1 share.
    Undecided,
    Utf8,
    Converting(Box<Decoder>),
}

impl State {
    fn reading(encoding: &'static Encoding) -> Self {
        if encoding == UTF_8 {
            Self::Utf8
        } else {
            Self::Converting(Box::new(encoding.new_decoder_without_bom_handling()))
        }
    }
}

impl Transcoder {
    /// With no label, the encoding is detected. A byte-order mark overrides either.
    pub(super) fn new(label: Option<&str>) -> Result<Self, DecodeError> {
        let state = match label {
            None => State::Undecided,
            Some(label) => {
                let known = Encoding::for_label_no_replacement(label.as_bytes());
                State::reading(known.ok_or_else(|| Malformed::UnknownEncodingLabel {
                    label: label.into(),
                })?)
            }
        };
        Ok(Self {
            state,
            at_start: true,
            guessed_latin1: false,
        })
    }

    pub(super) fn guessed_latin1(&self) -> bool {
        self.guessed_latin1
    }

    /// How many more bytes to add to `stretch` before converting it. If its first byte that is not
    /// ASCII is near its end, the guess would otherwise rest on a few bytes, or on none.
    pub(super) fn bytes_wanted_after(&self, stretch: &[u8]) -> usize {
        let (start, end) = stretch.split_at(stretch.len().saturating_sub(EVIDENCE_BYTES));
        match self.state {
            State::Undecided if !end.is_ascii() && start.is_ascii() => EVIDENCE_BYTES,
            _ => 0,
        }
    }

    /// Converts `buffer[from..]`, the next stretch of the input, in place.
    pub(super) fn convert(
        &mut self,
        buffer: &mut Vec<u8>,
        from: usize,
        last: bool,
    ) -> Result<(), DecodeError> {
        if std::mem::take(&mut self.at_start) {
            if buffer.starts_with(b"\xff\xfe\0\0") || buffer.starts_with(b"\0\0\xfe\xff") {
                return Err(Malformed::Utf32.into());
            }
            if let Some((encoding, mark)) = Encoding::for_bom(buffer) {
                buffer.drain(..mark);
                self.state = State::reading(encoding);
            } else if let Some(encoding) = unmarked_utf16(buffer) {
                self.state = State::reading(encoding);
            }
        }
        if matches!(self.state, State::Undecided) && !buffer[from..].is_ascii() {
            let encoding = guess(&buffer[from..], last)?;
            self.guessed_latin1 = encoding == WINDOWS_1252;
            self.state = State::reading(encoding);
        }
        if let State::Converting(decoder) = &mut self.state {
            let encoded = buffer.split_off(from);
            append_as_utf8(decoder, &encoded, buffer, last);
        }
        Ok(())
    }
}

/// Which UTF-16 the text that starts with `head` has, if any.
pub(super) fn utf16_of(head: &[u8]) -> Option<&'static Encoding> {
    let marked = Encoding::for_bom(head).map(|(encoding, _)| encoding);
    (marked.or_else(|| unmarked_utf16(head))).filter(|&encoding| encoding != UTF_8)
}

/// Logs open with ASCII, which in UTF-16 has a zero in every other byte.
fn unmarked_utf16(head: &[u8]) -> Option<&'static Encoding> {
    match head {
        [1..=127, 0, 1..=127, 0, ..] => Some(UTF_16LE),
        [0, 1..=127, 0, 1..=127, ..] => Some(UTF_16BE),
        _ => None,
    }
}

/// Chooses between UTF-8 (perhaps with some damage) and Latin-1, or refuses to.
fn guess(bytes: &[u8], last: bool) -> Result<&'static Encoding, DecodeError> {
    // A character cut in two by the end of the stretch is evidence of nothing.
    let cut = if last {
        0
    } else {
        bytes
            .iter()
            .rev()
            .take(3)
            .take_while(|b| !b.is_ascii())
            .count()
    };
    let bytes = &bytes[..bytes.len() - cut];
    let (mut valid, mut invalid) = (0, 0);
    for chunk in bytes.utf8_chunks() {
        valid += chunk
            .valid()
            .bytes()
            .filter(|byte| !byte.is_ascii())
            .count();
        invalid += chunk.invalid().len();
    }
    // Latin-1 next to never forms UTF-8 sequences by chance; other scripts' encodings often do.
    if valid >= 2 * invalid {
        return Ok(UTF_8);
    }
    // Western languages have an accent here and there. Other scripts fill whole words.
    let runs = bytes.split(u8::is_ascii).map(<[u8]>::len);
    let in_words: usize = runs.filter(|&length| length >= 4).sum();
    if 2 * in_words > valid + invalid {
        return Err(Malformed::UnknownEncoding.into());
    }
    Ok(if valid > 0 && 4 * valid >= invalid {
        UTF_8
    } else {
        WINDOWS_1252
    })
}

fn append_as_utf8(decoder: &mut Decoder, mut encoded: &[u8], output: &mut Vec<u8>, last: bool) {
    const NEVER_IN_UTF8: u8 = 0xff;
    let mut piece = [0; 16 << 10];
    loop {
        let (result, read, written) =
            decoder.decode_to_utf8_without_replacement(encoded, &mut piece, last);
        output.extend_from_slice(&piece[..written]);
        encoded = &encoded[read..];
        match result {
            DecoderResult::InputEmpty => return,
            DecoderResult::OutputFull => {}
            DecoderResult::Malformed(..) => output.push(NEVER_IN_UTF8),
        }
    }
}
