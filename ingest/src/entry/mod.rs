//! The entry: one request, encrypted, as the spool and Headrace's own Kafka topic hold it.
//!
//! ```text
//! "HRCE" format table spool shard stamp previous | part parts | sealed body
//! |------------ header, authenticated -----------|
//! ```
//!
//! - A *node run* lasts from one start of an ingest node to its stop or crash, and has a random id.
//! - A *lane* is the entries that one spool holds for one shard of the join. Without a join, a
//!   spool has one lane.
//! - A [`Stamp`] identifies an entry in its lane, by its node run, its number and its accept time.
//!
//! The run's id keeps stamps unique even if someone copies a spool's folder, so a stamp that comes
//! twice is a repeat. Each entry also carries the stamp of the one before it, so a reader notices
//! when one is missing. And accept times rise within a lane, so every entry is a watermark for it.

mod body;
mod parts;
mod stamper;

use std::fmt;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use headrace_table::{ClaimKey, Keys, TableId, Timestamp};
use prost::Message;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

pub(crate) use self::body::{Body, FileRows, Identity, Kind, PackedRows, Rows};
pub(crate) use self::parts::{Assembler, MAX_PART_BYTES};
pub(crate) use self::stamper::Stamper;
use crate::error::{PipelineError, Result};

const MAGIC: &[u8] = b"HRCE";
const FORMAT: u8 = 1;
const HEADER_LEN: usize = 89;
pub(crate) const PREFIX_LEN: usize = HEADER_LEN + 4;
const PURPOSE: &str = "entry";
/// A time that is further ahead than this cannot come from clocks that are roughly in step.
pub(crate) const LARGEST_SOUND_LEAD: Duration = Duration::from_secs(10);

/// Chosen at random when a spool's folder is created.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct SpoolId(pub Uuid);

impl fmt::Display for SpoolId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Chosen at random each time an ingest node opens its spool.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct NodeRunId(pub u64);

impl NodeRunId {
    pub fn random() -> Self {
        let (high, low) = Uuid::new_v4().as_u64_pair();
        Self(high ^ low)
    }
}

/// An entry's identity within its lane.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Stamp {
    pub run: NodeRunId,
    /// `None` for a watermark.
    pub kind: Option<Kind>,
    /// Each kind counts from 0 in each run. A join commits the kinds after different delays, so one
    /// shared count would break into as many claimed ranges as there are entries in a window.
    pub number: u64,
    /// The accept time of the entry's rows.
    pub time: Timestamp,
}

impl Stamp {
    fn write(&self, out: &mut Vec<u8>) {
        out.put_u64(self.run.0);
        out.put_u8(kind_code(self.kind));
        out.put_u64(self.number);
        out.put_i64(self.time.0);
    }

    fn read(input: &mut &[u8]) -> Self {
        Self {
            run: NodeRunId(input.get_u64()),
            kind: Kind::try_from(i32::from(input.get_u8())).ok(),
            number: input.get_u64(),
            time: Timestamp(input.get_i64()),
        }
    }
}

fn kind_code(kind: Option<Kind>) -> u8 {
    kind.map_or(u8::MAX, |kind| kind as u8)
}

/// The key under which the table claims the numbers of such entries.
pub(crate) fn lane_key(keys: &Keys, run: NodeRunId, shard: u16, kind: Option<Kind>) -> ClaimKey {
    let name = [
        &run.0.to_be_bytes()[..],
        &shard.to_be_bytes(),
        &[kind_code(kind)],
    ]
    .concat();
    keys.keyed_hash("lane", &name).into()
}

/// What an entry shows without the keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Header {
    pub table: TableId,
    pub spool: SpoolId,
    pub shard: u16,
    pub stamp: Stamp,
    /// `None` in a lane's first entry.
    pub previous: Option<Stamp>,
}

impl Header {
    fn encode(&self) -> Vec<u8> {
        let mut out = Vec::with_capacity(HEADER_LEN);
        out.put_slice(MAGIC);
        out.put_u8(FORMAT);
        out.put_slice(self.table.0.as_bytes());
        out.put_slice(self.spool.0.as_bytes());
        out.put_u16(self.shard);
        self.stamp.write(&mut out);
        self.previous.unwrap_or_default().write(&mut out);
        out
    }
}

