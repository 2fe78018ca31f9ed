//! Works out which entries a damaged spool has lost, and what stands in for them. Pure.
//!
//! Within a run, each kind of entry is numbered from 0, alike in all shards. So below the highest
//! number heard of, one is lost if neither the table nor the spool has it. A *stand-in* is an entry
//! with a lost one's number and no rows. The table claims it like any other, which satisfies the
//! gap check, the node's timelines and its key uses. It names no producer's sequence, so the lost
//! request is new when it is sent again.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use headrace_table::{RangeSet, Timestamp};

use crate::entry::{Header, Kind, NodeRunId, Stamp};
use crate::spool::errors::accepted;
use crate::spool::state::State;

/// What is known of one run's entries of one kind.
#[derive(Default)]
struct Series {
    times: BTreeMap<u64, Timestamp>,
    /// The numbers that can still be read, by shard.
    found: BTreeMap<u16, RangeSet>,
    /// The spool's last saved state counted the numbers below this.
    saved_end: u64,
}

#[derive(Default)]
pub(super) struct Census {
    series: BTreeMap<(NodeRunId, Option<Kind>), Series>,
    shards: BTreeMap<NodeRunId, u16>,
}

pub(super) struct Bounds {
    /// Entries accepted before this time had left the spool, or are written off.
    pub oldest: Option<Timestamp>,
    /// With Kafka, the table also lacks entries that are safe there. They are older than any that
    /// the spool held, so of those that the state counted, only the newest this many can be lost.
    pub most_lost: u64,
}

/// Neighbouring requests of which some shard is lost.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Loss {
    pub from: Option<Timestamp>,
    pub to: Timestamp,
    pub kind: Kind,
    pub requests: u64,
}

#[derive(Default)]
pub(super) struct Losses {
    /// With their shards.
    pub stand_ins: Vec<(u16, Stamp)>,
    /// Oldest first.
    pub stretches: Vec<Loss>,
}

impl Census {
    pub fn add_state(&mut self, state: &State) {
        for epoch in &state.epochs {
            for &last in &epoch.lasts {
                let series = self.heard_of(last, epoch.shards.saturating_sub(1));
                series.saved_end = series.saved_end.max(last.number + 1);
            }
        }
    }

    /// Takes an authentic entry, and says whether it is the first copy.
    pub fn add_entry(&mut self, header: &Header) -> bool {
        if let Some(previous) = header.previous {
            self.heard_of(previous, header.shard);
        }
        let series = self.heard_of(header.stamp, header.shard);
        let found = series.found.entry(header.shard).or_default();
        let is_first = !found.contains(header.stamp.number);
        found.insert_one(header.stamp.number);
        is_first
    }

    /// Notes that an entry was written, though it may not be found.
    pub fn add_stamp(&mut self, stamp: Stamp, shard: u16) {
        self.heard_of(stamp, shard);
    }

    fn heard_of(&mut self, stamp: Stamp, shard: u16) -> &mut Series {
        let shards = self.shards.entry(stamp.run).or_default();
        *shards = shard.saturating_add(1).max(*shards);
        let series = self.series.entry((stamp.run, stamp.kind)).or_default();
        series.times.entry(stamp.number).or_insert(stamp.time);
        series
    }

    pub fn runs(&self) -> BTreeSet<NodeRunId> {
        self.shards.keys().copied().collect()
    }

    pub fn latest(&self) -> Option<Timestamp> {
        let lasts = self
            .series
            .values()
            .filter_map(|s| s.times.values().next_back());
        lasts.max().copied()
    }

    /// `claimed` gives the numbers that the table has of a run, shard and kind.
    pub fn losses(
        &self,
        bounds: &Bounds,
        claimed: impl Fn(NodeRunId, u16, Option<Kind>) -> RangeSet,
    ) -> Losses {
        let mut losses = Losses::default();
        for (&(run, kind), series) in &self.series {
            let mut requests = RangeSet::default();
            for shard in 0..self.shards[&run] {
                for numbers in series.lost(shard, claimed(run, shard, kind), bounds) {
                    requests.insert(numbers.clone());
                    losses.stand_ins.extend(numbers.map(|number| {
                        let time = series.time_of(number);
                        (
                            shard,
                            Stamp {
                                run,
                                kind,
                                number,
                                time,
                            },
                        )
                    }));
                }
            }
            // Watermarks hold no rows.
            let Some(kind) = kind else { continue };
            losses.stretches.extend(requests.iter().map(|numbers| {
                let before = series.times.range(..=*numbers.start()).next_back();
                Loss {
                    from: before.map(|(_, &time)| time).max(bounds.oldest),
                    to: series.time_of(*numbers.end()),
                    kind,
                    requests: numbers.end() - numbers.start() + 1,
                }
            }));
        }
        losses.stretches.sort();
        losses
    }
}

