//! A compactor's report: how far it has read its partitions, and what the join makes of them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use headrace_table::stages::{
    CompactorReport, JoinReport, LabelReport, PartitionReport, Report, Stages, TopicProgress,
};
use headrace_table::{Keys, Table, Timestamp};
use parking_lot::Mutex;

use super::Reporter;
use super::recent::Recent;
use crate::Pipeline;
use crate::compactor::{Metrics, Share};
use crate::error::Result;

const LABEL_SPAN: Duration = Duration::from_secs(60);
const TIDY_INTERVAL: Duration = Duration::from_secs(30);

/// The last word on each partition. It outlives sessions, so a failing one cannot look fresh.
#[derive(Clone, Default)]
pub(crate) struct Partitions(Arc<Mutex<BTreeMap<String, PartitionReport>>>);

impl Partitions {
    pub fn keep_only(&self, share: &Share) {
        self.0.lock().retain(|source, _| share.has(source));
    }

    pub fn count(&self) -> usize {
        self.0.lock().len()
    }

    /// `caught_up` is the time of a survey all of whose records have now been read.
    pub fn surveyed(&self, source: &str, topic: &str, caught_up: Option<Timestamp>, unread: u64) {
        let mut partitions = self.0.lock();
        let partition = (partitions.entry(source.into())).or_insert_with(|| PartitionReport {
            topic: topic.into(),
            caught_up: Timestamp::now(),
            ..PartitionReport::default()
        });
        partition.caught_up = caught_up.unwrap_or(partition.caught_up);
        partition.unread_records = unread;
    }

    /// Notes a piece of a topic that others write. A time of zero is not yet known.
    pub fn read_piece(&self, source: &str, time: Timestamp, has_events: bool) {
        if let Some(partition) = self.0.lock().get_mut(source) {
            let progress = partition.progress.get_or_insert(TopicProgress::default());
            progress.read_through = progress.read_through.max((time.0 > 0).then_some(time));
            progress.uncommitted = progress.uncommitted.or(has_events.then_some(time));
            progress.last_event = progress.last_event.max(has_events.then_some(time));
        }
    }

    /// Follows a commit. `oldest_held` gives the accept time of what the join keeps back.
    pub fn committed(&self, oldest_held: impl Fn(&str) -> Option<Timestamp>) {
        for (source, partition) in self.0.lock().iter_mut() {
            if let Some(progress) = &mut partition.progress {
                progress.uncommitted = progress.uncommitted.and_then(|_| oldest_held(source));
            }
        }
    }
}

pub(crate) struct CompactorReporter {
    table: Table,
    keys: Arc<Keys>,
    id: String,
    topics: Vec<String>,
    metrics: Metrics,
    events: Recent,
    outcomes: Recent,
    rejected: Recent,
    join: Option<JoinCounts>,
    last_tidy: Timestamp,
}

impl CompactorReporter {
    pub fn new(pipeline: &Pipeline, id: String, metrics: &Metrics) -> Self {
        let topics = pipeline.kafka.iter().flat_map(|kafka| kafka.topics());
        let recent = || Recent::over(LABEL_SPAN);
        Self {
            table: pipeline.table.clone(),
            keys: Arc::clone(&pipeline.keys),
            id,
            topics: topics.map(String::from).collect(),
            metrics: metrics.clone(),
            events: Recent::default(),
            outcomes: Recent::default(),
            rejected: Recent::default(),
            join: pipeline.join.as_ref().map(|join| JoinCounts {
                window: join.window.0,
                rate: Recent::default(),
                written: recent(),
                matched: recent(),
                labelled: metrics.labels.iter().map(|_| recent()).collect(),
            }),
            last_tidy: Timestamp::default(),
        }
    }

    /// Also gives the counters their first readings.
    pub fn compose(&mut self, left: bool) -> Report<CompactorReport> {
        let (now, metrics) = (self.table.now(), &self.metrics);
        let rejects = metrics.rejects.recent(now);
        Report {
            id: self.id.clone(),
            time: now,
            left,
            key: self.keys.current_id(),
            events_per_second: self.events.per_second(now, metrics.read_events.get()),
            outcomes_per_second: self.outcomes.per_second(now, metrics.read_outcomes.get()),
            rejected_per_second: self.rejected.per_second(now, metrics.rejects.total()),
            faults: metrics.faults.to_report(&rejects, now),
            rejects,
            details: CompactorReport {
                topics: self.topics.clone(),
                partitions: metrics.partitions.0.lock().clone(),
                join: self.join.as_mut().map(|join| join.compose(metrics, now)),
            },
        }
    }
}

#[async_trait]
impl Reporter for CompactorReporter {
    async fn report(&mut self, left: bool) -> Result<()> {
        let report = self.compose(left);
        self.metrics.rejects.save(&self.table).await;
        (self.metrics.partition_count).set(self.metrics.partitions.count() as i64);
        if left && report.details.partitions.is_empty() {
            return Ok(report.withdraw(&self.table).await?);
        }
        report.publish(&self.table).await?;
        if !left && report.time.since(self.last_tidy) >= TIDY_INTERVAL {
            self.last_tidy = report.time;
            // The master tells of a report that cannot be read.
            if let Ok(stages) = Stages::read(&self.table).await {
                stages.tidy(report.time).await?;
            }
        }
        Ok(())
    }
}

struct JoinCounts {
    window: Duration,
    rate: Recent,
    written: Recent,
    matched: Recent,
    labelled: Vec<Recent>,
}

impl JoinCounts {
    fn compose(&mut self, metrics: &Metrics, now: Timestamp) -> JoinReport {
        let matched = metrics.matched_events.get();
        let written = matched + metrics.unmatched_events.get();
        let labels = metrics.labels.iter().zip(&mut self.labelled);
        let (recent_rows, hottest_key_rows) = metrics.hot_keys.latest();
        JoinReport {
            window: self.window,
            waiting_events: metrics.waiting_events.get().max(0).unsigned_abs(),
            events_per_second: self.rate.per_second(now, written),
            recent_events: self.written.rise(now, written),
            recent_matched: self.matched.rise(now, matched),
            labels: Vec::from_iter(labels.map(|(label, recent)| LabelReport {
                outcome: label.outcome.clone(),
                recent_labelled: recent.rise(now, label.labelled.get()),
                silent: label.silent.get() > 0,
            })),
            recent_rows,
            hottest_key_rows,
            overdue: Duration::from_secs(metrics.join_overdue.get().max(0).unsigned_abs()),
        }
    }
}
