//! The deriver's Prometheus metrics. Its reports are made from them too.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

type BySection<M> = Family<[(&'static str, String); 1], M>;

#[derive(Default)]
pub(super) struct Metrics {
    rows: BySection<Counter>,
    out_of_order: BySection<Counter>,
    served_rows: BySection<Counter>,
    served_differently: BySection<Counter>,
    rows_behind: BySection<Gauge>,
    rows_to_load: BySection<Gauge>,
    blocked: BySection<Gauge>,
    /// Of all sections together, with each row counted once.
    pub served: Served,
    pub conflicts: Counter,
    pub replaced_bytes: Counter,
    pub state_memory: Gauge,
    pub state_disk: Gauge,
}

/// Rows that were served and then stored, and those of them whose values differed.
#[derive(Default)]
pub(super) struct Served {
    pub rows: Counter,
    pub differently: Counter,
}

pub(super) struct SectionMetrics {
    pub rows: Counter,
    pub out_of_order: Counter,
    pub served: Served,
    pub rows_behind: Gauge,
    pub rows_to_load: Gauge,
    pub blocked: Gauge,
}

impl Metrics {
    pub fn register(&self, registry: &mut Registry) {
        let registry = registry.sub_registry_with_prefix("headrace_derive");
        for (name, help, counter) in [
            ("rows", "Rows that this deriver has filled", &self.rows),
            (
                "out_of_order_rows",
                "Those of them that came after a later row of their key",
                &self.out_of_order,
            ),
            (
                "served_rows",
                "Rows that were served and then stored, of a sample",
                &self.served_rows,
            ),
            (
                "served_differently",
                "Those of them whose stored values differ from those served",
                &self.served_differently,
            ),
        ] {
            registry.register(name, help, counter.clone());
        }
        for (name, help, gauge) in [
            (
                "rows_behind",
                "Committed rows that are not filled",
                &self.rows_behind,
            ),
            (
                "rows_to_load",
                "Stored rows that the state has yet to take in",
                &self.rows_to_load,
            ),
            (
                "blocked",
                "1 while a fault holds the section up",
                &self.blocked,
            ),
        ] {
            registry.register(name, help, gauge.clone());
        }
        let help = "Fills that lost a race with another process, or with an erasure";
        registry.register("conflicts", help, self.conflicts.clone());
        let help = "The size of the files that fills have replaced";
        registry.register("replaced_bytes", help, self.replaced_bytes.clone());
        let help = "The memory that the state's caches take";
        registry.register("state_memory_bytes", help, self.state_memory.clone());
        let help = "The size of the state's files";
        registry.register("state_disk_bytes", help, self.state_disk.clone());
    }

    pub fn section(&self, name: &str) -> SectionMetrics {
        let label = &[("section", name.to_owned())];
        SectionMetrics {
            rows: self.rows.get_or_create_owned(label),
            out_of_order: self.out_of_order.get_or_create_owned(label),
            served: Served {
                rows: self.served_rows.get_or_create_owned(label),
                differently: self.served_differently.get_or_create_owned(label),
            },
            rows_behind: self.rows_behind.get_or_create_owned(label),
            rows_to_load: self.rows_to_load.get_or_create_owned(label),
            blocked: self.blocked.get_or_create_owned(label),
        }
    }

    /// A section that was removed must not go on looking blocked or behind.
    pub fn forget_section(&self, name: &str) {
        let label = &[("section", name.to_owned())];
        for gauge in [&self.rows_behind, &self.rows_to_load, &self.blocked] {
            gauge.remove(label);
        }
    }
}
