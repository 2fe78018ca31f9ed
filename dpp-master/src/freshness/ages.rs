//! Finds the oldest row from any position on, without a list of every block.
//!
//! Blocks are mostly in order of age, so that row is usually in the first of them. The exceptions
//! are latecomers, such as the backlog of an ingest node that was cut off. Only they are remembered.

use std::time::Duration;

use headrace_table::{Block, Position, Timestamp};

use crate::RunEnd;

/// Beyond this, the least late are forgotten, which understates a lag by no more than they were late.
const MAX_LATECOMERS: usize = 4096;

/// What lag needs to know of a block.
#[derive(Clone, Copy, Debug)]
pub struct BlockTimes {
    pub first: Position,
    pub first_accepted: Timestamp,
    pub committed: Timestamp,
}

impl From<&Block> for BlockTimes {
    fn from(block: &Block) -> Self {
        Self {
            first: block.first,
            first_accepted: block.accept_times.0,
            committed: block.commit_time,
        }
    }
}

pub struct Ages {
    join_window: Duration,
    /// The latest birth so far.
    youngest: Timestamp,
    /// In the table's order, each with how much older it is than the youngest block before it.
    latecomers: Vec<(BlockTimes, Duration)>,
}

impl Ages {
    pub fn new(join_window: Duration) -> Self {
        Self {
            join_window,
            youngest: Timestamp(i64::MIN),
            latecomers: Vec::new(),
        }
    }

    /// When the block's oldest row began to age. Imported rows pass the join by, and are committed
    /// before a window would have closed.
    fn birth(&self, block: &BlockTimes) -> Timestamp {
        let closed = block.first_accepted.saturating_add(self.join_window);
        closed.min(block.committed)
    }

    /// Takes the table's next block. No job that is known has yet to read a row before `hindmost`.
    pub fn push(&mut self, block: BlockTimes, hindmost: Position) {
        let birth = self.birth(&block);
        if birth >= self.youngest {
            self.youngest = birth;
            return;
        }
        self.latecomers.push((block, self.youngest.since(birth)));
        if self.latecomers.len() > MAX_LATECOMERS {
            let worth = |&(block, late): &(BlockTimes, Duration)| (block.first >= hindmost, late);
            (self.latecomers).select_nth_unstable_by_key(MAX_LATECOMERS / 2, worth);
            self.latecomers.drain(..MAX_LATECOMERS / 2);
            (self.latecomers).sort_unstable_by_key(|(block, _)| block.first);
        }
    }

    /// The birth of the oldest row in `next` and the blocks after it, as far as `end`.
    pub fn oldest_from(&self, next: &BlockTimes, end: RunEnd) -> Timestamp {
        let start = (self.latecomers).partition_point(|(block, _)| block.first <= next.first);
        let later = self.latecomers[start..].iter().map(|(block, _)| block);
        let in_run = later.take_while(|block| !end.excludes(block.first, block.committed));
        let births = in_run.map(|block| self.birth(block));
        births.fold(self.birth(next), Timestamp::min)
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    fn block(first: u64, accepted: i64, committed: i64) -> BlockTimes {
        BlockTimes {
            first: Position(first),
            first_accepted: Timestamp(accepted),
            committed: Timestamp(committed),
        }
    }

    #[test]
    fn the_oldest_row_is_what_a_search_of_every_block_finds() {
        let mut random = StdRng::seed_from_u64(1);
        let mut delayed = |n: i64| block(n as u64, n * 10 - random.random_range(0..100), n * 10);
        let blocks: Vec<_> = (0..200).map(&mut delayed).collect();
        let mut ages = Ages::new(Duration::ZERO);
        blocks.iter().for_each(|&b| ages.push(b, Position(0)));
        for (from, next) in blocks.iter().enumerate() {
            for end in [from + 1, from + 3, 1000] {
                let run = blocks[from..end.min(200)].iter();
                assert_eq!(
                    Some(ages.oldest_from(next, RunEnd::new(Some(end as u64), None))),
                    run.map(|block| block.first_accepted).min()
                );
            }
        }
    }

    #[test]
    fn a_joined_row_ages_from_the_close_of_its_window_and_an_imported_one_from_its_commit() {
        let ages = Ages::new(Duration::from_micros(600));
        let birth = |block| ages.oldest_from(&block, RunEnd::default()).0;
        assert_eq!(birth(block(0, 1000, 1605)), 1600);
        assert_eq!(birth(block(0, 1000, 1005)), 1005);
    }

    #[test]
    fn memory_is_bounded_and_a_long_outage_outlives_everyday_jitter() {
        let mut ages = Ages::new(Duration::ZERO);
        for n in 0..50_000 {
            let late = if n == 100 { 5000 } else { n % 2 * 15 };
            ages.push(block(n as u64, n * 10 - late, n * 10), Position(0));
        }
        assert!(ages.latecomers.len() <= MAX_LATECOMERS);
        let oldest = ages.oldest_from(&block(0, 0, 0), RunEnd::default());
        assert_eq!(oldest, Timestamp(-4000));
    }
}
