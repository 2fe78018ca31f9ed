//! The two ways in which a commit changes blocks that are already in the table.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::block::is_zero;
use crate::{Block, BlockId, ColumnId, CommitNumber, DataFile, RangeSet, SectionId, Timestamp};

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
    #[serde(default, skip_serializing_if = "is_zero")]
    pub amended_rows: u64,
    /// The sections that are now filled to the end of the file.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub filled: Vec<SectionId>,
    /// For each of those that is a lookup, the commit of its source table that it saw.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub sources: BTreeMap<String, CommitNumber>,
    pub(crate) file: Arc<DataFile>,
    pub(crate) first_block: BlockId,
    /// The rows that are newly erased, counted from the first of their block.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) holes: BTreeMap<BlockId, RangeSet>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) edits: BTreeMap<BlockId, BlockEdit>,
    /// What blocks with new holes, and revised columns, take as their revision.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub(crate) revision: u64,
    /// No file before this block will be merged again.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub(crate) settled: BlockId,
}

/// The columns of one block that have new values.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct BlockEdit {
    /// The decoded size of each.
    pub bytes: BTreeMap<ColumnId, u64>,
    /// Those that had other values before.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub revised: BTreeSet<ColumnId>,
    /// If the event time is among them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub event_times: Option<EventTimes>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct EventTimes {
    /// `None` if all are null.
    pub range: Option<(Timestamp, Timestamp)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    Merge,
    Erase,
    Reorder,
    Rekey,
    /// Derived columns are computed.
    Fill,
    Amend,
    /// Derived values that held an erased row are computed again.
    Repair,
    /// Derived columns that are no longer in the schema are dropped.
    Prune,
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

    pub(super) fn has_edits(&self) -> bool {
        use Reason::{Amend, Fill, Prune, Repair};
        matches!(self.reason, Fill | Amend | Repair | Prune) || !self.file.later.is_empty()
    }

    /// The blocks that it takes rows from, or in which it changes values.
    pub(crate) fn revised_blocks(&self) -> impl Iterator<Item = BlockId> {
        let edited = (self.edits.iter()).filter(|(_, edit)| !edit.revised.is_empty());
        (self.holes.keys().chain(edited.map(|(id, _)| id))).copied()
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
        block.place = (block.id.0 - self.first_block.0) as u16;
        if let Some(holes) = self.holes.get(&block.id) {
            block.holes.union_with(holes);
            block.revision = self.revision;
        }
        let Some(edit) = self.edits.get(&block.id) else {
            return;
        };
        for (id, &bytes) in &edit.bytes {
            let column = block.edits.entry(*id).or_default();
            column.bytes = bytes;
            if edit.revised.contains(id) {
                column.revision = self.revision;
            }
        }
        if let Some(times) = edit.event_times {
            block.event_times = times.range;
        }
    }
}
