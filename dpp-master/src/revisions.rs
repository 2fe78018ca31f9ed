//! Tells when an erasure has come between two ranks of a run. Pure: it is given the time.
//!
//! Ranks cut the same steps only if each is given the same row counts, and an erasure changes a
//! block's. So each run's first sight of a block is noted, and later ranks are compared with it.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use headrace_table::BlockId;

/// As long as a finished rank's pin, since its run's other ranks may have yet to start.
const KEPT_AFTER_SILENCE: Duration = Duration::from_secs(600);

/// By run. A lone rank has an empty name for its run, and no one to disagree with.
#[derive(Default)]
pub struct Revisions(HashMap<String, PlannedRun>);

/// What the ranks of one run have been given.
struct PlannedRun {
    /// No rank has been given this block or a later one.
    planned_to: BlockId,
    /// The revisions first given, where they were not 0.
    erased: BTreeMap<BlockId, u64>,
    seen: Instant,
}

impl Revisions {
    /// Notes that a rank is given `block` at `revision`. Returns whether that is contested: another
    /// rank was, or may have been, given another revision.
    pub fn give(&mut self, run: &str, block: BlockId, revision: u64, now: Instant) -> bool {
        let Some(run) = self.run(run, now) else {
            return false;
        };
        if block < run.planned_to {
            return run.erased.get(&block).copied().unwrap_or(0) != revision;
        }
        run.planned_to = BlockId(block.0.saturating_add(1));
        if revision > 0 {
            run.erased.insert(block, revision);
        }
        false
    }

    /// Learns how far a rank has been planned, perhaps by a master that has since restarted.
    pub fn hear(&mut self, run: &str, planned_to: BlockId, now: Instant) {
        if let Some(run) = self.run(run, now) {
            run.planned_to = run.planned_to.max(planned_to);
        }
    }

    pub fn expire(&mut self, now: Instant) {
        self.0
            .retain(|_, run| now.duration_since(run.seen) <= KEPT_AFTER_SILENCE);
    }

    fn run(&mut self, name: &str, now: Instant) -> Option<&mut PlannedRun> {
        if name.is_empty() {
            return None;
        }
        let run = self.0.entry(name.to_owned()).or_insert_with(|| PlannedRun {
            planned_to: BlockId(0),
            erased: BTreeMap::new(),
            seen: now,
        });
        run.seen = now;
        Some(run)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_erasure_between_two_ranks_sights_of_a_block_is_contested() {
        let (mut revisions, now) = (Revisions::default(), Instant::now());
        let mut give = |run, block, revision| revisions.give(run, BlockId(block), revision, now);
        assert!(!give("a", 0, 0));
        assert!(!give("a", 1, 1), "erased before any rank saw it");
        assert!(give("a", 0, 1), "the first rank saw it whole");
        assert!(!give("a", 1, 1));
        assert!(give("a", 1, 2), "erased once more");
        assert!(!give("b", 0, 1), "another run");
        assert!(!give("", 0, 0) && !give("", 0, 1), "a lone rank");
    }

    #[test]
    fn a_restarted_master_contests_what_a_rank_had_from_the_last_one() {
        let (mut revisions, now) = (Revisions::default(), Instant::now());
        revisions.hear("a", BlockId(5), now);
        assert!(!revisions.give("a", BlockId(3), 0, now));
        assert!(revisions.give("a", BlockId(4), 1, now));
        assert!(!revisions.give("a", BlockId(5), 1, now));
    }

    #[test]
    fn a_run_is_remembered_while_any_rank_reports() {
        let (mut revisions, start) = (Revisions::default(), Instant::now());
        revisions.give("a", BlockId(0), 0, start);
        revisions.hear("a", BlockId(0), start + KEPT_AFTER_SILENCE);
        revisions.expire(start + 2 * KEPT_AFTER_SILENCE);
        assert_eq!(revisions.0.len(), 1);
        revisions.expire(start + 3 * KEPT_AFTER_SILENCE);
        assert!(revisions.0.is_empty());
    }
}
