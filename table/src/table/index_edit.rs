//! Changes to the index: pages are written first, and a commit then names the new top.

use std::sync::Arc;

use futures::future::BoxFuture;

use crate::log::index::{Page, PageRef};
use crate::log::{Commit, Rewrite, State};
use crate::{Block, CommitNumber, Result, Table, Timestamp};

const MOST_PAGES_PER_PAGE: usize = 16;

pub(crate) struct IndexEdit {
    /// What the edit was made from.
    layout: CommitNumber,
    begun: Timestamp,
    top: Vec<PageRef>,
    replaced: Vec<String>,
    pub written: Vec<String>,
}

impl IndexEdit {
    fn of(state: &State, now: Timestamp) -> Self {
        Self {
            layout: state.layout,
            begun: now.max(state.cutoff),
            top: state.index.clone(),
            replaced: Vec::new(),
            written: Vec::new(),
        }
    }

    /// Whether it can still be committed.
    pub fn fits(&self, state: &State) -> bool {
        state.layout == self.layout && (self.written.is_empty() || self.begun >= state.cutoff)
    }

    pub fn add_to(&self, commit: &mut Commit) {
        commit.index = (!self.written.is_empty()).then(|| self.top.clone());
        commit.discards.extend_from_slice(&self.replaced);
    }

    async fn write(&mut self, table: &Table, page: Page) -> Result<PageRef> {
        let page = table.write_page(&page, self.begun).await?;
        self.written.push(page.path.clone());
        Ok(page)
    }

    /// Replaces those of `pages`, and of the pages below them, that list rewritten blocks.
    fn rewrite<'a>(
        &'a mut self,
        table: &'a Table,
        pages: &'a mut [PageRef],
        rewrite: &'a Rewrite,
    ) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let blocks = rewrite.blocks();
            for old in pages {
                if old.end_block <= blocks.start || old.first_block >= blocks.end {
                    continue;
                }
                let mut page = Arc::unwrap_or_clone(table.load_page(old).await?);
                match &mut page {
                    Page::Blocks(blocks) => blocks.iter_mut().for_each(|b| rewrite.apply(b)),
                    Page::Pages(pages) => self.rewrite(table, pages, rewrite).await?,
                }
                let new = self.write(table, page).await?;
                self.replaced.push(std::mem::replace(old, new).path);
            }
            Ok(())
        })
    }
}

impl Table {
    /// Writes out the oldest blocks in memory, if that leaves a page of them for followers.
    pub(super) async fn extend_index(&self) -> Result<Option<IndexEdit>> {
        let per_page = self.env().blocks_per_index_page.get();
        let (mut edit, oldest) = {
            let state = self.state();
            let pages @ 1.. = (state.recent.len() / per_page).saturating_sub(1) else {
                return Ok(None);
            };
            let oldest: Vec<Block> = state.recent.range(..pages * per_page).cloned().collect();
            (IndexEdit::of(&state, self.now()), oldest)
        };
        let fan_out = per_page.clamp(2, MOST_PAGES_PER_PAGE);
        for blocks in oldest.chunks(per_page) {
            let page = edit.write(self, Page::Blocks(blocks.into())).await?;
            edit.top.push(page);
            // Heights never rise along the top, so this carries like a counter.
            while let Some(first) = edit.top.len().checked_sub(fan_out)
                && edit.top[first].height == edit.top[edit.top.len() - 1].height
            {
                let children = Page::Pages(edit.top.split_off(first));
                let parent = edit.write(self, children).await?;
                edit.top.push(parent);
            }
        }
        Ok(Some(edit))
    }

    /// The index as it would be after `rewrite`, or `None` if the blocks have left `layout`.
    pub(crate) async fn rewrite_index(
        &self,
        rewrite: &Rewrite,
        layout: CommitNumber,
    ) -> Result<Option<IndexEdit>> {
        let mut edit = IndexEdit::of(&self.state(), self.now());
        if edit.layout != layout {
            return Ok(None);
        }
        let mut top = std::mem::take(&mut edit.top);
        if let Err(error) = edit.rewrite(self, &mut top, rewrite).await {
            self.excuse(error, layout).await?;
            return self.delete_all(edit.written).await.map(|()| None);
        }
        Ok(Some(IndexEdit { top, ..edit }))
    }
}
