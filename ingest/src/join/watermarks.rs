//! Works out the join's watermark: the accept time up to which it has read every row. Pure: it is
//! given the entries' headers and the time.
//!
//! A *lane* is one shard of one [run of an ingest node](crate::entry), or one source topic. Its
//! rows come in order of accept time, so the watermark is the earliest of the open lanes' latest
//! times. The join closes a lane, and stops waiting for it, in three cases:
//!
//! - the node shuts down cleanly, and sends a last watermark that says so;
//! - an entry arrives from a later run of the same spool, so the earlier run must have crashed;
//! - nothing has come from the lane for `max_stall`.
//!
//! The watermark goes back if a lane that was given up on sends again. That is how its backlog
//! still gets its own outcomes.

use std::collections::BTreeMap;
use std::time::Duration;

use headrace_table::Timestamp;
use serde::{Deserialize, Serialize};

use super::roster::AnnouncedRun;
use crate::entry::{Header, LARGEST_SOUND_LEAD, NodeRunId, SpoolId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct LaneId {
    spool: SpoolId,
    pub shard: u16,
    pub run: NodeRunId,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Lane {
    pub time: Timestamp,
    pub open: bool,
    /// Counts only the time that the compactor spent reading, so that its own pause does not make
    /// it give up on a lane.
    #[serde(skip)]
    silence: Duration,
}

impl Lane {
    fn at(time: Timestamp) -> Self {
        Self {
            time,
            open: true,
            silence: Duration::ZERO,
        }
    }
}

pub(crate) struct Watermarks {
    /// Those that this compactor holds.
    shards: Vec<u16>,
    lanes: BTreeMap<LaneId, Lane>,
    /// Source topics, by the names of their watermarks.
    topics: BTreeMap<String, Lane>,
}

impl Watermarks {
    pub(super) fn new(
        shards: Vec<u16>,
        lanes: Vec<(LaneId, Lane)>,
        topics: impl Iterator<Item = String>,
    ) -> Self {
        Self {
            shards,
            lanes: lanes.into_iter().collect(),
            topics: topics.map(|name| (name, Lane::at(Timestamp(0)))).collect(),
        }
    }

    pub(super) fn lanes(&self) -> Vec<(LaneId, Lane)> {
        self.lanes.clone().into_iter().collect()
    }

    /// Waits for a run that has announced itself, whether or not its entries get through.
    pub(super) fn expect(&mut self, run: &AnnouncedRun) {
        for &shard in &self.shards {
            let (spool, since, run) = (run.spool, run.since, run.id);
            let id = LaneId { spool, shard, run };
            // The entry stamped `since` is yet to be heard.
            (self.lanes.entry(id)).or_insert(Lane::at(Timestamp(since.0 - 1)));
        }
    }

    pub fn heard(&mut self, header: &Header, ends_run: bool, is_repeat: bool) {
        if !self.shards.contains(&header.shard) {
            return;
        }
        let in_run = |run| LaneId {
            spool: header.spool,
            shard: header.shard,
            run,
        };
        let known = self.lanes.get(&in_run(header.stamp.run));
        if known.map_or(is_repeat, |lane| header.stamp.time <= lane.time) {
            return;
        }
        let runs = self
            .lanes
            .range_mut(in_run(NodeRunId(0))..=in_run(NodeRunId(u64::MAX)));
        for (_, lane) in runs.filter(|(_, lane)| lane.time < header.stamp.time) {
            lane.open = false;
        }
        let lane = Lane {
            open: !ends_run,
            ..Lane::at(header.stamp.time)
        };
        self.lanes.insert(in_run(header.stamp.run), lane);
    }

    pub fn heard_topic(&mut self, topic: &str, complete_through: Timestamp) {
        if let Some(lane) = self.topics.get_mut(topic)
            && complete_through > lane.time
        {
            *lane = Lane::at(complete_through);
        }
    }

    /// Counts `listened` as silence, and names the lanes that it gives up on.
    pub(super) fn listened(&mut self, listened: Duration, max_stall: Duration) -> Vec<String> {
        let give_up = |lane: &mut Lane| {
            lane.silence += listened;
            lane.silence > max_stall && std::mem::take(&mut lane.open)
        };
        let mut names = Vec::new();
        for (id, lane) in &mut self.lanes {
            if give_up(lane) {
                names.push(format!("shard {} of spool {}", id.shard, id.spool));
            }
        }
        for (topic, lane) in &mut self.topics {
            if give_up(lane) {
                names.push(format!("topic {topic:?}"));
            }
        }
        names
    }

    /// `roster_read` is when the runs were last listed: a run unknown then has only later rows.
    pub(super) fn watermark(&self, roster_read: Timestamp) -> Timestamp {
        let lanes = self.lanes.values().chain(self.topics.values());
        match lanes.filter(|lane| lane.open).map(|lane| lane.time).min() {
            // A wrong clock has left every lane in the future. Their rows meet each other there,
            // and waiting for this clock to get there too would only stall them.
            Some(time) if time.since(roster_read) > LARGEST_SOUND_LEAD => time,
            Some(time) => time.min(roster_read),
            None => roster_read,
        }
    }

    /// Forgets closed lanes with no entry after `time`, unless the roster would bring them back.
    pub(super) fn forget_closed(&mut self, time: Timestamp, roster: &[AnnouncedRun]) {
        let listed = |id: &LaneId| roster.iter().any(|run| run.id == id.run);
        (self.lanes).retain(|id, lane| lane.open || lane.time > time || listed(id));
    }
}

#[cfg(test)]
mod tests {
    use headrace_table::TableId;
    use uuid::Uuid;

    use super::*;
    use crate::entry::Stamp;

    const NOW: Timestamp = Timestamp(1_000);

    fn run(spool: u128, id: u64, since: i64) -> AnnouncedRun {
        AnnouncedRun {
            spool: SpoolId(Uuid::from_u128(spool)),
            id: NodeRunId(id),
            since: Timestamp(since),
        }
    }

    fn entry(run: &AnnouncedRun, time: i64) -> Header {
        Header {
            table: TableId(Uuid::nil()),
            spool: run.spool,
            shard: 0,
            stamp: Stamp {
                run: run.id,
                time: Timestamp(time),
                ..Stamp::default()
            },
            previous: None,
        }
    }

    fn expecting(runs: &[&AnnouncedRun]) -> Watermarks {
        let mut watermarks = Watermarks::new(vec![0], Vec::new(), std::iter::empty());
        runs.iter().for_each(|run| watermarks.expect(run));
        watermarks
    }

    #[test]
    fn a_node_that_was_never_heard_holds_the_join_until_the_limit() {
        let (live, stalled) = (run(1, 1, 10), run(2, 2, 20));
        let mut watermarks = expecting(&[&live, &stalled]);
        let (second, limit) = (Duration::from_secs(1), Duration::from_millis(1_500));

        watermarks.heard(&entry(&live, 500), false, false);
        assert!(watermarks.listened(second, limit).is_empty());
        assert_eq!(watermarks.watermark(NOW), Timestamp(19));

        watermarks.heard(&entry(&live, 600), false, false);
        assert_eq!(watermarks.listened(second, limit).len(), 1);
        assert_eq!(watermarks.watermark(NOW), Timestamp(600));

        watermarks.heard(&entry(&stalled, 30), false, false);
        assert_eq!(watermarks.watermark(NOW), Timestamp(30));
    }

    #[test]
    fn lanes_in_the_future_are_followed_only_if_all_of_them_are_there() {
        const HOUR: i64 = 3_600_000_000;
        let (fast, sound) = (run(1, 1, 10), run(2, 2, 20));
        let mut watermarks = expecting(&[&fast, &sound]);
        watermarks.heard(&entry(&fast, HOUR), false, false);
        watermarks.heard(&entry(&sound, 2_000), false, false);
        assert_eq!(watermarks.watermark(NOW), NOW);
        watermarks.heard(&entry(&sound, 2_001), true, false);
        assert_eq!(watermarks.watermark(NOW), Timestamp(HOUR));
    }

    #[test]
    fn a_last_watermark_does_not_speak_for_the_next_run() {
        let (first, second) = (run(1, 1, 10), run(1, 2, 50));
        let mut watermarks = expecting(&[&first, &second]);
        watermarks.heard(&entry(&first, 40), true, false);
        assert_eq!(watermarks.watermark(NOW), Timestamp(49));
        watermarks.heard(&entry(&second, 60), true, false);
        assert_eq!(watermarks.watermark(NOW), NOW);
    }

    #[test]
    fn a_crashed_run_ends_when_its_successor_speaks() {
        let (crashed, next) = (run(1, 9, 10), run(1, 2, 50));
        let mut watermarks = expecting(&[&crashed, &next]);
        watermarks.heard(&entry(&crashed, 40), false, false);
        assert_eq!(watermarks.watermark(NOW), Timestamp(40));
        watermarks.heard(&entry(&next, 50), false, false);
        assert_eq!(watermarks.watermark(NOW), Timestamp(50));

        watermarks.forget_closed(Timestamp(45), &[]);
        watermarks.heard(&entry(&crashed, 40), false, true);
        assert_eq!(watermarks.watermark(NOW), Timestamp(50));
    }
}
