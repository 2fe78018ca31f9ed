//! The two ways in which a commit changes blocks that are already in the table.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::block::is_zero;
use crate::{Block, BlockId, DataFile, RangeSet, Timestamp};

/// One new file takes over all the blocks of some consecutive files.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rewrite {
    pub reason: Reason,
    pub old_files: u64,
    pub old_bytes: u64,
    #[serde(default, skip_serializing_if = "is_zero")]
    pub erased_rows: u64,
    /// The damaged file whose unreadable rows this erasure gives up on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub written_off: Option<String>,
    pub(crate) file: Arc<DataFile>,
    pub(crate) first_block: BlockId,
    /// The rows that are newly erased, counted from the first of their block.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) holes: BTreeMap<BlockId, RangeSet>,
    /// What the blocks with new holes take as their revision.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub(crate) revision: u64,
    /// No file before this block will be merged again.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub(crate) settled: BlockId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    Merge,
    Erase,
    Reorder,
    Rekey,
}

/// Retention removes the oldest files.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Expiry {
    pub files: u64,
    pub bytes: u64,
    pub rows: u64,
    /// The commit time of the newest of the rows.
    pub through: Timestamp,
}

impl Rewrite {
    /// The new file's path within the store.
    pub fn path(&self) -> &str {
        &self.file.path
    }

    pub(crate) fn blocks(&self) -> Range<BlockId> {
        self.first_block..BlockId(self.first_block.0 + u64::from(self.file.blocks))
    }

    /// Leaves a block of another file as it is.
    pub(crate) fn apply(&self, block: &mut Block) {
        if !self.blocks().contains(&block.id) {
            return;
        }
        block.file = self.file.clone();
        block.row_group = (block.id.0 - self.first_block.0) as u16;
        if let Some(holes) = self.holes.get(&block.id) {
            block.holes.union_with(holes);
            block.revision = self.revision;
        }
    }
}
