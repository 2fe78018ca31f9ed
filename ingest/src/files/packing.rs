//! How a whole file is compressed: as a request may be, or with zlib, which TensorFlow and Hadoop
//! (`.deflate`) write.

use std::io::{self, BufRead, BufReader, Read};

use flate2::bufread::ZlibDecoder;

use crate::decode::{Compression, FileFormat};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Packing {
    Usual(Compression),
    Zlib,
}

impl Packing {
    pub const NONE: Self = Self::Usual(Compression::None);

    pub fn of(head: &[u8]) -> Self {
        match head {
            // A TFRecord file opens with a length, which may be any signature.
            _ if FileFormat::signed(head).is_some() => Self::NONE,
            [0x78, 0x9c | 0xda, ..] => Self::Zlib,
            // zlib's other two signatures could open text as well.
            [0x78, 0x01 | 0x5e, ..] if str::from_utf8(head).is_err() && inflates(head) => {
                Self::Zlib
            }
            _ => Self::Usual(Compression::of(head)),
        }
    }

    pub fn undo(self, source: impl Read + Send + 'static) -> io::Result<Box<dyn Read + Send>> {
        match self {
            Self::Usual(compression) => compression.undo(source),
            Self::Zlib => {
                let first = ZlibDecoder::new(BufReader::with_capacity(64 << 10, source));
                Ok(Box::new(ZlibStreams(Some(first))))
            }
        }
    }
}

/// Whether `head` is sound zlib as far as it goes.
fn inflates(head: &[u8]) -> bool {
    let outcome = io::copy(&mut ZlibDecoder::new(head), &mut io::sink());
    outcome.map_or_else(
        |error| error.kind() == io::ErrorKind::UnexpectedEof,
        |_| true,
    )
}

/// Goes on after a stream's end, as for gzip. `flate2` would drop the rest without a word.
struct ZlibStreams<R>(Option<ZlibDecoder<BufReader<R>>>);

impl<R: Read> Read for ZlibStreams<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(stream) = &mut self.0 {
            let length = stream.read(buffer)?;
            if length > 0 || buffer.is_empty() || stream.get_mut().fill_buf()?.is_empty() {
                return Ok(length);
            }
            self.0 = (self.0.take()).map(|ended| ZlibDecoder::new(ended.into_inner()));
        }
        Ok(0)
    }
}
