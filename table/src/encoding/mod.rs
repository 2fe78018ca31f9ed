//! Turns one block's column into Parquet pages and back. No I/O, compression or encryption.
//!
//! The pages are a subset of standard Parquet, chosen to decode at memory speed: one data page,
//! whose levels and dictionary indices are each a single run. The decoder reads only that subset,
//! and tests compare it with `parquet`'s own reader.
//!
//! It is ours for speed: `examples/codec.rs` compares it with the `parquet` crate.

mod bits;
mod decode;
mod delta;
mod dictionary;
mod encode;
mod interner;
mod levels;
mod numbers;
pub mod packed;
mod repeats;
mod simd;
mod strings;

use parquet::basic::Encoding;

pub(crate) use self::bits::{Input, push_varint, push_zigzag};
pub(crate) use self::decode::decode_column;
pub(crate) use self::encode::{encode_column, is_string_dictionary};
pub(crate) use self::repeats::{Repeats, Run};

/// An uncompressed page, to be stored.
pub(crate) struct Page {
    pub encoding: Encoding,
    /// Entries in a dictionary page; levels in a data page.
    pub count: usize,
    pub bytes: Vec<u8>,
    /// Where the values start, after any levels.
    pub values_at: usize,
    pub pattern: Option<Pattern>,
    /// If this is given, the fields above describe only the column's distinct lists.
    pub repeats: Option<Repeats>,
}

/// What all of a page's PLAIN values have in common, and so need not be stored for each.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Pattern {
    /// Eight-byte integers that are zero but for their low `len` bytes, at most four.
    Narrow { len: usize },
    /// Strings of `len` characters, a multiple of eight, from an ascending ASCII `alphabet`.
    Digits { len: usize, alphabet: [u8; 16] },
}

/// A page that has been decrypted and decompressed.
pub(crate) struct OpenPage<'a> {
    pub encoding: Encoding,
    pub count: usize,
    /// The bytes that the whole page has, uncompressed.
    pub size: usize,
    /// The whole page, or only its levels if the values are `stripped`.
    pub bytes: &'a [u8],
    pub stripped: Option<Stripped<'a>>,
    /// If these are given, the fields above describe only the column's distinct lists.
    pub runs: Option<Vec<Run>>,
}

/// Values without what their [`Pattern`] says: `len` bytes or characters each, end to end.
#[derive(Debug)]
pub(crate) struct Stripped<'a> {
    pub len: usize,
    pub count: usize,
    pub parts: Vec<Part<'a>>,
}

#[derive(Debug)]
pub(crate) enum Part<'a> {
    /// Some whole values.
    Bytes(&'a [u8]),
    /// Four bits a character, from the last byte to the first. The alphabet is ASCII.
    Nibbles(&'a [u8], [u8; 16]),
}

/// The pages of one column chunk.
pub(crate) struct Pages<P> {
    pub dictionary: Option<P>,
    pub data: P,
}

/// Which arrays decoding may give.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Form {
    /// Values of the column's own type, and `Int32` dictionary keys.
    Arrow,
    /// Also `UInt8` and `UInt16` keys, and 64-bit integers as `UInt32` where they are stored so.
    /// Lists that are stored once for several rows come as a dictionary of lists.
    Compact,
}

/// What is wrong with some stored bytes. The reader adds the file's name.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Malformed(pub &'static str);

pub(crate) type Parsed<T> = Result<T, Malformed>;
