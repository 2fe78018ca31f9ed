//! The compactor's counters.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::{By, JoinMetrics, Partitions, Tally};
use crate::JoinConfig;
use crate::entry::{Kind, Rows};
use crate::faults::Faults;

#[derive(Clone, Default)]
pub(crate) struct CompactorMetrics {
    pub committed_rows: Counter,
    pub repeated_rows: Counter,
    pub repeated_entries: Counter,
    pub unusable_records: Counter,
    pub conflicts: Counter,
    pub rebalances: Counter,
    pub swept_files: Counter,
    pub expired_rejects: Counter,
    topic_rows: By<Counter>,
    pub tombstones: Counter,
    pub rejected_records: Counter,
    pub future_records: Counter,
    pub unknown_fields: Counter,
    pub partition_count: Gauge,
    pub job_waiting: Gauge,
    pub accept_time_lead: Gauge,
    pub commit_time_lead: Gauge,
    pub join: JoinMetrics,

    // Only for the stage report.
    pub read_events: Counter,
    pub read_outcomes: Counter,
    pub rejects: Tally,
    pub faults: Faults,
    pub partitions: Partitions,
}

impl CompactorMetrics {
    pub fn registered(registry: &mut Registry, join: Option<&JoinConfig>) -> Self {
        let metrics = Self {
            join: JoinMetrics::registered(registry, join),
            ..Self::default()
        };
        #[rustfmt::skip]
        let counters = [
            (&metrics.committed_rows, "compactor_rows_committed", "Rows added to the table"),
            (&metrics.repeated_rows, "compactor_rows_repeated", "Rows dropped as sent before"),
            (&metrics.repeated_entries, "compactor_entries_repeated", "Spool entries dropped as read before"),
            (&metrics.unusable_records, "compactor_records_unusable", "Records skipped as damaged, unfinished or not this table's"),
            (&metrics.conflicts, "compactor_conflicts", "Commits refused because another writer came first"),
            (&metrics.rebalances, "compactor_rebalances", "Times that this compactor's partitions changed"),
            (&metrics.expired_rejects, "rejects_expired", "Rejects deleted at reject_retention"),
            (&metrics.swept_files, "compactor_files_swept", "Orphan files deleted"),
            (&metrics.tombstones, "topic_tombstones", "Records with no value in others' topics"),
            (&metrics.rejected_records, "topic_records_rejected", "Records of others' topics kept as rejects"),
            (&metrics.future_records, "topic_records_future", "Records of others' topics that are stamped in the future"),
            (&metrics.unknown_fields, "topic_unknown_fields", "Values in others' topics that name no column"),
        ];
        for (counter, name, help) in counters {
            registry.register(format!("headrace_{name}"), help, counter.clone());
        }
        #[rustfmt::skip]
        let gauges = [
            (&metrics.partition_count, "compactor_partitions", "Kafka partitions that this compactor reads"),
            (&metrics.job_waiting, "compactor_job_waiting", "1 while commits may come sooner for a job that is waiting"),
            (&metrics.accept_time_lead, "compactor_accept_time_lead_seconds", "How far in the future a wrong clock has left accept times"),
            (&metrics.commit_time_lead, "compactor_commit_time_lead_seconds", "How far in the future a wrong clock has left commit times"),
        ];
        for (gauge, name, help) in gauges {
            registry.register(format!("headrace_{name}"), help, gauge.clone());
        }
        let help = "Rows read from a topic that others write";
        registry.register("headrace_topic_rows", help, metrics.topic_rows.clone());
        metrics
    }

    pub fn count_read(&self, rows: &Rows) {
        let read = match rows.kind {
            Kind::Events => &self.read_events,
            Kind::Outcomes => &self.read_outcomes,
        };
        read.inc_by(rows.len() as u64);
    }

    pub fn topic_rows(&self, topic: &str) -> Counter {
        (self.topic_rows).get_or_create_owned(&[("topic", topic.into())])
    }
}
