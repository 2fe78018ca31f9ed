//! Turns one block's column into Parquet pages and back. No I/O, compression or encryption.
//!
//! The pages are a subset of standard Parquet, chosen to decode at memory speed: one data page,
//! whose levels and dictionary indices are each a single run. The decoder reads only that subset,
//! and tests compare it with `parquet`'s own reader.
//!
//! It is ours for speed. In `examples/codec.rs` it reads click logs about 3 times as fast as the
//! `parquet` crate, and writes them 1.6 to 2.2 times as fast.

#[cfg(target_arch = "x86_64")]
mod avx2;
mod bits;
mod decode;
mod delta;
mod dictionary;
mod encode;
mod interner;
mod levels;
mod spread;
mod strings;

use parquet::basic::Encoding;

pub(crate) use self::bits::{Input, push_varint, push_zigzag};
pub(crate) use self::decode::decode_column;
pub(crate) use self::encode::{encode_column, is_string_dictionary};

/// An uncompressed page.
pub(crate) struct Page<B> {
    pub encoding: Encoding,
    /// Entries in a dictionary page; levels in a data page.
    pub count: usize,
    pub bytes: B,
}

/// The pages of one column chunk.
pub(crate) struct Pages<B> {
    pub dictionary: Option<Page<B>>,
    pub data: Page<B>,
}

/// What is wrong with some stored bytes. The reader adds the file's name.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Malformed(pub &'static str);

pub(crate) type Parsed<T> = Result<T, Malformed>;
