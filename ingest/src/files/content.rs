//! An input's bytes, fixed at the length they had when it was opened, and readable many times.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow_schema::Fields;

use super::data_set::{Part, Place, Renames, Writer};
use super::packing::Packing;
use super::queue::Ticket;
use super::stash::Stash;
use super::{FileError, Source};
use crate::decode::{DecodeError, FileFormat, MAX_REQUEST_BYTES};

/// Real logs shrink 5 to 50 times, and gzip's bombs 1,000 times.
const MAX_COMPRESSION_RATIO: u64 = 500;
/// A larger object is downloaded to a [`Stash`].
const MAX_OBJECT_IN_MEMORY: u64 = 1 << 20;
/// A larger object is not downloaded before its turn, so that `TMPDIR` holds only one such.
const MAX_OBJECT_AHEAD: u64 = 256 << 20;

#[derive(Clone)]
pub(super) struct Content {
    bytes: Arc<Storage>,
    length: u64,
    packing: Packing,
    format: FileFormat,
    /// How far the latest reader has come.
    reached: Arc<AtomicU64>,
    /// Its place among the files that are being loaded.
    ticket: Option<Ticket>,
    renames: Option<Arc<Renames>>,
}

enum Storage {
    File(File),
    Stash(Box<Stash>),
    Memory(Vec<u8>),
}

impl Content {
    /// Blocks until a pipe ends.
    pub(super) fn open(source: &Source, ticket: Option<Ticket>) -> Result<Self, FileError> {
        let (length, bytes) = match source {
            Source::Stdin => stash(io::stdin().lock()),
            Source::Path(path) => open_file(path),
            Source::Part(part) => open_part(part, ticket.as_ref()),
        }?;
        let mut content = Self::recognise(length, bytes, ticket)?;
        content.renames = source.part().and_then(|part| part.renames.clone());
        if !matches!(content.format, FileFormat::Parquet | FileFormat::Arrow)
            || !content.is_compressed()
        {
            return Ok(content);
        }
        // These are read out of order, which a compressed stream does not allow.
        content.wait_for_turn()?;
        content.hash()?;
        let (length, bytes) = stash(content.decompressed()?)?;
        Ok(Self::recognise(length, bytes, content.ticket)?)
    }

    fn recognise(length: u64, bytes: Storage, ticket: Option<Ticket>) -> Result<Self, DecodeError> {
        let mut content = Self {
            bytes: Arc::new(bytes),
            length,
            packing: Packing::NONE,
            format: FileFormat::Text,
            reached: Arc::default(),
            ticket,
            renames: None,
        };
        content.packing = Packing::of(&content.head()?);
        content.format = FileFormat::of(&content.head()?).or_else(|refusal| {
            // A file that is mostly zeros is better named as the bomb that it is.
            match content.is_compressed() && content.head()?.iter().all(|&byte| byte == 0) {
                true => content.hash().and(Err(refusal)),
                false => Err(refusal),
            }
        })?;
        Ok(content)
    }

    /// Blocks until the files before this one are loaded. Work that takes far more room than
    /// usual must do this first, so that only one file does such work at a time.
    pub(super) fn wait_for_turn(&self) -> Result<(), DecodeError> {
        wait_for_turn(self.ticket.as_ref())
    }

    /// A Parquet file's `stored` columns, under the names that its data set gives them.
    pub(super) fn named(&self, stored: &Fields) -> Fields {
        (self.renames.as_ref()).map_or_else(|| stored.clone(), |renames| renames.apply(stored))
    }

    fn head(&self) -> Result<Vec<u8>, DecodeError> {
        let mut head = Vec::new();
        self.decompressed()?
            .take(FileFormat::HEAD_BYTES as u64)
            .read_to_end(&mut head)?;
        Ok(head)
    }

    pub(super) fn format(&self) -> FileFormat {
        self.format
    }

    pub(super) fn len(&self) -> u64 {
        self.length
    }

    pub(super) fn is_compressed(&self) -> bool {
        self.packing != Packing::NONE
    }

    /// What the file was when it had only `length` bytes, if it has more and has only grown.
    pub(super) fn start(&self, length: u64) -> Option<Self> {
        (length < self.length).then(|| Self {
            length,
            reached: Arc::default(),
            ..self.clone()
        })
    }

    pub(super) fn has_line_end_at(&self, offset: u64) -> Result<bool, DecodeError> {
        let mut byte = [0];
        self.reader_at(offset).read_exact(&mut byte)?;
        Ok(matches!(byte, [b'\n' | b'\r']))
    }

    /// Whether, as text, it stops within a line. An archive that decompresses is whole.
    pub(super) fn ends_mid_line(&self) -> Result<bool, DecodeError> {
        if self.is_compressed() {
            return Ok(false);
        }
        let mut end = Vec::new();
        (self.reader_at(self.length.saturating_sub(2))).read_to_end(&mut end)?;
        // The last is a line end in UTF-16.
        Ok(!matches!(end[..], [] | [.., b'\n' | b'\r'] | [b'\n', 0]))
    }

