//! The rows that have been read, as a bounded series of *samples*: runs of rows, each with a tally
//! for every column.
//!
//! When there are too many, two neighbours become one. So old samples are long and new ones short.

use std::ops::Range;

use headrace_table::Timestamp;

use crate::tally::Tally;

/// Enough for each hour of a day, and for lengths that double from a few rows to billions.
const MOST_SAMPLES: usize = 64;
pub const HOUR_MICROS: i64 = 3_600_000_000;

#[derive(Clone, Debug)]
pub struct Sample {
    /// From its first row to its last. Some rows between them may not have been read.
    pub positions: Range<u64>,
    pub positions_read: u64,
    pub first_commit: Timestamp,
    pub last_commit: Timestamp,
    /// In the schema's order.
    pub columns: Vec<Tally>,
}

impl Sample {
    fn absorb(&mut self, other: &Self) {
        self.positions.end = self.positions.end.max(other.positions.end);
        self.positions_read += other.positions_read;
        self.last_commit = self.last_commit.max(other.last_commit);
        for (tally, other) in self.columns.iter_mut().zip(&other.columns) {
            tally.append(other);
        }
    }

    fn contrast(&self, other: &Self) -> f32 {
        let pairs = self.columns.iter().zip(&other.columns);
        pairs.map(|(a, b)| a.contrast(b)).fold(0.0, f32::max)
    }
}

/// In order of position, and with no overlap.
#[derive(Default)]
pub struct Samples {
    list: Vec<Sample>,
    /// Each sample's contrast with the next, once it has been worked out.
    contrasts: Vec<Option<f32>>,
}

impl Samples {
    pub fn as_slice(&self) -> &[Sample] {
        &self.list
    }

    /// Samples are not merged across any of `borders`, unless there is no other way.
    pub fn add(&mut self, sample: Sample, borders: &[u64]) {
        let start = sample.positions.start;
        let at = (self.list).partition_point(|earlier| earlier.positions.end <= start);
        match self.list.get_mut(at) {
            Some(around) if around.positions.contains(&start) => around.absorb(&sample),
            _ => {
                self.list.insert(at, sample);
                self.contrasts.insert(at, None);
            }
        }
        self.forget_contrasts(at);
        if self.list.len() > MOST_SAMPLES {
            let at = self.cheapest_merge(borders);
            let later = self.list.remove(at + 1);
            self.contrasts.remove(at + 1);
            self.list[at].absorb(&later);
            self.forget_contrasts(at);
        }
    }

    /// Removes the samples whose positions are `unwanted`, and returns those positions.
    pub fn remove(&mut self, unwanted: impl Fn(&Range<u64>) -> bool) -> Vec<Range<u64>> {
        let removed = (self.list).extract_if(.., |sample| unwanted(&sample.positions));
        let removed = Vec::from_iter(removed.map(|sample| sample.positions));
        if !removed.is_empty() {
            self.contrasts = vec![None; self.list.len()];
        }
        removed
    }

    fn forget_contrasts(&mut self, changed: usize) {
        self.contrasts[changed.saturating_sub(1)..=changed].fill(None);
    }

    /// The first of the two neighbours whose merging hides the least. Merging unlike ones would blur
    /// a shift, and merging across an hour would blur the day's chart.
    fn cheapest_merge(&mut self, borders: &[u64]) -> usize {
        let end = self.list[self.list.len() - 1].positions.end;
        let mut cheapest = (f32::INFINITY, 0);
        for (at, pair) in self.list.windows(2).enumerate() {
            let (earlier, later) = (&pair[0], &pair[1]);
            let length = later.positions.end - earlier.positions.start;
            let length_for_age = length as f32 / (end - later.positions.end + 25) as f32;
            let contrast = *self.contrasts[at].get_or_insert_with(|| earlier.contrast(later));
            let spans_hours =
                earlier.first_commit.0 / HOUR_MICROS != later.last_commit.0 / HOUR_MICROS;
            let between = earlier.positions.start + 1..=later.positions.start;
            let spans_border = borders.iter().any(|border| between.contains(border));
            let cost = length_for_age
                + if contrast < 1.0 { 0.0 } else { contrast }
                + if spans_hours { 20.0 } else { 0.0 }
                + if spans_border { 10.0 } else { 0.0 };
            if cost < cheapest.0 {
                cheapest = (cost, at);
            }
        }
        cheapest.1
    }
}
