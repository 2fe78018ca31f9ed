//! Parquet's PageHeader, as far as we use it.

use parquet::basic::{Encoding, PageType};
use zstd::bulk::Decompressor;

use super::cipher::{ChunkPlace, Module};
use super::compress::decompress;
use super::repeats;
use super::thrift::{Struct, Value};
use crate::encoding::{Input, Malformed, OpenPage, Parsed};

// Field ids.
const PAGE_TYPE: u8 = 1;
const UNCOMPRESSED_SIZE: u8 = 2;
const COMPRESSED_SIZE: u8 = 3;
const DATA_PAGE_HEADER: u8 = 5;
const DICTIONARY_PAGE_HEADER: u8 = 7;

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Dictionary,
    Data,
}

impl Kind {
    /// The header's module and the page's.
    pub fn modules(self, at: ChunkPlace) -> (Module, Module) {
        match self {
            Self::Dictionary => (Module::DictionaryPageHeader(at), Module::DictionaryPage(at)),
            Self::Data => (Module::DataPageHeader(at), Module::DataPage(at)),
        }
    }

    fn details_field(self) -> u8 {
        match self {
            Self::Dictionary => DICTIONARY_PAGE_HEADER,
            Self::Data => DATA_PAGE_HEADER,
        }
    }
}

pub(super) struct Header {
    /// Of the page, uncompressed.
    pub size: usize,
    pub count: usize,
    pub encoding: Encoding,
}

impl Header {
    /// `stored_size` is that of the page, compressed and sealed.
    pub fn write(&self, kind: Kind, stored_size: usize) -> Vec<u8> {
        let mut details = vec![
            (1, Value::Int(self.count)),
            (2, Value::Int(self.encoding as usize)),
        ];
        let page_type = match kind {
            Kind::Dictionary => PageType::DICTIONARY_PAGE,
            Kind::Data => {
                details.extend([3, 4].map(|levels| (levels, Value::Int(Encoding::RLE as usize))));
                PageType::DATA_PAGE
            }
        };
        let mut header = Vec::new();
        Struct(vec![
            (PAGE_TYPE, Value::Int(page_type as usize)),
            (UNCOMPRESSED_SIZE, Value::Int(self.size)),
            (COMPRESSED_SIZE, Value::Int(stored_size)),
            (kind.details_field(), Value::Struct(Struct(details))),
        ])
        .write(&mut header);
        header
    }

    pub fn read(plain: &[u8], kind: Kind) -> Parsed<Self> {
        let header = Struct::read(&mut Input(plain))?;
        let details = header.nested(kind.details_field())?;
        let code = details.int(2)?;
        let encoding = Encoding::VARIANTS
            .iter()
            .find(|&&known| known as usize == code);
        Ok(Self {
            size: header.int(UNCOMPRESSED_SIZE)?,
            count: details.int(1)?,
            encoding: *encoding.ok_or(Malformed("a page has an unknown encoding"))?,
        })
    }

    /// The page that this header describes, from its compressed `frames`.
    pub fn open<'a>(
        &self,
        frames: &'a [u8],
        decompressor: &mut Decompressor,
        buffer: &'a mut Vec<u8>,
    ) -> Parsed<OpenPage<'a>> {
        if repeats::is_page(frames) {
            return repeats::read(frames, self.encoding, self.size, decompressor, buffer);
        }
        let stripped = decompress(decompressor, frames, self.size, buffer)?;
        Ok(OpenPage {
            encoding: self.encoding,
            count: self.count,
            size: self.size,
            bytes: buffer,
            stripped,
            runs: None,
        })
    }
}
