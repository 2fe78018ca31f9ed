//! A deriver from start to stop. It runs one session after another, until it is done.

use std::sync::Arc;
use std::time::Duration;

use headrace_retry::Policy;
use headrace_table::{Keys, Table};
use prometheus_client::registry::Registry;
use serde::Serialize;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use super::error::{DeriveError, Result};
use super::features::Features;
use super::metrics::Metrics;
use super::options::Options;
use super::outage::Outage;
use super::parity::Parity;
use super::reporter::disorder_warning;
use super::roster::Roster;
use super::running::{PATIENCE_AT_THE_END, run_session};
use super::session::Shared;

const REOPENING: Policy = Policy::doubling(Duration::from_millis(100), Duration::from_secs(2));
/// A state that was open for this long did not fail for the same cause as the one before it.
const HEALTHY_SPELL: Duration = Duration::from_secs(60);
const ATTEMPTS_TO_CATCH_UP: usize = 5;
/// How often a table with no sections is looked at.
const IDLE_POLL: Duration = Duration::from_secs(1);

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
        while self.0.has_rows_before(end) && commits.changed().await.is_ok() {}
    }

    /// Fills rows as they are committed, until `stop`. It outlasts every failure, and reports it.
    /// While the table has no sections it has no state, and writes nothing.
    pub async fn run(&self, stop: CancellationToken) {
        let table = &self.0.table;
        let mut delays = REOPENING.seeded(table.unique_id() as u64).backoff();
        let mut outage = Outage::default();
        while let Some(()) = stop.run_until_cancelled(self.await_sections()).await {
            let began = Instant::now();
            match run_session(&self.0, None, &stop, &mut outage).await {
                Ok(()) => continue,
                Err(error) if error.loses_state() => {
                    tracing::warn!("{error}; it is built again from the table");
                }
                Err(error) => {
                    _ = stop
                        .run_until_cancelled(outage.report(&self.0, &error))
                        .await
                }
            }
            if began.elapsed() >= HEALTHY_SPELL {
                delays.reset();
            }
            delays.wait_unless(&stop).await;
        }
        _ = timeout(PATIENCE_AT_THE_END, outage.end(table)).await;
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
        while self.0.has_rows_before(target) {
            let outage = &mut Outage::default();
            let Err(error) = run_session(&self.0, Some(target), &never, outage).await else {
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

    async fn await_sections(&self) {
        let mut commits = self.0.table.watch();
        while !self.0.has_sections() {
            if timeout(IDLE_POLL, commits.changed()).await.is_err() {
                _ = self.0.table.refresh().await;
            }
        }
    }
}
