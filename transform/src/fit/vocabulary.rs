//! Exact counts of ids in bounded memory.
//!
//! A pass counts only the ids whose hash lies in a window. When memory runs short the window is
//! halved and the ids beyond it are forgotten; the next pass starts where the window ended. An id is
//! therefore counted whole in exactly one pass.

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};
use serde::Serialize;

use super::artifact::Fitted;
use crate::ops::hash::mix;

/// A hash table takes 17 bytes a slot, may be under half full, and exists twice while it grows.
pub(super) const BYTES_PER_COUNT: usize = 60;

/// What a fit did to one vocabulary, in ids.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Growth {
    /// Taken over from an earlier fit, with their numbers.
    pub kept: u64,
    pub added: u64,
    /// Frequent enough, but past `max_size`.
    pub left_out: u64,
}

#[derive(Debug)]
pub(super) struct Vocabulary {
    min_count: u64,
    /// How many ids may be added.
    room: usize,
    /// An earlier fit's ids, which come first however rare they have become.
    earlier: Vec<i64>,
    is_earlier: HashSet<i64>,
    pub growth: Growth,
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
    pub fn new(min_count: u64, max_size: usize, earlier: Vec<i64>) -> Self {
        Self {
            min_count,
            room: max_size.saturating_sub(earlier.len()),
            is_earlier: earlier.iter().copied().collect(),
            growth: Growth {
                kept: earlier.len() as u64,
                ..Growth::default()
            },
            earlier,
            window: (0, u64::MAX),
            counts: HashMap::default(),
            kept: Vec::new(),
        }
    }

    pub fn add(&mut self, id: i64, count: u64) {
        if (self.window.0..=self.window.1).contains(&hash(id)) && !self.is_earlier.contains(&id) {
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
        self.growth.left_out += self.kept.len().saturating_sub(self.room) as u64;
        self.kept.truncate(self.room);
        self.growth.added = self.kept.len() as u64;
        let (first, last) = self.window;
        let Some(next) = last.checked_add(1) else {
            let mut ids = std::mem::take(&mut self.earlier);
            ids.extend(self.kept.iter().map(|&(_, id)| id));
            return Some(Fitted::Vocabulary(ids));
        };
        // Memory that other features used may be free now, so try a wider window.
        self.window = (
            next,
            next.saturating_add((last - first).saturating_mul(2).saturating_add(1)),
        );
        None
    }
}