    /// The share of the bytes that the latest reader has passed.
    pub(super) fn share_read(&self) -> f64 {
        self.reached.load(Ordering::Relaxed) as f64 / self.length.max(1) as f64
    }

    pub(super) fn reader_at(&self, offset: u64) -> ContentReader {
        ContentReader {
            content: self.clone(),
            offset,
            piece: (0, Vec::new()),
        }
    }

    pub(super) fn decompressed(&self) -> Result<Box<dyn Read + Send>, DecodeError> {
        Ok(self.packing.undo(self.reader_at(0))?)
    }

    /// The hash of the decompressed bytes. Taking it also finds a damaged archive or a
    /// compression bomb before any row is loaded.
    pub(super) fn hash(&self) -> Result<[u8; 32], DecodeError> {
        let mut hasher = blake3::Hasher::new();
        let mut bytes = self.decompressed()?;
        let mut piece = vec![0; self.length.clamp(4 << 10, 256 << 10) as usize];
        loop {
            match bytes.read(&mut piece)? {
                0 => return Ok(hasher.finalize().into()),
                length => hasher.update(&piece[..length]),
            };
            if self.ticket.as_ref().is_some_and(Ticket::is_abandoned) {
                return Err(abandoned());
            }
            let allowed = MAX_COMPRESSION_RATIO * self.reached.load(Ordering::Relaxed);
            if hasher.count() > allowed.max(MAX_REQUEST_BYTES as u64) {
                return Err(DecodeError::TooLarge(format!(
                    "it grows more than the limit of {MAX_COMPRESSION_RATIO} times when \
                     decompressed, as a compression bomb does; if it is real, decompress it first"
                )));
            }
        }
    }
}

fn open_part(part: &Part, ticket: Option<&Ticket>) -> Result<(u64, Storage), FileError> {
    match &part.place {
        Place::File(path) if part.history.writer == Writer::Finished => open_file(path),
        Place::File(path) => match open_file(path)? {
            (length, bytes) if length == part.size => Ok((length, bytes)),
            (length, bytes) if length > part.size && part.history.writer == Writer::MayBeActive => {
                Ok((part.size, bytes))
            }
            _ => Err(FileError::Unfinished),
        },
        Place::Object(object) if part.size <= MAX_OBJECT_IN_MEMORY => {
            let mut bytes = Vec::new();
            (object.download(part.size).read_to_end(&mut bytes)).map_err(cannot_read)?;
            Ok((bytes.len() as u64, Storage::Memory(bytes)))
        }
        Place::Object(object) => {
            wait_for_turn(ticket.filter(|_| part.size > MAX_OBJECT_AHEAD))?;
            stash(object.download(part.size))
        }
    }
}

fn open_file(path: &Path) -> Result<(u64, Storage), FileError> {
    let file = File::open(path).map_err(cannot_read)?;
    match file.metadata().map_err(cannot_read)? {
        metadata if metadata.is_file() => Ok((metadata.len(), Storage::File(file))),
        _ => stash(file),
    }
}

fn stash(stream: impl Read) -> Result<(u64, Storage), FileError> {
    let stash = Stash::fill(stream).map_err(cannot_read)?;
    Ok((stash.len(), Storage::Stash(stash.into())))
}

fn cannot_read(error: io::Error) -> FileError {
    let of_download = error.downcast::<FileError>();
    of_download.unwrap_or_else(|error| FileError::Input(format!("cannot read it: {error}")))
}

fn wait_for_turn(ticket: Option<&Ticket>) -> Result<(), DecodeError> {
    match ticket.is_none_or(|ticket| futures::executor::block_on(ticket.turn())) {
        true => Ok(()),
        false => Err(abandoned()),
    }
}

fn abandoned() -> DecodeError {
    io::Error::other("the run stopped before this file").into()
}

pub(super) struct ContentReader {
    content: Content,
    offset: u64,
    /// The stash's piece that was opened last, and where it starts.
    piece: (u64, Vec<u8>),
}

impl Read for ContentReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let left = self.content.length.saturating_sub(self.offset);
        let mut length = left.min(buffer.len() as u64) as usize;
        match &*self.content.bytes {
            _ if length == 0 => return Ok(0),
            Storage::File(file) => file.read_exact_at(&mut buffer[..length], self.offset)?,
            Storage::Memory(bytes) => {
                buffer[..length].copy_from_slice(&bytes[self.offset as usize..][..length]);
            }
            Storage::Stash(stash) => {
                if self.offset >= self.piece.0 + self.piece.1.len() as u64 {
                    self.piece = stash.piece_at(self.offset)?;
                }
                let mut rest = &self.piece.1[(self.offset - self.piece.0) as usize..];
                length = rest.read(buffer)?;
            }
        }
        self.offset += length as u64;
        self.content.reached.store(self.offset, Ordering::Relaxed);
        Ok(length)
    }
}
