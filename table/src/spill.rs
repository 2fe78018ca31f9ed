//! A temporary file for what outgrows memory.
//!
//! Nothing readable may rest on disk, so the file has no name, and is sealed under a key that dies
//! with this process.

use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use crate::Keys;

const PURPOSE: &str = "spill";

/// ```
/// let mut file = headrace_table::SpillFile::create()?;
/// let place = file.append(b"rows")?;
/// assert_eq!(file.read(place)?, b"rows");
/// # std::io::Result::Ok(())
/// ```
pub struct SpillFile {
    file: File,
    keys: Keys,
    length: u64,
}

impl SpillFile {
    pub fn create() -> io::Result<Self> {
        Ok(Self {
            file: tempfile::tempfile().map_err(no_room)?,
            keys: Keys::generate(),
            length: 0,
        })
    }

    /// Returns the piece's place, by which it is read.
    pub fn append(&mut self, piece: &[u8]) -> io::Result<Range<u64>> {
        let start = self.length;
        let sealed = self.keys.seal(PURPOSE, &start.to_le_bytes(), piece);
        self.file.write_all(&sealed).map_err(no_room)?;
        self.length += sealed.len() as u64;
        Ok(start..self.length)
    }

    pub fn read(&self, place: Range<u64>) -> io::Result<Vec<u8>> {
        let mut sealed = vec![0; (place.end - place.start) as usize];
        (self.file.read_exact_at(&mut sealed, place.start)).map_err(no_room)?;
        let piece = self.keys.open(PURPOSE, &place.start.to_le_bytes(), &sealed);
        piece.map_err(io::Error::other)
    }
}

fn no_room(error: io::Error) -> io::Error {
    io::Error::other(format!(
        "cannot use a temporary file: {error}; set TMPDIR to a folder with room"
    ))
}
