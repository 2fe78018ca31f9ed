//! What an index stores besides its trees: its progress, and where each block's rows went.

use headrace_table::BlockId;

use super::entry::Place;
use super::key::KeyHash;
use super::varint::{self, Reader};

/// Enough to find a row in its tree, so that it can be retracted after the table has lost it.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Trace {
    pub key: KeyHash,
    pub place: Place,
}

impl Trace {
    /// A block's traces are sorted by this.
    pub fn order(&self) -> (u32, u64) {
        (self.key.prefix(), self.place.position)
    }
}

pub(super) fn write_traces(traces: &[Trace]) -> Vec<u8> {
    let (mut out, mut last) = (Vec::with_capacity(24 * traces.len()), Place::default());
    for &Trace { key, place } in traces {
        out.extend_from_slice(&key.0);
        varint::push_change(&mut out, last.time as u64, place.time as u64);
        varint::push_change(&mut out, last.position, place.position);
        last = place;
    }
    out
}

pub(super) fn read_traces(bytes: &[u8]) -> Option<Vec<Trace>> {
    let (mut reader, mut traces, mut place) = (Reader(bytes), Vec::new(), Place::default());
    while !reader.0.is_empty() {
        let key = KeyHash(reader.array()?);
        place.time = reader.change(place.time as u64)? as i64;
        place.position = reader.change(place.position)?;
        traces.push(Trace { key, place });
    }
    Some(traces)
}

#[derive(Clone, Default)]
pub(super) struct Progress {
    /// Of the rule, so that one rule's entries are never read as another's.
    pub digest: [u8; 32],
    /// No block before this one is held. Scans start here, and so pass over no deleted keys.
    pub floor: BlockId,
    pub next_block: BlockId,
    pub note: Vec<u8>,
}

/// What a change to a tree may change for the whole index.
#[derive(Clone, Copy, Default)]
pub(super) struct Counts {
    pub rows: u64,
    /// The id of the last node that was made. No id is used twice.
    pub last_node: u64,
}

pub(super) fn write_progress(progress: &Progress, counts: Counts) -> Vec<u8> {
    let mut out = progress.digest.to_vec();
    let (floor, next) = (progress.floor.0, progress.next_block.0);
    for number in [floor, next, counts.rows, counts.last_node] {
        varint::push(&mut out, number);
    }
    varint::push_bytes(&mut out, &progress.note);
    out
}

pub(super) fn read_progress(bytes: &[u8]) -> Option<(Progress, Counts)> {
    let mut reader = Reader(bytes);
    let digest = reader.array()?;
    let (floor, next_block) = (BlockId(reader.number()?), BlockId(reader.number()?));
    let (rows, last_node) = (reader.number()?, reader.number()?);
    let progress = Progress {
        digest,
        floor,
        next_block,
        note: reader.bytes()?.to_vec(),
    };
    Some((progress, Counts { rows, last_node }))
}
