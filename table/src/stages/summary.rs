//! The write path at one moment, as the status shows it.

use std::cmp::Reverse;
use std::time::Duration;

use serde::Serialize;

use super::{
    Departure, DeriverReport, Details, Fault, JoinReport, LakeReport, RejectReason, Report, Role,
    Stages,
};
use crate::Timestamp;

const MAX_REJECT_REASONS: usize = 20;
const MAX_HOT_KEYS: usize = 5;
/// An accept time this far ahead counts as now. A later one is left out, or it would hide a pause.
const LARGEST_LEAD: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, Default)]
pub struct WritePath {
    /// Its rate is events accepted.
    pub spool: StageSummary,
    /// Its rate is events that compactors read. `None` without Kafka.
    pub kafka: Option<StageSummary>,
    /// Its rate is events written. `None` without a join.
    pub join: Option<StageSummary>,
    pub spool_bytes: u64,
    pub rejected_per_second: f64,
    /// The latest first.
    pub rejects: Vec<RejectReason>,
    /// `None` without a running join.
    pub labels: Option<Labels>,
    /// Those that are running.
    pub derivers: Vec<DeriverReport>,
    /// Whether or not their followers are running.
    pub lakes: Vec<Report<LakeReport>>,
    pub processes: Vec<Process>,
    /// Of processes that have not shut down cleanly. A silent one's last report may say what
    /// stopped it.
    pub faults: Vec<Fault>,
    pub departure: Option<Departure>,
    /// The newest accept time that the reports know. They forget events that the table has.
    pub last_event: Option<Timestamp>,
}

/// An older name of [`StageSummary`].
pub type Stage = StageSummary;

/// The lag, rate and backlog of one stage: the spool, Kafka or the join.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct StageSummary {
    /// The age of the oldest event that this stage keeps from the table, or zero. A joined event
    /// ages from the close of its window.
    pub lag: Duration,
    pub events_per_second: f64,
    /// Events, right to about a second of traffic.
    pub backlog: u64,
}

/// The join's results over the last minute. A rate is `None` if no event was written.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Labels {
    pub outcomes_per_second: f64,
    /// The share of events that met an outcome.
    pub match_rate: Option<f64>,
    pub outcomes: Vec<Label>,
    /// The share of recent events and outcomes that each of the most common keys has, highest first.
    pub hottest_keys: Vec<f64>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Label {
    pub name: String,
    /// The share of events whose value is not the default.
    pub rate: Option<f64>,
    /// Events keep coming, but values for this column have stopped: its producer may be dead.
    pub silent: bool,
}

#[derive(Clone, Debug)]
pub struct Process {
    /// What [`Stages::forget`] takes.
    pub id: String,
    pub role: Role,
    pub last_report: Timestamp,
    /// It stopped in good order, but its work is not all done or taken over.
    pub left: bool,
    /// It stopped reporting without leaving.
    pub silent: bool,
}

impl Stages {
    /// Does no I/O.
    pub fn summary(&self, now: Timestamp) -> WritePath {
        let waiting = self.waiting(now);
        let nodes = || self.nodes.iter().filter(|node| node.is_live(now));
        let compactors = || self.compactors.iter().filter(|c| c.is_live(now));
        let joins = Vec::from_iter(compactors().filter_map(|c| c.details.join.as_ref()));
        let has_join = self.nodes.iter().any(|node| node.details.window.is_some())
            || self.compactors.iter().any(|c| c.details.join.is_some());

        let joining: u64 = joins.iter().map(|join| join.waiting_events).sum();
        let unread = waiting.events.saturating_sub(joining);
        let outcomes_per_second = total(compactors().map(|c| c.outcomes_per_second));
        let rejects = nodes().map(|node| &node.rejects);
        WritePath {
            spool: StageSummary {
                lag: waiting.spool_lag,
                events_per_second: total(nodes().map(|node| node.events_per_second)),
                backlog: match self.has_kafka() {
                    true => waiting.unrelayed_events,
                    false => unread,
                },
            },
            kafka: self.has_kafka().then(|| StageSummary {
                lag: waiting.kafka_lag,
                events_per_second: total(compactors().map(|c| c.events_per_second)),
                backlog: unread.saturating_sub(waiting.unrelayed_events) + waiting.unread_records,
            }),
            join: has_join.then(|| StageSummary {
                lag: (joins.iter().map(|join| join.overdue)).fold(waiting.join_lag, Duration::max),
                events_per_second: total(joins.iter().map(|join| join.events_per_second)),
                backlog: joining,
            }),
            spool_bytes: self.nodes.iter().map(|n| n.details.spool_bytes).sum(),
            rejected_per_second: total(nodes().map(|node| node.rejected_per_second))
                + total(compactors().map(|c| c.rejected_per_second)),
            rejects: merge(rejects.chain(compactors().map(|c| &c.rejects)).flatten()),
            labels: labels(&joins, outcomes_per_second),
            derivers: (self.current_derivers(now))
                .filter(|deriver| deriver.is_live(now))
                .map(|deriver| deriver.details.clone())
                .collect(),
            lakes: self.lakes.clone(),
            processes: self.processes(now),
            faults: self.faults(now),
            departure: self.departure.clone(),
            last_event: self.last_event(now),
        }
    }

