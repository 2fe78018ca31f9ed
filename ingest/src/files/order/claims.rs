//! How the table records a sort that takes several commits.
//!
//! A commit holds rows from all over a file, and their numbers would be as many ranges. But they are
//! consecutive in the file's own sorted order, so the commit claims their *ranks* in that order,
//! which are one range. A file whose rows span commits has these claims:
//!
//! | The commit with its | Claims |
//! |---|---|
//! | First row | All its rows' numbers, so that nothing else adds them; and the same as *promised* |
//! | Any row | The ranks, under a key that depends on the rows and on the values sorted by |
//! | Last row | All its rows' numbers as *kept* |
//!
//! Rows that are promised and not kept are *owed*. Only a sort that ranks them alike can add them.

use headrace_table::{ClaimKey, Keys, Progress, RangeSet, Table};

use crate::files::claim_key;

const PROMISED: &str = "rows promised by a sort";
const KEPT: &str = "promises kept by a sort";
const RANKS: &str = "ranks in a sort";

/// The rows of the file `id` that are claimed, but may not be in the table yet.
pub(in crate::files) fn owed_rows(table: &Table, keys: &Keys, id: &[u8; 32]) -> RangeSet {
    let promised = table.claimed(keys.keyed_hash(PROMISED, id));
    match promised.is_empty() {
        true => promised,
        false => without(&promised, &table.claimed(keys.keyed_hash(KEPT, id))),
    }
}

pub(super) fn without(numbers: &RangeSet, others: &RangeSet) -> RangeSet {
    let ranges = numbers
        .iter()
        .map(|range| *range.start()..range.end().saturating_add(1));
    ranges.flat_map(|range| others.missing(range)).collect()
}

/// One file's rows in a sort.
pub(super) struct Share {
    pub id: [u8; 32],
    pub numbers: RangeSet,
    /// A sum of hashes of each row's number and sort key.
    pub digest: u128,
    /// How many of the rows the merge has given.
    pub merged: u64,
    /// How many of the first ones an interrupted sort has committed.
    pub committed_before: u64,
}

impl Share {
    pub fn new(id: [u8; 32]) -> Self {
        Self {
            id,
            numbers: RangeSet::default(),
            digest: 0,
            merged: 0,
            committed_before: 0,
        }
    }

    /// Finds where an interrupted sort stopped. `false` if it had other rows, or another order.
    pub fn resume(&mut self, table: &Table, keys: &Keys) -> bool {
        self.committed_before = table.claimed(self.ranks_key(keys)).len();
        self.committed_before > 0 || owed_rows(table, keys, &self.id).is_empty()
    }

    /// Adds the claims of a commit that has the last `rows` that were merged.
    pub fn claim(&self, rows: u64, keys: &Keys, progress: &mut Progress) {
        let mut claim = |key: ClaimKey, numbers| progress.permanent_claims.insert(key, numbers);
        let (is_first, is_last) = (self.merged == rows, self.merged == self.numbers.len());
        if is_first {
            claim(claim_key(keys, &self.id).into(), self.numbers.clone());
        }
        if is_first && is_last {
            return;
        }
        claim(
            self.ranks_key(keys),
            (self.merged - rows..self.merged).into(),
        );
        if is_first || is_last {
            let purpose = if is_first { PROMISED } else { KEPT };
            claim(
                keys.keyed_hash(purpose, &self.id).into(),
                self.numbers.clone(),
            );
        }
    }

    fn ranks_key(&self, keys: &Keys) -> ClaimKey {
        let name = [&self.id[..], &self.digest.to_le_bytes()].concat();
        keys.keyed_hash(RANKS, &name).into()
    }
}
