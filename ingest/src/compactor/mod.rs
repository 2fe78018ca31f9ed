//! The compactor: reads its [`Source`]s and commits their rows to the table, each row once.
//!
//! It keeps nothing that the table and the sources cannot give back. So there is one way to recover,
//! whether from a crash, a lost disk, a refused commit or a rebalance: start a new [`Session`] from
//! the table's last commit. Two compactors that read the same records are safe, because each commit
//! carries the offsets and claims that it covers and the table refuses the second one.

mod dedupe;
mod demand;
mod gap;
mod opener;
mod schedule;
mod screen;
mod session;
#[cfg(test)]
mod simulation;
mod skew;

use std::sync::Arc;
use std::time::Duration;

use headrace_retry::Policy;
use headrace_table::{Keys, Table, TableError};
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

pub(crate) use self::demand::DemandWatch;
pub(crate) use self::gap::accept_gap;
use self::session::{Ending, Session};
use crate::budget::Budget;
use crate::error::{PipelineError, Result};
use crate::metrics::CompactorMetrics;
use crate::pulse::Pulse;
use crate::source::{Share, Source};
use crate::{JoinConfig, join};

/// The table's clock gives the seed, so that a simulation decides the delays too.
fn retries(table: &Table) -> Policy {
    Policy::fixed(Duration::from_millis(250)).seeded(table.now().0.cast_unsigned())
}

pub(crate) struct Compactor {
    pub table: Table,
    pub keys: Arc<Keys>,
    pub sources: Vec<Arc<dyn Source>>,
    /// Its sender must outlive the run.
    pub shares: watch::Receiver<Share>,
    pub pulse: Pulse,
    pub join: Option<JoinConfig>,
    pub commit_interval: Duration,
    /// `None` if the interval must not be shortened.
    pub demand: Option<DemandWatch>,
    /// How long a file may go uncommitted before it is swept, and how often to look.
    pub orphan_age: Duration,
    pub budget: Budget,
    pub metrics: CompactorMetrics,
}

impl Compactor {
    /// Does [`Self::run`] on a thread of its own, until that ends or this future is dropped.
    ///
    /// The compactor blocks at times, which must not delay other work. And allocators keep freed
    /// memory for the thread that took it, so a task that moved from thread to thread would leave
    /// a copy of the join's cache and of a commit's rows with each.
    pub async fn run_on_own_thread(self, stop: CancellationToken) -> Result<()> {
        let (runtime, dropped) = (Handle::current(), CancellationToken::new());
        let _cancels_on_drop = dropped.clone().drop_guard();
        let thread = tokio::task::spawn_blocking(move || {
            runtime.block_on(async {
                tokio::select! {
                    biased;
                    () = dropped.cancelled() => Ok(()),
                    outcome = self.run(&stop) => outcome,
                }
            })
        });
        (thread.await).unwrap_or_else(|error| match error.try_into_panic() {
            Ok(panic) => std::panic::resume_unwind(panic),
            Err(_cancelled) => Ok(()),
        })
    }

    /// Runs until a source has finished or `stop` is cancelled, then commits what it has read.
    pub async fn run(&self, stop: &CancellationToken) -> Result<()> {
        tokio::select! {
            biased;
            outcome = self.run_sessions(stop) => outcome,
            never = self.sweep_orphans() => match never {},
            never = self.watch_demand() => match never {},
        }
    }

    async fn watch_demand(&self) -> std::convert::Infallible {
        match &self.demand {
            Some(demand) => demand.run(&self.table, &self.metrics.job_waiting).await,
            None => std::future::pending().await,
        }
    }

    async fn run_sessions(&self, stop: &CancellationToken) -> Result<()> {
        let (mut shares, mut lost_race) = (self.shares.clone(), false);
        let mut backoff = retries(&self.table).backoff();
        loop {
            let share = shares.borrow_and_update().clone();
            self.metrics.partitions.keep_only(&share);
            let outcome = async {
                let mut session = Session::begin(self, &share, stop).await?;
                if std::mem::take(&mut lost_race) {
                    session.hurry();
                }
                session.run(&mut shares).await
            };
            match outcome.await {
                Ok(Ending::Finished) => return Ok(()),
                Ok(Ending::Reassigned) => {
                    self.metrics.rebalances.inc();
                    continue;
                }
                Err(PipelineError::Table(TableError::Conflict(reason))) => {
                    lost_race = true;
                    self.metrics.conflicts.inc();
                    tracing::warn!("another writer came first ({reason}); reading on from there");
                    tokio::select! {
                        biased;
                        () = stop.cancelled() => {}
                        Ok(()) = shares.changed() => { self.metrics.rebalances.inc(); }
                        () = self.stand_by(&share) => {}
                    }
                }
                Err(error) if error.is_retryable() => tracing::warn!("{error}"),
                Err(error) => return Err(error),
            }
            if !backoff.wait_unless(stop).await {
                return Ok(());
            }
        }
    }

    /// Rebuilding a join is too costly to do after every lost race, so the loser waits until the
    /// winner has missed a heartbeat.
    async fn stand_by(&self, share: &Share) {
        let Some(join) = &self.join else { return };
        let patience = schedule::longest_pause(self.commit_interval) * 3 / 2;
        let made = || {
            Some(join::checkpoints_made(
                &self.table,
                &share.shards(join.shards),
            ))
        };
        let mut seen = None;
        while seen != made() {
            seen = made();
            tokio::time::sleep(patience).await;
            if self.table.refresh().await.is_ok() {
                self.pulse.beat();
            }
        }
    }

    /// The first sweep comes soon, since it is crashes that leave orphans.
    async fn sweep_orphans(&self) -> std::convert::Infallible {
        tokio::time::sleep(self.orphan_age / 100).await;
        loop {
            match self.table.sweep(self.orphan_age).await {
                Ok(files) => _ = self.metrics.swept_files.inc_by(files as u64),
                Err(error) => tracing::warn!("cannot sweep orphan files: {error}"),
            }
            tokio::time::sleep(self.orphan_age).await;
        }
    }
}
