//! The sequence and row numbers that the table already holds.
//!
//! Claims that expire together are kept together. Expiry times are rounded up to a sixteenth of
//! the window, so a key has at most seventeen sets however many commits it spans.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{ClaimKey, RangeSet, Timestamp};

pub(super) const NEVER: Timestamp = Timestamp(i64::MAX);

const STEPS_PER_WINDOW: u32 = 16;

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Claims {
    by_expiry: BTreeMap<Timestamp, BTreeMap<ClaimKey, RangeSet>>,
}

impl Claims {
    pub fn get(&self, key: ClaimKey) -> RangeSet {
        let mut all = RangeSet::default();
        self.sets(key).for_each(|set| all.union_with(set));
        all
    }

    pub fn contains(&self, key: ClaimKey, number: u64) -> bool {
        self.sets(key).any(|set| set.contains(number))
    }

    pub fn missing(&self, key: ClaimKey, numbers: Range<u64>) -> Vec<Range<u64>> {
        let wanted = RangeSet::default().missing(numbers);
        self.sets(key).fold(wanted, |gaps, set| {
            gaps.into_iter().flat_map(|gap| set.missing(gap)).collect()
        })
    }

    pub(super) fn overlaps(&self, key: ClaimKey, numbers: &RangeSet) -> bool {
        self.sets(key).any(|set| set.overlaps(numbers))
    }

    pub(super) fn add(&mut self, claims: &BTreeMap<ClaimKey, RangeSet>, expiry: Timestamp) {
        for (&key, numbers) in claims {
            let generation = self.by_expiry.entry(expiry).or_default();
            generation.entry(key).or_default().union_with(numbers);
        }
    }

    pub(super) fn expire(&mut self, now: Timestamp) {
        self.by_expiry.retain(|&expiry, _| expiry > now);
    }

    fn sets(&self, key: ClaimKey) -> impl Iterator<Item = &RangeSet> {
        (self.by_expiry.values()).filter_map(move |generation| generation.get(&key))
    }
}

/// When a claim made at `time` may be forgotten: after `window`, and soon after.
pub(crate) fn expiry(time: Timestamp, window: Duration) -> Timestamp {
    let step = Timestamp(0)
        .saturating_add(window / STEPS_PER_WINDOW)
        .0
        .max(1);
    let earliest = time.saturating_add(window).0;
    Timestamp(earliest.saturating_add(step - earliest.rem_euclid(step)))
}
