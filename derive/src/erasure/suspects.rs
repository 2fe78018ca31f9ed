//! Tells whether some fingerprints, in a span of time, could be those of a ghost.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};
use headrace_table::ColumnId;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::fingerprint::UNKNOWN;
use super::ghosts::{Ghost, Ghosts};

/// Where a row comes among those of its key: its time, and then its position.
pub(super) type Order = (i64, u64);

/// The time of a ghost that may have had any.
pub(super) const ANY_TIME: i64 = i64::MAX;

pub(super) struct Suspects {
    /// Which of the columns are known, for each way in which a ghost was amended.
    patterns: Vec<Vec<bool>>,
    /// The ghosts that are not yet admitted, with the lowest position last.
    waiting: Vec<(u64, Option<i64>, u64)>,
    /// For a quick "no". A probe is a hash of a pattern, and of the cells that it knows.
    probes: HashSet<u64>,
    timed: BTreeSet<(u64, Order)>,
    timeless: HashMap<u64, u64>,
}

impl Suspects {
    /// The ghosts that `take` returns, as it returns them, with their cells in `columns`. The first
    /// `ignored` of those will match anything.
    pub fn new(
        batch: &[Ghosts],
        columns: &[ColumnId],
        ignored: usize,
        take: impl Fn(Ghost) -> Option<Ghost>,
    ) -> Self {
        let (mut patterns, mut waiting) = (indexmap::IndexSet::new(), Vec::new());
        let (mut cells, mut pattern) = (Vec::new(), Vec::new());
        for ghosts in batch {
            let place = |id| ghosts.columns.iter().position(|known| known == id);
            // Nothing can have copied a column that the table did not have.
            let Some(places) = columns.iter().map(place).collect::<Option<Vec<_>>>() else {
                continue;
            };
            for (ghost, all) in ghosts.iter() {
                let Some(ghost) = take(*ghost) else {
                    continue;
                };
                cells.clear();
                cells.extend(places.iter().map(|&place| all[place]));
                cells[..ignored].fill(UNKNOWN);
                pattern.clear();
                pattern.extend(cells.iter().map(|&cell| cell != UNKNOWN));
                if !patterns.contains(&pattern) {
                    patterns.insert(pattern.clone());
                }
                waiting.push((ghost.position, ghost.time, probe(&pattern, &cells)));
            }
        }
        waiting.sort_unstable_by_key(|&(position, ..)| Reverse(position));
        Self {
            patterns: Vec::from_iter(patterns),
            waiting,
            probes: HashSet::default(),
            timed: BTreeSet::new(),
            timeless: HashMap::default(),
        }
    }

    /// From now on, the ghosts before `position` count. A row sees no later one.
    pub fn admit_before(&mut self, position: u64) {
        while let Some((at, time, probe)) = self.waiting.pop_if(|(at, ..)| *at < position) {
            self.probes.insert(probe);
            match time {
                Some(time) => _ = self.timed.insert((probe, (time, at))),
                None => _ = self.timeless.insert(probe, at),
            }
        }
    }

    #[must_use]
    pub fn all_admitted(mut self) -> Self {
        self.admit_before(u64::MAX);
        self
    }

    pub fn is_empty(&self) -> bool {
        self.probes.is_empty()
    }

    /// Whether a ghost of any time has these `cells`.
    pub fn include(&self, cells: &[u64]) -> bool {
        (self.patterns.iter()).any(|pattern| self.probes.contains(&probe(pattern, cells)))
    }

    /// The oldest ghost that has these `cells`, of those that have a time.
    pub fn oldest(&self, cells: &[u64]) -> Option<Order> {
        let probes = self.patterns.iter().map(|pattern| probe(pattern, cells));
        let spans = probes.map(|probe| (probe, (i64::MIN, 0))..=(probe, (i64::MAX, u64::MAX)));
        let oldest = spans.filter_map(|span| self.timed.range(span).next());
        oldest.map(|&(_, order)| order).min()
    }

    /// The newest ghost that has these `cells`, and a time from `first` to `last`.
    pub fn newest(&self, cells: &[u64], (first, last): (i64, i64)) -> Option<Order> {
        let probes = self.patterns.iter().map(|pattern| probe(pattern, cells));
        let known = probes.filter(|probe| self.probes.contains(probe));
        let newest = known.filter_map(|probe| match self.timeless.get(&probe) {
            Some(&position) => Some((ANY_TIME, position)),
            None => {
                let span = (probe, (first, 0))..=(probe, (last, u64::MAX));
                self.timed.range(span).next_back().map(|&(_, order)| order)
            }
        });
        newest.max()
    }
}

/// One hash of those of `cells` that `pattern` knows. The cells are keyed hashes already.
fn probe(pattern: &[bool], cells: &[u64]) -> u64 {
    let known =
        (cells.iter().zip(pattern)).map(|(&cell, &is_known)| if is_known { cell } else { UNKNOWN });
    combine(known)
}

pub(super) fn combine(cells: impl Iterator<Item = u64>) -> u64 {
    cells.fold(0, |hash, cell| xxh3_64_with_seed(&cell.to_le_bytes(), hash))
}
