//! Finds blocks by id, position or time, in memory or through the index.

use std::ops::Range;

use crate::log::State;
use crate::log::index::{Page, PageRef};
use crate::{Block, BlockId, Position, Result, Span, Table, TableError, Timestamp};

/// Where a search is to begin.
#[derive(Clone, Copy)]
pub(crate) enum Target {
    Block(BlockId),
    Position(Position),
    Time(Timestamp),
}

impl Target {
    /// Whether it lies beyond the blocks that end thus.
    fn is_beyond(self, end_block: BlockId, end: Position, last_time: Timestamp) -> bool {
        match self {
            Self::Block(id) => id >= end_block,
            Self::Position(position) => position >= end,
            Self::Time(time) => time > last_time,
        }
    }

    fn is_beyond_block(self, block: &Block) -> bool {
        self.is_beyond(BlockId(block.id.0 + 1), block.end(), block.commit_time)
    }

    fn has_expired(self, state: &State) -> bool {
        let head = &state.head;
        (state.expired_through)
            .is_some_and(|time| !self.is_beyond(head.oldest_block, head.oldest_position, time))
    }

    fn among(self, pages: &[PageRef]) -> Option<&PageRef> {
        let passed =
            |page: &PageRef| self.is_beyond(page.end_block, page.end_position, page.last_time);
        pages.get(pages.partition_point(passed))
    }
}

/// Each of these gives [`TableError::Expired`] if retention has removed what it asks for.
impl Table {
    /// Up to `limit` blocks starting at `from`: fewer only at the head, as last refreshed.
    pub async fn blocks(&self, mut from: BlockId, limit: usize) -> Result<Vec<Block>> {
        let mut found = Vec::new();
        while found.len() < limit {
            let more = self.search(Target::Block(from), limit - found.len());
            let more = more.await?;
            let Some(last) = more.last() else { break };
            from = BlockId(last.id.0 + 1);
            found.extend(more);
        }
        Ok(found)
    }

    /// The spans from block `from` on, which hold at least `blocks` blocks: fewer only at the head.
    /// The last one runs to the end of its row group.
    pub async fn spans(&self, from: BlockId, blocks: usize) -> Result<Vec<Span>> {
        let mut found = self.blocks(from, blocks).await?;
        if let Some(last) = found.last() {
            let (next, end) = (last.id.0 + 1, last.row_group_blocks().end.0);
            found.extend(self.blocks(BlockId(next), (end - next) as usize).await?);
        }
        Ok(Span::cut(found))
    }

    /// The whole row group that holds block `id`, or `None` at or past the head.
    pub async fn span_of(&self, id: BlockId) -> Result<Option<Span>> {
        loop {
            let layout = self.state().layout;
            let Some(block) = self.search(Target::Block(id), 1).await?.pop() else {
                return Ok(None);
            };
            match self.span_at(block.row_group_blocks()).await? {
                span if span.is_whole() || self.state().layout == layout => return Ok(Some(span)),
                _ => {}
            }
        }
    }

    /// Refreshes, and gives the blocks of `span` as they now are.
    pub async fn current_span(&self, span: &Span) -> Result<Span> {
        self.catch_up().await?;
        self.span_at(span.ids()).await
    }

    /// The blocks `ids`, which have shared a row group before, as last refreshed.
    pub async fn span_at(&self, ids: Range<BlockId>) -> Result<Span> {
        loop {
            let layout = self.state().layout;
            let blocks = self.blocks(ids.start, (ids.end.0 - ids.start.0) as usize);
            let span = Span::cut(blocks.await?).pop();
            if let Some(span) = span.filter(|span| span.ids() == ids) {
                return Ok(span);
            }
            // A rewrite between the reads of two index pages makes it look like two spans.
            if self.state().layout == layout {
                let (first, last) = (ids.start, ids.end.0 - 1);
                return Err(TableError::Invalid(format!(
                    "this table has no row group with the blocks {first} to {last}"
                )));
            }
        }
    }

    /// The block that holds `position`, or `None` at or past the head.
    pub async fn block_at(&self, position: Position) -> Result<Option<Block>> {
        Ok(self.search(Target::Position(position), 1).await?.pop())
    }

    /// The first block committed at or after `time`.
    pub async fn first_block_since(&self, time: Timestamp) -> Result<Option<Block>> {
        Ok(self.search(Target::Time(time), 1).await?.pop())
    }

    /// Refreshes, and gives `block` as it now is: it may have moved, or lost rows to an erasure.
    pub async fn current(&self, block: &Block) -> Result<Block> {
        self.catch_up().await?;
        let found = self.search(Target::Block(block.id), 1).await?.pop();
        found.ok_or_else(|| TableError::Invalid(format!("this table has no block {}", block.id)))
    }

    /// As [`search`](Self::search), but from the oldest block if `target` has expired.
    pub(crate) async fn search_unexpired(
        &self,
        mut target: Target,
        limit: usize,
    ) -> Result<Vec<Block>> {
        loop {
            match self.search(target, limit).await {
                Err(TableError::Expired { .. }) => target = Target::Block(self.head().oldest_block),
                outcome => return outcome,
            }
        }
    }

    /// Shows `visit` the unexpired blocks from `target` on, while it asks for more. Returns where
    /// to go on from.
    pub(crate) async fn visit_blocks(
        &self,
        mut target: Target,
        mut visit: impl FnMut(&Block) -> bool,
    ) -> Result<Target> {
        loop {
            let blocks = self.search_unexpired(target, usize::MAX).await?;
            if blocks.is_empty() {
                return Ok(target);
            }
            for block in &blocks {
                target = Target::Block(BlockId(block.id.0 + 1));
                if !visit(block) {
                    return Ok(target);
                }
            }
        }
    }

    /// The end of the page that cannot be loaded on the way to block `id`, if there is one.
    pub(crate) async fn end_of_bad_page(&self, id: BlockId) -> Option<BlockId> {
        let target = Target::Block(id);
        let top = target.among(&self.state().index)?.clone();
        let (end, _) = self.descend(top, target, 0).await.err()?;
        Some(end)
    }

    /// The blocks from `target` on, up to `limit` or the end of their page.
    async fn search(&self, target: Target, limit: usize) -> Result<Vec<Block>> {
        loop {
            let (layout, top) = {
                let state = self.state();
                if target.has_expired(&state) {
                    let oldest = state.head.oldest_position;
                    return Err(TableError::Expired { oldest });
                }
                let Some(top) = target.among(&state.index) else {
                    let start = state.recent.partition_point(|b| target.is_beyond_block(b));
                    return Ok(state.recent.range(start..).take(limit).cloned().collect());
                };
                (state.layout, top.clone())
            };
            match self.descend(top, target, limit).await {
                Ok(blocks) => return Ok(blocks),
                Err((_, error)) => self.excuse(error, layout).await?,
            }
        }
    }

    /// An error comes with the end of the page at fault.
    async fn descend(
        &self,
        mut page: PageRef,
        target: Target,
        limit: usize,
    ) -> Result<Vec<Block>, (BlockId, TableError)> {
        loop {
            let loaded = self.load_page(&page).await;
            let loaded = loaded.map_err(|error| (page.end_block, error))?;
            if let Page::Blocks(blocks) = &*loaded {
                let start = blocks.partition_point(|block| target.is_beyond_block(block));
                return Ok(blocks[start..].iter().take(limit).cloned().collect());
            }
            let Some(child) = target.among(loaded.children()) else {
                let error = self.env().damaged(&page.path, "it lists other blocks");
                return Err((page.end_block, error));
            };
            page = child.clone();
        }
    }
}
