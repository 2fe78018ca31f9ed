//! What a rewrite is to do, and the memory that it may use.

use std::collections::{BTreeMap, BTreeSet};

use super::edit::Edit;
use crate::upkeep::packing::Packing;
use crate::{Block, BlockId, BlockReader, ColumnOrder, Format, RangeSet, Reason, TableFile};

pub(super) const FILES_READ_AT_ONCE: usize = 8;

pub(crate) struct Replacement {
    pub reason: Reason,
    /// Whole, consecutive, and with the same columns.
    pub old: Vec<TableFile>,
    pub order: ColumnOrder,
    pub memory: RewriteMemory,
    /// The rows to erase, counted from the first of their block.
    pub holes: BTreeMap<BlockId, RangeSet>,
    pub edit: Option<Edit>,
    /// Set if row groups are to be joined, which goes with neither holes nor an edit.
    pub packing: Option<Packing>,
    /// No file before this block will be merged again.
    pub settled: BlockId,
    /// Set if the one old file is damaged, so that its checksum cannot be trusted. This then reads
    /// each row group that loses no row, and the others are left empty.
    pub damaged_file_reader: Option<BlockReader>,
}

impl Replacement {
    pub fn new(reason: Reason, old: Vec<TableFile>, order: &ColumnOrder) -> Self {
        Self {
            reason,
            old,
            order: order.clone(),
            memory: RewriteMemory::default(),
            holes: BTreeMap::new(),
            edit: None,
            packing: None,
            settled: BlockId(0),
            damaged_file_reader: None,
        }
    }

    pub fn erased_rows(&self) -> u64 {
        self.holes.values().map(RangeSet::len).sum()
    }

    pub fn blocks(&self) -> impl Iterator<Item = &Block> {
        self.old.iter().flat_map(|file| &file.blocks)
    }

    /// The first blocks of the old row groups that are to join the ones before them.
    pub fn joins(&self) -> BTreeSet<BlockId> {
        let Some(mut packing) = self.packing else {
            return BTreeSet::new();
        };
        let row_groups = self.old.iter().flat_map(TableFile::row_groups);
        let joining = row_groups.filter(|blocks| packing.add(blocks));
        joining.map(|blocks| blocks[0].id).collect()
    }

    /// What to commit as `settled`, in a table that has `format`. A merge that was planned before an
    /// upgrade has passed over files that are now to be regrouped.
    pub fn settled_in(&self, format: Format) -> BlockId {
        match format >= Format::SPANNING && self.packing.is_none() {
            true => BlockId(0),
            false => self.settled,
        }
    }

    /// The path of the old file, if it is damaged.
    pub fn written_off(&self) -> Option<String> {
        (self.damaged_file_reader.as_ref()).map(|_| self.old[0].path().into())
    }

    pub fn first_block(&self) -> BlockId {
        self.old[0].first().id
    }
}

/// The memory for one rewrite, and the sizes that follow from it. A row group is copied whole, so
/// a large one takes more.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RewriteMemory(u64);

impl Default for RewriteMemory {
    fn default() -> Self {
        Self(64 << 20)
    }
}

impl RewriteMemory {
    /// With less, wide tables would be left with many small files.
    const LEAST: u64 = 16 << 20;
    /// What Parquet's footer takes in memory for each column of each row group.
    const FOOTER_BYTES_PER_CHUNK: u64 = 1 << 10;

    pub fn new(bytes: u64) -> Self {
        Self(bytes.max(Self::LEAST))
    }

    /// The footer is made last, when the other buffers are free.
    pub fn most_chunks(self) -> usize {
        (self.0 / Self::FOOTER_BYTES_PER_CHUNK) as usize
    }

    /// Joins row groups for as long as their decoded rows take half of the memory.
    pub fn packing(self) -> Packing {
        Packing::new(self.0 / 2)
    }

    /// Files up to this size are read whole and ahead of time, within a quarter of the memory.
    pub fn small_file(self) -> u64 {
        self.0 / 4 / FILES_READ_AT_ONCE as u64
    }

    /// How much of a larger file is read at once, and how much of the new one is sent at once.
    pub fn step(self) -> u64 {
        self.0 / 8
    }
}
