//! What the ranks of one run share, so that a split costs the same however many they are.
//!
//! The first rank to ask once a window's first splits are done has them *posted*: they become a
//! bulletin, and the window moves past them. The others ask from the same block, and get that
//! bulletin as it is. So ranks stay on the same borders, and one window serves them all. A rank that
//! asks from elsewhere, as after a restart, gets a window of its own until it meets the others.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use headrace_proto::v1::RowCounts;
use headrace_table::BlockId;

use super::splits::Splits;
use super::window::Window;
use crate::bulletin::{self, BlockNotice, SplitNotice};

/// A rank or a window that is not heard of for this long is dropped.
const TIMEOUT: Duration = Duration::from_secs(60);
/// Bulletins name workers, which may go, so they are not kept for long.
const BULLETINS_KEPT_FOR: Duration = Duration::from_secs(10);
/// The most blocks in a run's bulletins, which then take about 15 MB.
const MAX_POSTED_BLOCKS: u64 = 1 << 20;

#[derive(Default)]
pub struct Run {
    /// When each last asked.
    pub ranks: HashMap<String, Instant>,
    /// Both by their first block. No window begins where a bulletin does.
    pub windows: BTreeMap<BlockId, Window>,
    bulletins: BTreeMap<BlockId, Arc<Posted>>,
    posted_blocks: u64,
}

/// A bulletin, with what the master must know of it for each rank that it goes to.
pub struct Posted {
    pub blocks: Range<BlockId>,
    pub encoded: Bytes,
    /// Summed over the blocks up to the last that keeps a row, and over those after it.
    pub counts: [RowCounts; 2],
    revised: Vec<(BlockId, u64)>,
    latest_revision: u64,
    time: Instant,
}

impl Posted {
    pub fn new(splits: &[SplitNotice], revised: Vec<(BlockId, u64)>, time: Instant) -> Self {
        let mut counts = [RowCounts::default(); 2];
        for BlockNotice { counts: block, .. } in splits.iter().flat_map(|split| split.blocks) {
            counts[1] = sum(counts[1], *block);
            if block.kept > 0 {
                counts = [sum(counts[0], counts[1]), RowCounts::default()];
            }
        }
        let first = splits[0].blocks[0].id;
        let count: usize = splits.iter().map(|split| split.blocks.len()).sum();
        Self {
            blocks: first..BlockId(first.0 + count as u64),
            encoded: bulletin::write(splits),
            counts,
            revised,
            latest_revision: splits.iter().map(|split| split.revision).max().unwrap_or(0),
            time,
        }
    }

    /// Its blocks whose revision is later than `revision`, with theirs.
    pub fn revised_since(&self, revision: u64) -> impl Iterator<Item = (BlockId, u64)> {
        let revised = match self.latest_revision > revision {
            true => &self.revised[..],
            false => &[],
        };
        (revised.iter().copied()).filter(move |&(_, own)| own > revision)
    }

    pub fn block_count(&self) -> u64 {
        self.blocks.end.0 - self.blocks.start.0
    }
}

fn sum(a: RowCounts, b: RowCounts) -> RowCounts {
    RowCounts {
        kept: a.kept + b.kept,
        filtered: a.filtered + b.filtered,
        unlabelled: a.unlabelled + b.unlabelled,
        sampled_out: a.sampled_out + b.sampled_out,
    }
}

impl Run {
    /// Notes that `rank` stands at `from`, and opens a window there unless a bulletin begins there.
    pub fn stand(&mut self, rank: &str, from: BlockId, splits: &mut Splits, now: Instant) {
        match self.ranks.get_mut(rank) {
            Some(seen) => *seen = now,
            None => {
                self.ranks.insert(rank.to_owned(), now);
                let firsts = self.windows.values().filter_map(|w| w.splits.front());
                firsts.for_each(|&id| splits.forgive(id));
            }
        }
        if self.bulletins.contains_key(&from) {
            return;
        }
        // No one else can be coming to a lone rank's window.
        if self.ranks.len() == 1
            && !self.windows.contains_key(&from)
            && let Some((_, mut window)) = self.windows.pop_first()
        {
            window.move_to(from, splits);
            self.windows.insert(from, window);
        }
        let window = self.windows.entry(from);
        window.or_insert_with(|| Window::new(from, now)).seen = now;
    }

    /// Whether other ranks have asked from `block`. A bulletin that ends there brings them together.
    pub fn has_border_at(&self, block: BlockId) -> bool {
        self.bulletins.contains_key(&block) || self.windows.contains_key(&block)
    }

    /// Adds a bulletin of a window's first splits, and moves the window past them.
    pub fn post(&mut self, posted: Posted, splits: &mut Splits) {
        let Range { start, end } = posted.blocks;
        match self.windows.remove(&start) {
            Some(window) if self.has_border_at(end) => window.close(splits),
            Some(mut window) => {
                window.move_to(end, splits);
                window.posted = Some(posted.time);
                self.windows.insert(end, window);
            }
            None => return,
        }
        while self.posted_blocks > MAX_POSTED_BLOCKS
            && let Some((_, hindmost)) = self.bulletins.pop_first()
        {
            self.posted_blocks -= hindmost.block_count();
        }
        self.posted_blocks += posted.block_count();
        self.bulletins.insert(start, Arc::new(posted));
    }

    /// The consecutive bulletins from block `from` on, up to the one that makes it `blocks` blocks.
    pub fn bulletins_from(&self, from: BlockId, blocks: u64) -> Vec<Arc<Posted>> {
        let next = |last: &&Arc<Posted>| {
            let has_room = last.blocks.end.0 - from.0 < blocks;
            self.bulletins.get(&last.blocks.end).filter(|_| has_room)
        };
        let chain = std::iter::successors(self.bulletins.get(&from), next);
        chain.cloned().collect()
    }

    /// Drops what has aged, and with `is_renumbered` every bulletin, since its workers' numbers are void.
    pub fn review(&mut self, splits: &mut Splits, is_renumbered: bool, now: Instant) {
        self.ranks.retain(|_, seen| now - *seen <= TIMEOUT);
        let is_forsaken = |_: &BlockId, window: &mut Window| now - window.seen > TIMEOUT;
        (self.windows.extract_if(.., is_forsaken)).for_each(|(_, window)| window.close(splits));
        (self.bulletins).retain(|_, old| !is_renumbered && now - old.time <= BULLETINS_KEPT_FOR);
        self.posted_blocks = self.bulletins.values().map(|old| old.block_count()).sum();
    }

    pub fn close(self, splits: &mut Splits) {
        (self.windows.into_values()).for_each(|window| window.close(splits));
    }
}
