//! Asks the table's compactors to commit sooner while a job waits at the head.

use std::time::Instant;

use headrace_table::stages::Demand;

use super::{HOUSEKEEPING, Shared};

impl Shared {
    pub(super) async fn keep_demand(&self) {
        let mut published = None;
        loop {
            tokio::time::sleep(HOUSEKEEPING).await;
            let Some(demand) = self.jobs.lock().demand(self.table.now()) else {
                continue;
            };
            // A note lapses only as the table commits, so a table at rest needs no renewal.
            let commit = self.table.head().commit;
            let still_stands = |(last, as_of, at): (Demand, _, Instant)| {
                last == demand && (as_of == commit || at.elapsed() < Demand::RENEWAL)
            };
            if published.is_some_and(still_stands) {
                continue;
            }
            published = Some((demand, commit, Instant::now()));
            // A reader may have no right to write to the store. Its rows come at the usual pace.
            if let Err(error) = demand.publish(&self.table).await {
                tracing::debug!("cannot ask for quicker commits: {error}");
            }
        }
    }
}
