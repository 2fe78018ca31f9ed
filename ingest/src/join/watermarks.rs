//! The time up to which the join has seen every row. Pure: it takes news and a time.
//!
//! A lane's entries come in order of accept time, so the watermark is the earliest of the open
//! lanes' latest times. A lane closes when its run says farewell, when a later run of the same
//! spool speaks, or when it has been silent for `max_stall`.
//!
//! The watermark may go back. That is how a backlog that arrives after a stall was given up on
//! still gets its own outcomes.

use std::collections::BTreeMap;
use std::time::Duration;

use headrace_table::Timestamp;
use serde::{Deserialize, Serialize};

use super::roster::Run;
use crate::compactor::LARGEST_SOUND_LEAD;
use crate::entry::{Header, RunId, SpoolId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct LaneId {
    spool: SpoolId,
    pub shard: u16,
    pub run: RunId,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Lane {
    pub time: Timestamp,
    pub open: bool,
    /// Counts only time spent listening, so a compactor's own pause is no one's stall.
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
    /// Topics that others write.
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
    pub(super) fn expect(&mut self, run: &Run) {
        for &shard in &self.shards {
            let (spool, since, run) = (run.spool, run.since, run.id);
            let id = LaneId { spool, shard, run };
            // The entry stamped `since` is yet to be heard.
            (self.lanes.entry(id)).or_insert(Lane::at(Timestamp(since.0 - 1)));
        }
    }

    pub fn heard(&mut self, header: &Header, farewell: bool, is_repeat: bool) {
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
            .range_mut(in_run(RunId(0))..=in_run(RunId(u64::MAX)));
        for (_, lane) in runs.filter(|(_, lane)| lane.time < header.stamp.time) {
            lane.open = false;
        }
        let lane = Lane {
            open: !farewell,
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

    /// Forgets closed lanes that said nothing after `time`, unless the roster would bring them back.
    pub(super) fn forget_closed(&mut self, time: Timestamp, roster: &[Run]) {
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

    fn run(spool: u128, id: u64, since: i64) -> Run {
        Run {
            spool: SpoolId(Uuid::from_u128(spool)),
            id: RunId(id),
            since: Timestamp(since),
        }
    }

    fn entry(run: &Run, time: i64) -> Header {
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

    fn expecting(runs: &[&Run]) -> Watermarks {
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
    fn a_farewell_does_not_speak_for_the_next_run() {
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
