//! A compactor's report: how far it has read its partitions, and what the join makes of them.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use headrace_table::stages::{CompactorReport, JoinReport, LabelReport, Report, Stages};
use headrace_table::{Keys, Table, Timestamp};

use super::Reporter;
use super::recent::Recent;
use crate::error::Result;
use crate::metrics::{CompactorMetrics, JoinMetrics};
use crate::{JoinConfig, KafkaConfig};

const LABEL_SPAN: Duration = Duration::from_secs(60);
const TIDY_INTERVAL: Duration = Duration::from_secs(30);

pub(crate) struct CompactorReporter {
    table: Table,
    keys: Arc<Keys>,
    id: String,
    topics: Vec<String>,
    metrics: CompactorMetrics,
    events: Recent,
    outcomes: Recent,
    rejected: Recent,
    join: Option<JoinCounts>,
    last_tidy: Timestamp,
}

impl CompactorReporter {
    pub fn new(
        table: &Table,
        keys: &Arc<Keys>,
        kafka: Option<&KafkaConfig>,
        join: Option<&JoinConfig>,
        id: String,
        metrics: &CompactorMetrics,
    ) -> Self {
        let topics = kafka.iter().flat_map(|kafka| kafka.topics());
        let recent = || Recent::over(LABEL_SPAN);
        Self {
            table: table.clone(),
            keys: Arc::clone(keys),
            id,
            topics: topics.map(String::from).collect(),
            metrics: metrics.clone(),
            events: Recent::default(),
            outcomes: Recent::default(),
            rejected: Recent::default(),
            join: join.map(|join| JoinCounts {
                window: join.window.0,
                rate: Recent::default(),
                written: recent(),
                matched: recent(),
                labelled: metrics.join.labels.iter().map(|_| recent()).collect(),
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
                partitions: metrics.partitions.reports(),
                join: self
                    .join
                    .as_mut()
                    .map(|join| join.compose(&metrics.join, now)),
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
    fn compose(&mut self, metrics: &JoinMetrics, now: Timestamp) -> JoinReport {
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
            overdue: Duration::from_secs(metrics.overdue.get().max(0).unsigned_abs()),
        }
    }
}
