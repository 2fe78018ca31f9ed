//! TFRecord's framing: a length, its checksum, the record, and the record's checksum.

use std::io::{self, BufRead, BufReader, Read};

use crc_fast::{CrcAlgorithm, Digest};

use crate::{DecodeError, MAX_ROW_BYTES};

pub(super) struct Frames<R> {
    source: BufReader<R>,
    /// How many records have been read.
    pub(super) count: u64,
}

/// The length of the record that `head` starts with, if its checksum agrees.
pub(super) fn length_of(head: &[u8]) -> Option<u64> {
    let (length, rest) = head.split_first_chunk()?;
    let is_whole = masked(crc_fast::crc32_iscsi(length)) == *rest.first_chunk()?;
    is_whole.then_some(u64::from_le_bytes(*length))
}

/// A checksum as it is stored.
fn masked(checksum: u32) -> [u8; 4] {
    (checksum.rotate_right(15).wrapping_add(0xa282_ead8)).to_le_bytes()
}

impl<R: Read> Frames<R> {
    pub(super) fn new(source: R) -> Self {
        Self {
            source: BufReader::with_capacity(64 << 10, source),
            count: 0,
        }
    }

    /// Puts the next record in `record`, and returns its length. One that is over
    /// [`MAX_ROW_BYTES`] is checked and passed over, which leaves `record` empty.
    pub(super) fn next(&mut self, record: &mut Vec<u8>) -> Result<Option<u64>, DecodeError> {
        record.clear();
        if self.source.fill_buf()?.is_empty() {
            return Ok(None);
        }
        self.count += 1;
        let length = length_of(&self.take::<12>()?).ok_or_else(|| self.damaged())?;
        let (mut digest, mut left) = (Digest::new(CrcAlgorithm::Crc32Iscsi), length);
        while left > 0 {
            let ahead = self.source.fill_buf()?;
            let piece = &ahead[..left.min(ahead.len() as u64) as usize];
            if piece.is_empty() {
                return Err(self.cut_short());
            } else if length <= MAX_ROW_BYTES as u64 {
                record.extend_from_slice(piece);
            }
            digest.update(piece);
            let taken = piece.len();
            self.source.consume(taken);
            left -= taken as u64;
        }
        if self.take()? != masked(digest.finalize() as u32) {
            return Err(self.damaged());
        }
        Ok(Some(length))
    }

    fn take<const N: usize>(&mut self) -> Result<[u8; N], DecodeError> {
        let mut bytes = [0; N];
        match self.source.read_exact(&mut bytes) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Err(self.cut_short()),
            outcome => Ok(outcome.map(|()| bytes)?),
        }
    }

    fn cut_short(&self) -> DecodeError {
        DecodeError::cut_short(format!(
            "it is a TFRecord file that ends within record {}",
            self.count
        ))
    }

    fn damaged(&self) -> DecodeError {
        DecodeError::Malformed(format!(
            "it is a damaged TFRecord file: record {} fails its checksum; copy or export it again",
            self.count
        ))
    }
}
