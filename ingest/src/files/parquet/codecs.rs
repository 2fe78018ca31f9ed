//! Keeps a page to the size that its header declares. With gzip, Brotli and LZ4 frames, `parquet`
//! would decompress all that there is, and compare the sizes only afterwards.

use std::io::{self, BufReader, Read};

use parquet::basic::Compression;
use parquet::column::page::Page;

use super::encodings::impossible;
use super::headers::Header;
use crate::files::content::Content;

/// Whether `parquet` should hand over the pages as they are stored, for [`decompress`].
pub(super) fn is_decompressed_here(codec: Compression) -> bool {
    matches!(codec, Compression::GZIP(_) | Compression::BROTLI(_))
}

pub(super) fn decompress(page: &mut Page, codec: Compression, header: &Header) -> io::Result<()> {
    let (Page::DataPage { buf, .. }
    | Page::DataPageV2 { buf, .. }
    | Page::DictionaryPage { buf, .. }) = page;
    let compressed_bytes = (header.compressed.end - header.compressed.start) as usize;
    if compressed_bytes == 0 {
        return Ok(());
    }
    let (levels, compressed) = buf.split_at(buf.len().saturating_sub(compressed_bytes));
    let mut whole = Vec::with_capacity(header.decompressed_bytes as usize);
    whole.extend_from_slice(levels);
    // A page of nulls has levels and no values.
    if let missing @ 1.. = (header.decompressed_bytes).saturating_sub(levels.len() as u64) {
        let values: Box<dyn Read> = match codec {
            Compression::BROTLI(_) => Box::new(brotli::Decompressor::new(compressed, 64 << 10)),
            _ => Box::new(flate2::bufread::MultiGzDecoder::new(compressed)),
        };
        values.take(missing + 1).read_to_end(&mut whole)?;
    }
    if whole.len() as u64 > header.decompressed_bytes {
        return Err(outgrown());
    } else if (whole.len() as u64) < header.decompressed_bytes {
        return Err(impossible("a page decompresses to less than it declares"));
    }
    *buf = whole.into();
    Ok(())
}

/// The codec `LZ4` has three forms, which `parquet` tries in turn. Only the rare frames are
/// unbounded, so they are measured first.
pub(super) fn check_lz4_frame(content: &Content, header: &Header) -> io::Result<()> {
    let stored = content.reader_at(header.compressed.start);
    let stored = BufReader::new(stored.take(header.compressed.end - header.compressed.start));
    let mut page = lz4_flex::frame::FrameDecoder::new(stored).take(header.decompressed_bytes + 1);
    match io::copy(&mut page, &mut io::sink()) {
        Ok(bytes) if bytes > header.decompressed_bytes => Err(outgrown()),
        // It has another form, or a fault that `parquet` will find.
        _ => Ok(()),
    }
}

fn outgrown() -> io::Error {
    impossible("a page decompresses to more than it declares")
}
