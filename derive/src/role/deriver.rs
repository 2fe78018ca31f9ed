//! A deriver from start to stop. It opens its state, runs its parts, and starts over if that is lost.

use std::sync::Arc;
use std::time::Duration;

use headrace_retry::Policy;
use headrace_table::stages::{DeriverReport, Report};
use headrace_table::{BlockId, Keys, Table};
use prometheus_client::registry::Registry;
use serde::Serialize;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::error::{DeriveError, Result};
use super::features::Features;
use super::folder::StateFolder;
use super::followed::Followed;
use super::keeper::{Keeper, Revisions};
use super::lanes::Lanes;
use super::metrics::Metrics;
use super::options::Options;
use super::parity::Parity;
use super::reporter::{Reporter, disorder_warning};
use super::roster::Roster;
use super::session::{Session, Shared};

const REOPENING: Policy = Policy::doubling(Duration::from_millis(100), Duration::from_secs(3));
/// A state that was open for this long did not fail for the same cause as the one before it.
const HEALTHY_SPELL: Duration = Duration::from_secs(60);
const ATTEMPTS_TO_CATCH_UP: usize = 5;
/// How often a table with no sections is looked at.
const IDLE_POLL: Duration = Duration::from_secs(1);
/// A store that hangs must not keep a role from stopping.
const PATIENCE_AT_THE_END: Duration = Duration::from_secs(3);

/// Clones are the same deriver.
#[derive(Clone)]
pub struct Deriver(Arc<Shared>);

/// What a deriver has done itself. Another one may have filled other rows.
#[derive(Clone, Debug, Serialize)]
pub struct Summary {
    pub sections: Vec<SectionSummary>,
    /// The size of the files that it replaced. They stay in the store until upkeep deletes them.
    pub replaced_bytes: u64,
}

#[derive(Clone, Debug, Serialize)]
pub struct SectionSummary {
    pub name: String,
    pub rows: u64,
    pub out_of_order: u64,
}

impl SectionSummary {
    pub fn warning(&self) -> Option<String> {
        disorder_warning(&self.name, self.rows, self.out_of_order)
    }
}

impl Deriver {
    pub fn new(table: Table, keys: Arc<Keys>, options: Options) -> Self {
        let secret = keys.keyed_hash("derive-parity", &table.unique_id().to_le_bytes());
        Self(Arc::new(Shared {
            parity: Parity::new(&secret, options.join_window),
            roster: Roster::default(),
            metrics: Metrics::default(),
            table,
            keys,
            options,
        }))
    }

    pub fn register_metrics(&self, registry: &mut Registry) {
        self.0.metrics.register(registry);
    }

    /// It answers while [`run`](Self::run) does.
    pub fn features(&self) -> Features {
        Features::new(self.0.clone())
    }

    /// The most rows that any section has yet to load and fill.
    pub async fn rows_to_go(&self) -> u64 {
        let Shared {
            table,
            options,
            roster,
            ..
        } = &*self.0;
        let (schema, mut most) = (table.schema(), 0);
        for section in options.sections(&schema) {
            let backlog = roster.backlog(table, section).await;
            if backlog.to_fill > 0 {
                most = most.max(backlog.to_fill + backlog.to_load);
            }
        }
        most
    }

    /// Waits until its sections are filled for all the rows that are committed so far.
    pub async fn until_idle(&self) {
        let mut commits = self.0.table.watch();
        let end = self.0.table.head().next_block;
        while self.has_rows_before(end) && commits.changed().await.is_ok() {}
    }

    /// Fills rows as they are committed, until `stop`. It outlasts every failure, and reports it.
    /// While the table has no sections it has no state, and writes nothing.
    pub async fn run(&self, stop: CancellationToken) {
        let table = &self.0.table;
        let mut delays = REOPENING.seeded(table.unique_id() as u64).backoff();
        while stop
            .run_until_cancelled(self.await_sections())
            .await
            .is_some()
        {
            let began = Instant::now();
            let Err(error) = self.run_session(None, &stop).await else {
                continue;
            };
            self.note_failure(&error);
            if began.elapsed() >= HEALTHY_SPELL {
                delays.reset();
            }
            delays.wait_unless(&stop).await;
        }
    }

    /// Fills the rows that are committed so far. If a section cannot be filled, it fills the others
    /// before it fails.
    pub async fn catch_up(&self) -> Result<Summary> {
        let Shared {
            table,
            options,
            metrics,
            ..
        } = &*self.0;
        let (target, never) = (table.catch_up().await?.next_block, CancellationToken::new());
        let retries = REOPENING.attempts(ATTEMPTS_TO_CATCH_UP);
        let mut delays = retries.seeded(table.unique_id() as u64).backoff();
        while self.has_rows_before(target) {
            let Err(error) = self.run_session(Some(target), &never).await else {
                continue;
            };
            let may_pass = matches!(&error, DeriveError::Table(error) if error.is_retryable());
            if !((may_pass || error.loses_state()) && delays.wait().await) {
                return Err(error);
            }
            tracing::warn!("starting over: {error}");
        }
        let schema = table.schema();
        let sections = options.sections(&schema).into_iter().map(|section| {
            let counts = metrics.section(&section.name);
            SectionSummary {
                name: section.name.clone(),
                rows: counts.rows.get(),
                out_of_order: counts.out_of_order.get(),
            }
        });
        Ok(Summary {
            sections: sections.collect(),
            replaced_bytes: metrics.replaced_bytes.get(),
        })
    }

