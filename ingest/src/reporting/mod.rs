//! Writes each role's [stage report](headrace_table::stages), from a task of its own, so that
//! reports go on while the role is stuck.

mod compactor;
mod node;
mod recent;

use std::time::Duration;

use async_trait::async_trait;
use headrace_table::stages::REPORT_INTERVAL;
use tokio::sync::oneshot;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

pub(crate) use self::compactor::CompactorReporter;
pub(crate) use self::node::NodeReporter;
use crate::error::Result;

/// A store that hangs must not keep a role from stopping.
const LAST_REPORT_PATIENCE: Duration = Duration::from_secs(3);

#[async_trait]
pub(crate) trait Reporter: Send + 'static {
    async fn report(&mut self, left: bool) -> Result<()>;
}

/// Reports for as long as `work` runs. Only work that ends well is reported as having left.
pub(crate) async fn while_reporting(
    mut reporter: impl Reporter,
    work: impl Future<Output = Result<()>>,
) -> Result<()> {
    let (leave, mut leaving) = oneshot::channel::<()>();
    // A report is never cut short, since it could then land after the last one.
    let task = AbortOnDropHandle::new(tokio::spawn(async move {
        let (mut left, mut was_failing) = (false, false);
        while !left {
            left = match timeout(REPORT_INTERVAL, &mut leaving).await {
                Ok(Err(_dropped)) => return,
                Ok(Ok(())) => true,
                Err(_elapsed) => false,
            };
            let outcome = reporter.report(left).await;
            if let (Err(error), false) = (&outcome, was_failing) {
                tracing::warn!("cannot report to the master, whose lag will rise: {error}");
            }
            was_failing = outcome.is_err();
        }
    }));
    work.await?;
    _ = leave.send(());
    _ = timeout(LAST_REPORT_PATIENCE, task).await;
    Ok(())
}
