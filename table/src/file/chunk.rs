//! A column chunk: its pages, compressed, each behind a header, all sealed.

use std::cell::RefCell;
use std::io;

use parquet::basic::{Encoding, PageType};
use zstd::bulk::Decompressor;

use super::cipher::{ChunkPlace, FileCipher, MODULE_OVERHEAD, Module};
use super::compress::compress;
use super::thrift::{Struct, Value};
use crate::Format;
use crate::encoding::{Input, Malformed, Page, Pages, Parsed};

/// A thread keeps its buffers for the next chunk unless they have grown past this.
const KEPT_BUFFER_BYTES: usize = 8 << 20;

// Field ids in Parquet's PageHeader.
const PAGE_TYPE: u8 = 1;
const UNCOMPRESSED_SIZE: u8 = 2;
const COMPRESSED_SIZE: u8 = 3;
const DATA_PAGE_HEADER: u8 = 5;
const DICTIONARY_PAGE_HEADER: u8 = 7;

pub(crate) struct SealedChunk {
    pub(super) bytes: Vec<u8>,
    /// Zero if there is no dictionary page.
    pub(super) data_page_offset: usize,
    pub(super) uncompressed_bytes: usize,
    pub(super) levels: usize,
    pub(super) encoding: Encoding,
}

/// What the footer says of a chunk, kept once its bytes have gone to the store.
pub(super) struct ChunkSummary {
    pub stored_bytes: usize,
    pub data_page_offset: usize,
    pub uncompressed_bytes: usize,
    pub levels: usize,
    pub encoding: Encoding,
}

impl SealedChunk {
    pub(super) fn summary(&self) -> ChunkSummary {
        ChunkSummary {
            stored_bytes: self.bytes.len(),
            data_page_offset: self.data_page_offset,
            uncompressed_bytes: self.uncompressed_bytes,
            levels: self.levels,
            encoding: self.encoding,
        }
    }
}

impl ChunkSummary {
    pub(super) fn has_dictionary(&self) -> bool {
        self.data_page_offset > 0
    }
}

#[derive(Clone, Copy)]
enum Kind {
    Dictionary,
    Data,
}

