//! What the cache stores as one entry: small chunks of a block together, and large ones in parts.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use crate::ColumnId;

/// The disk rounds each entry, with its header, up to this.
pub(super) const PAGE: u64 = 4096;
pub(super) const ENTRY_HEADER: u64 = 64;
/// A piece counts as at least this, which keeps the ledger's memory below 2% of the cache's size.
const SMALLEST_CHARGE: u64 = 1024;

/// A chunk, or a part of one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Piece {
    pub start: u64,
    pub len: u32,
    pub column: ColumnId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct PackId(pub u64);

#[derive(Clone, Debug)]
pub(super) struct Pack {
    pub id: PackId,
    pub pieces: Arc<[Piece]>,
}

impl Piece {
    /// Every reader cuts a chunk at the same places, so a piece is either held or not.
    pub fn cut((column, range): &(ColumnId, Range<u64>), most: u32) -> impl Iterator<Item = Self> {
        (range.clone().step_by(most as usize)).map(move |start| Self {
            start,
            len: (range.end - start).min(most.into()) as u32,
            column: *column,
        })
    }
}

impl Pack {
    /// Shares `pieces` out, in file order, among packs of at most `most` bytes.
    pub fn fill(
        mut pieces: Vec<Piece>,
        most: u32,
        mut new_id: impl FnMut() -> PackId,
    ) -> Vec<Self> {
        pieces.sort_unstable();
        let (mut packs, mut rest) = (Vec::new(), &pieces[..]);
        while !rest.is_empty() {
            let mut bytes = 0;
            let fitting = rest.iter().take_while(|piece| {
                bytes += piece.len;
                bytes <= most
            });
            let (first, others) = rest.split_at(fitting.count().max(1));
            packs.push(Self {
                id: new_id(),
                pieces: first.into(),
            });
            rest = others;
        }
        packs
    }

    pub fn len(&self) -> usize {
        self.pieces.iter().map(|piece| piece.len as usize).sum()
    }

    /// How much of the cache it takes.
    pub fn charge(&self) -> u64 {
        let on_disk = (self.len() as u64 + ENTRY_HEADER).next_multiple_of(PAGE);
        on_disk.max(self.pieces.len() as u64 * SMALLEST_CHARGE)
    }

    /// Each piece with its part of `bytes`, which must be as long as the pack.
    pub fn unpack(&self, bytes: &Bytes) -> impl Iterator<Item = (Piece, Bytes)> {
        let mut rest = bytes.clone();
        (self.pieces.iter()).map(move |&piece| (piece, rest.split_to(piece.len as usize)))
    }
}
