//! The worker's counters. Those of features and labels are in `features`.

use headrace_table::storage::ReadCost;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

#[derive(Default)]
pub(crate) struct Metrics {
    pub rows_decoded: Counter,
    pub values_replaced: Counter,
    pub read_failures: Counter,
    pub cache_held_bytes: Gauge,
    pub shared_bytes: Counter,
    pub sent_bytes: Counter,
    requests: Counter,
    bytes_read: Counter,
    over_read_bytes: Counter,
    cache_hit_bytes: Counter,
    cache_written_bytes: Counter,
}

impl Metrics {
    pub fn count_read(&self, cost: ReadCost) {
        self.requests.inc_by(cost.requests);
        self.bytes_read.inc_by(cost.bytes_read);
        self.over_read_bytes.inc_by(cost.over_read_bytes);
        self.cache_hit_bytes.inc_by(cost.cache_hit_bytes);
        self.cache_written_bytes.inc_by(cost.cache_written_bytes);
    }

    pub fn register(&self, registry: &mut Registry) {
        for (name, help, counter) in [
            (
                "headrace_worker_rows_decoded",
                "Rows of the table decoded, before filters",
                &self.rows_decoded,
            ),
            (
                "headrace_worker_values_replaced",
                "Dense values that were not finite",
                &self.values_replaced,
            ),
            (
                "headrace_worker_shared_bytes",
                "Tensors given to trainers through shared memory",
                &self.shared_bytes,
            ),
            (
                "headrace_worker_sent_bytes",
                "Tensors sent to trainers through sockets",
                &self.sent_bytes,
            ),
            (
                "headrace_store_read_bytes",
                "Bytes of data files read by the worker",
                &self.bytes_read,
            ),
            (
                "headrace_store_read_requests",
                "Requests for parts of data files",
                &self.requests,
            ),
            (
                "headrace_store_over_read_bytes",
                "Bytes read only because they lay between wanted columns",
                &self.over_read_bytes,
            ),
            (
                "headrace_store_read_failures",
                "Splits that could not be read, after retries",
                &self.read_failures,
            ),
            (
                "headrace_cache_hit_bytes",
                "Bytes that came from the SSD cache and not from the store",
                &self.cache_hit_bytes,
            ),
            (
                "headrace_cache_written_bytes",
                "Bytes admitted to the SSD cache",
                &self.cache_written_bytes,
            ),
        ] {
            registry.register(name, help, counter.clone());
        }
        registry.register(
            "headrace_cache_held_bytes",
            "Bytes in the SSD cache",
            self.cache_held_bytes.clone(),
        );
    }
}
