//! Reads RocksDB's files without RocksDB, which gives up on all that follows damage: the rest of a
//! log or at best of its 32 KiB block, a whole table file, or every file if the MANIFEST is bad.
//!
//! Values are stored uncompressed and an entry proves itself with its seal, so this needs to know
//! only how a log is framed, and where each kind of file keeps a value's length.

use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use headrace_table::TableId;
use memchr::memmem;
use rustix::io::Errno;

use super::folder;
use super::layout::TOTAL_LEN;

const BLOCK_LEN: usize = 32 << 10;
/// A checksum of 4 bytes, a length of 2, and the record's type. Each block of a log starts with a
/// header, even in the middle of a write.
const LOG_HEADER_LEN: usize = 7;
/// How far into an entry its table's id lies.
const TABLE_ID_AT: usize = 5;
/// A table file's key is an offset and RocksDB's own 8 bytes, less what it shares with the last.
const KEY_LENS: Range<usize> = 8..17;

/// A write-ahead log or a table file.
pub(super) struct RawFile {
    pub path: PathBuf,
    pub size: u64,
    pub is_log: bool,
}

/// Something that looks like the start of an entry.
pub(super) struct Lead {
    pub start: usize,
    /// The spool's running total of bytes before it.
    pub total: u64,
    /// Where it may end. The seal tells which is right, if any.
    pub ends: Vec<usize>,
}

impl RawFile {
    pub fn all_in(spool: &Path) -> io::Result<Vec<Self>> {
        let raw = |(path, size): (PathBuf, u64)| {
            let extension = path.extension()?;
            let is_log = extension == "log";
            (is_log || extension == "sst").then_some(Self { path, size, is_log })
        };
        Ok(folder::files(spool)?.into_iter().filter_map(raw).collect())
    }

    pub fn contents(&self) -> io::Result<Vec<u8>> {
        self.read(0..self.size as usize)
    }

    /// Part of the file as it is without its blocks' headers. Bad sectors read as zeros.
    pub fn read(&self, range: Range<usize>) -> io::Result<Vec<u8>> {
        let header = if self.is_log { LOG_HEADER_LEN } else { 0 };
        let (file, payload) = (File::open(&self.path)?, BLOCK_LEN - header);
        let (mut bytes, mut done) = (vec![0; range.len()], 0);
        while done < bytes.len() {
            let at = range.start + done;
            let (block, within) = (at / payload, at % payload);
            let wanted = (payload - within).min(bytes.len() - done);
            let position = block * BLOCK_LEN + header + within;
            done += match file.read_at(&mut bytes[done..done + wanted], position as u64) {
                Ok(0) => break,
                Err(error) if Errno::from_io_error(&error) == Some(Errno::IO) => wanted,
                read => read?,
            };
        }
        bytes.truncate(done);
        Ok(bytes)
    }

    pub fn leads(&self, contents: &[u8], table: TableId) -> Vec<Lead> {
        let lead = |id_at: usize| {
            let start = id_at.checked_sub(TABLE_ID_AT)?;
            let (before, total) = contents[..start].split_last_chunk::<TOTAL_LEN>()?;
            let ends = self.value_lens(before).into_iter();
            let ends = ends.map(|len| before.len() + len);
            Some(Lead {
                start,
                total: u64::from_be_bytes(*total),
                ends: Vec::from_iter(ends.filter(|end| (start..=contents.len()).contains(end))),
            })
        };
        let ids = memmem::find_iter(contents, table.0.as_bytes());
        ids.filter_map(lead).collect()
    }

    /// The lengths that a value may have, given the bytes `before` it. A log has the length just
    /// there. A table file has the key's length, the value's, and then the key.
    fn value_lens(&self, before: &[u8]) -> Vec<usize> {
        if self.is_log {
            return varints_ending(before).map(|(_, len)| len).collect();
        }
        let mut lens = Vec::new();
        for key_len in KEY_LENS {
            let found = varints_ending(&before[..before.len().saturating_sub(key_len)]);
            let fitting = found.filter(|(rest, _)| rest.last() == Some(&(key_len as u8)));
            lens.extend(fitting.map(|(_, len)| len));
        }
        lens
    }
}

/// Each number that `bytes` may end with, shortest first, and what then lies before it.
fn varints_ending(bytes: &[u8]) -> impl Iterator<Item = (&[u8], usize)> {
    (1..=5).filter_map(|width| {
        let (rest, digits) = bytes.split_at(bytes.len().checked_sub(width)?);
        let (last, others) = digits.split_last()?;
        let is_varint = *last < 0x80 && others.iter().all(|digit| *digit >= 0x80);
        let push = |number: usize, digit: &u8| number << 7 | usize::from(digit & 0x7f);
        is_varint.then(|| (rest, digits.iter().rev().fold(0, push)))
    })
}

/// A write-ahead log or MANIFEST that RocksDB must not be given.
///
/// Its reader (`log::Reader::ReadPhysicalRecord` in 11.8) never gets past a record whose type is
/// one of a recycled log's, and looks at the type before the checksum. We recycle no logs, but one
/// flipped bit makes such a type, and opening the spool would then spin for ever.
pub(super) fn find_endless_log(spool: &Path) -> io::Result<Option<PathBuf>> {
    for (path, _) in folder::files(spool)? {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if (name.ends_with(".log") || name.starts_with("MANIFEST-"))
            && fs::read(&path)?.chunks(BLOCK_LEN).any(has_recycled_record)
        {
            return Ok(Some(path));
        }
    }
    Ok(None)
}

fn has_recycled_record(mut block: &[u8]) -> bool {
    while let Some((header, rest)) = block.split_first_chunk::<LOG_HEADER_LEN>() {
        let [checksum @ .., low, high, record_type] = *header;
        match record_type {
            5..=8 | 11 | 131 => return true,
            // A power cut may leave the front of a header blank, and with it part of the length.
            1..=4 if checksum != [0; 4] => {}
            _ => return false,
        }
        let len = usize::from(u16::from_le_bytes([low, high]));
        block = rest.get(len..).unwrap_or_default();
    }
    false
}

/// The `next` of every state in a log's `contents`, whether or not its write is whole.
pub(super) fn logged_ends(contents: &[u8]) -> impl Iterator<Item = u64> {
    const FIELD: &[u8] = b",\"next\":";
    memmem::find_iter(contents, FIELD).filter_map(|at| {
        let value = &contents[at + FIELD.len()..];
        let digits = value.iter().take_while(|b| b.is_ascii_digit()).count();
        str::from_utf8(&value[..digits]).ok()?.parse().ok()
    })
}
