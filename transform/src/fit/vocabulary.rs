//! Exact counts of ids in bounded memory.
//!
//! A pass counts only the ids whose hash lies in a window. When memory runs short the window is
//! halved and the ids beyond it are forgotten; the next pass starts where the window ended. An id is
//! therefore counted whole in exactly one pass.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::artifact::Fitted;
use crate::ops::hash::mix;

/// A hash table takes 17 bytes a slot, may be under half full, and exists twice while it grows.
pub(super) const BYTES_PER_COUNT: usize = 60;

#[derive(Debug)]
pub(super) struct Vocabulary {
    min_count: u64,
    max_size: usize,
    /// The first and last hash that this pass counts.
    window: (u64, u64),
    counts: HashMap<i64, u64>,
    /// The ids that earlier passes kept.
    kept: Vec<(Reverse<u64>, i64)>,
}

fn hash(id: i64) -> u64 {
    mix(id as u64, 0)
}

impl Vocabulary {
    pub fn new(min_count: u64, max_size: usize) -> Self {
        Self {
            min_count,
            max_size,
            window: (0, u64::MAX),
            counts: HashMap::default(),
            kept: Vec::new(),
        }
    }

    pub fn add(&mut self, id: i64, count: u64) {
        if (self.window.0..=self.window.1).contains(&hash(id)) {
            *self.counts.entry(id).or_default() += count;
        }
    }

    /// The ids being counted.
    pub fn len(&self) -> usize {
        self.counts.len()
    }

    /// Forgets about half the ids, and leaves them to a later pass.
    pub fn halve(&mut self) {
        let (first, last) = self.window;
        let middle = first + (last - first) / 2;
        self.window.1 = middle;
        self.counts.retain(|&id, _| hash(id) <= middle);
        self.counts.shrink_to_fit();
    }

    /// Returns the vocabulary, or `None` if it needs another pass.
    pub fn end_pass(&mut self) -> Option<Fitted> {
        let frequent = std::mem::take(&mut self.counts)
            .into_iter()
            .filter(|&(_, count)| count >= self.min_count);
        self.kept
            .extend(frequent.map(|(id, count)| (Reverse(count), id)));
        self.kept.sort_unstable();
        self.kept.truncate(self.max_size);
        let (first, last) = self.window;
        let Some(next) = last.checked_add(1) else {
            return Some(Fitted::Vocabulary(
                self.kept.iter().map(|&(_, id)| id).collect(),
            ));
        };
        // Memory that other features used may be free now, so try a wider window.
        self.window = (
            next,
            next.saturating_add((last - first).saturating_mul(2).saturating_add(1)),
        );
        None
    }
}
