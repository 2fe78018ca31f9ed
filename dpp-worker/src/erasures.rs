//! Follows the log, and lets go of whatever the worker holds of rows that were erased or amended, or
//! have expired.

use std::collections::HashMap;
use std::time::Duration;

use bytes::Bytes;
use headrace_table::{Block, BlockId, Head, MAX_BLOCK_ROWS, TableError};

use crate::Engine;

const FOLLOW_EVERY: Duration = Duration::from_secs(2);
/// An erasure deletes its old files just after its commit, and a late request can read one between.
const REVIEWS_AFTER_A_CHANGE: u32 = 3;

impl Engine {
    pub(crate) async fn follow_erasures(&self) {
        let mark = |head: Head| (head.revision, head.oldest_block);
        let (mut seen, mut reviews_due) = (mark(self.table.head()), 0);
        loop {
            tokio::time::sleep(FOLLOW_EVERY).await;
            if let Err(error) = self.table.refresh().await {
                tracing::debug!("cannot look for erasures: {error}");
            }
            let latest = mark(self.table.head());
            if latest.0 != seen.0 {
                reviews_due = REVIEWS_AFTER_A_CHANGE;
            }
            if latest.1 != seen.1 {
                self.forget_expired(latest.1);
            }
            seen = latest;
            if reviews_due > 0 {
                match self.forget_erased().await {
                    Ok(()) => reviews_due -= 1,
                    Err(error) => {
                        tracing::warn!("cannot yet drop erased rows from caches: {error}")
                    }
                }
            }
        }
    }

    fn forget_expired(&self, oldest: BlockId) {
        self.results
            .discard(|address| address.blocks.start < oldest);
        if let Some(cache) = self.cache.get() {
            let held = cache.blocks().into_iter().map(|(block, _)| block);
            held.take_while(|&block| block < oldest)
                .for_each(|block| cache.forget(block));
        }
        self.count_cache();
    }

    async fn forget_erased(&self) -> Result<(), TableError> {
        // They hold the keys without which the old files' chunks cannot be read.
        self.reader.forget_directories();
        self.recent_spans.clear();
        let mut spans = HashMap::new();
        for ids in self.results.spans() {
            let blocks = self.look_up(ids.start, ids.end.0 - ids.start.0).await?;
            spans.insert(ids, blocks);
        }
        let columns = self.columns_by_digest();
        let latest = |block: &Block, digest: &Bytes| match columns.get(digest) {
            Some(columns) => block.revision_for(columns),
            None => block.latest_revision(),
        };
        self.results.discard(|address| {
            let mut blocks = spans.get(&address.blocks).into_iter().flatten();
            blocks.any(|block| address.revision < latest(block, &address.digest))
        });
        if let Some(cache) = self.cache.get() {
            for (id, file) in cache.blocks() {
                if (self.look_up(id, 1).await?.iter()).any(|block| block.file() != file) {
                    cache.forget(id);
                }
            }
        }
        self.count_cache();
        Ok(())
    }

    /// Gives none that have expired, or are newer than the last refresh.
    async fn look_up(&self, first: BlockId, count: u64) -> Result<Vec<Block>, TableError> {
        // A request may have named any number, and no row group has more blocks than rows.
        let count = count.min(MAX_BLOCK_ROWS as u64) as usize;
        match self.table.blocks(first, count).await {
            Err(TableError::Expired { .. }) => Ok(Vec::new()),
            found => found,
        }
    }
}
