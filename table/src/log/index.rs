//! Finds blocks by id, position or time. Old ones are listed in pages that load on demand.
//!
//! A page is written before the commit that names it. Its content follows from the log, so two
//! writers that race to write it write the same bytes.

use std::num::NonZero;
use std::sync::Arc;

use lru::LruCache;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::record;
use crate::{Block, BlockId, Position, Result, Table, Timestamp};

const CACHED_PAGES: NonZero<usize> = NonZero::new(16).unwrap();

/// Enough about a page to search for a block without loading the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct PageRef {
    pub(super) first_block: BlockId,
    pub(super) end_block: BlockId,
    end_position: Position,
    pub(super) last_time: Timestamp,
}

impl PageRef {
    fn of(blocks: &[Block]) -> Option<Self> {
        let last = blocks.last()?;
        Some(Self {
            first_block: blocks.first()?.id,
            end_block: BlockId(last.id.0 + 1),
            end_position: last.end(),
            last_time: last.commit_time,
        })
    }

    fn path(&self) -> String {
        format!("index/{:020}-{}.json", self.first_block.0, self.end_block)
    }
}

pub(crate) struct PageCache(Mutex<LruCache<PageRef, Arc<Vec<Block>>>>);

impl Default for PageCache {
    fn default() -> Self {
        Self(Mutex::new(LruCache::new(CACHED_PAGES)))
    }
}

impl Table {
    /// Up to `limit` blocks starting at `from`: fewer only at the head, as last refreshed.
    pub async fn blocks(&self, mut from: BlockId, limit: usize) -> Result<Vec<Block>> {
        let mut found = Vec::new();
        while found.len() < limit {
            let more = self.blocks_after(
                |page| page.end_block <= from,
                |block| block.id < from,
                limit - found.len(),
            );
            let more = more.await?;
            let Some(last) = more.last() else { break };
            from = BlockId(last.id.0 + 1);
            found.extend(more);
        }
        Ok(found)
    }

    /// The block that holds `position`, or `None` at or past the head.
    pub async fn block_at(&self, position: Position) -> Result<Option<Block>> {
        let found = self.blocks_after(
            |page| page.end_position <= position,
            |block| block.end() <= position,
            1,
        );
        Ok(found.await?.pop())
    }

    /// The first block committed at or after `time`.
    pub async fn first_block_since(&self, time: Timestamp) -> Result<Option<Block>> {
        let found = self.blocks_after(
            |page| page.last_time < time,
            |block| block.commit_time < time,
            1,
        );
        Ok(found.await?.pop())
    }

    /// The first blocks that are not skipped, up to `limit` or the end of their page.
    async fn blocks_after(
        &self,
        skip_page: impl Fn(&PageRef) -> bool,
        skip_block: impl Fn(&Block) -> bool,
        limit: usize,
    ) -> Result<Vec<Block>> {
        let page = {
            let state = self.state();
            match state.pages.get(state.pages.partition_point(skip_page)) {
                Some(&page) => page,
                None => {
                    let start = state.recent.partition_point(skip_block);
                    return Ok(state.recent.range(start..).take(limit).cloned().collect());
                }
            }
        };
        let blocks = self.load_page(page).await?;
        let start = blocks.partition_point(skip_block);
        Ok(blocks[start..].iter().take(limit).cloned().collect())
    }

    async fn load_page(&self, page: PageRef) -> Result<Arc<Vec<Block>>> {
        if let Some(blocks) = self.page_cache().0.lock().get(&page) {
            return Ok(blocks.clone());
        }
        let (env, path) = (self.env(), page.path());
        let blocks: Option<Arc<Vec<Block>>> = record::read(env, &path).await?;
        let blocks = blocks.ok_or_else(|| env.damaged(&path, "it is missing"))?;
        if PageRef::of(&blocks) != Some(page) {
            return Err(env.damaged(&path, "it lists other blocks"));
        }
        self.page_cache().0.lock().put(page, blocks.clone());
        Ok(blocks)
    }

    /// Writes out the oldest blocks in memory, leaving at least a page of them for followers.
    pub(super) async fn write_index_pages(&self) -> Result<Vec<PageRef>> {
        let per_page = self.env().blocks_per_index_page.get();
        let oldest: Vec<Block> = {
            let recent = &self.state().recent;
            let pages = (recent.len() / per_page).saturating_sub(1);
            recent.range(..pages * per_page).cloned().collect()
        };
        let mut pages = Vec::new();
        for blocks in oldest.chunks(per_page) {
            let page = PageRef::of(blocks).expect("a chunk is never empty");
            let bytes = record::encode(&blocks);
            self.env().create(&page.path(), bytes).await?;
            pages.push(page);
        }
        Ok(pages)
    }
}
