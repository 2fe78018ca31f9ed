//! Which row groups a merge joins: consecutive ones, for as long as they fit the limits of one
//! block. No I/O.

use crate::{Block, MAX_BLOCK_BYTES, MAX_BLOCK_ROWS, TableFile};

/// The row groups that a merge would make of those that it has been shown.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Packing {
    most_bytes: u64,
    row_groups: usize,
    /// These two are of the last row group.
    positions: u64,
    bytes: u64,
}

impl Packing {
    /// `most_bytes` is how much there is memory to decode.
    pub fn new(most_bytes: u64) -> Self {
        Self {
            most_bytes: most_bytes.min(MAX_BLOCK_BYTES as u64),
            row_groups: 0,
            positions: 0,
            bytes: 0,
        }
    }

    /// Adds the row group that has `blocks`, and says whether it joins the one before.
    pub fn add(&mut self, blocks: &[Block]) -> bool {
        let positions: u64 = blocks.iter().map(|block| u64::from(block.rows)).sum();
        let bytes: u64 = blocks.iter().map(Block::bytes_with_edits).sum();
        let joins = self.row_groups > 0
            && self.positions + positions <= MAX_BLOCK_ROWS as u64
            && self.bytes + bytes <= self.most_bytes;
        if !joins {
            (self.row_groups, self.positions, self.bytes) = (self.row_groups + 1, 0, 0);
        }
        self.positions += positions;
        self.bytes += bytes;
        joins
    }

    #[must_use]
    pub fn with(mut self, file: &TableFile) -> Self {
        for blocks in file.row_groups() {
            self.add(blocks);
        }
        self
    }

    pub fn row_groups(self) -> usize {
        self.row_groups
    }

    /// Whether the first row group of `file` would join the last so far.
    pub fn would_join(mut self, file: &TableFile) -> bool {
        (file.row_groups().next()).is_some_and(|blocks| self.add(blocks))
    }

    /// Whether `file` would lose at least half of its row groups, and so is worth rewriting alone.
    pub fn would_halve(self, file: &TableFile) -> bool {
        2 * self.with(file).row_groups <= file.row_groups().count()
    }
}
