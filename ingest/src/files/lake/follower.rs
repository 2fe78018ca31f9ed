//! Makes pass after pass over a lake, and reports how far behind it is.

use std::time::Duration;

use headrace_retry::Policy;
use headrace_table::stages::REPORT_INTERVAL;
use headrace_table::{Table, TableError};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::pass::Lake;
use super::progress::Progress;
use super::{Event, Observer, Pace};
use crate::files::FileError;

const RETRIES: Policy = Policy::doubling(Duration::from_millis(500), Duration::from_secs(15));
/// The pause is at least this many times as long as the listing took, so that a large lake does not
/// keep a core or the store busy.
const PAUSE_PER_LISTING: u32 = 4;
/// For the last writes, which nothing depends on.
const PATIENCE: Duration = Duration::from_secs(3);

pub struct Follower {
    lake: Lake,
    interval: Duration,
}

impl Follower {
    pub fn new(mut lake: Lake, pace: Pace) -> Self {
        lake.planner.settle = Some(pace.settle);
        let interval = pace.interval;
        Self { lake, interval }
    }

    /// Follows until `stop`, or an error that will not pass. Its last report says which it was.
    pub async fn run(
        mut self,
        observe: Observer<'_>,
        stop: &CancellationToken,
    ) -> Result<(), FileError> {
        let (table, progress) = (self.lake.table.clone(), self.lake.progress.clone());
        let reporting = async {
            loop {
                publish(&progress, &table).await;
                sleep(REPORT_INTERVAL).await;
            }
        };
        let outcome = tokio::select! {
            error = self.follow(observe) => Err(error),
            () = stop.cancelled() => Ok(()),
            () = reporting => unreachable!("it never ends"),
        };
        match &outcome {
            Ok(()) => progress.lock().left = true,
            Err(error) => progress.stopped(error, table.now()),
        }
        _ = timeout(PATIENCE, publish(&progress, &table)).await;
        _ = timeout(PATIENCE, self.lake.ledger.save()).await;
        outcome
    }

    async fn follow(&mut self, observe: Observer<'_>) -> FileError {
        let (table, progress) = (self.lake.table.clone(), self.lake.progress.clone());
        let mut backoff = RETRIES.backoff();
        loop {
            let began = table.now();
            match self.lake.pass(observe).await {
                Ok(_) => {
                    let pause = (self.interval).max(self.lake.listing_took * PAUSE_PER_LISTING);
                    progress.pass_succeeded(table.now());
                    let due = began.saturating_add(pause + self.lake.listing_took);
                    progress.lock().details.listing_due = due;
                    backoff.reset();
                    sleep(due.since(table.now()).min(pause)).await;
                }
                Err(error) if may_pass(&error) => {
                    progress.pass_failed(&error, table.now());
                    observe(Event::Warning(format!("{error}; trying again")));
                    backoff.wait().await;
                }
                Err(error) => return error,
            }
        }
    }
}

fn may_pass(error: &FileError) -> bool {
    error.is_retryable() || matches!(error, FileError::Table(TableError::Conflict(_)))
}

async fn publish(progress: &Progress, table: &Table) {
    let mut report = progress.lock().clone();
    report.time = table.now();
    // The passes meet the same fault, and say so.
    if let Err(error) = report.publish(table).await {
        tracing::debug!(%error, "the lake's report was not stored");
    }
}
