//! Finds the events that the table lacks: how old they are, and which stage has them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::{
    CompactorReport, IngestReport, JoinProgress, PartitionReport, Report, SILENCE, Stages, Stretch,
    Timeline, written_off,
};
use crate::Timestamp;

/// A healthy relay has passed an entry on well within this time.
const RELAY_TIME: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Waiting {
    pub spool_lag: Duration,
    pub kafka_lag: Duration,
    pub join_lag: Duration,
    /// Of ingest nodes' events: those in a spool that relays, and all that the table lacks.
    pub unrelayed_events: u64,
    pub events: u64,
    /// Of others' topics.
    pub unread_records: u64,
}

fn raise(lag: &mut Duration, age: Duration) {
    *lag = age.max(*lag);
}

impl Stages {
    pub(super) fn waiting(&self, now: Timestamp) -> Waiting {
        let mut waiting = Waiting::default();
        let written_off = written_off(&self.table);
        for Report { details: node, .. } in &self.nodes {
            for timeline in &node.timelines {
                let stretches = timeline.waiting(&self.table, written_off);
                match node.window {
                    None => waiting.add_plain(node, stretches, now),
                    Some(_) => self.add_joined(&mut waiting, node, timeline, stretches, now),
                }
            }
        }
        // Nobody knows what such a node accepted after its last report.
        for node in self.nodes.iter().filter(|node| node.is_silent(now)) {
            let window = node.details.window.unwrap_or_default();
            let age = now.since(node.time.saturating_add(window));
            raise(&mut waiting.spool_lag, age);
        }
        for (reader, partition) in self.partitions(now).into_values() {
            self.add_topic(&mut waiting, reader, partition, now);
        }
        waiting
    }

    fn add_joined(
        &self,
        waiting: &mut Waiting,
        node: &IngestReport,
        timeline: &Timeline,
        stretches: &[Stretch],
        now: Timestamp,
    ) {
        let Some(oldest) = stretches.first() else {
            return;
        };
        // The join's own progress says how much of a long stretch is written already.
        let window = node.window.unwrap_or_default();
        let shards = timeline.shards_lacking(&self.table, oldest);
        let written = (self.emitted_through(shards)).map(|time| time.saturating_sub(window));
        let accepted = written.filter(|time| (oldest.first..oldest.last).contains(time));
        let accepted = accepted.unwrap_or(oldest.first);

        waiting.count(node, stretches, accepted);
        let closed = accepted.saturating_add(window);
        raise(self.blame(waiting, closed, now), now.since(closed));
    }

    fn emitted_through(&self, shards: impl Iterator<Item = u16>) -> Option<Timestamp> {
        let sources = self.table.sources();
        let emitted = |shard| Some(JoinProgress::of(&sources, shard)?.emitted_through);
        shards.map(emitted).min()?
    }

