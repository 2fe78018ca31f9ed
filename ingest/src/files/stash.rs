//! Holds a stream on disk so that it can be read more than once.
//!
//! A pipe must be hashed before its first row is loaded. Nothing readable may rest on disk, so it
//! goes into an unnamed temporary file, sealed under a key that dies with this process.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;

use headrace_table::Keys;

const PURPOSE: &str = "stash";
const PIECE_BYTES: u64 = 256 << 10;

pub(super) struct Stash {
    file: File,
    keys: Keys,
    /// What sealing adds to each piece.
    overhead: u64,
    length: u64,
}

impl Stash {
    pub(super) fn fill(mut source: impl Read) -> io::Result<Self> {
        let no_room = |error: io::Error| {
            io::Error::other(format!(
                "a temporary file: {error}; set TMPDIR to a folder with room"
            ))
        };
        let keys = Keys::generate();
        let overhead = keys.seal(PURPOSE, &[], &[]).len() as u64;
        let mut stash = Self {
            file: tempfile::tempfile().map_err(no_room)?,
            keys,
            overhead,
            length: 0,
        };
        let mut piece = Vec::new();
        loop {
            piece.clear();
            source.by_ref().take(PIECE_BYTES).read_to_end(&mut piece)?;
            let sealed = stash
                .keys
                .seal(PURPOSE, &stash.length.to_le_bytes(), &piece);
            stash.file.write_all(&sealed).map_err(no_room)?;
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
        let start = index * PIECE_BYTES;
        let mut sealed = vec![0; (PIECE_BYTES.min(self.length - start) + self.overhead) as usize];
        self.file
            .read_exact_at(&mut sealed, index * (PIECE_BYTES + self.overhead))?;
        let piece = self
            .keys
            .open(PURPOSE, &start.to_le_bytes(), &sealed)
            .map_err(io::Error::other)?;
        Ok((start, piece))
    }
}
