//! The index: a tree of pages that lists the blocks that have left memory.
//!
//! A page never changes. It is written before the commit that names it, and replaced by writing
//! another. The state holds only the top pages, so its size grows with the logarithm of the table's.

use std::num::NonZero;
use std::sync::Arc;

use lru::LruCache;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::block_list;
use crate::{Block, BlockId, Position, Timestamp};

const CACHED_PAGES: NonZero<usize> = NonZero::new(32).unwrap();

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Page {
    Blocks(#[serde(with = "block_list")] Vec<Block>),
    Pages(Vec<PageRef>),
}

/// Enough about a page to search for a block without loading the others.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct PageRef {
    pub path: String,
    pub checksum: u64,
    /// Zero for a page of blocks.
    pub height: u8,
    pub first_block: BlockId,
    pub end_block: BlockId,
    pub end_position: Position,
    pub last_time: Timestamp,
}

pub(crate) struct PageCache(pub Mutex<LruCache<String, Arc<Page>>>);

impl Default for PageCache {
    fn default() -> Self {
        Self(Mutex::new(LruCache::new(CACHED_PAGES)))
    }
}

impl Page {
    pub fn has_edits(&self) -> bool {
        matches!(self, Self::Blocks(blocks) if blocks.iter().any(|block| !block.edits.is_empty()))
    }

    pub fn children(&self) -> &[PageRef] {
        match self {
            Self::Blocks(_) => &[],
            Self::Pages(pages) => pages,
        }
    }
}
