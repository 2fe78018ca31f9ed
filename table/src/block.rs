//! Blocks and the files that hold them, as the log describes them: counts and times, no values.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{BlockId, Column, ColumnId, Position, RangeSet, SectionId, Timestamp};

pub const MAX_BLOCK_ROWS: usize = 65_536;
/// The most a block takes as plain Arrow arrays, unless it is a single row. Derived and amended
/// columns come on top.
pub const MAX_BLOCK_BYTES: usize = 32 << 20;

/// A run of rows from one commit. It holds all that a reader needs besides the keys.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Block {
    pub id: BlockId,
    pub first: Position,
    /// How many positions it spans, erased ones included.
    pub rows: u32,
    pub commit_time: Timestamp,
    pub decoded_bytes: u64,
    /// The earliest and the latest.
    pub accept_times: (Timestamp, Timestamp),
    /// The earliest and the latest; `None` if the table has no event time or all are null.
    pub event_times: Option<(Timestamp, Timestamp)>,
    /// The table's [`revision`](crate::Head::revision) after the last erasure from this block, or
    /// 0. Id and revision fix the block's rows, whichever file holds them. For their values, see
    /// [`revision_for`](Self::revision_for).
    pub revision: u64,
    /// The columns that were written after the block was committed.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) edits: BTreeMap<ColumnId, ColumnEdit>,
    pub(crate) holes: RangeSet,
    /// The checksum of the file that it was committed in, by which a writer recognises it.
    pub(crate) origin: u64,
    pub(crate) file: Arc<DataFile>,
    /// How many blocks come before it in its file.
    #[serde(rename = "row_group")]
    pub(crate) place: u16,
}

/// What the log knows of a column that was filled, amended or repaired.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ColumnEdit {
    /// Decoded.
    pub bytes: u64,
    /// The table's revision after its values last changed, or 0 after a first fill.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub revision: u64,
}

impl Block {
    /// Rises whenever the block loses rows, or the values of any of `columns` change.
    pub fn revision_for(&self, columns: &[ColumnId]) -> u64 {
        self.revision.max(self.amended_revision(columns))
    }

    /// Rises whenever the values of any of `columns` change, but not when rows are erased.
    pub fn amended_revision(&self, columns: &[ColumnId]) -> u64 {
        let revisions = self.edits_of(columns).map(|edit| edit.revision);
        revisions.max().unwrap_or(0)
    }

    /// As [`revision_for`](Self::revision_for) all of its columns.
    pub fn latest_revision(&self) -> u64 {
        let revisions = self.edits.values().map(|edit| edit.revision);
        revisions.fold(self.revision, u64::max)
    }

    /// The block with the revision and the size that it has for a reader of `columns`, so that
    /// changes to other columns neither disturb that reader nor count against its memory.
    #[must_use]
    pub fn as_read_by(mut self, columns: &[ColumnId]) -> Self {
        self.revision = self.revision_for(columns);
        self.decoded_bytes += self.edits_of(columns).map(|edit| edit.bytes).sum::<u64>();
        self.edits.clear();
        self
    }

    fn edits_of(&self, columns: &[ColumnId]) -> impl Iterator<Item = &ColumnEdit> {
        let read = self.edits.iter().filter(|(id, _)| columns.contains(id));
        read.map(|(_, edit)| edit)
    }

    /// The file's path within the store.
    pub fn file(&self) -> &str {
        &self.file.path
    }

    pub fn file_bytes(&self) -> u64 {
        self.file.bytes
    }

    /// The row group of its file that holds it.
    pub fn row_group(&self) -> u16 {
        match &self.file.row_group_ends[..] {
            [] => self.place,
            ends => ends.partition_point(|&end| end <= self.place) as u16,
        }
    }

    /// The blocks of its row group, itself among them.
    pub fn row_group_blocks(&self) -> Range<BlockId> {
        let (ends, group) = (&self.file.row_group_ends, usize::from(self.row_group()));
        let Some(&end) = ends.get(group) else {
            return self.id..BlockId(self.id.0 + 1);
        };
        let start = group.checked_sub(1).map_or(0, |before| ends[before]);
        let id_at = |place: u16| BlockId(self.first_in_file().0 + u64::from(place));
        id_at(start)..id_at(end)
    }