    /// The lag of the first stage that keeps the join from learning that a window has `closed`.
    fn blame<'a>(
        &self,
        waiting: &'a mut Waiting,
        closed: Timestamp,
        now: Timestamp,
    ) -> &'a mut Duration {
        let holds_back = |node: &Report<IngestReport>| {
            let front = node.details.spool_front.filter(|_| node.details.relays);
            let is_stuck = |front| node.left || node.time.since(front) > RELAY_TIME;
            front.is_some_and(|front| front <= closed && is_stuck(front))
                || (node.is_silent(now) && node.time <= closed)
        };
        if self.nodes.iter().any(holds_back) {
            return &mut waiting.spool_lag;
        }
        let partitions = self.partitions(now);
        let mut readers = partitions.values();
        let is_unread = partitions.is_empty()
            || readers.any(|(reader, partition)| is_behind(reader, partition, now));
        match self.has_kafka() && is_unread {
            true => &mut waiting.kafka_lag,
            false => &mut waiting.join_lag,
        }
    }

    fn add_topic(
        &self,
        waiting: &mut Waiting,
        reader: &Report<CompactorReport>,
        partition: &PartitionReport,
        now: Timestamp,
    ) {
        let Some(progress) = partition.progress else {
            return;
        };
        waiting.unread_records += partition.unread_records;
        // What a live reader held at its report may well be committed by now.
        let as_of = if reader.is_live(now) {
            reader.time
        } else {
            now
        };
        let window = reader.details.join.as_ref().map(|join| join.window);
        if is_behind(reader, partition, now) {
            let unread = progress.read_through.unwrap_or(partition.caught_up);
            let due = unread.saturating_add(window.unwrap_or_default());
            raise(&mut waiting.kafka_lag, as_of.since(due));
        }
        match (progress.uncommitted, window) {
            (None, _) => {}
            (Some(accepted), None) => raise(&mut waiting.kafka_lag, as_of.since(accepted)),
            (Some(accepted), Some(window)) => {
                let closed = accepted.saturating_add(window);
                raise(self.blame(waiting, closed, now), as_of.since(closed));
            }
        }
    }

    /// The newest word on each partition, leaving out topics that the config has since lost.
    fn partitions(
        &self,
        now: Timestamp,
    ) -> BTreeMap<&str, (&Report<CompactorReport>, &PartitionReport)> {
        let live = Vec::from_iter(self.compactors.iter().filter(|c| c.is_live(now)));
        let is_wanted = |topic| live.iter().any(|c| c.details.topics.contains(topic));
        let mut words = Vec::new();
        for reader in &self.compactors {
            for (source, partition) in &reader.details.partitions {
                if live.is_empty() || is_wanted(&partition.topic) {
                    words.push((source.as_str(), (reader, partition)));
                }
            }
        }
        words.sort_by_key(|(_, (reader, partition))| (reader.is_live(now), partition.caught_up));
        let mut newest = BTreeMap::new();
        newest.extend(words);
        newest
    }

    /// Whether a compactor other than `id` has said, at `time` or later, that it reads Kafka.
    pub fn has_other_reader(&self, id: &str, time: Timestamp) -> bool {
        let mut others = self.compactors.iter().filter(|c| c.id != id && !c.left);
        others.any(|other| other.time >= time && !other.details.partitions.is_empty())
    }

    pub(super) fn has_kafka(&self) -> bool {
        self.nodes.iter().any(|node| node.details.relays)
            || (self.compactors.iter()).any(|compactor| !compactor.details.topics.is_empty())
    }

    /// Whether the compactor has gone, and others do all its work.
    pub(super) fn is_replaced(&self, compactor: &Report<CompactorReport>, now: Timestamp) -> bool {
        let partitions = self.partitions(now);
        !compactor.is_live(now)
            && (compactor.left || self.compactors.iter().any(|other| other.is_live(now)))
            && (partitions.values()).all(|(reader, _)| reader.id != compactor.id)
    }

    /// Whether the node has left, and the table has all that it accepted.
    pub(super) fn is_done(&self, node: &Report<IngestReport>) -> bool {
        let written_off = written_off(&self.table);
        let mut uses = node.details.key_uses.iter();
        node.left && uses.all(|key_use| key_use.is_over(&self.table, written_off))
    }

    pub fn nodes(&self) -> &[Report<IngestReport>] {
        &self.nodes
    }

    /// The topics that others write, and that a compactor has said that it reads.
    pub fn outside_topics(&self, now: Timestamp) -> BTreeSet<&str> {
        let partitions = self.partitions(now).into_values();
        let outside = partitions.filter(|(_, partition)| partition.progress.is_some());
        outside
            .map(|(_, partition)| partition.topic.as_str())
            .collect()
    }

    /// The stretches of a node's timeline whose events the table still lacks.
    pub fn not_in_table<'a>(&self, timeline: &'a Timeline) -> &'a [Stretch] {
        timeline.waiting(&self.table, written_off(&self.table))
    }

    /// The master keys that running roles seal with, and that entries on their way were sealed with.
    pub fn keys_in_use(&self) -> BTreeSet<String> {
        let written_off = written_off(&self.table);
        let uses = self.nodes.iter().flat_map(|node| &node.details.key_uses);
        let needed = uses.filter(|used| !used.is_over(&self.table, written_off));
        let nodes = self.nodes.iter().filter(|node| !node.left);
        let compactors = self.compactors.iter().filter(|compactor| !compactor.left);
        let sealing = nodes.map(|n| &n.key).chain(compactors.map(|c| &c.key));
        sealing
            .chain(needed.map(|used| &used.key))
            .cloned()
            .collect()
    }

    /// Every event that was accepted before this time is in the table, if the clocks agree.
    pub fn settled_through(&self, now: Timestamp) -> Timestamp {
        let written_off = written_off(&self.table);
        let mut times = vec![now];
        for node in &self.nodes {
            times.extend((!node.left).then_some(node.time));
            for timeline in &node.details.timelines {
                let waiting = timeline.waiting(&self.table, written_off);
                times.extend(waiting.first().map(|stretch| stretch.first));
            }
        }
        for (_, partition) in self.partitions(now).into_values() {
            if let Some(progress) = partition.progress {
                times.push(progress.read_through.unwrap_or_default());
                times.extend(progress.uncommitted);
            }
        }
        times.into_iter().fold(now, Timestamp::min)
    }

    /// Why the master key `id` cannot be retired yet, a sentence for each cause. With none, no
    /// spool and no Kafka record needs it. The join's state never needs a master key.
    pub fn needs_key(&self, id: &str, now: Timestamp) -> Vec<String> {
        let written_off = written_off(&self.table);
        let mut causes = Vec::new();
        for node in &self.nodes {
            let name = format!("ingest node {}", node.id);
            let mut uses = node.details.key_uses.iter();
            if node.is_silent(now) {
                causes.push(format!(
                    "{name} has been silent since {}, so its spool may need any key",
                    node.time
                ));
            } else if !node.left && node.key == id {
                causes.push(format!("{name} still seals with it"));
            } else if uses.any(|used| used.key == id && !used.is_over(&self.table, written_off)) {
                causes.push(format!(
                    "{name} sealed entries with it that are still in its spool, Kafka or the join"
                ));
            }
        }
        let sealing = (self.compactors.iter()).filter(|c| !c.left && c.key == id);
        causes.extend(sealing.map(|c| format!("compactor {} still seals with it", c.id)));
        causes
    }

    /// Whether an ingest node says that it has sealed entries with the master key `id`.
    pub fn vouches_for_key(&self, id: &str) -> bool {
        self.nodes
            .iter()
            .any(|node| node.key == id || node.details.key_uses.iter().any(|used| used.key == id))
    }
}

fn is_behind(
    reader: &Report<CompactorReport>,
    partition: &PartitionReport,
    now: Timestamp,
) -> bool {
    !reader.is_live(now) || reader.time.since(partition.caught_up) >= SILENCE
}

impl Waiting {
    fn add_plain(&mut self, node: &IngestReport, stretches: &[Stretch], now: Timestamp) {
        let Some(oldest) = stretches.first() else {
            return;
        };
        self.count(node, stretches, oldest.first);
        let front = match node.relays {
            true => node.spool_front.unwrap_or(Timestamp(i64::MAX)),
            false => oldest.first,
        };
        if oldest.first < front {
            raise(&mut self.kafka_lag, now.since(oldest.first));
        }
        if let Some(spooled) = stretches.iter().find(|stretch| stretch.last >= front) {
            raise(&mut self.spool_lag, now.since(spooled.first.max(front)));
        }
    }

    fn count(&mut self, node: &IngestReport, stretches: &[Stretch], oldest: Timestamp) {
        let from = |time| -> u64 { stretches.iter().map(|s| s.events_from(time)).sum() };
        self.events += from(oldest);
        if let Some(front) = node.spool_front.filter(|_| node.relays) {
            self.unrelayed_events += from(front.max(oldest));
        }
    }
}
