//! Decides what is a repeat. Pure: it sees only the table's claims and what it has let through.
//!
//! Whatever it lets through comes with [claims](crate::arrival::Claim), which must be committed with
//! those rows and not before them. Claims are ranges, never a high-water mark, because a producer
//! that switches to another ingest node can get sequence 6 to the compactor ahead of 5.

use std::collections::BTreeMap;
use std::ops::Range;

use headrace_table::{ClaimKey, RangeSet, Table, sabotaged};

/// The claims that have been committed.
pub(crate) trait Ledger {
    fn unclaimed(&self, key: ClaimKey, numbers: Range<u64>) -> Vec<Range<u64>>;
}

impl Ledger for Table {
    fn unclaimed(&self, key: ClaimKey, numbers: Range<u64>) -> Vec<Range<u64>> {
        Table::unclaimed(self, key, numbers)
    }
}

pub(crate) struct Dedupe<L> {
    ledger: L,
    uncommitted: BTreeMap<ClaimKey, RangeSet>,
}

impl<L: Ledger> Dedupe<L> {
    pub fn new(ledger: L) -> Self {
        Self {
            ledger,
            uncommitted: BTreeMap::new(),
        }
    }

    pub fn has_seen(&self, key: ClaimKey, number: u64) -> bool {
        self.unseen(key, number..number.saturating_add(1))
            .is_empty()
    }

    /// Returns those of `numbers` that are new. From now on they are repeats.
    pub fn admit(
        &mut self,
        key: ClaimKey,
        numbers: impl IntoIterator<Item = Range<u64>>,
    ) -> RangeSet {
        let unseen = |numbers| self.unseen(key, numbers);
        let new: RangeSet = numbers.into_iter().flat_map(unseen).collect();
        if !new.is_empty() {
            self.uncommitted.entry(key).or_default().union_with(&new);
        }
        new
    }

    /// Hands these numbers over to the ledger, so that memory stays flat and claims can expire.
    pub fn committed(&mut self, key: ClaimKey, numbers: &RangeSet) {
        let Some(held) = self.uncommitted.remove(&key) else {
            return;
        };
        let rest = |range: std::ops::RangeInclusive<u64>| {
            numbers.missing(*range.start()..range.end().saturating_add(1))
        };
        let held: RangeSet = held.iter().flat_map(rest).collect();
        if !held.is_empty() {
            self.uncommitted.insert(key, held);
        }
    }

    fn unseen(&self, key: ClaimKey, numbers: Range<u64>) -> Vec<Range<u64>> {
        let unclaimed = self.ledger.unclaimed(key, numbers);
        match self.uncommitted.get(&key) {
            Some(held) => Vec::from_iter(unclaimed.into_iter().flat_map(|gap| held.missing(gap))),
            None => unclaimed,
        }
    }
}

/// False only in a build made to show that the chaos audit can fail.
pub(crate) fn drops_repeats() -> bool {
    !sabotaged("dedupe")
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: ClaimKey = ClaimKey([1; 16]);

    impl Ledger for RangeSet {
        fn unclaimed(&self, _: ClaimKey, numbers: Range<u64>) -> Vec<Range<u64>> {
            self.missing(numbers)
        }
    }

    #[test]
    fn a_lower_sequence_after_a_higher_one_is_new() {
        let mut dedupe = Dedupe::new(RangeSet::from(0..5));
        assert_eq!(dedupe.admit(KEY, Some(6..7)), RangeSet::from(6..7));
        assert_eq!(dedupe.admit(KEY, Some(5..6)), RangeSet::from(5..6));
        assert!(dedupe.admit(KEY, [4..5, 5..6, 6..7]).is_empty());
    }

    #[test]
    fn rows_are_told_apart_one_by_one() {
        let mut dedupe = Dedupe::new(RangeSet::from(2..4));
        dedupe.admit(KEY, Some(6..8));
        let new = dedupe.admit(KEY, [0..7, 9..10]);
        assert_eq!(new, RangeSet::from_iter([0..2, 4..6, 9..10]));
    }

    #[test]
    fn committed_numbers_are_left_to_the_ledger() {
        let mut dedupe = Dedupe::new(RangeSet::default());
        dedupe.admit(KEY, Some(0..3));
        dedupe.committed(KEY, &RangeSet::from(0..2));
        assert!(!dedupe.has_seen(KEY, 1), "the ledger has let it expire");
        assert!(dedupe.has_seen(KEY, 2));
        dedupe.committed(KEY, &RangeSet::from(2..3));
        assert!(dedupe.uncommitted.is_empty());
    }
}
