//! The compactor's counters. They start at zero with the process.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use crate::JoinConfig;
use crate::entry::{Kind, Rows};
use crate::faults::Faults;
use crate::files::Tally;
use crate::join::HotKeyMetrics;
use crate::reporting::Partitions;

/// Its label's values come from the config, so they are few.
type By<Metric> = Family<[(&'static str, String); 1], Metric>;

/// Of one outcome column.
#[derive(Clone)]
pub(crate) struct LabelMetrics {
    pub outcome: String,
    pub labelled: Counter,
    pub silent: Gauge,
}

#[derive(Clone, Default)]
pub(crate) struct Metrics {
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
    pub matched_events: Counter,
    pub unmatched_events: Counter,
    pub matched_outcomes: Counter,
    pub late_outcomes: Counter,
    pub unmatched_outcomes: Counter,
    pub stalls_given_up: Counter,
    pub waiting_events: Gauge,
    pub join_lag_seconds: Gauge,
    pub partition_count: Gauge,
    pub accept_time_lead: Gauge,
    pub commit_time_lead: Gauge,
    pub hot_keys: HotKeyMetrics,
    /// In the config's order.
    pub labels: Vec<LabelMetrics>,

    // Only for the stage report.
    pub read_events: Counter,
    pub read_outcomes: Counter,
    /// How long events with accept times in the future have waited past their window, in seconds.
    pub join_overdue: Gauge,
    pub rejects: Tally,
    pub faults: Faults,
    pub partitions: Partitions,
}

impl Metrics {
    pub fn registered(registry: &mut Registry, join: Option<&JoinConfig>) -> Self {
        let metrics = Self {
            labels: join.map_or(Vec::new(), |join| LabelMetrics::registered(registry, join)),
            hot_keys: join.map_or_else(Default::default, |_| HotKeyMetrics::registered(registry)),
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
            (&metrics.matched_events, "join_events_matched", "Events written with an outcome"),
            (&metrics.unmatched_events, "join_events_unmatched", "Events written with defaults only"),
            (&metrics.matched_outcomes, "join_outcomes_matched", "Outcomes that met an event"),
            (&metrics.late_outcomes, "join_outcomes_late", "Outcomes that came after their event's window"),
            (&metrics.unmatched_outcomes, "join_outcomes_unmatched", "Outcomes of no known event"),
            (&metrics.stalls_given_up, "join_stalls_given_up", "Times the join stopped waiting for a silent source"),
        ];
        for (counter, name, help) in counters {
            registry.register(format!("headrace_{name}"), help, counter.clone());
        }
        #[rustfmt::skip]
        let gauges = [
            (&metrics.partition_count, "compactor_partitions", "Kafka partitions that this compactor reads"),
            (&metrics.accept_time_lead, "compactor_accept_time_lead_seconds", "How far in the future a wrong clock has left accept times"),
            (&metrics.commit_time_lead, "compactor_commit_time_lead_seconds", "How far in the future a wrong clock has left commit times"),
            (&metrics.waiting_events, "join_events_waiting", "Events whose window is open"),
            (&metrics.join_lag_seconds, "join_lag_seconds", "How far the slowest source holds the join behind the clock"),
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

impl LabelMetrics {
    fn registered(registry: &mut Registry, join: &JoinConfig) -> Vec<Self> {
        let (labelled, silent) = (By::<Counter>::default(), By::<Gauge>::default());
        let help = "Events written with a value other than the outcome's default";
        registry.register("headrace_join_events_labelled", help, labelled.clone());
        let help = "1 if events keep coming, but values for this outcome have stopped";
        registry.register("headrace_join_outcome_silent", help, silent.clone());
        let of = |outcome: &String| {
            let label = [("outcome", outcome.clone())];
            Self {
                outcome: outcome.clone(),
                labelled: labelled.get_or_create_owned(&label),
                silent: silent.get_or_create_owned(&label),
            }
        };
        join.outcomes.keys().map(of).collect()
    }
}
