//! Blocks and the files that hold them, as the log describes them: counts and times, no values.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{BlockId, Position, RangeSet, Timestamp};

pub const MAX_BLOCK_ROWS: usize = 65_536;
/// The most a block takes as plain Arrow arrays, unless it is a single row.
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
    /// 0. Id and revision fix the block's rows, whichever file holds them.
    pub revision: u64,
    pub(crate) holes: RangeSet,
    /// The checksum of the file that it was committed in, by which a writer recognises it.
    pub(crate) origin: u64,
    pub(crate) file: Arc<DataFile>,
    pub(crate) row_group: u16,
}

impl Block {
    /// The file's path within the store.
    pub fn file(&self) -> &str {
        &self.file.path
    }

    pub fn file_bytes(&self) -> u64 {
        self.file.bytes
    }

    /// The block's place in its file.
    pub fn row_group(&self) -> u16 {
        self.row_group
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

/// A file holds consecutive blocks, one to a row group, and is only ever replaced as a whole.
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
    pub schema_version: u32,
    pub master_key: String,
    /// A digest of the order of a row group's chunks, or 0 for the schema's.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub column_order: u64,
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
