//! Reads the sizes in a column chunk's page headers. `parquet` keeps them to itself, and reserves
//! whatever they declare.

use std::io::{self, BufReader, Read};
use std::ops::Range;

use parquet::basic::PageType;
use parquet::file::metadata::ColumnChunkMetaData;

use super::encodings::{byte, impossible, varint, zigzag};
use crate::files::content::Content;

/// A header is seldom longer.
const BUFFER_BYTES: usize = 512;
const MAX_DEPTH: usize = 16;

// The types of Thrift's compact protocol.
const STOP: u8 = 0;
const TRUE: u8 = 1;
const FALSE: u8 = 2;
const BYTE: u8 = 3;
const I16: u8 = 4;
const I32: u8 = 5;
const I64: u8 = 6;
const DOUBLE: u8 = 7;
const BINARY: u8 = 8;
const LIST: u8 = 9;
const STRUCT: u8 = 12;

pub(super) struct Header {
    pub is_dictionary: bool,
    pub stored_bytes: u64,
    /// Where the page's compressed part lies in the file.
    pub compressed: Range<u64>,
    pub decompressed_bytes: u64,
}

pub(super) struct Headers {
    content: Content,
    unread: Range<u64>,
}

impl Headers {
    pub(super) fn of(chunk: &ColumnChunkMetaData, content: &Content) -> Self {
        let (start, length) = chunk.byte_range();
        Self {
            content: content.clone(),
            unread: start..start.saturating_add(length),
        }
    }

    /// Passes over index pages, as `parquet` does.
    pub(super) fn next(&mut self) -> io::Result<Option<Header>> {
        while !self.unread.is_empty() {
            let input = self.content.reader_at(self.unread.start);
            let input = BufReader::with_capacity(BUFFER_BYTES, input);
            let mut input = input.take(self.unread.end - self.unread.start);
            let fields = Fields::read(&mut input)?;
            let [Some(kind), Some(decompressed_bytes), Some(stored_bytes)] = fields.first else {
                return Err(damaged());
            };
            if stored_bytes > input.limit() {
                return Err(impossible("a page lies outside its column"));
            }
            let start = self.unread.end - input.limit();
            self.unread.start = start + stored_bytes;
            if kind != PageType::INDEX_PAGE as u64 {
                return Ok(Some(Header {
                    is_dictionary: kind == PageType::DICTIONARY_PAGE as u64,
                    stored_bytes,
                    compressed: start + fields.plain_bytes.min(stored_bytes)..self.unread.start,
                    decompressed_bytes,
                }));
            }
        }
        Ok(None)
    }
}

/// What is needed of a header.
#[derive(Default)]
struct Fields {
    /// Fields 1 to 3: the page's type, and its size before and after compression.
    first: [Option<u64>; 3],
    /// How much of the page's start is not compressed: in version 2, its levels or all of it.
    plain_bytes: u64,
}

impl Fields {
    fn read(input: &mut impl Read) -> io::Result<Self> {
        let (mut fields, mut id) = (Self::default(), 0);
        while let Some(kind) = next_field(input, &mut id)? {
            match (id, kind) {
                (1..=3, I32) if fields.first[id as usize - 1].is_none() => {
                    fields.first[id as usize - 1] = Some(size(input)?);
                }
                (1..=3, _) => return Err(damaged()),
                (8, STRUCT) => fields.read_version_2(input)?,
                _ => skip(input, kind, MAX_DEPTH)?,
            }
        }
        Ok(fields)
    }

    /// Its fields 5 and 6 are the levels' sizes, and 7 says whether the values are compressed.
    fn read_version_2(&mut self, input: &mut impl Read) -> io::Result<()> {
        let mut id = 0;
        while let Some(kind) = next_field(input, &mut id)? {
            match (id, kind) {
                (5 | 6, I32) => self.plain_bytes = self.plain_bytes.saturating_add(size(input)?),
                (7, FALSE) => self.plain_bytes = u64::MAX,
                _ => skip(input, kind, MAX_DEPTH)?,
            }
        }
        Ok(())
    }
}

fn size(input: &mut impl Read) -> io::Result<u64> {
    let size = u32::try_from(zigzag(input)?).map_err(|_| damaged())?;
    Ok(size.into())
}

/// Moves `id` to the next field's, and returns its type.
fn next_field(input: &mut impl Read, id: &mut i16) -> io::Result<Option<u8>> {
    let tag = byte(input)?;
    *id = match (tag & 0xf, tag >> 4) {
        (STOP, _) => return Ok(None),
        (_, 0) => zigzag(input)? as i16,
        (_, step) => id.wrapping_add(step.into()),
    };
    Ok(Some(tag & 0xf))
}

fn skip(input: &mut impl Read, kind: u8, depth: usize) -> io::Result<()> {
    let bytes = match kind {
        TRUE | FALSE => 0,
        BYTE => 1,
        I16 | I32 | I64 => varint(input).map(|_| 0)?,
        DOUBLE => 8,
        BINARY => varint(input)?,
        LIST if depth > 0 => {
            let tag = byte(input)?;
            let count = match tag >> 4 {
                0xf => varint(input)?,
                count => count.into(),
            };
            // In a list, a boolean takes a byte.
            let item = (tag & 0xf).max(BYTE);
            return (0..count).try_for_each(|_| skip(input, item, depth - 1));
        }
        STRUCT if depth > 0 => {
            while let Some(kind) = next_field(input, &mut 0)? {
                skip(input, kind, depth - 1)?;
            }
            0
        }
        _ => return Err(damaged()),
    };
    match io::copy(&mut input.by_ref().take(bytes), &mut io::sink())? {
        skipped if skipped == bytes => Ok(()),
        _ => Err(damaged()),
    }
}

fn damaged() -> io::Error {
    impossible("a page's header cannot be read")
}
