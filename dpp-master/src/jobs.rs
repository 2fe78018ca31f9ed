//! Where each running job is, for monitoring alone. Pure: it is given the time.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use headrace_table::Position;

const RANK_TIMEOUT: Duration = Duration::from_secs(60);

/// By reader.
#[derive(Default)]
pub struct Jobs(BTreeMap<String, Rank>);

#[derive(Clone)]
pub struct Rank {
    pub job_name: String,
    pub position: Position,
    pub sla: Option<Duration>,
    /// Whether it has ever reached the head, after which lag is no longer a backfill's.
    pub has_caught_up: bool,
    pub seen: Instant,
}

impl Jobs {
    pub fn hear_from(&mut self, reader: &str, mut rank: Rank) {
        rank.has_caught_up |= self.0.get(reader).is_some_and(|old| old.has_caught_up);
        self.0.insert(reader.to_owned(), rank);
    }

    pub fn remove(&mut self, reader: &str) {
        self.0.remove(reader);
    }

    pub fn expire(&mut self, now: Instant) {
        self.0.retain(|_, rank| now - rank.seen <= RANK_TIMEOUT);
    }

    /// The slowest rank of each job, by name.
    pub fn slowest(&self) -> Vec<Rank> {
        let mut ranks: Vec<Rank> = self.0.values().cloned().collect();
        ranks.sort_by(|a, b| (&a.job_name, a.position).cmp(&(&b.job_name, b.position)));
        ranks.dedup_by(|later, first| later.job_name == first.job_name);
        ranks
    }
}
