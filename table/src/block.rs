//! Blocks and the files that hold them, as the log describes them: counts and times, no values.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{BlockId, Position, Timestamp};

pub const MAX_BLOCK_ROWS: usize = 65_536;
/// The most a block takes as plain Arrow arrays, unless it is a single row.
pub const MAX_BLOCK_BYTES: usize = 32 << 20;

/// A run of rows from one commit. It holds all that a reader needs besides the keys.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Block {
    pub id: BlockId,
    pub first: Position,
    pub rows: u32,
    pub commit_time: Timestamp,
    pub decoded_bytes: u64,
    /// The earliest and the latest.
    pub accept_times: (Timestamp, Timestamp),
    /// The earliest and the latest; `None` if the table has no event time or all are null.
    pub event_times: Option<(Timestamp, Timestamp)>,
    pub(crate) file: Arc<DataFile>,
    pub(crate) row_group: u16,
}

impl Block {
    /// The file's path within the store.
    pub fn file(&self) -> &str {
        &self.file.path
    }

    /// The position after the block's last row.
    pub fn end(&self) -> Position {
        Position(self.first.0 + u64::from(self.rows))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct DataFile {
    pub path: String,
    pub bytes: u64,
    /// XXH3-64 of the whole file, so that it can be checked without the keys.
    pub checksum: u64,
    /// The directory and all that follows it.
    pub footer_bytes: u64,
    /// Pages authenticate themselves, but the key material in front of the footer does not.
    pub footer_checksum: u64,
}

impl DataFile {
    pub fn footer_range(&self) -> Range<u64> {
        self.bytes.saturating_sub(self.footer_bytes)..self.bytes
    }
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
    pub(crate) schema_version: u32,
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
