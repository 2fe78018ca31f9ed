//! A set of `u64`s kept as ranges, for sequence and row numbers that mostly arrive in order.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};

use serde::{Deserialize, Serialize};

/// ```
/// let mut rows = headrace_table::RangeSet::default();
/// rows.insert(0..3);
/// rows.insert_one(5);
/// assert_eq!(rows.missing(0..8), [3..5, 6..8]);
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Vec<(u64, u64)>", into = "Vec<(u64, u64)>")]
pub struct RangeSet {
    /// First to last member, both included so that `u64::MAX` fits. No two ranges touch.
    ranges: BTreeMap<u64, u64>,
}

impl RangeSet {
    pub fn is_empty(&self) -> bool {
        self.ranges.is_empty()
    }

    /// The number of members.
    pub fn len(&self) -> u64 {
        let lengths = self.iter().map(|r| (r.end() - r.start()).saturating_add(1));
        lengths.fold(0, u64::saturating_add)
    }

    pub fn iter(&self) -> impl Iterator<Item = RangeInclusive<u64>> {
        self.ranges.iter().map(|(&first, &last)| first..=last)
    }

    pub fn contains(&self, value: u64) -> bool {
        self.touches(value, value)
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        (other.ranges.iter()).any(|(&first, &last)| self.touches(first, last))
    }

    /// The parts of `range` that are not in the set, in order.
    pub fn missing(&self, range: Range<u64>) -> Vec<Range<u64>> {
        let mut gaps = Vec::new();
        let mut next = range.start;
        let before = self.ranges.range(..=next).next_back();
        let from = before.map_or(next, |(&first, _)| first);
        for (&first, &last) in self.ranges.range(from..) {
            if first >= range.end {
                break;
            }
            if first > next {
                gaps.push(next..first);
            }
            next = next.max(last.saturating_add(1));
        }
        if next < range.end {
            gaps.push(next..range.end);
        }
        gaps
    }

    pub fn insert(&mut self, range: Range<u64>) {
        if !range.is_empty() {
            self.insert_inclusive(range.start, range.end - 1);
        }
    }

    pub fn insert_one(&mut self, value: u64) {
        self.insert_inclusive(value, value);
    }

    pub fn union_with(&mut self, other: &Self) {
        for (&first, &last) in &other.ranges {
            self.insert_inclusive(first, last);
        }
    }

    fn touches(&self, first: u64, last: u64) -> bool {
        let candidate = self.ranges.range(..=last).next_back();
        candidate.is_some_and(|(_, &end)| end >= first)
    }

    fn insert_inclusive(&mut self, mut first: u64, mut last: u64) {
        while let Some((&start, &end)) = self.ranges.range(..=last.saturating_add(1)).next_back()
            && end.saturating_add(1) >= first
        {
            self.ranges.remove(&start);
            (first, last) = (first.min(start), last.max(end));
        }
        self.ranges.insert(first, last);
    }
}

impl From<Range<u64>> for RangeSet {
    fn from(range: Range<u64>) -> Self {
        Self::from_iter([range])
    }
}

impl FromIterator<Range<u64>> for RangeSet {
    fn from_iter<I: IntoIterator<Item = Range<u64>>>(ranges: I) -> Self {
        let mut set = Self::default();
        ranges.into_iter().for_each(|range| set.insert(range));
        set
    }
}

impl From<Vec<(u64, u64)>> for RangeSet {
    fn from(pairs: Vec<(u64, u64)>) -> Self {
        let mut set = Self::default();
        for (first, last) in pairs.into_iter().filter(|(first, last)| first <= last) {
            set.insert_inclusive(first, last);
        }
        set
    }
}

impl From<RangeSet> for Vec<(u64, u64)> {
    fn from(set: RangeSet) -> Self {
        set.ranges.into_iter().collect()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn agrees_with_a_plain_set() {
        let mut rng = StdRng::seed_from_u64(1);
        for _ in 0..200 {
            let (mut set, mut plain) = (RangeSet::default(), BTreeSet::new());
            for _ in 0..12 {
                let start = rng.random_range(0..60);
                let range = start..start + rng.random_range(0..8);
                let absent: Vec<u64> = range.clone().filter(|n| !plain.contains(n)).collect();
                let missing: Vec<u64> = set.missing(range.clone()).into_iter().flatten().collect();
                assert_eq!(missing, absent);
                let overlaps = range.clone().any(|n| plain.contains(&n));
                assert_eq!(set.overlaps(&range.clone().into()), overlaps);
                set.insert(range.clone());
                plain.extend(range);
                assert!(set.iter().flatten().eq(plain.iter().copied()));
                assert!(set.iter().all(|range| !set.contains(range.end() + 1)));
                assert_eq!(set.len(), plain.len() as u64);
            }
        }
    }

    #[test]
    fn holds_the_largest_number() {
        let mut set = RangeSet::from(u64::MAX - 2..u64::MAX);
        assert!(!set.contains(u64::MAX));
        set.insert_one(u64::MAX);
        assert_eq!(Vec::from(set), [(u64::MAX - 2, u64::MAX)]);
    }
}
