//! Keeps a role's clock under watch, and shows its skew as metrics.

use std::convert::Infallible;

use headrace_table::{Table, clock};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;

use super::Node;

impl Node {
    /// Call it once, before any role starts: it may correct the process's time.
    pub async fn watch_clock(&mut self, table: &Table) {
        table.check_clock().await;
        self.metrics.register_collector(Box::new(ClockMetrics));
        let (table, stop) = (table.clone(), self.stop.clone());
        self.spawn(async move {
            stop.run_until_cancelled(table.watch_clock()).await;
            Ok::<_, Infallible>(())
        });
    }
}

#[derive(Debug)]
struct ClockMetrics;

impl Collector for ClockMetrics {
    fn encode(&self, mut encoder: DescriptorEncoder) -> std::fmt::Result {
        let name = "headrace_clock_skew_seconds";
        let help = "How far this host's clock is ahead of the table's time, or 0 if they agree.";
        let metric = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
        ConstGauge::new(clock::skew_seconds()).encode(metric)?;

        let name = "headrace_clock_steps";
        let help = "Times that this host's clock stepped away from the table's time.";
        let metric = encoder.encode_descriptor(name, help, None, MetricType::Counter)?;
        ConstCounter::new(clock::steps()).encode(metric)
    }
}
