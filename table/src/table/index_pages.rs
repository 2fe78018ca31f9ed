//! Reads and writes the pages of the [index](crate::log::index).

use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use crate::log::index::{Page, PageRef};
use crate::log::record;
use crate::names::page_path;
use crate::{BlockId, CommitNumber, Result, Table, TableError, Timestamp};

impl Table {
    pub(super) async fn load_page(&self, page: &PageRef) -> Result<Arc<Page>> {
        let (env, path) = (self.env(), &page.path);
        if let Some(cached) = self.page_cache().0.lock().get(path) {
            return Ok(cached.clone());
        }
        let bytes = env.get(path).await?;
        let bytes = bytes.ok_or_else(|| env.damaged(path, "it is missing"))?;
        let loaded: Arc<Page> = record::decode(env, path, &bytes)?;
        if xxh3_64(&bytes) != page.checksum {
            return Err(env.damaged(path, "it is not the page that the log names"));
        }
        self.page_cache().0.lock().put(path.clone(), loaded.clone());
        Ok(loaded)
    }

    /// `page` must not be empty.
    pub(super) async fn write_page(&self, page: &Page, begun: Timestamp) -> Result<PageRef> {
        let path = page_path(begun, self.env().host.unique_id());
        let format = self.state().least_format();
        let bytes = record::encode_as(page, format.of_record(page.has_edits()));
        let checksum = xxh3_64(&bytes);
        self.env().put(&path, bytes).await?;
        Ok(match page {
            Page::Blocks(blocks) => {
                let last = &blocks[blocks.len() - 1];
                PageRef {
                    path,
                    checksum,
                    height: 0,
                    first_block: blocks[0].id,
                    end_block: BlockId(last.id.0 + 1),
                    end_position: last.end(),
                    last_time: last.commit_time,
                }
            }
            Page::Pages(pages) => PageRef {
                path,
                checksum,
                height: pages[0].height + 1,
                first_block: pages[0].first_block,
                ..pages[pages.len() - 1].clone()
            },
        })
    }

    /// Passes `error` on, unless it may only mean that a page of `layout` has since been replaced.
    pub(crate) async fn excuse(&self, error: TableError, layout: CommitNumber) -> Result<()> {
        if matches!(error, TableError::Damaged { .. }) {
            self.catch_up().await?;
            if self.state().layout != layout {
                return Ok(());
            }
        }
        Err(error)
    }

    /// The paths of the pages in use whose blocks all lie before `end`.
    pub(crate) async fn pages_before(&self, end: BlockId) -> Result<Vec<String>> {
        'again: loop {
            let (layout, oldest, mut unvisited) = {
                let state = self.state();
                (state.layout, state.head.oldest_block, state.index.clone())
            };
            let mut paths = Vec::new();
            while let Some(page) = unvisited.pop() {
                if page.end_block <= oldest || page.first_block >= end {
                    continue;
                }
                if page.height > 0 {
                    match self.load_page(&page).await {
                        Ok(loaded) => unvisited.extend_from_slice(loaded.children()),
                        Err(error) => {
                            self.excuse(error, layout).await?;
                            continue 'again;
                        }
                    }
                }
                if page.end_block <= end {
                    paths.push(page.path);
                }
            }
            return Ok(paths);
        }
    }
}
