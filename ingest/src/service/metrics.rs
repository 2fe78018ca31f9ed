//! An ingest node's counters. They start at zero with the process.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::producers::Producers;
use super::request::{Receipt, Request};
use crate::entry::Kind;
use crate::error::PipelineError;
use crate::faults::{Faults, Refusal, RejectSource};
use crate::metrics::Tally;

type CounterBy = Family<[(&'static str, &'static str); 1], Counter>;

#[derive(Clone, Default)]
pub(crate) struct Metrics {
    accepted: CounterBy,
    rejected: CounterBy,
    refused: CounterBy,
    producers: Producers,
    unknown_values: Counter,
    warned_of_unknown: Arc<AtomicBool>,
    /// The notes that have been logged. A column has two at most.
    logged_notes: Arc<Mutex<HashSet<String>>>,
    pub rejects: Tally,
    /// Producers' requests that the server refused before they reached the service.
    pub turned_away: Counter,
    pub faults: Faults,
    pub spool_bytes: Gauge,
    pub relayed_bytes: Counter,
}

impl Metrics {
    pub fn registered(registry: &mut Registry) -> Self {
        let metrics = Self::default();
        let registry = registry.sub_registry_with_prefix("headrace_ingest");
        let help = "Rows acknowledged, repeats included";
        registry.register("rows_accepted", help, metrics.accepted.clone());
        let help = "Rows acknowledged, by who sent them";
        registry.register("producer_rows", help, metrics.producers.rows.clone());
        let help = "Rows that did not fit the table and were kept as rejects";
        registry.register("rows_rejected", help, metrics.rejected.clone());
        let help = "Requests of which nothing was kept";
        registry.register("requests_refused", help, metrics.refused.clone());
        let help = "Values dropped because they name no column";
        registry.register("unknown_fields", help, metrics.unknown_values.clone());
        let help = "Bytes that are acknowledged and have no other copy yet";
        registry.register("spool_bytes", help, metrics.spool_bytes.clone());
        let help = "Bytes that Kafka has acknowledged";
        registry.register("relayed_bytes", help, metrics.relayed_bytes.clone());
        for kind in [Kind::Events, Kind::Outcomes] {
            for family in [&metrics.accepted, &metrics.rejected] {
                family.get_or_create_owned(&[("kind", kind.name())]);
            }
        }
        metrics
    }

    pub fn accepted(&self, kind: Kind) -> u64 {
        self.accepted.get_or_create(&[("kind", kind.name())]).get()
    }

    pub(super) fn count(&self, request: &Request, receipt: &Receipt) {
        let Request { kind, producer, .. } = request;
        (self.producers).count(*kind, producer, receipt.accepted, Instant::now());
        self.faults.refusals.count_taken();
        let (rejected, accepted) = (receipt.rejected_count, receipt.accepted);
        (self.faults.rejections).count(RejectSource::Requests(*kind), rejected, accepted);
        if !producer.is_empty() {
            let source = RejectSource::Producer(*kind, producer.clone());
            self.faults.rejections.count(source, rejected, accepted);
        }
        let kind = [("kind", kind.name())];
        self.accepted.get_or_create(&kind).inc_by(receipt.accepted);
        (self.rejected.get_or_create(&kind)).inc_by(receipt.rejected_count);
        for note in &receipt.notes {
            if self.logged_notes.lock().insert(note.clone()) {
                tracing::warn!("in a sender's rows, {note}");
            }
        }
        self.unknown_values.inc_by(receipt.unknown_values);
        if let Some(name) = receipt.unknown_fields.first()
            && !self.warned_of_unknown.swap(true, Ordering::Relaxed)
        {
            tracing::warn!(
                "a sender has fields that the table lacks, such as {name:?}, and they are not \
                 kept; headrace_ingest_unknown_fields_total counts them from here on"
            );
        }
    }

    pub(super) fn count_refusal(&self, error: &PipelineError) {
        let refusal = match error {
            PipelineError::Invalid(_) => Refusal::Invalid,
            PipelineError::TooLarge(_) => Refusal::TooLarge,
            PipelineError::Busy(_) => Refusal::Busy,
            _ => Refusal::Unavailable,
        };
        (self.refused.get_or_create(&[("reason", refusal.name())])).inc();
        self.faults.refusals.count(refusal, 1);
    }
}
