//! Learns whether a job is waiting for commits, and how soon it makes sense to give it one.

use std::convert::Infallible;
use std::time::Duration;

use headrace_table::stages::{Demand, REPORT_INTERVAL};
use headrace_table::{Format, Table};
use parking_lot::Mutex;
use prometheus_client::metrics::gauge::Gauge;

use super::schedule::Haste;

const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
/// S3 charges for each request, and a commit takes about eight.
const SHORTEST_PAUSE_ON_S3: Duration = Duration::from_millis(200);

#[derive(Default)]
pub(crate) struct DemandWatch(Mutex<Option<Demand>>);

impl DemandWatch {
    pub(super) async fn run(&self, table: &Table, job_waiting: &Gauge) -> Infallible {
        loop {
            let demand = match table.format() >= Format::SPANNING {
                // A store that fails is not to be hurried, and commits will report it.
                true => Demand::gather(table).await.unwrap_or_default(),
                // Small blocks would stay costly to read, since its merges do not join them.
                false => None,
            };
            *self.0.lock() = demand;
            job_waiting.set(demand.is_some().into());
            tokio::time::sleep(REPORT_INTERVAL).await;
        }
    }

    pub(super) fn haste(&self, table: &Table) -> Option<Haste> {
        let demand = (*self.0.lock())?;
        let underived = table.first_underived_block();
        let end = table.head().next_block;
        Some(Haste {
            demand,
            shortest_pause: match table.is_on_s3() {
                true => SHORTEST_PAUSE_ON_S3,
                false => SHORTEST_PAUSE,
            },
            underived_blocks: underived.map_or(0, |first| end.0.saturating_sub(first.0)),
        })
    }
}
