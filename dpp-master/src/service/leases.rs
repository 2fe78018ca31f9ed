//! Hands splits to waiting workers, and their reports to waiting ranks.
//!
//! An offer wakes one worker, and each that takes a split wakes the next if more are on offer. So
//! the cost of a split does not grow with the number of idle workers. An offer that needs operators
//! wakes one worker of each pool that has them.

use std::pin::pin;
use std::time::{Duration, Instant};

use headrace_proto::v1::report_request::Outcome;
use headrace_proto::v1::{JobSpec, LeaseReply, OperatorVersion, ReportRequest, Split};
use parking_lot::MutexGuard;
use tokio::sync::Notify;

use super::Shared;
use crate::scheduler::Scheduler;

/// Every idle slot of every worker asks again this often.
const LEASE_POLL: Duration = Duration::from_secs(4);

impl Shared {
    #[tracing::instrument(level = "debug", skip(self, operators), fields(block))]
    pub(super) async fn lease(&self, worker: &str, operators: &[OperatorVersion]) -> LeaseReply {
        let mut deadline = pin!(tokio::time::sleep(LEASE_POLL));
        loop {
            let mut offered = pin!(self.work_offered.notified());
            let reserved = self.work_reserved.of(worker).notified();
            let mut offered_to_pool = pin!(self.pool_work_offered.of(operators).notified());
            offered.as_mut().enable();
            let is_in_pool = !operators.is_empty();
            if is_in_pool {
                offered_to_pool.as_mut().enable();
            }
            if let Some(reply) = self.try_lease(worker) {
                return reply;
            }
            tokio::select! {
                biased;
                () = offered => {}
                () = offered_to_pool, if is_in_pool => {}
                () = reserved => {}
                () = &mut deadline => return LeaseReply::default(),
            }
        }
    }

    fn try_lease(&self, worker: &str) -> Option<LeaseReply> {
        let mut scheduler = self.scheduler.lock();
        let lease = scheduler.lease(worker, Instant::now())?;
        self.call_workers(scheduler);
        tracing::Span::current().record("block", lease.span.first_block);
        Some(LeaseReply {
            split: Some(Split {
                job: Some(JobSpec::clone(&lease.job)),
                span: lease.description.is_none().then_some(lease.span),
                block: lease.description,
                ..Split::default()
            }),
            later_reads: lease.later_reads,
            readers: lease.runs,
            ..LeaseReply::default()
        })
    }

    pub(super) fn report(&self, report: &ReportRequest) {
        let mut scheduler = self.scheduler.lock();
        scheduler.report(report, Instant::now());
        if !matches!(report.outcome, Some(Outcome::Done(_))) {
            self.call_workers(scheduler);
        }
        let split = (&report.digest, report.block);
        self.split_changed.of(split).notify_waiters();
    }

    /// Wakes workers for whatever has come on offer.
    pub(super) fn call_workers(&self, mut scheduler: MutexGuard<Scheduler>) {
        let (has_offers, summoned) = (scheduler.has_offers(&[]), scheduler.take_summoned());
        (self.pools_with_offers(&scheduler)).for_each(Notify::notify_one);
        drop(scheduler);
        if has_offers {
            self.work_offered.notify_one();
        }
        for worker in summoned {
            self.work_reserved.of(&*worker).notify_waiters();
        }
    }

    pub(super) fn pools_with_offers<'a>(
        &'a self,
        scheduler: &'a Scheduler,
    ) -> impl Iterator<Item = &'a Notify> {
        let pools = scheduler.fleet.pools.all();
        (pools.filter(|operators| scheduler.has_offers(operators)))
            .map(|operators| self.pool_work_offered.of(operators))
    }
}
