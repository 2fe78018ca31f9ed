//! Recognises gzip and zstd by their first bytes, and undoes them as a stream.

use std::io::{self, BufReader, Read};

/// How a whole input is compressed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Compression {
    None,
    Gzip,
    Zstd,
}

impl Compression {
    /// `head` is the input's first bytes; four are enough.
    pub fn of(head: &[u8]) -> Self {
        match head {
            [0x1f, 0x8b, ..] => Self::Gzip,
            // pzstd opens with a skippable frame.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Self::Zstd,
            _ => Self::None,
        }
    }

    /// A reader of the decompressed bytes.
    pub fn undo<'a>(self, source: impl Read + Send + 'a) -> io::Result<Box<dyn Read + Send + 'a>> {
        Ok(match self {
            Self::None => Box::new(source),
            Self::Gzip => {
                let source = BufReader::with_capacity(64 << 10, source);
                Box::new(flate2::bufread::MultiGzDecoder::new(source))
            }
            Self::Zstd => Box::new(zstd::Decoder::new(source)?),
        })
    }
}
