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

use std::ops::Range;

use arrow_row::Row;
use headrace_table::{Keys, Progress, RangeSet, Table};
use xxhash_rust::xxh3::xxh3_128_with_seed;

use crate::files::{FileError, Origin, claim_key};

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

/// Rows of one file that a sort ranks together.
pub(super) struct Share {
    pub origin: Origin,
    /// Whether they are all that an interrupted sort owes of the file.
    is_owed: bool,
    pub numbers: RangeSet,
    /// A sum of hashes of each row's number and sort key.
    digest: u128,
    /// How many of the rows the merge has given.
    pub merged: u64,
    /// How many of the first ones the interrupted sort has committed.
    pub committed_before: u64,
}

impl Share {
    pub fn new(origin: Origin, is_owed: bool) -> Self {
        Self {
            origin,
            is_owed,
            numbers: RangeSet::default(),
            digest: 0,
            merged: 0,
            committed_before: 0,
        }
    }

    pub fn add<'a>(&mut self, numbers: Range<u64>, keys: impl Iterator<Item = Row<'a>>) {
        let hashes =
            (keys.zip(numbers.clone())).map(|(key, number)| xxh3_128_with_seed(key.data(), number));
        self.digest = hashes.fold(self.digest, u128::wrapping_add);
        self.numbers.insert(numbers);
    }

    /// Finds where an interrupted sort stopped.
    pub fn resume(&mut self, table: &Table, keys: &Keys) -> Result<(), FileError> {
        if !self.is_owed || self.numbers.is_empty() {
            return Ok(());
        }
        self.committed_before = table.claimed(self.ranks_key(keys)).len();
        match self.committed_before {
            0 => Err(FileError::Input(format!(
                "{}: an import with --order-by was interrupted after it had added some of this \
                 file's rows, and now they sort differently; finish that import first, with the \
                 same columns and flags",
                self.origin.name
            ))),
            _ => Ok(()),
        }
    }

    /// Counts one more row from the merge, and says whether the table lacks it.
    pub fn count_merged(&mut self) -> bool {
        self.merged += 1;
        self.merged > self.committed_before
    }

    /// Adds the claims of a commit that has the last `rows` that were merged.
    pub fn claim(&self, rows: u64, keys: &Keys, progress: &mut Progress) {
        let mut claim = |key: [u8; 32], numbers: &RangeSet| {
            (progress.permanent_claims.entry(key.into()).or_default()).union_with(numbers);
        };
        let (is_first, is_last) = (self.merged == rows, self.merged == self.numbers.len());
        if is_first {
            claim(claim_key(keys, &self.origin.id), &self.numbers);
        }
        if is_first && is_last {
            return;
        }
        claim(
            self.ranks_key(keys),
            &(self.merged - rows..self.merged).into(),
        );
        if is_first || is_last {
            let purpose = if is_first { PROMISED } else { KEPT };
            claim(keys.keyed_hash(purpose, &self.origin.id), &self.numbers);
        }
    }

    fn ranks_key(&self, keys: &Keys) -> [u8; 32] {
        let name = [&self.origin.id[..], &self.digest.to_le_bytes()].concat();
        keys.keyed_hash(RANKS, &name)
    }
}
