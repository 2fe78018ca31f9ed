//! Wires the parts into the two roles: an ingest node, and a compactor.

mod checking;
mod compacting;
#[cfg(test)]
mod suite;

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use headrace_table::{Keys, Table};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::registry::Registry;
use tokio_util::sync::CancellationToken;

use self::compacting::Upstream;
use crate::blocking::blocking;
use crate::budget::Budget;
use crate::error::{PipelineError, Result};
use crate::kafka::Relay;
use crate::purger::PURGE_INTERVAL;
use crate::reporting::{NodeReporter, while_reporting};
use crate::service::{self, Intake};
use crate::spool::{Salvage, Spool, SpoolOptions};
use crate::{IngestConfig, JoinConfig, KafkaConfig, compactor, join};

/// How long a stopping node keeps emptying its spool. What is left waits for its next start.
const DRAIN_TIME: Duration = Duration::from_secs(5);
const DEFAULT_COMMIT_INTERVAL: Duration = Duration::from_millis(500);
const SCHEMA_CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// A role's work. It ends soon after the role's token is cancelled, or sooner with an error.
pub type RoleTask = BoxFuture<'static, Result<()>>;

/// One table's pipeline, as its config describes it.
#[derive(Clone)]
pub struct Pipeline {
    pub table: Table,
    pub keys: Arc<Keys>,
    /// One that is given is never shortened, since it also sets the reach of a shuffle.
    pub commit_interval: Option<Duration>,
    pub ingest: IngestConfig,
    pub kafka: Option<KafkaConfig>,
    pub join: Option<JoinConfig>,
}

impl Pipeline {
    /// Opens the spool, and returns the service's routes and the work behind them: the relay, or
    /// without Kafka a compactor that reads the spool.
    pub async fn start_ingest(
        &self,
        registry: &mut Registry,
        stop: CancellationToken,
    ) -> Result<(axum::Router, RoleTask)> {
        (self.start_gated_ingest(registry, stop, Counter::default())).await
    }

    /// The same for a server that checks tokens before the routes, and counts in `turned_away` the
    /// requests that it refuses, so that the status can tell of them.
    pub async fn start_gated_ingest(
        &self,
        registry: &mut Registry,
        stop: CancellationToken,
        turned_away: Counter,
    ) -> Result<(axum::Router, RoleTask)> {
        let budget = self.check().await?;
        let mut metrics = service::Metrics::registered(registry);
        metrics.turned_away = turned_away;
        let options = SpoolOptions {
            folder: self.ingest.spool.clone(),
            table: self.table.id(),
            limit: self.ingest.spool_limit.0,
            memory: budget.spool,
            purge_interval: PURGE_INTERVAL,
            held_bytes: metrics.spool_bytes.clone(),
            faults: metrics.faults.clone(),
        };
        let spool = Arc::new(blocking(|| Spool::open(options, Arc::clone(&self.keys)))?);

        let (table, kafka, join) = (&self.table, self.kafka.as_ref(), self.join.as_ref());
        let out_of_time = CancellationToken::new();
        let emptying = if let Some(kafka) = kafka {
            let relayed = metrics.relayed_bytes.clone();
            let relay = Relay::new(
                table,
                kafka,
                join,
                Arc::clone(&spool),
                budget.relay,
                relayed,
            )?;
            let relaying = out_of_time.clone().run_until_cancelled_owned(relay.run());
            relaying.map(|ended| ended.unwrap_or(Ok(()))).boxed()
        } else {
            self.compact(
                Upstream::Spool(&spool),
                budget,
                registry,
                out_of_time.clone(),
            )?
        };

        let intake = Intake::new(table, &self.keys, &spool, join, budget, metrics.clone())?;
        if join.is_some() {
            let since = intake.append_watermark(false).await?;
            let (spool, id) = (spool.id, spool.run);
            join::AnnouncedRun { spool, id, since }
                .announce(&self.table)
                .await?;
        }
        let reporter = NodeReporter::start(table, &self.keys, kafka, join, &spool, metrics).await?;
        let node = IngestNode {
            pipeline: self.clone(),
            intake: Arc::new(intake),
            spool,
        };
        let routes = node.intake.routes();
        let work = node.run(emptying, stop, out_of_time);
        Ok((routes, while_reporting(reporter, work).boxed()))
    }

