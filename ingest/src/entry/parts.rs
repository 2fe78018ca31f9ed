//! Cuts entries to fit Kafka's default record size, and puts them together again.
//!
//! A part has the same bytes each time it is sent, so parts from several attempts can be mixed.

use std::collections::BTreeMap;

use bytes::Bytes;
use headrace_table::Timestamp;

use super::{Header, SealedEntry};

/// Leaves room for framing under the 1,000,000 bytes that librdkafka allows by default.
pub(crate) const MAX_PART_BYTES: usize = 900_000;

impl SealedEntry {
    pub fn is_whole(&self) -> bool {
        self.parts == 1
    }

    /// The parts of a whole entry.
    pub fn split(&self, part_bytes: usize) -> impl Iterator<Item = Self> {
        let parts = self.sealed.len().div_ceil(part_bytes) as u16;
        let chunks = self.sealed.chunks(part_bytes);
        (0..).zip(chunks).map(move |(part, chunk)| Self {
            header: self.header,
            part,
            parts,
            sealed: self.sealed.slice_ref(chunk),
        })
    }
}

/// The unfinished entries of one source.
#[derive(Default)]
pub(crate) struct Assembler {
    unfinished: BTreeMap<(Header, u16), Unfinished>,
}

struct Unfinished {
    first_offset: u64,
    first_seen: Timestamp,
    parts: BTreeMap<u16, Bytes>,
}

impl Assembler {
    /// Once `record` completes its entry: that entry, and the offset of its earliest part.
    pub fn add(
        &mut self,
        offset: u64,
        record: SealedEntry,
        now: Timestamp,
    ) -> Option<(u64, SealedEntry)> {
        if record.is_whole() {
            return Some((offset, record));
        }
        let key = (record.header, record.parts);
        let entry = self.unfinished.entry(key).or_insert(Unfinished {
            first_offset: offset,
            first_seen: now,
            parts: BTreeMap::new(),
        });
        entry.parts.insert(record.part, record.sealed);
        if entry.parts.len() < usize::from(record.parts) {
            return None;
        }
        let entry = self.unfinished.remove(&key)?;
        let sealed = Vec::from_iter(entry.parts.into_values()).concat();
        Some((
            entry.first_offset,
            SealedEntry::whole(record.header, sealed.into()),
        ))
    }

    /// Where a new reader would have to start to see every part held here.
    pub fn first_offset(&self) -> Option<u64> {
        let unfinished = self.unfinished.values();
        unfinished.map(|entry| entry.first_offset).min()
    }

    /// Gives up on entries first seen before `time`, and returns their headers.
    pub fn abandon_before(&mut self, time: Timestamp) -> Vec<Header> {
        let old = (self.unfinished).extract_if(.., |_, entry| entry.first_seen < time);
        old.map(|((header, _), _)| header).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::super::tests::header;
    use super::*;

    #[test]
    fn parts_from_two_attempts_make_one_entry() {
        let entry = SealedEntry::whole(header(0), Bytes::from_static(b"0123456789"));
        let parts: Vec<SealedEntry> = entry.split(4).collect();
        assert_eq!(parts.len(), 3);

        let (mut assembler, now) = (Assembler::default(), Timestamp(0));
        for (offset, part) in [(10, 0), (11, 1), (12, 0), (13, 1)] {
            assert_eq!(assembler.add(offset, parts[part].clone(), now), None);
            assert_eq!(assembler.first_offset(), Some(10));
        }
        assert_eq!(assembler.add(14, parts[2].clone(), now), Some((10, entry)));
        assert_eq!(assembler.first_offset(), None);
    }
}
