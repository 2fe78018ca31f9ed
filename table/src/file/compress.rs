//! Compresses a page with zstd, as hard as is worth its readers' time.
//!
//! Every mode makes an ordinary zstd frame. They differ in what it costs to read: a short match
//! takes far longer than a Huffman-coded byte, and that far longer than a stored one.
//!
//! From table format 3, a page may be two frames, which zstd decompresses as one: its levels, and
//! its values. The latter may be a [`patterned`] one, which we need not decompress at all.

use std::cell::RefCell;
use std::io;

use zstd::bulk::Decompressor;
use zstd::zstd_safe::{CParameter, ParamSwitch, find_frame_compressed_size};

use super::patterned;
use crate::Format;
use crate::encoding::{Malformed, Page, Parsed, Stripped};

const SAMPLE_BYTES: usize = 4096;
/// A mode is used if it leaves at most this share of what the next cheaper one does.
const WORTHWHILE: f64 = 0.6;
/// A reader builds a table for each Huffman code, in the time that it reads about this many bytes.
const HUFFMAN_TABLE_WORTH_BYTES: usize = 2000;
/// Levels shorter than this are not worth a frame of their own.
const LEVELS_APART_FROM_BYTES: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mode {
    /// Long matches only. It reads as fast as a copy.
    Light,
    /// Long matches and Huffman coding. It suits ids written in hex or decimal.
    Huffman,
    /// zstd's level 1. It suits text.
    Full,
}

pub(super) fn compress(page: &Page, format: Format) -> io::Result<Vec<u8>> {
    let (levels, values) = page.bytes.split_at(page.values_at);
    let patterned = page
        .pattern
        .and_then(|pattern| patterned::write(values, pattern));
    // Levels and values have nothing in common, so each is better off in the mode that suits it.
    let are_apart = format >= Format::SPANNING && levels.len() >= LEVELS_APART_FROM_BYTES;
    let least_saving = if format >= Format::SPANNING {
        HUFFMAN_TABLE_WORTH_BYTES
    } else {
        0
    };
    let frame_of = |bytes| frame_saving(bytes, least_saving);
    let values = match patterned {
        Some(frame) if levels.is_empty() => return Ok(frame),
        Some(frame) => frame,
        None if are_apart && !values.is_empty() => frame_of(values)?,
        None => return frame_of(&page.bytes),
    };
    Ok([frame_of(levels)?, values].concat())
}

/// Decompresses a page of `size` bytes into `buffer`, except for values that follow a pattern:
/// those are returned.
pub(super) fn decompress<'a>(
    decompressor: &mut Decompressor,
    frames: &'a [u8],
    size: usize,
    buffer: &mut Vec<u8>,
) -> Parsed<Option<Stripped<'a>>> {
    const DAMAGED: Malformed = Malformed("a page does not decompress");
    let values_at = match patterned::is_frame(frames) {
        true => 0,
        false => find_frame_compressed_size(frames).map_err(|_| DAMAGED)?,
    };
    let (ordinary, stripped, stripped_size) = match frames.split_at_checked(values_at) {
        Some((levels, values)) if patterned::is_frame(values) => {
            let (stripped, size) = patterned::read(values)?;
            (levels, Some(stripped), size)
        }
        _ => (frames, None, 0),
    };
    let size = size.checked_sub(stripped_size).ok_or(DAMAGED)?;
    buffer.clear();
    buffer.reserve_exact(size);
    match decompressor.decompress_to_buffer(ordinary, buffer) {
        Ok(written) if written == size => Ok(stripped),
        _ => Err(DAMAGED),
    }
}

/// Huffman coding alone is used only if it saves `least_saving` bytes.
pub(super) fn frame_saving(bytes: &[u8], least_saving: usize) -> io::Result<Vec<u8>> {
    thread_local! {
        static COMPRESSOR: RefCell<Compressor> = RefCell::default();
    }
    COMPRESSOR.with_borrow_mut(|compressor| {
        let mode = compressor.choose(bytes, least_saving)?;
        compressor.compress(bytes, mode)
    })
}

#[derive(Default)]
struct Compressor(zstd::bulk::Compressor<'static>);

impl Compressor {
    /// Tries the modes on the end of the page, where the values are.
    fn choose(&mut self, page: &[u8], least_saving: usize) -> io::Result<Mode> {
        let sample = &page[page.len().saturating_sub(SAMPLE_BYTES)..];
        let pays = |len: usize, cheaper: usize| len as f64 <= cheaper as f64 * WORTHWHILE;
        let huffman = self.compress(sample, Mode::Huffman)?.len();
        let full = self.compress(sample, Mode::Full)?.len();
        let saving = sample.len().saturating_sub(huffman) * page.len() / sample.len().max(1);
        Ok(if pays(full, huffman) {
            Mode::Full
        } else if pays(huffman, sample.len()) && saving >= least_saving {
            Mode::Huffman
        } else {
            Mode::Light
        })
    }

    fn compress(&mut self, page: &[u8], mode: Mode) -> io::Result<Vec<u8>> {
        let (level, literals) = match mode {
            Mode::Light => (-256, ParamSwitch::Disable),
            Mode::Huffman => (-256, ParamSwitch::Enable),
            Mode::Full => (1, ParamSwitch::Enable),
        };
        self.0.set_parameter(CParameter::CompressionLevel(level))?;
        (self.0).set_parameter(CParameter::LiteralCompressionMode(literals))?;
        self.0.compress(page)
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn each_kind_of_page_gets_its_mode_and_reads_back() {
        let mut rng = StdRng::seed_from_u64(4);
        let numbers: Vec<u32> = (0..5000).map(|_| rng.random()).collect();
        let page_of = |entry: fn(u32) -> Vec<u8>| numbers.iter().copied().flat_map(entry).collect();
        let pages: [(Vec<u8>, _); 4] = [
            (Vec::new(), Mode::Light),
            (page_of(|n| n.to_le_bytes().into()), Mode::Light),
            (
                page_of(|n| format!("\x08\0\0\0{n:08x}").into()),
                Mode::Huffman,
            ),
            (
                page_of(|n| format!("https://example.com/items/{n}").into()),
                Mode::Full,
            ),
        ];
        for (page, mode) in pages {
            assert_eq!(Compressor::default().choose(&page, 0).unwrap(), mode);
            let compressed = frame_saving(&page, 0).unwrap();
            assert_eq!(
                zstd::bulk::decompress(&compressed, page.len()).unwrap(),
                page
            );
            assert_eq!(compressed.len() * 2 < page.len(), mode != Mode::Light);
            let is_huffman =
                Compressor::default().choose(&page, page.len()).unwrap() == Mode::Huffman;
            assert!(!is_huffman, "no page saves all of its bytes");
        }
    }
}
