//! Gives entries their headers: the next number in their lane, and a time that never goes back.

use std::collections::BTreeMap;

use headrace_table::clock::RisingClock;
use headrace_table::{TableId, Timestamp};
use serde::{Deserialize, Serialize};

use super::{Header, Kind, NodeRunId, SpoolId, Stamp};

/// Saved in the same write as the entries that it stamped.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Stamper {
    pub table: TableId,
    pub spool: SpoolId,
    time: Timestamp,
    #[serde(skip)]
    clock: RisingClock,
    lanes: BTreeMap<u16, Lane>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Lane {
    /// The next numbers for events, outcomes and watermarks.
    next: [u64; 3],
    last: Option<Stamp>,
}

impl Stamper {
    pub fn new(table: TableId, spool: SpoolId) -> Self {
        Self {
            table,
            spool,
            time: Timestamp::default(),
            clock: RisingClock::default(),
            lanes: BTreeMap::new(),
        }
    }

    /// Starts a request, and returns the accept time that all its entries will share.
    pub fn tick(&mut self, now: Timestamp) -> Timestamp {
        self.time = self.clock.after(self.time, now);
        self.time
    }

    pub fn stamp(&mut self, run: NodeRunId, shard: u16, kind: Option<Kind>) -> Header {
        let lane = self.lanes.entry(shard).or_default();
        if lane.last.is_some_and(|last| last.run != run) {
            lane.next = [0; 3];
        }
        let next = &mut lane.next[kind.map_or(2, |kind| kind as usize)];
        let stamp = Stamp {
            run,
            kind,
            number: *next,
            time: self.time,
        };
        *next += 1;
        Header {
            table: self.table,
            spool: self.spool,
            shard,
            stamp,
            previous: lane.last.replace(stamp),
        }
    }
}
