//! The join's counters.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::By;
use crate::JoinConfig;

pub(crate) const HOT_KEYS_SHOWN: usize = 5;

#[derive(Clone, Default)]
pub(crate) struct JoinMetrics {
    pub matched_events: Counter,
    pub unmatched_events: Counter,
    pub matched_outcomes: Counter,
    pub late_outcomes: Counter,
    pub unmatched_outcomes: Counter,
    pub stalls_given_up: Counter,
    pub waiting_events: Gauge,
    pub lag_seconds: Gauge,
    /// How long events with accept times in the future have waited past their window, in seconds.
    pub overdue: Gauge,
    pub hot_keys: HotKeyMetrics,
    /// In the config's order.
    pub labels: Vec<LabelMetrics>,
}

impl JoinMetrics {
    /// Without a `join`, the plain counters are still shown.
    pub(super) fn registered(registry: &mut Registry, join: Option<&JoinConfig>) -> Self {
        let metrics = Self {
            labels: join.map_or(Vec::new(), |join| LabelMetrics::registered(registry, join)),
            hot_keys: join.map_or_else(Default::default, |_| HotKeyMetrics::registered(registry)),
            ..Self::default()
        };
        #[rustfmt::skip]
        let counters = [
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
            (&metrics.waiting_events, "join_events_waiting", "Events whose window is open"),
            (&metrics.lag_seconds, "join_lag_seconds", "How far the slowest source holds the join behind the clock"),
        ];
        for (gauge, name, help) in gauges {
            registry.register(format!("headrace_{name}"), help, gauge.clone());
        }
        metrics
    }
}

/// Of one outcome column.
#[derive(Clone)]
pub(crate) struct LabelMetrics {
    pub outcome: String,
    pub labelled: Counter,
    pub silent: Gauge,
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

type ShareGauge = Gauge<f64, AtomicU64>;

#[derive(Clone, Default)]
pub(crate) struct HotKeyMetrics {
    latest: Arc<Mutex<(u64, Vec<u64>)>>,
    /// By rank.
    shares: Vec<ShareGauge>,
}

impl HotKeyMetrics {
    fn registered(registry: &mut Registry) -> Self {
        let family = Family::<[(&str, usize); 1], ShareGauge>::default();
        let help = "The share of recent events and outcomes that the most common keys have";
        registry.register("headrace_join_hot_key_share", help, family.clone());
        let share = |rank| family.get_or_create_owned(&[("rank", rank)]);
        Self {
            latest: Arc::default(),
            shares: (1..=HOT_KEYS_SHOWN).map(share).collect(),
        }
    }

    /// The recent events and outcomes, and how many of them each hot key has, the most first.
    pub fn latest(&self) -> (u64, Vec<u64>) {
        self.latest.lock().clone()
    }

    pub fn set(&self, rows: u64, hottest: Vec<u64>) {
        for (rank, share) in self.shares.iter().enumerate() {
            share.set(hottest.get(rank).map_or(0.0, |&n| n as f64 / rows as f64));
        }
        *self.latest.lock() = (rows, hottest);
    }
}