    /// The compactor for a pipeline with Kafka. Without Kafka, the ingest node has its own.
    pub async fn start_compactor(
        &self,
        registry: &mut Registry,
        stop: CancellationToken,
    ) -> Result<RoleTask> {
        let config = self.kafka.as_ref().ok_or_else(|| {
            PipelineError::Invalid(
                "there is no separate compactor without a [kafka] section: only one process can \
                 open the spool, so `headrace ingest` and `headrace serve` compact it themselves"
                    .into(),
            )
        })?;
        let budget = self.check().await?;
        self.compact(Upstream::Kafka(config), budget, registry, stop)
    }

    /// Writes off what a [`PipelineError::Gap`] found missing, so that the compactor can go on.
    /// Returns a line for each thing that it did.
    pub async fn accept_gap(&self) -> Result<Vec<String>> {
        compactor::accept_gap(&self.table, self.kafka.as_ref()).await
    }

    /// Rebuilds a stopped node's spool from every entry that can be read, and writes off the rest.
    /// Returns the lines of a report.
    pub async fn salvage_spool(&self) -> Result<Vec<String>> {
        let salvage = Salvage {
            folder: &self.ingest.spool,
            table: &self.table,
            keys: &self.keys,
            memory: self.check().await?.spool,
            relays: self.kafka.is_some(),
        };
        salvage.run().await
    }

    /// The time between commits while no job is waiting.
    fn usual_interval(&self) -> Duration {
        self.commit_interval.unwrap_or(DEFAULT_COMMIT_INTERVAL)
    }

    async fn check(&self) -> Result<Budget> {
        let invalid = |fault: String| Err(PipelineError::Invalid(fault));
        if self.ingest.memory.0 < Budget::SMALLEST {
            let smallest = Budget::SMALLEST >> 20;
            return invalid(format!("[ingest] memory must be \"{smallest}MiB\" or more"));
        }
        if self.usual_interval().is_zero() {
            return invalid("[table] commit_interval is zero; try \"100ms\"".into());
        }
        if self.ingest.reject_retention.0.is_zero() {
            return invalid("[ingest] reject_retention is zero; try \"14d\"".into());
        }
        if let Some(kafka) = &self.kafka {
            kafka.check()?;
        }
        if let Some(join) = &self.join {
            join::check(&self.table, join).await?;
        }
        Ok(Budget::new(self.ingest.memory.0))
    }
}

struct IngestNode {
    pipeline: Pipeline,
    intake: Arc<Intake>,
    spool: Arc<Spool>,
}

impl IngestNode {
    /// `emptying` ends once the spool is finished and read, or when `out_of_time` is cancelled.
    async fn run(
        self,
        emptying: RoleTask,
        stop: CancellationToken,
        out_of_time: CancellationToken,
    ) -> Result<()> {
        let serving = async {
            let chores = futures::future::join(self.follow_schema(), self.send_watermarks());
            stop.run_until_cancelled(chores).await;
            self.intake.close().await;
            if self.pipeline.join.is_some() {
                // If this fails, the join waits for the node's next run instead.
                _ = self.intake.append_watermark(true).await;
            }
            self.spool.finish();
            tokio::time::sleep(DRAIN_TIME).await;
            tracing::warn!("stopping with rows in the spool; they go on at this node's next start");
            out_of_time.cancel();
            std::future::pending().await
        };
        tokio::select! {
            outcome = emptying => outcome,
            damage = self.spool.damaged() => Err(damage),
            never = serving => never,
        }
    }

    /// While the store fails, requests are held to the last known schema.
    async fn follow_schema(&self) {
        loop {
            tokio::time::sleep(SCHEMA_CHECK_INTERVAL).await;
            _ = self.pipeline.table.refresh().await;
        }
    }

    /// Tells the join, even when idle, that no row from before now is still to come.
    async fn send_watermarks(&self) {
        let Some(join) = &self.pipeline.join else {
            return;
        };
        loop {
            tokio::time::sleep(self.pipeline.usual_interval().min(join.max_stall.0 / 4)).await;
            _ = self.intake.append_watermark(false).await;
        }
    }
}
