//! When a node accepted its events, in bounded space. Pure, but for the table's claims.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{ClaimKey, Table, Timestamp};

/// Requests this close together share a stretch.
const GRAIN: Duration = Duration::from_millis(50);
const MAX_STRETCHES: usize = 64;

/// Neighbouring requests that held events.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stretch {
    pub first: Timestamp,
    pub last: Timestamp,
    /// The number that the last request's entries have in their lanes.
    pub last_entry: u64,
    pub events: u64,
}

impl Stretch {
    /// About how many of its events were accepted at `time` or later.
    pub(super) fn events_from(&self, time: Timestamp) -> u64 {
        if time <= self.first {
            return self.events;
        }
        if time > self.last {
            return 0;
        }
        let share = (self.last.since(time)).div_duration_f64(self.last.since(self.first));
        (self.events as f64 * share).ceil() as u64
    }

    fn followed_by(self, next: Self) -> Self {
        Self {
            first: self.first,
            events: self.events.saturating_add(next.events),
            ..next
        }
    }
}

/// The events of one opening of a spool, oldest first.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Timeline {
    /// For each shard, the key under which the table claims these entries.
    pub lanes: Vec<ClaimKey>,
    pub stretches: Vec<Stretch>,
}

impl Timeline {
    pub fn push(&mut self, next: Stretch) {
        let stretches = &mut self.stretches;
        match stretches.last_mut() {
            Some(last) if next.last.since(last.first) < GRAIN => *last = last.followed_by(next),
            _ => stretches.push(next),
        }
        if stretches.len() > MAX_STRETCHES {
            let span = |&at: &usize| stretches[at].last.since(stretches[at - 1].first);
            let at = (1..stretches.len()).min_by_key(span).unwrap_or(1);
            let later = stretches.remove(at);
            stretches[at - 1] = stretches[at - 1].followed_by(later);
        }
    }

    /// The stretches of which the table lacks something.
    pub(super) fn waiting(&self, table: &Table, written_off: Option<Timestamp>) -> &[Stretch] {
        let arrived = self.stretches.partition_point(|stretch| {
            Some(stretch.last) <= written_off || self.shards_lacking(table, stretch).count() == 0
        });
        &self.stretches[arrived..]
    }

    pub(super) fn shards_lacking(
        &self,
        table: &Table,
        stretch: &Stretch,
    ) -> impl Iterator<Item = u16> {
        let lanes = (0..).zip(&self.lanes);
        let lacking = lanes.filter(|&(_, &lane)| !table.is_claimed(lane, stretch.last_entry));
        lacking.map(|(shard, _)| shard)
    }

    pub fn forget_arrived(&mut self, table: &Table, written_off: Option<Timestamp>) {
        self.stretches = self.waiting(table, written_off).to_vec();
    }
}
