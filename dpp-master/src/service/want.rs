//! Fills a run's window from the table's log, which sets workers to work ahead of its ranks.

use std::time::Instant;

use headrace_table::{Block, BlockId, ColumnId, Head, Span};

use super::Shared;
use crate::scheduler::{Reading, Wanted};
use crate::{MasterError, RunEnd};

const BLOCKS_PER_LISTING: u64 = 256;

/// What follows a window.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Beyond {
    MoreBlocks,
    /// Nothing yet, as of this commit time.
    Head(i64),
    /// A block that lacks a derived column of the job. It was committed just after this time.
    Underived(i64),
    End,
}

impl Shared {
    /// Fills the run's window at `from`. Returns where it stops and why, or None if there is no
    /// window because a bulletin begins there.
    pub(super) async fn want(
        &self,
        reading: &Reading<'_>,
        columns: &[ColumnId],
        from: BlockId,
    ) -> Result<Option<(BlockId, Beyond)>, MasterError> {
        loop {
            let head = self.table.head();
            if from < head.oldest_block {
                self.table.blocks(from, 1).await?;
            }
            let frontier = {
                let mut scheduler = self.scheduler.lock();
                self.follow_revisions(&mut scheduler, head.revision);
                scheduler.stand(reading, from, Instant::now())
            };
            let Some(frontier) = frontier else {
                return Ok(None);
            };
            let mut next = frontier.next;
            if frontier.is_at_end {
                return Ok(Some((next, Beyond::End)));
            } else if next >= head.next_block {
                return Ok(Some((next, Beyond::of_head(next, head, reading.end))));
            } else if frontier.room == 0 {
                return Ok(Some((next, Beyond::MoreBlocks)));
            }
            let limit = (frontier.room.min(BLOCKS_PER_LISTING)).min(head.next_block.0 - next.0);
            // Before the blocks, which then name files that are at least this far filled.
            let underived = self.table.underived_from(columns).map(|(_, block)| block);
            let spans = self.table.spans(next, limit as usize).await?;
            let (wanted, mut stopped) = wanted_of(&spans, columns, reading.end, underived);

            let (mut scheduler, now) = (self.scheduler.lock(), Instant::now());
            // Another rank may have filled the window meanwhile, or moved it on.
            let is_unchanged = (scheduler.frontier(reading, from)).is_some_and(|f| f.next == next);
            if !is_unchanged || scheduler.revision() != head.revision {
                continue;
            }
            for span in wanted {
                let end = span.id().end();
                if !scheduler.extend(reading, from, span, now) {
                    stopped = Some(Beyond::MoreBlocks);
                    break;
                }
                next = end;
            }
            if stopped == Some(Beyond::End) {
                scheduler.end_run(reading, from);
            }
            self.call_workers(scheduler);
            if let Some(beyond) = stopped {
                return Ok(Some((next, beyond)));
            }
        }
    }
}

/// As much of `spans` as a run can read, and why it must stop there, if it must.
///
/// A split has no block from outside its run, whose values could fail it or count as replaced.
fn wanted_of(
    spans: &[Span],
    columns: &[ColumnId],
    end: RunEnd,
    underived: Option<BlockId>,
) -> (Vec<Wanted>, Option<Beyond>) {
    let stop_at = |block: &Block| {
        if end.excludes(block.first, block.commit_time) {
            return Some((block.id, Beyond::End));
        }
        let is_underived = underived.is_some_and(|first| block.id >= first);
        is_underived.then(|| (block.id, Beyond::Underived(block.commit_time.0 - 1)))
    };
    let stop = spans.iter().flat_map(Span::blocks).find_map(stop_at);
    let readable = BlockId(0)..stop.map_or(BlockId(u64::MAX), |(block, _)| block);
    let wanted = spans.iter().map_while(|span| span.slice(readable.clone()));
    let beyond = stop.map(|(_, beyond)| beyond);
    (
        wanted.map(|span| Wanted::of(&span, columns)).collect(),
        beyond.or(spans.is_empty().then_some(Beyond::MoreBlocks)),
    )
}

impl Beyond {
    /// For a window that stops at `next`, which the table does not have as of `head`.
    fn of_head(next: BlockId, head: Head, end: RunEnd) -> Self {
        if next > head.next_block {
            // The reader has seen commits that this master has yet to read.
            Self::MoreBlocks
        } else if end.excludes(head.next_position, head.time) {
            Self::End
        } else {
            Self::Head(head.time.0)
        }
    }
}
