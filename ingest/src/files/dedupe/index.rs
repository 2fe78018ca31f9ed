//! An exact set of hashes in bounded memory.
//!
//! A Bloom filter answers for nearly every new hash. The rest are looked up in [`Run`]s on the
//! local disk. A filter that has reached its limit lets more through: slower, but never wrong.

use std::hint::black_box;
use std::io;
use std::mem::replace;

use foldhash::HashMap;

use super::key::KeyHash;
use super::run::{Run, part_of};

/// This many runs of about one size are merged into one.
const RUNS_A_LEVEL: usize = 8;
/// The filter grows, while it may, to keep at least this much for each hash.
const FILTER_BYTES_A_HASH: u64 = 2;

pub(super) struct Index {
    filter: Filter,
    max_filter_bytes: usize,
    /// The one that last had most of the matches is first: a compacted file's rows were mostly added together.
    runs: Vec<Run>,
}

impl Index {
    /// `max_filter_bytes` is a power of two.
    pub fn new(max_filter_bytes: usize) -> Self {
        Self {
            filter: Filter::new(0),
            max_filter_bytes,
            runs: Vec::new(),
        }
    }

    /// Whether each hash is neither in the set nor earlier in `hashes`.
    pub fn which_are_new(&mut self, hashes: &[KeyHash]) -> io::Result<Vec<bool>> {
        self.reserve(hashes.len() as u64)?;
        let mut is_new = Vec::with_capacity(hashes.len());
        self.filter.insert(hashes, |is_sure| is_new.push(is_sure));
        let doubted = hashes.iter().zip(&is_new).filter(|(_, is_new)| !**is_new);
        let mut is_met = HashMap::from_iter(doubted.map(|(&hash, _)| (hash, false)));
        let mut unknown = Vec::new();
        for (place, hash) in hashes.iter().enumerate() {
            let is_first = (is_met.get_mut(hash)).is_some_and(|is_met| !replace(is_met, true));
            if is_first && !is_new[place] {
                unknown.push((*hash, place));
            }
        }
        unknown.sort_unstable_by_key(|&(hash, _)| hash);
        let asked = unknown.len();
        for place in 0..self.runs.len() {
            let before = unknown.len();
            self.runs[place].remove_present(&mut unknown)?;
            if before - unknown.len() > asked / 2 {
                self.runs[..=place].rotate_right(1);
            }
        }
        unknown.iter().for_each(|&(_, place)| is_new[place] = true);
        Ok(is_new)
    }

    pub fn add(&mut self, hashes: &[KeyHash]) -> io::Result<()> {
        self.reserve(hashes.len() as u64)?;
        self.filter.insert(hashes, drop);
        self.add_asked(hashes)
    }

    /// For hashes from the latest [`which_are_new`](Self::which_are_new), which the filter has.
    pub fn add_asked(&mut self, hashes: &[KeyHash]) -> io::Result<()> {
        if hashes.is_empty() {
            return Ok(());
        }
        let level_of = |run: &Run| run.len().ilog(RUNS_A_LEVEL as u64);
        let mut newest = Run::new(hashes)?;
        loop {
            let level = level_of(&newest);
            self.runs.push(newest);
            let peers = Vec::from_iter(self.runs.iter().filter(|run| level_of(run) == level));
            if peers.len() < RUNS_A_LEVEL {
                return Ok(());
            }
            newest = Run::merge(&peers)?;
            self.runs.retain(|run| level_of(run) != level);
        }
    }

    /// Makes the filter large enough for `more` hashes.
    pub fn reserve(&mut self, more: u64) -> io::Result<()> {
        let hashes = self.runs.iter().map(Run::len).sum::<u64>() + more;
        let wanted = hashes.saturating_mul(FILTER_BYTES_A_HASH);
        let wanted = wanted.min(self.max_filter_bytes as u64) as usize;
        if wanted <= self.filter.bytes() {
            return Ok(());
        }
        // Frees the old filter first, and stays right if a read fails.
        self.filter = Filter::full();
        let mut filter = Filter::new((2 * wanted.next_power_of_two()).min(self.max_filter_bytes));
        for run in &self.runs {
            run.for_each_slice(|hashes| filter.insert(hashes, drop))?;
        }
        self.filter = filter;
        Ok(())
    }
}

/// A hash sets two bits in each word of one block, so it costs one cache miss.
struct Filter(Vec<Block>);

#[derive(Clone, Copy)]
#[repr(align(32))]
struct Block([u64; 4]);

impl Filter {
    fn new(bytes: usize) -> Self {
        Self(vec![Block([0; 4]); (bytes / size_of::<Block>()).max(1)])
    }

    /// One that doubts every hash.
    fn full() -> Self {
        Self(vec![Block([u64::MAX; 4])])
    }

    fn bytes(&self) -> usize {
        size_of_val(self.0.as_slice())
    }

    /// Tells `is_sure` whether each hash is surely new.
    fn insert(&mut self, hashes: &[KeyHash], mut is_sure: impl FnMut(bool)) {
        let bits = self.0.len().ilog2();
        for chunk in hashes.chunks(256) {
            // In so short a loop, the CPU waits for many cache misses at once.
            let first_words = chunk.iter().map(|&hash| self.0[part_of(hash, bits)].0[0]);
            black_box(first_words.fold(0, u64::wrapping_add));
            for &hash in chunk {
                let (mut places, mut unset) = (hash as u64, 0);
                for word in &mut self.0[part_of(hash, bits)].0 {
                    let mask = 1 << (places & 63) | 1 << (places >> 6 & 63);
                    unset |= mask & !*word;
                    *word |= mask;
                    places >>= 12;
                }
                is_sure(unset != 0);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn agrees_with_a_plain_set_however_small_the_filter() {
        for max_filter_bytes in [64, 1 << 20] {
            let mut rng = StdRng::seed_from_u64(1);
            let pool = Vec::from_iter((0..120_000).map(|_| rng.random::<KeyHash>()));
            let (mut index, mut plain) = (Index::new(max_filter_bytes), HashSet::new());
            for round in 0..60 {
                let count = rng.random_range(0..[10, 10_000][round % 2]);
                let hashes = (0..count).map(|_| pool[rng.random_range(0..pool.len())]);
                let hashes = Vec::from_iter(hashes);
                // Hashes that were asked about but never added, as after a conflict, stay new.
                if round % 7 == 0 {
                    index.which_are_new(&hashes).unwrap();
                }
                let is_new = index.which_are_new(&hashes).unwrap();
                assert_eq!(
                    is_new,
                    Vec::from_iter(hashes.iter().map(|&h| plain.insert(h)))
                );
                let new = hashes.iter().zip(is_new).filter(|(_, is_new)| *is_new);
                index
                    .add_asked(&Vec::from_iter(new.map(|(&h, _)| h)))
                    .unwrap();
            }
            assert!(index.filter.bytes() <= max_filter_bytes);
            assert!(index.runs.iter().any(|run| run.len() > 16_384));
            assert!(
                !index
                    .which_are_new(&Vec::from_iter(plain))
                    .unwrap()
                    .contains(&true)
            );
        }
    }
}