impl Kind {
    /// The header's module and the page's.
    fn modules(self, at: ChunkPlace) -> (Module, Module) {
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

pub(crate) fn seal_chunk(
    pages: &Pages<Vec<u8>>,
    cipher: &FileCipher,
    place: ChunkPlace,
    _format: Format,
) -> io::Result<SealedChunk> {
    let mut bytes = Vec::new();
    let mut uncompressed_bytes = 0;
    if let Some(page) = &pages.dictionary {
        uncompressed_bytes += seal_page(&mut bytes, page, Kind::Dictionary, cipher, place)?;
    }
    let data_page_offset = bytes.len();
    uncompressed_bytes += seal_page(&mut bytes, &pages.data, Kind::Data, cipher, place)?;
    Ok(SealedChunk {
        bytes,
        data_page_offset,
        uncompressed_bytes,
        levels: pages.data.count,
        encoding: pages.data.encoding,
    })
}

/// Returns the size of the header and the uncompressed page.
fn seal_page(
    out: &mut Vec<u8>,
    page: &Page<Vec<u8>>,
    kind: Kind,
    cipher: &FileCipher,
    place: ChunkPlace,
) -> io::Result<usize> {
    let compressed = compress(&page.bytes)?;
    let mut details = vec![
        (1, Value::Int(page.count)),
        (2, Value::Int(page.encoding as usize)),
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
        (UNCOMPRESSED_SIZE, Value::Int(page.bytes.len())),
        (
            COMPRESSED_SIZE,
            Value::Int(compressed.len() + MODULE_OVERHEAD),
        ),
        (kind.details_field(), Value::Struct(Struct(details))),
    ])
    .write(&mut header);

    let (header_module, page_module) = kind.modules(place);
    cipher.seal(out, header_module, &header);
    cipher.seal(out, page_module, &compressed);
    Ok(header.len() + MODULE_OVERHEAD + page.bytes.len())
}

/// Moves a chunk to another file or place without decompressing it.
pub(crate) fn reseal_chunk(
    sealed: &[u8],
    has_dictionary: bool,
    (old_cipher, old_place): (&FileCipher, ChunkPlace),
    (cipher, place): (&FileCipher, ChunkPlace),
) -> Parsed<SealedChunk> {
    let (mut input, mut buffer) = (Input(sealed), Vec::new());
    let mut chunk = SealedChunk {
        bytes: Vec::with_capacity(sealed.len()),
        data_page_offset: 0,
        uncompressed_bytes: 0,
        levels: 0,
        encoding: Encoding::PLAIN,
    };
    let dictionary = has_dictionary.then_some(Kind::Dictionary);
    // The data page comes last, so it is the one that the chunk ends up describing.
    for kind in dictionary.into_iter().chain([Kind::Data]) {
        let (old, new) = (kind.modules(old_place), kind.modules(place));
        let plain = old_cipher.open(&mut input, old.0, &mut buffer)?;
        let header = Header::read(plain, kind)?;
        chunk.data_page_offset = chunk.bytes.len();
        chunk.uncompressed_bytes += plain.len() + MODULE_OVERHEAD + header.size;
        (chunk.levels, chunk.encoding) = (header.count, header.encoding);
        cipher.seal(&mut chunk.bytes, new.0, plain);
        let page = old_cipher.open(&mut input, old.1, &mut buffer)?;
        cipher.seal(&mut chunk.bytes, new.1, page);
    }
    Ok(chunk)
}

struct Header {
    /// Of the page, uncompressed.
    size: usize,
    count: usize,
    encoding: Encoding,
}

impl Header {
    fn read(plain: &[u8], kind: Kind) -> Parsed<Self> {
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
}

#[derive(Default)]
struct PageOpener {
    decompressor: Decompressor<'static>,
    decrypted: Vec<u8>,
}

#[derive(Default)]
struct Scratch {
    opener: PageOpener,
    dictionary: Vec<u8>,
    data: Vec<u8>,
}

/// Decrypts and decompresses a chunk into this thread's buffers, and lends the pages to `read`.
pub(crate) fn open_chunk<T>(
    sealed: &[u8],
    has_dictionary: bool,
    cipher: &FileCipher,
    place: ChunkPlace,
    read: impl FnOnce(&Pages<&[u8]>) -> Parsed<T>,
) -> Parsed<T> {
    thread_local! {
        static SCRATCH: RefCell<Scratch> = RefCell::default();
    }
    SCRATCH.with_borrow_mut(|scratch| {
        let mut input = Input(sealed);
        let mut open = |kind, buffer| scratch.opener.open(&mut input, kind, cipher, place, buffer);
        let dictionary = match has_dictionary {
            true => Some(open(Kind::Dictionary, &mut scratch.dictionary)?),
            false => None,
        };
        let data = open(Kind::Data, &mut scratch.data)?;
        let outcome = read(&Pages { dictionary, data });
        if scratch.dictionary.capacity() + scratch.data.capacity() > KEPT_BUFFER_BYTES {
            *scratch = Scratch::default();
        }
        outcome
    })
}

impl PageOpener {
    fn open<'a>(
        &mut self,
        input: &mut Input,
        kind: Kind,
        cipher: &FileCipher,
        place: ChunkPlace,
        buffer: &'a mut Vec<u8>,
    ) -> Parsed<Page<&'a [u8]>> {
        let (header_module, page_module) = kind.modules(place);
        let header = cipher.open(input, header_module, &mut self.decrypted)?;
        let Header {
            size,
            count,
            encoding,
        } = Header::read(header, kind)?;

        let compressed = cipher.open(input, page_module, &mut self.decrypted)?;
        buffer.clear();
        buffer.reserve_exact(size);
        match self.decompressor.decompress_to_buffer(compressed, buffer) {
            Ok(written) if written == size => Ok(Page {
                encoding,
                count,
                bytes: buffer,
            }),
            _ => Err(Malformed("a page does not decompress")),
        }
    }
}
