//! Compresses a page with zstd, as hard as is worth its readers' time.
//!
//! Every mode makes an ordinary zstd frame. They differ in what it costs to read: a short match
//! takes far longer than a Huffman-coded byte, and that far longer than a stored one.

use std::cell::RefCell;
use std::io;
use std::ptr::NonNull;

use zstd::zstd_safe::{self, zstd_sys};
use zstd_sys::ZSTD_cParameter;

const SAMPLE_BYTES: usize = 4096;
/// A mode is used if it leaves at most this share of what the next cheaper one does.
const WORTHWHILE: f64 = 0.6;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mode {
    /// Long matches only. It reads as fast as a copy.
    Light,
    /// Long matches and Huffman coding. It suits ids written in hex or decimal.
    Huffman,
    /// zstd's level 1. It suits text.
    Full,
}

pub(super) fn compress(page: &[u8]) -> io::Result<Vec<u8>> {
    thread_local! {
        static COMPRESSOR: RefCell<Compressor> = RefCell::new(Compressor::new());
    }
    COMPRESSOR.with_borrow_mut(|compressor| {
        let mode = compressor.choose(page)?;
        compressor.compress(page, mode)
    })
}

/// A zstd context. The safe bindings offer Huffman coding without short matches only behind their
/// `experimental` feature, which would turn on all of zstd's unstable interface.
struct Compressor(NonNull<zstd_sys::ZSTD_CCtx>);

#[allow(unsafe_code)]
impl Compressor {
    fn new() -> Self {
        // SAFETY: this has no preconditions.
        let context = unsafe { zstd_sys::ZSTD_createCCtx() };
        Self(NonNull::new(context).expect("there is memory for a zstd context"))
    }

    /// Tries the modes on the end of the page, where the values are.
    fn choose(&mut self, page: &[u8]) -> io::Result<Mode> {
        let sample = &page[page.len().saturating_sub(SAMPLE_BYTES)..];
        let pays = |len: usize, cheaper: usize| len as f64 <= cheaper as f64 * WORTHWHILE;
        let huffman = self.compress(sample, Mode::Huffman)?.len();
        let full = self.compress(sample, Mode::Full)?.len();
        Ok(if pays(full, huffman) {
            Mode::Full
        } else if pays(huffman, sample.len()) {
            Mode::Huffman
        } else {
            Mode::Light
        })
    }

    fn compress(&mut self, page: &[u8], mode: Mode) -> io::Result<Vec<u8>> {
        const LITERAL_COMPRESSION: ZSTD_cParameter = ZSTD_cParameter::ZSTD_c_experimentalParam5;
        const LEVEL: ZSTD_cParameter = ZSTD_cParameter::ZSTD_c_compressionLevel;
        const ENABLE: i32 = 1;
        const DISABLE: i32 = 2;
        let (level, literals) = match mode {
            Mode::Light => (-256, DISABLE),
            Mode::Huffman => (-256, ENABLE),
            Mode::Full => (1, ENABLE),
        };
        let context = self.0.as_ptr();
        for (parameter, value) in [(LEVEL, level), (LITERAL_COMPRESSION, literals)] {
            // SAFETY: the context is live and ours alone, and zstd checks the arguments.
            checked(unsafe { zstd_sys::ZSTD_CCtx_setParameter(context, parameter, value) })?;
        }
        let mut out = Vec::<u8>::with_capacity(zstd_safe::compress_bound(page.len()));
        let (to, from) = (out.as_mut_ptr().cast(), page.as_ptr().cast());
        // SAFETY: as above, and both pointers come with their true sizes.
        let written =
            unsafe { zstd_sys::ZSTD_compress2(context, to, out.capacity(), from, page.len()) };
        // SAFETY: zstd wrote that many bytes, within the capacity.
        unsafe { out.set_len(checked(written)?) };
        Ok(out)
    }
}

#[allow(unsafe_code)]
impl Drop for Compressor {
    fn drop(&mut self) {
        // SAFETY: the context is live, and is not used again.
        unsafe { zstd_sys::ZSTD_freeCCtx(self.0.as_ptr()) };
    }
}

/// zstd returns an error as a small negative number in place of a size.
fn checked(code: usize) -> io::Result<usize> {
    match isize::try_from(code) {
        Ok(_) => Ok(code),
        Err(_) => Err(io::Error::other(zstd_safe::get_error_name(code))),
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
            assert_eq!(Compressor::new().choose(&page).unwrap(), mode);
            let compressed = compress(&page).unwrap();
            assert_eq!(
                zstd::bulk::decompress(&compressed, page.len()).unwrap(),
                page
            );
            assert_eq!(compressed.len() * 2 < page.len(), mode != Mode::Light);
        }
    }
}
