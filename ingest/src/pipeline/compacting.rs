//! The compactor's role: the compactor itself, its place in the group, its reports and its chores.

use std::sync::Arc;
use std::time::Duration;

use prometheus_client::registry::Registry;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::{Pipeline, RoleTask};
use crate::KafkaConfig;
use crate::budget::Budget;
use crate::compactor::{Compactor, Metrics, Pulse, Share};
use crate::error::Result;
use crate::files::RejectStore;
use crate::kafka::{Group, Histories, KafkaLog, TopicWatch};
use crate::log::{Log, SpoolLog};
use crate::reporting::{CompactorReporter, while_reporting};
use crate::spool::Spool;
use crate::topics::Topics;

const ORPHAN_AGE: Duration = Duration::from_secs(600);

pub(super) enum Upstream<'a> {
    Spool(&'a Arc<Spool>),
    Kafka(&'a KafkaConfig),
}

impl Pipeline {
    pub(super) fn compact(
        &self,
        upstream: Upstream<'_>,
        budget: Budget,
        registry: &mut Registry,
        stop: CancellationToken,
    ) -> Result<RoleTask> {
        let metrics = Metrics::registered(registry, self.join.as_ref());
        let (histories, mut topic_watch) = (Histories::default(), None);
        let topics = Topics::new(self, budget, &metrics, &histories)?;
        let (id, log, mut group): (_, Arc<dyn Log>, _) = match upstream {
            Upstream::Spool(spool) => {
                (spool.id.0, Arc::new(SpoolLog::new(Arc::clone(spool))), None)
            }
            Upstream::Kafka(config) => {
                let log = KafkaLog {
                    config: config.clone(),
                    memory: budget.fetched / (1 + config.sources.len()),
                    partitions: metrics.partitions.clone(),
                    table: self.table.clone(),
                    histories,
                };
                topic_watch = Some(TopicWatch::new(config, &metrics.faults)?);
                let group = Group::join(self, config)?;
                (uuid::Uuid::new_v4(), Arc::new(log), Some(group))
            }
        };
        let (id, pulse) = (id.to_string(), Pulse::default());
        let (assigner, shares) = watch::channel(match group {
            Some(_) => Share::NONE,
            None => Share::All,
        });
        let mut reporter = CompactorReporter::new(self, id.clone(), &metrics);
        reporter.compose(false);
        let rejects = RejectStore::new(self.table.clone(), Arc::clone(&self.keys));
        let (retention, expired) = (
            self.ingest.reject_retention.0,
            metrics.expired_rejects.clone(),
        );
        let compactor = Compactor {
            table: self.table.clone(),
            keys: Arc::clone(&self.keys),
            log,
            topics,
            shares,
            pulse: pulse.clone(),
            join: self.join.clone(),
            commit_interval: self.commit_interval,
            orphan_age: ORPHAN_AGE,
            budget,
            metrics,
        };

        let work = async move {
            let following = async {
                match &mut group {
                    Some(group) => group.follow(&id, &pulse, &assigner).await,
                    None => std::future::pending().await,
                }
            };
            let watching = async {
                match topic_watch {
                    Some(topic_watch) => topic_watch.run().await,
                    None => std::future::pending().await,
                }
            };
            let outcome = tokio::select! {
                outcome = compactor.run_on_own_thread(stop) => outcome,
                failure = following => failure,
                never = watching => match never {},
                never = rejects.keep_expiring(retention, &expired) => match never {},
            };
            if let Some(group) = group {
                group.leave().await;
            }
            outcome
        };
        Ok(Box::pin(while_reporting(reporter, work)))
    }
}
