//! What may be wrong with a job whose lag is low.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use headrace_proto::v1::OperatorVersion;
use headrace_table::Timestamp;

use super::{Job, Upstream};
use crate::JobState;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Signs {
    /// How many of a run's ranks are there, and how many should be.
    pub short_of_ranks: Option<(u32, u32)>,
    /// How many rows in a row it has passed over for lack of a label, or by its filter.
    pub unlabelled_rows: Option<u64>,
    pub filtered_rows: Option<u64>,
    /// How long the stream has been idle, if that is over its `max_idle`.
    pub idle_too_long: Option<Duration>,
}

impl Job {
    pub fn signs(&self, upstream: Upstream, now: Timestamp) -> Signs {
        // A backfill may well cross rows from before the label was logged.
        let at_head = || {
            let ranks = self.live(now);
            ranks.filter(|rank| rank.has_reached_head && !rank.has_finished)
        };
        Signs {
            short_of_ranks: self.short_of_ranks(now),
            unlabelled_rows: at_head().find_map(|rank| rank.drought.unlabelled_rows(now)),
            filtered_rows: at_head().find_map(|rank| rank.drought.filtered_rows(now)),
            idle_too_long: self.idle_too_long(upstream, now),
        }
    }

    /// The operators that each rank calls, while it reads. Ranks of other runs may share the name.
    pub fn operators(&self, now: Timestamp) -> impl Iterator<Item = &[OperatorVersion]> {
        let reading = self.live(now).filter(|rank| !rank.has_finished);
        reading.map(|rank| rank.operators.as_slice())
    }

    fn short_of_ranks(&self, now: Timestamp) -> Option<(u32, u32)> {
        // Other readers may share the name, so each world size is counted apart.
        let (mut present, mut runs) = (BTreeMap::<u32, BTreeSet<u32>>::new(), BTreeSet::new());
        let reading = self.live(now).filter(|rank| !rank.has_finished);
        runs.extend(reading.map(|rank| (rank.place.world_size, &rank.run)));
        for rank in self.ranks.values() {
            let size = rank.place.world_size;
            let is_in_run = runs.contains(&(size, &rank.run));
            if is_in_run && (rank.is_live(now) || rank.has_finished) {
                present.entry(size).or_default().insert(rank.place.rank);
            }
        }
        let mut counts = (present.iter()).map(|(&size, ranks)| (ranks.len() as u32, size));
        counts.find(|(ranks, size)| ranks < size)
    }

    pub(super) fn idle_too_long(&self, upstream: Upstream, now: Timestamp) -> Option<Duration> {
        let idle = now.since(upstream.last_event.unwrap_or(self.known_since));
        let is_waiting = self.state(now) != JobState::Finished && !self.unread.is_all;
        (is_waiting && idle > self.max_idle?).then_some(idle)
    }
}