/// A whole entry, or one of its numbered parts.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct SealedEntry {
    pub header: Header,
    part: u16,
    parts: u16,
    sealed: Bytes,
}

impl SealedEntry {
    pub fn seal(header: Header, body: &Body, keys: &Keys) -> Self {
        let sealed = keys.seal(PURPOSE, &header.encode(), &body.encode_to_vec());
        Self::whole(header, sealed.into())
    }

    fn whole(header: Header, sealed: Bytes) -> Self {
        Self {
            header,
            part: 0,
            parts: 1,
            sealed,
        }
    }

    /// The body of a whole entry. Success also proves the header.
    pub fn open(&self, keys: &Keys) -> Result<Body> {
        let plain = keys.open(PURPOSE, &self.header.encode(), &self.sealed)?;
        Body::decode(Bytes::from(plain))
            .map_err(|error| PipelineError::Damaged(format!("an entry is damaged: {error}")))
    }

    /// The master key that a whole entry names.
    pub fn key_id(&self) -> Option<String> {
        Keys::sealed_by(&self.sealed)
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut out = self.header.encode();
        out.reserve_exact(4 + self.sealed.len());
        out.put_u16(self.part);
        out.put_u16(self.parts);
        out.put_slice(&self.sealed);
        out
    }

    /// `None` if Headrace did not write these bytes.
    pub fn parse(bytes: Bytes) -> Result<Option<Self>> {
        let Some([format, rest @ ..]) = bytes.strip_prefix(MAGIC) else {
            return Ok(None);
        };
        PipelineError::check_format("a spool entry", *format, FORMAT)?;
        if bytes.len() < PREFIX_LEN {
            return Ok(None);
        }
        let mut fields = rest;
        let header = Header {
            table: TableId(Uuid::from_u128(fields.get_u128())),
            spool: SpoolId(Uuid::from_u128(fields.get_u128())),
            shard: fields.get_u16(),
            stamp: Stamp::read(&mut fields),
            previous: Some(Stamp::read(&mut fields)).filter(|stamp| *stamp != Stamp::default()),
        };
        let (part, parts) = (fields.get_u16(), fields.get_u16());
        let well_formed = part < parts && bytes.starts_with(&header.encode());
        Ok(well_formed.then(|| Self {
            header,
            part,
            parts,
            sealed: bytes.slice(PREFIX_LEN..),
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    pub fn header(number: u64) -> Header {
        let mut stamper = Stamper::new(TableId(Uuid::from_u128(1)), SpoolId(Uuid::from_u128(2)));
        let stamp = |_| {
            stamper.tick(Timestamp(6));
            stamper.stamp(NodeRunId(3), 4, None)
        };
        (0..=number).map(stamp).reduce(|_, last| last).unwrap()
    }

    fn sealed(keys: &Keys) -> (Body, Vec<u8>) {
        let body = Body {
            identity: Some(Identity::Sequence(9)),
            ..Body::default()
        };
        let bytes = SealedEntry::seal(header(5), &body, keys).encode();
        (body, bytes)
    }

    #[test]
    fn an_entry_reads_back() {
        let keys = Keys::generate();
        let (body, bytes) = sealed(&keys);
        let record = SealedEntry::parse(bytes.into()).unwrap().unwrap();
        assert_eq!(record.header, header(5));
        assert_eq!(record.open(&keys).unwrap(), body);
    }

    #[test]
    fn every_cut_and_every_changed_byte_is_noticed() {
        let keys = Keys::generate();
        let (_, bytes) = sealed(&keys);
        let passes = |bytes: Vec<u8>| match SealedEntry::parse(bytes.into()) {
            Ok(Some(record)) => record.parts == 1 && record.open(&keys).is_ok(),
            _ => false,
        };
        for at in 0..bytes.len() {
            let mut changed = bytes.clone();
            changed[at] ^= 0x10;
            assert!(!passes(changed), "byte {at}");
            assert!(!passes(bytes[..at].to_vec()), "length {at}");
        }
    }

    #[test]
    fn a_newer_format_is_refused_by_name() {
        let error = SealedEntry::parse(Bytes::from_static(b"HRCE\x02")).unwrap_err();
        assert!(error.to_string().contains("spool entry has format 2"));
    }
}