    pub(crate) fn first_in_file(&self) -> BlockId {
        BlockId(self.id.0.saturating_sub(self.place.into()))
    }

    /// Whether `next` follows it in the same row group.
    pub(crate) fn adjoins(&self, next: &Self) -> bool {
        next.id.0 == self.id.0 + 1 && next.row_group() == self.row_group() && next.file == self.file
    }

    /// The most that it takes decoded, with its derived and amended columns.
    pub(crate) fn bytes_with_edits(&self) -> u64 {
        self.decoded_bytes + self.edits.values().map(|edit| edit.bytes).sum::<u64>()
    }

    /// The version that the file was written with.
    pub fn schema_version(&self) -> u32 {
        self.file.schema_version
    }

    /// The id of the master key that opens the file.
    pub fn master_key(&self) -> &str {
        &self.file.master_key
    }

    /// The erased rows, counted from `first`.
    pub fn holes(&self) -> &RangeSet {
        &self.holes
    }

    /// How many rows have not been erased.
    pub fn stored_rows(&self) -> u32 {
        self.rows.saturating_sub(self.holes.len() as u32)
    }

    /// The positions of the rows that have not been erased, as the file orders them.
    pub fn positions(&self) -> impl Iterator<Item = Position> + use<> {
        let first = self.first.0;
        let runs = self.holes.missing(0..self.rows.into()).into_iter();
        runs.flatten().map(move |row| Position(first + row))
    }

    /// The position after the block's last row.
    pub fn end(&self) -> Position {
        Position(self.first.0 + u64::from(self.rows))
    }
}

/// A file holds consecutive blocks, and is only ever replaced as a whole.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct DataFile {
    pub path: String,
    pub bytes: u64,
    /// XXH3-64 of the whole file, so that it can be checked without the keys.
    pub checksum: u64,
    /// What a reader needs of the end: the directory and all that follows, less `skipped_bytes`.
    pub footer_bytes: u64,
    /// Pages authenticate themselves, but the key material in front of the footer does not.
    pub footer_checksum: u64,
    /// Parquet's own footer, where it is too large to read for nothing.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub skipped_bytes: u64,
    pub blocks: u16,
    /// How many blocks lie before the end of each row group. Empty if each has one block.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub row_group_ends: Vec<u16>,
    pub schema_version: u32,
    pub master_key: String,
    /// A digest of the order of a row group's chunks, or 0 for the schema's.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub column_order: u64,
    #[serde(default, skip_serializing_if = "LaterColumns::is_empty")]
    pub later: LaterColumns,
}

/// The columns that a file has beyond those of its schema version.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct LaterColumns {
    /// Those that an amendment added, or gave a wider type.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub amended: Vec<Column>,
    /// The sections that are filled, ascending.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sections: Vec<SectionId>,
}

impl LaterColumns {
    pub fn is_empty(&self) -> bool {
        self.amended.is_empty() && self.sections.is_empty()
    }
}

impl DataFile {
    pub fn footer_range(&self) -> Range<u64> {
        let end = self.bytes.saturating_sub(self.skipped_bytes);
        end.saturating_sub(self.footer_bytes)..end
    }
}

pub(crate) fn is_zero<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// What is known of a block before a commit gives it a place.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BlockSummary {
    pub rows: u32,
    pub decoded_bytes: u64,
    pub accept_times: (Timestamp, Timestamp),
    pub event_times: Option<(Timestamp, Timestamp)>,
}

/// A file in the store, which no reader sees until a commit names it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StagedFile {
    pub(crate) file: Arc<DataFile>,
    pub(crate) begun: Timestamp,
    pub(crate) blocks: Vec<BlockSummary>,
}

impl StagedFile {
    pub fn path(&self) -> &str {
        &self.file.path
    }

    /// The size in the store.
    pub fn bytes(&self) -> u64 {
        self.file.bytes
    }

    pub fn rows(&self) -> u64 {
        self.blocks.iter().map(|block| u64::from(block.rows)).sum()
    }

    pub fn blocks(&self) -> &[BlockSummary] {
        &self.blocks
    }
}
