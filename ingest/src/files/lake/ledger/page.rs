//! The stored form of some changes to a ledger: protobuf, after one byte of format.

use std::sync::Arc;

use headrace_table::{TableError, Timestamp};
use indexmap::IndexSet;
use prost::Message;

use super::entry::{Entry, PathHash};
use crate::files::data_set::{Header, Trace};

const FORMAT: u8 = 1;

#[derive(Debug, PartialEq)]
pub struct Page {
    /// It holds every entry, so the pages before it no longer count.
    pub is_whole: bool,
    /// `None` removes an entry.
    pub changes: Vec<(PathHash, Option<Entry>)>,
}

#[derive(Message)]
struct StoredPage {
    #[prost(bool, tag = 1)]
    is_whole: bool,
    #[prost(message, repeated, tag = 2)]
    entries: Vec<StoredEntry>,
    #[prost(bytes, repeated, tag = 3)]
    removed: Vec<Vec<u8>>,
    #[prost(message, repeated, tag = 4)]
    headers: Vec<StoredHeader>,
}

#[derive(Message)]
struct StoredEntry {
    #[prost(bytes, tag = 1)]
    path: Vec<u8>,
    #[prost(fixed64, tag = 2)]
    stamp: u64,
    #[prost(uint64, tag = 3)]
    inode: u64,
    #[prost(fixed64, tag = 4)]
    partition_tag: u64,
    #[prost(fixed64, tag = 5)]
    salt: u64,
    #[prost(uint64, repeated, tag = 6)]
    begun_at: Vec<u64>,
    #[prost(message, optional, tag = 7)]
    trace: Option<StoredTrace>,
    #[prost(uint64, tag = 8)]
    rows: u64,
    #[prost(bool, tag = 9)]
    has_rejects: bool,
    #[prost(uint64, tag = 10)]
    claimed: u64,
    #[prost(int64, tag = 11)]
    appeared: i64,
    #[prost(int64, optional, tag = 12)]
    vanished: Option<i64>,
    #[prost(bool, tag = 13)]
    was_reported: bool,
    #[prost(bool, tag = 14)]
    is_read_through: bool,
}

#[derive(Message)]
struct StoredTrace {
    #[prost(uint64, tag = 1)]
    length: u64,
    #[prost(bytes, tag = 2)]
    hash: Vec<u8>,
    #[prost(bytes, tag = 3)]
    id: Vec<u8>,
    #[prost(uint64, tag = 4)]
    first_row: u64,
    #[prost(uint64, tag = 5)]
    next_row: u64,
    #[prost(bool, tag = 6)]
    ends_mid_line: bool,
    /// A place in the page's headers.
    #[prost(uint32, optional, tag = 7)]
    header: Option<u32>,
}

#[derive(Message)]
struct StoredHeader {
    #[prost(string, tag = 1)]
    delimiter: String,
    #[prost(string, repeated, tag = 2)]
    names: Vec<String>,
}

impl Page {
    pub fn encode<'a>(
        is_whole: bool,
        changes: impl Iterator<Item = (PathHash, Option<&'a Entry>)>,
    ) -> Vec<u8> {
        let (mut entries, mut removed, mut headers) = (Vec::new(), Vec::new(), IndexSet::new());
        for (path, entry) in changes {
            let path = path.to_le_bytes().to_vec();
            let Some(entry) = entry else {
                removed.push(path);
                continue;
            };
            let trace = entry.trace.as_ref().map(|trace| StoredTrace {
                length: trace.length,
                hash: trace.hash.into(),
                id: trace.id.into(),
                first_row: trace.first_row,
                next_row: trace.next_row,
                ends_mid_line: trace.ends_mid_line,
                header: (trace.header.as_ref()).map(|header| headers.insert_full(header).0 as u32),
            });
            entries.push(StoredEntry {
                path,
                stamp: entry.stamp,
                inode: entry.inode,
                partition_tag: entry.partition_tag,
                salt: entry.salt,
                begun_at: entry.begun_at.clone(),
                trace,
                is_read_through: entry.is_read_through,
                rows: entry.rows,
                has_rejects: entry.has_rejects,
                claimed: entry.claimed,
                appeared: entry.appeared.0,
                vanished: entry.vanished.map(|time| time.0),
                was_reported: entry.was_reported,
            });
        }
        let headers = headers.into_iter().map(|header| StoredHeader {
            delimiter: header.delimiter.clone(),
            names: header.names.clone(),
        });
        let page = StoredPage {
            is_whole,
            entries,
            removed,
            headers: headers.collect(),
        };
        [&[FORMAT], &page.encode_to_vec()[..]].concat()
    }

