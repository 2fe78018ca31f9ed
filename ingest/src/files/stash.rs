//! Holds a stream on disk so that it can be read more than once.
//!
//! A pipe must be hashed before its first row is loaded, and Parquet is read out of order.

use std::io::{self, Read};
use std::ops::Range;

use headrace_table::SpillFile;

const PIECE_BYTES: u64 = 256 << 10;

pub(super) struct Stash {
    file: SpillFile,
    pieces: Vec<Range<u64>>,
    length: u64,
}

impl Stash {
    pub(super) fn fill(mut source: impl Read) -> io::Result<Self> {
        let mut stash = Self {
            file: SpillFile::create()?,
            pieces: Vec::new(),
            length: 0,
        };
        let mut piece = Vec::new();
        loop {
            piece.clear();
            source.by_ref().take(PIECE_BYTES).read_to_end(&mut piece)?;
            stash.pieces.push(stash.file.append(&piece)?);
            stash.length += piece.len() as u64;
            if (piece.len() as u64) < PIECE_BYTES {
                return Ok(stash);
            }
        }
    }

    pub(super) fn len(&self) -> u64 {
        self.length
    }

    /// The piece that holds `offset`, and where it starts.
    pub(super) fn piece_at(&self, offset: u64) -> io::Result<(u64, Vec<u8>)> {
        let index = offset / PIECE_BYTES;
        let piece = self.file.read(self.pieces[index as usize].clone())?;
        Ok((index * PIECE_BYTES, piece))
    }
}