    fn faults(&self, now: Timestamp) -> Vec<Fault> {
        let nodes = self.nodes.iter().filter(|node| !node.left);
        let compactors = (self.compactors.iter()).filter(|c| !c.left && !self.is_replaced(c, now));
        let lists = (nodes.map(|node| &node.faults)).chain(compactors.map(|c| &c.faults));
        let lists = lists.chain(self.current_derivers(now).map(|deriver| &deriver.faults));
        let lists = lists.chain(self.lakes.iter().map(|lake| &lake.faults));
        lists.flatten().cloned().collect()
    }

    fn last_event(&self, now: Timestamp) -> Option<Timestamp> {
        let timelines = self.nodes.iter().flat_map(|node| &node.details.timelines);
        let at_nodes = timelines.filter_map(|timeline| Some(timeline.stretches.last()?.last));
        let partitions = (self.compactors.iter()).flat_map(|c| c.details.partitions.values());
        let in_topics = partitions.filter_map(|partition| partition.progress?.last_event);
        let times = at_nodes.chain(in_topics);
        let plausible = times.filter(|time| time.since(now) <= LARGEST_LEAD);
        Some(plausible.max()?.min(now))
    }

    fn processes(&self, now: Timestamp) -> Vec<Process> {
        let nodes = self.nodes.iter().filter(|node| !self.is_done(node));
        let compactors = self.compactors.iter().filter(|c| !self.is_replaced(c, now));
        let nodes = nodes.map(|node| process(node, now));
        let compactors = compactors.map(|compactor| process(compactor, now));
        let derivers = self.current_derivers(now).map(|d| process(d, now));
        nodes.chain(compactors).chain(derivers).collect()
    }
}

/// An empty `sum` of floats is a negative zero, which JSON would show.
fn total(rates: impl Iterator<Item = f64>) -> f64 {
    rates.fold(0.0, |total, rate| total + rate)
}

fn process<D: Details>(report: &Report<D>, now: Timestamp) -> Process {
    Process {
        id: report.id.clone(),
        role: D::ROLE,
        last_report: report.time,
        left: report.left,
        silent: report.is_silent(now),
    }
}

fn merge<'a>(reasons: impl Iterator<Item = &'a RejectReason>) -> Vec<RejectReason> {
    let mut merged: Vec<RejectReason> = Vec::new();
    for reason in reasons {
        let is_same = |r: &&mut RejectReason| r.column == reason.column && r.kind == reason.kind;
        match merged.iter_mut().find(is_same) {
            None => merged.push(reason.clone()),
            Some(known) => {
                known.rows += reason.rows;
                known.last = known.last.max(reason.last);
            }
        }
    }
    merged.sort_by_key(|reason| Reverse(reason.last));
    merged.truncate(MAX_REJECT_REASONS);
    merged
}

fn labels(joins: &[&JoinReport], outcomes_per_second: f64) -> Option<Labels> {
    let events: u64 = joins.iter().map(|join| join.recent_events).sum();
    let share = |count: u64| (events > 0).then(|| (count as f64 / events as f64).min(1.0));
    let label = |name: &String| {
        let all = joins.iter().flat_map(|join| &join.labels);
        let mut reports = all.filter(|label| label.outcome == *name);
        Label {
            name: name.clone(),
            rate: share(reports.clone().map(|label| label.recent_labelled).sum()),
            silent: reports.any(|label| label.silent),
        }
    };
    let names = joins.first()?.labels.iter().map(|label| &label.outcome);
    Some(Labels {
        outcomes_per_second,
        match_rate: share(joins.iter().map(|join| join.recent_matched).sum()),
        outcomes: names.map(label).collect(),
        hottest_keys: hottest_keys(joins),
    })
}

/// A key lives in one shard, so no two compactors count the same one.
fn hottest_keys(joins: &[&JoinReport]) -> Vec<f64> {
    let all: u64 = joins.iter().map(|join| join.recent_rows).sum();
    let mut counts = Vec::from_iter(joins.iter().flat_map(|join| &join.hottest_key_rows));
    counts.sort_unstable_by_key(|&&rows| Reverse(rows));
    let share = |&rows: &u64| (rows as f64 / all.max(1) as f64).min(1.0);
    counts.into_iter().take(MAX_HOT_KEYS).map(share).collect()
}
