//! A column chunk: its pages, compressed, each behind a header, all sealed.

use std::cell::RefCell;
use std::io;

use parquet::basic::Encoding;
use zstd::bulk::Decompressor;

use super::cipher::{ChunkPlace, FileCipher, MODULE_OVERHEAD};
use super::compress::compress;
use super::page_header::{Header, Kind};
use super::repeats;
use crate::Format;
use crate::encoding::{Input, OpenPage, Page, Pages, Parsed};

/// A thread keeps its buffers for the next chunk unless they have grown past this.
const KEPT_BUFFER_BYTES: usize = 16 << 20;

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

/// A chunk's pages, compressed but not yet sealed, and so not tied to a file.
pub(crate) struct CompressedChunk(Pages<CompressedPage>);

struct CompressedPage {
    header: Header,
    frames: Vec<u8>,
}

impl CompressedChunk {
    pub fn new(pages: &Pages<Page>, format: Format) -> io::Result<Self> {
        let compressed = |page: &Page| -> io::Result<_> {
            let ((mut frames, size), count) = match &page.repeats {
                Some(repeats) => (repeats::write(page, repeats)?, repeats.count),
                None => ((compress(page, format)?, page.bytes.len()), page.count),
            };
            let header = Header {
                size,
                count,
                encoding: page.encoding,
            };
            frames.shrink_to_fit();
            Ok(CompressedPage { header, frames })
        };
        Ok(Self(Pages {
            dictionary: pages.dictionary.as_ref().map(compressed).transpose()?,
            data: compressed(&pages.data)?,
        }))
    }

    /// The memory that it takes.
    pub fn bytes(&self) -> usize {
        let pages = self.0.dictionary.iter().chain([&self.0.data]);
        size_of::<Self>() + pages.map(|page| page.frames.len()).sum::<usize>()
    }

    pub fn seal(&self, cipher: &FileCipher, place: ChunkPlace) -> SealedChunk {
        let Pages { dictionary, data } = &self.0;
        let mut bytes = Vec::with_capacity(self.bytes() + 8 * MODULE_OVERHEAD);
        let mut uncompressed_bytes = 0;
        if let Some(page) = dictionary {
            uncompressed_bytes += page.seal(&mut bytes, Kind::Dictionary, cipher, place);
        }
        let data_page_offset = bytes.len();
        uncompressed_bytes += data.seal(&mut bytes, Kind::Data, cipher, place);
        SealedChunk {
            bytes,
            data_page_offset,
            uncompressed_bytes,
            levels: data.header.count,
            encoding: data.header.encoding,
        }
    }

    /// Decompresses the pages, and lends them to `read`.
    pub fn open<T>(&self, read: impl FnOnce(&Pages<OpenPage>) -> Parsed<T>) -> Parsed<T> {
        let (mut decompressor, mut entries, mut values) = (Decompressor::default(), vec![], vec![]);
        let Pages { dictionary, data } = &self.0;
        let dictionary = match dictionary {
            Some(page) => Some(
                page.header
                    .open(&page.frames, &mut decompressor, &mut entries)?,
            ),
            None => None,
        };
        let data = data
            .header
            .open(&data.frames, &mut decompressor, &mut values)?;
        read(&Pages { dictionary, data })
    }
}

impl CompressedPage {
    /// Returns the size of the header and the uncompressed page.
    fn seal(&self, out: &mut Vec<u8>, kind: Kind, cipher: &FileCipher, place: ChunkPlace) -> usize {
        let header = self.header.write(kind, self.frames.len() + MODULE_OVERHEAD);
        let (header_module, page_module) = kind.modules(place);
        cipher.seal(out, header_module, &header);
        cipher.seal(out, page_module, &self.frames);
        header.len() + MODULE_OVERHEAD + self.header.size
    }
}

pub(crate) fn seal_chunk(
    pages: &Pages<Page>,
    cipher: &FileCipher,
    place: ChunkPlace,
    format: Format,
) -> io::Result<SealedChunk> {
    Ok(CompressedChunk::new(pages, format)?.seal(cipher, place))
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

/// One page's bytes on their way to being decoded. An open page borrows from both.
#[derive(Default)]
struct PageBuffers {
    decrypted: Vec<u8>,
    decompressed: Vec<u8>,
}

#[derive(Default)]
struct Scratch {
    decompressor: Decompressor<'static>,
    dictionary: PageBuffers,
    data: PageBuffers,
}

/// Decrypts and decompresses a chunk into this thread's buffers, and lends the pages to `read`.
pub(crate) fn open_chunk<T>(
    sealed: &[u8],
    has_dictionary: bool,
    cipher: &FileCipher,
    place: ChunkPlace,
    read: impl FnOnce(&Pages<OpenPage>) -> Parsed<T>,
) -> Parsed<T> {
    thread_local! {
        static SCRATCH: RefCell<Scratch> = RefCell::default();
    }
    SCRATCH.with_borrow_mut(|scratch| {
        let mut pages = PageOpener {
            input: Input(sealed),
            decompressor: &mut scratch.decompressor,
            cipher,
            place,
        };
        let dictionary =
            has_dictionary.then(|| pages.open(Kind::Dictionary, &mut scratch.dictionary));
        let outcome = read(&Pages {
            dictionary: dictionary.transpose()?,
            data: pages.open(Kind::Data, &mut scratch.data)?,
        });
        if scratch.dictionary.capacity() + scratch.data.capacity() > KEPT_BUFFER_BYTES {
            *scratch = Scratch::default();
        }
        outcome
    })
}

impl PageBuffers {
    fn capacity(&self) -> usize {
        self.decrypted.capacity() + self.decompressed.capacity()
    }
}

/// Opens a chunk's pages in their order.
struct PageOpener<'a> {
    input: Input<'a>,
    decompressor: &'a mut Decompressor<'static>,
    cipher: &'a FileCipher,
    place: ChunkPlace,
}

impl PageOpener<'_> {
    fn open<'a>(&mut self, kind: Kind, buffers: &'a mut PageBuffers) -> Parsed<OpenPage<'a>> {
        let (header_module, page_module) = kind.modules(self.place);
        let PageBuffers {
            decrypted,
            decompressed,
        } = buffers;
        let header = self
            .cipher
            .open(&mut self.input, header_module, decrypted)?;
        let header = Header::read(header, kind)?;
        let compressed = self.cipher.open(&mut self.input, page_module, decrypted)?;
        header.open(compressed, self.decompressor, decompressed)
    }
}

#[cfg(test)]
mod packed_tests;
#[cfg(test)]
mod tests;