    fn has_rows_before(&self, end: BlockId) -> bool {
        let (table, schema) = (&self.0.table, self.0.table.schema());
        let mut sections = self.0.options.sections(&schema).into_iter();
        sections.any(|section| table.filled_to(section.id).is_some_and(|at| at < end))
    }

    fn has_sections(&self) -> bool {
        self.has_rows_before(BlockId(u64::MAX))
    }

    async fn await_sections(&self) {
        let mut commits = self.0.table.watch();
        while !self.has_sections() {
            if timeout(IDLE_POLL, commits.changed()).await.is_err() {
                _ = self.0.table.refresh().await;
            }
        }
    }

    fn note_failure(&self, error: &DeriveError) {
        if error.loses_state() {
            return tracing::warn!("{error}; it is built again from the table");
        }
        let Shared {
            table,
            options,
            roster,
            ..
        } = &*self.0;
        for section in options.sections(&table.schema()) {
            roster.set_fault(&section.name, error.to_fault(&section.name, table.now()));
        }
    }

    async fn run_session(&self, target: Option<BlockId>, stop: &CancellationToken) -> Result<()> {
        let Shared {
            table,
            keys,
            options,
            roster,
            ..
        } = &*self.0;
        let Some(folder) = stop
            .run_until_cancelled(StateFolder::claim(table, keys, options))
            .await
        else {
            return Ok(());
        };
        let folder = folder?;
        let mut outcome = self.run_in(&folder, target, stop).await;
        roster.clear();
        if outcome.is_err() && folder.is_deleted() {
            outcome = Err(DeriveError::StateGone("its folder was deleted"));
        }
        if outcome.as_ref().is_err_and(DeriveError::loses_state) || !self.has_sections() {
            folder.discard(table).await?;
        }
        outcome
    }

    async fn run_in(
        &self,
        folder: &StateFolder,
        target: Option<BlockId>,
        stop: &CancellationToken,
    ) -> Result<()> {
        let Shared {
            table,
            keys,
            options,
            ..
        } = &*self.0;
        let session = &Session {
            shared: self.0.clone(),
            state: folder.open(options.state_memory()).await?,
            own: Followed::new(table.clone(), keys.clone(), None),
            target,
            has_leftovers: (!folder.is_new).into(),
            halt: CancellationToken::new(),
        };
        let earlier = Report::<DeriverReport>::load(table, &folder.id).await;
        let earlier = earlier.ok().flatten().unwrap_or_default().details;
        let (confirm, confirmed) = watch::channel(Revisions {
            own: earlier.revision,
            sources: earlier.source_revisions,
        });
        let mut reporter = Reporter::new(session, folder, confirmed);
        // An erasure that does not find this report has committed before the log is read.
        reporter.report(false).await?;
        session.own.catch_up().await?;
        let _watch = AbortOnDropHandle::new(tokio::spawn(session.own.clone().watch()));

        let (mut lanes, mut keeper) = (Lanes::new(session), Keeper::new(session, confirm));
        let (done, is_gone) = (CancellationToken::new(), CancellationToken::new());
        let working = async {
            let outcome = tokio::select! {
                biased;
                () = stop.cancelled() => Ok(()),
                () = is_gone.cancelled() => Ok(()),
                failure = keeper.run() => failure,
                outcome = lanes.run() => outcome,
            };
            _ = timeout(PATIENCE_AT_THE_END, lanes.halt()).await;
            let is_lost = outcome.as_ref().is_err_and(DeriveError::closes_state);
            let saved = match is_lost || is_gone.is_cancelled() {
                true => Ok(()),
                false => keeper.finish().await,
            };
            done.cancel();
            outcome.and(saved)
        };
        let reporting = async {
            let too_late = async {
                done.cancelled().await;
                tokio::time::sleep(PATIENCE_AT_THE_END).await;
            };
            let outcome = tokio::select! {
                biased;
                outcome = reporter.run(&done) => outcome,
                () = too_late => Ok(()),
            };
            is_gone.cancel();
            outcome
        };
        let (worked, reported) = tokio::join!(working, reporting);
        let outcome = reported.and(worked);
        // Nothing is answered after the report says that this deriver has left.
        self.0.roster.clear();
        if outcome.is_ok() || target.is_some() {
            _ = timeout(PATIENCE_AT_THE_END, reporter.report(true)).await;
        }
        outcome
    }
}
