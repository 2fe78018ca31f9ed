//! The consecutive splits that are worked on ahead of the ranks that stand at one block.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Instant;

use headrace_table::BlockId;

use super::demand::{SplitId, Wanted};
use super::splits::Splits;

pub struct Window {
    start: BlockId,
    pub splits: VecDeque<SplitId>,
    /// The decoded size of its blocks.
    pub bytes: u64,
    /// The run wants no block that follows it.
    pub is_at_end: bool,
    /// When a rank last asked about it.
    pub seen: Instant,
    /// When a bulletin last moved it on.
    pub posted: Option<Instant>,
}

impl Window {
    pub fn new(start: BlockId, now: Instant) -> Self {
        Self {
            start,
            splits: VecDeque::new(),
            bytes: 0,
            is_at_end: false,
            seen: now,
            posted: None,
        }
    }

    pub fn blocks(&self) -> Range<BlockId> {
        self.start..self.splits.back().map_or(self.start, |last| last.end())
    }

    /// In splits.
    pub fn len(&self) -> usize {
        self.splits.len()
    }

    /// Adds the span that follows. Returns whether that made an offer.
    pub fn push(&mut self, span: Wanted, is_urgent: bool, splits: &mut Splits) -> bool {
        self.splits.push_back(span.id());
        let (bytes, offers) = splits.hold(span, is_urgent);
        self.bytes += bytes;
        offers
    }

    /// Makes it begin at `start`. It keeps the splits from there on, if one begins there.
    pub fn move_to(&mut self, start: BlockId, splits: &mut Splits) {
        let kept_from = self.splits.binary_search_by_key(&start, |id| id.first);
        self.is_at_end &= kept_from.is_ok() || start == self.blocks().end;
        for id in self.splits.drain(..kept_from.unwrap_or(self.splits.len())) {
            self.bytes -= splits.release(id);
        }
        self.start = start;
    }

    pub fn close(mut self, splits: &mut Splits) {
        self.move_to(self.blocks().end, splits);
    }

    /// Replaces the first split by its halves, unless it is a lone block. Says whether it did.
    pub fn halve_first(&mut self, is_urgent: bool, splits: &mut Splits) -> bool {
        let first = self.splits.front().map(|id| &splits.all[id].span);
        let Some(halves) = first.and_then(Wanted::halves) else {
            return false;
        };
        self.bytes -= self.splits.pop_front().map_or(0, |id| splits.release(id));
        for half in halves.into_iter().rev() {
            self.splits.push_front(half.id());
            self.bytes += splits.hold(half, is_urgent).0;
        }
        true
    }
}