impl Series {
    fn lost(&self, shard: u16, mut safe: RangeSet, bounds: &Bounds) -> Vec<Range<u64>> {
        safe.union_with(&self.found.get(&shard).cloned().unwrap_or_default());
        let gone = (self.times.iter()).rfind(|&(_, &time)| Some(time) < bounds.oldest);
        safe.insert(0..gone.map_or(0, |(number, _)| number + 1));

        let end = self.times.keys().next_back().map_or(0, |last| last + 1);
        let (mut lost, mut allowed) = (safe.missing(self.saved_end..end), bounds.most_lost);
        for numbers in safe.missing(0..self.saved_end).into_iter().rev() {
            let count = allowed.min(numbers.end - numbers.start);
            allowed -= count;
            lost.extend((count > 0).then(|| numbers.end - count..numbers.end));
        }
        lost
    }

    /// Its accept time, or else the latest that it can have been. An earlier guess would let the
    /// table claim it ahead of lower numbers, which timelines take to mean that those have arrived.
    fn time_of(&self, number: u64) -> Timestamp {
        let (&known, &time) = (self.times.range(number..).next()).expect("none is above the last");
        Timestamp(time.0 - i64::from(known > number))
    }
}

impl Loss {
    pub fn describe(&self, is_exact: bool) -> String {
        format!(
            "lost {}{} request{} of {}{}",
            if is_exact { "" } else { "up to " },
            self.requests,
            if self.requests == 1 { "" } else { "s" },
            self.kind.name(),
            accepted(self.from, Some(self.to))
        )
    }
}

#[cfg(test)]
mod tests {
    use headrace_table::TableId;
    use uuid::Uuid;

    use super::*;
    use crate::entry::{SpoolId, Stamper};
    use crate::spool::epochs;

    /// Ten requests of two shards each, accepted at 100, 110 and so on.
    fn census(is_found: impl Fn(u64, u16) -> bool) -> Census {
        let (mut state, mut census) = (State::new(TableId(Uuid::nil())), Census::default());
        let mut stamper = Stamper::new(TableId(Uuid::nil()), SpoolId(Uuid::nil()));
        for number in 0..10 {
            stamper.tick(Timestamp(100 + 10 * number as i64));
            for shard in 0..2 {
                let header = stamper.stamp(NodeRunId(1), shard, Some(Kind::Events));
                epochs::note(&mut state.epochs, &header, String::new());
                if is_found(number, shard) {
                    census.add_entry(&header);
                }
            }
        }
        census.add_state(&state);
        census
    }

    /// Each one's shard, number and time.
    fn stand_ins(losses: &Losses) -> Vec<(u16, u64, i64)> {
        let outline = |&(shard, stamp): &(u16, Stamp)| (shard, stamp.number, stamp.time.0);
        let mut all = Vec::from_iter(losses.stand_ins.iter().map(outline));
        all.sort_unstable();
        all
    }

    #[test]
    fn only_the_lost_shard_of_a_request_gets_a_stand_in() {
        let census = census(|number, shard| number >= 2 && (number, shard) != (5, 1));
        let bounds = Bounds {
            oldest: None,
            most_lost: u64::MAX,
        };
        let losses = census.losses(&bounds, |_, _, _| RangeSet::from(0..2));
        assert_eq!(stand_ins(&losses), [(1, 5, 150)]);
        assert_eq!(losses.stretches.len(), 1);
    }

    #[test]
    fn what_kafka_has_is_not_lost_though_the_table_lacks_it() {
        let census = census(|number, _| (6..8).contains(&number));
        let bounds = Bounds {
            oldest: Some(Timestamp(160)),
            most_lost: 4,
        };
        let losses = census.losses(&bounds, |_, _, _| RangeSet::default());
        let expected = [(0, 8, 189), (0, 9, 190), (1, 8, 189), (1, 9, 190)];
        assert_eq!(stand_ins(&losses), expected);
        let stretch = Loss {
            from: Some(Timestamp(170)),
            to: Timestamp(190),
            kind: Kind::Events,
            requests: 2,
        };
        assert_eq!(losses.stretches, [stretch]);
    }
}