    /// `what` names the bytes in an error.
    pub fn decode(bytes: &[u8], what: &str) -> Result<Self, TableError> {
        match bytes.split_first() {
            Some((&FORMAT, message)) => Self::from_message(message),
            Some((&found, _)) if found > FORMAT => {
                return Err(TableError::NewerFormat {
                    what: what.into(),
                    found: found.into(),
                    supported: FORMAT.into(),
                });
            }
            _ => None,
        }
        .ok_or_else(|| TableError::Invalid(format!("{what} is not a valid page of a ledger")))
    }

    fn from_message(message: &[u8]) -> Option<Self> {
        let page = StoredPage::decode(message).ok()?;
        let headers = page.headers.into_iter();
        let headers = headers.map(|StoredHeader { delimiter, names }| Header { delimiter, names });
        let headers = Vec::from_iter(headers.map(Arc::new));
        let path = |bytes: Vec<u8>| Some(u128::from_le_bytes(bytes.try_into().ok()?));
        let mut changes = Vec::new();
        for stored in page.entries {
            let entry = Entry {
                stamp: stored.stamp,
                inode: stored.inode,
                partition_tag: stored.partition_tag,
                salt: stored.salt,
                begun_at: stored.begun_at,
                trace: match stored.trace {
                    Some(trace) => Some(trace.restore(&headers)?),
                    None => None,
                },
                is_read_through: stored.is_read_through,
                rows: stored.rows,
                has_rejects: stored.has_rejects,
                claimed: stored.claimed,
                appeared: Timestamp(stored.appeared),
                vanished: stored.vanished.map(Timestamp),
                was_reported: stored.was_reported,
            };
            changes.push((path(stored.path)?, Some(entry)));
        }
        for removed in page.removed {
            changes.push((path(removed)?, None));
        }
        let is_whole = page.is_whole;
        Some(Self { is_whole, changes })
    }
}

impl StoredTrace {
    fn restore(self, headers: &[Arc<Header>]) -> Option<Trace> {
        Some(Trace {
            length: self.length,
            hash: self.hash.try_into().ok()?,
            id: self.id.try_into().ok()?,
            first_row: self.first_row,
            next_row: self.next_row,
            ends_mid_line: self.ends_mid_line,
            header: match self.header {
                Some(place) => Some(headers.get(place as usize)?.clone()),
                None => None,
            },
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORMAT_1: &str = "\
        010801128f010a10010000000000000000000000000000001102000000000000001803210400000000000000\
        290500000000000000320206073a4e080d122001010101010101010101010101010101010101010101010101\
        010101010101011a200202020202020202020202020202020202020202020202020202020202020202200e28\
        0f3001380040084801500a580b600c68011a101000000000000000000000000000000022090a013b12016112\
        0162";

    #[test]
    fn the_first_format_keeps_its_meaning() {
        let header = Header {
            delimiter: ";".into(),
            names: vec!["a".into(), "b".into()],
        };
        let entry = Entry {
            stamp: 2,
            inode: 3,
            partition_tag: 4,
            salt: 5,
            begun_at: vec![6, 7],
            trace: Some(Trace {
                length: 13,
                hash: [1; 32],
                id: [2; 32],
                first_row: 14,
                next_row: 15,
                ends_mid_line: true,
                header: Some(header.into()),
            }),
            is_read_through: false,
            rows: 8,
            has_rejects: true,
            claimed: 10,
            appeared: Timestamp(11),
            vanished: Some(Timestamp(12)),
            was_reported: true,
        };
        let written = Page::encode(true, [(1, Some(&entry)), (16, None)].into_iter());
        for bytes in [hex::decode(FORMAT_1).unwrap(), written] {
            let page = Page::decode(&bytes, "it").unwrap();
            assert!(page.is_whole);
            assert_eq!(page.changes, [(1, Some(entry.clone())), (16, None)]);
        }
        assert!(matches!(
            Page::decode(&[2], "it"),
            Err(TableError::NewerFormat { .. })
        ));
    }
}
