//! The compactor's counters. They start at zero with the process.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

#[derive(Clone, Default)]
pub(crate) struct Metrics {
    pub committed_rows: Counter,
    pub repeated_rows: Counter,
    pub repeated_entries: Counter,
    pub unusable_records: Counter,
    pub conflicts: Counter,
    pub swept_files: Counter,
    pub tombstones: Counter,
    pub rejected_records: Counter,
    pub unknown_fields: Counter,
    pub matched_events: Counter,
    pub unmatched_events: Counter,
    pub matched_outcomes: Counter,
    pub unmatched_outcomes: Counter,
    pub stalls_given_up: Counter,
    pub waiting_events: Gauge,
    pub join_lag_seconds: Gauge,
}

impl Metrics {
    pub fn registered(registry: &mut Registry) -> Self {
        let metrics = Self::default();
        #[rustfmt::skip]
        let counters = [
            (&metrics.committed_rows, "compactor_rows_committed", "Rows added to the table"),
            (&metrics.repeated_rows, "compactor_rows_repeated", "Rows dropped as sent before"),
            (&metrics.repeated_entries, "compactor_entries_repeated", "Spool entries dropped as read before"),
            (&metrics.unusable_records, "compactor_records_unusable", "Records skipped as damaged, unfinished or not this table's"),
            (&metrics.conflicts, "compactor_conflicts", "Commits refused because another writer came first"),
            (&metrics.swept_files, "compactor_files_swept", "Orphan files deleted"),
            (&metrics.tombstones, "topic_tombstones", "Records with no value in others' topics"),
            (&metrics.rejected_records, "topic_records_rejected", "Records of others' topics kept as rejects"),
            (&metrics.unknown_fields, "topic_unknown_fields", "Values in others' topics that name no column"),
            (&metrics.matched_events, "join_events_matched", "Events written with an outcome"),
            (&metrics.unmatched_events, "join_events_unmatched", "Events written with defaults only"),
            (&metrics.matched_outcomes, "join_outcomes_matched", "Outcomes that met an event"),
            (&metrics.unmatched_outcomes, "join_outcomes_unmatched", "Outcomes that were too late or had no event"),
            (&metrics.stalls_given_up, "join_stalls_given_up", "Times the join stopped waiting for a silent source"),
        ];
        for (counter, name, help) in counters {
            registry.register(format!("headrace_{name}"), help, counter.clone());
        }
        registry.register(
            "headrace_join_events_waiting",
            "Events whose window is open",
            metrics.waiting_events.clone(),
        );
        registry.register(
            "headrace_join_lag_seconds",
            "How far the slowest source holds the join behind the clock",
            metrics.join_lag_seconds.clone(),
        );
        metrics
    }
}
