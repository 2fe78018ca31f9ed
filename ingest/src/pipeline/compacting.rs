//! The compactor's role: the compactor itself, its place in the group, its reports and its chores.

use std::sync::Arc;
use std::time::Duration;

use prometheus_client::registry::Registry;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::{Pipeline, RoleTask};
use crate::KafkaConfig;
use crate::budget::Budget;
use crate::compactor::{Compactor, DemandWatch};
use crate::error::Result;
use crate::files::RejectStore;
use crate::kafka::{Group, OwnTopic, TopicWatch};
use crate::metrics::CompactorMetrics;
use crate::pulse::Pulse;
use crate::reporting::{CompactorReporter, while_reporting};
use crate::source::{Share, Source};
use crate::spool::{Spool, SpoolSource};
use crate::topics::SourceTopics;

const ORPHAN_AGE: Duration = Duration::from_secs(600);

pub(super) enum Upstream<'a> {
    Spool(&'a Arc<Spool>),
    Kafka(&'a KafkaConfig),
}

impl Pipeline {
    /// All that a compactor reads.
    fn sources(
        &self,
        upstream: &Upstream<'_>,
        budget: Budget,
        metrics: &CompactorMetrics,
    ) -> Result<Vec<Arc<dyn Source>>> {
        let (table, join) = (&self.table, self.join.as_ref());
        let mut sources = Vec::<Arc<dyn Source>>::new();
        match *upstream {
            Upstream::Spool(spool) => sources.push(Arc::new(SpoolSource::new(Arc::clone(spool)))),
            Upstream::Kafka(kafka) => {
                let memory = budget.fetched_per_topic(kafka);
                let own = OwnTopic::new(table, kafka, memory, &metrics.partitions);
                sources.push(Arc::new(own));
                if !kafka.sources.is_empty() {
                    let topics =
                        SourceTopics::new(table, &self.keys, kafka, join, memory, metrics)?;
                    sources.push(Arc::new(topics));
                }
            }
        }
        Ok(sources)
    }

    pub(super) fn compact(
        &self,
        upstream: Upstream<'_>,
        budget: Budget,
        registry: &mut Registry,
        stop: CancellationToken,
    ) -> Result<RoleTask> {
        let metrics = CompactorMetrics::registered(registry, self.join.as_ref());
        let (table, join) = (&self.table, self.join.as_ref());
        let sources = self.sources(&upstream, budget, &metrics)?;
        let (id, topic_watch, mut group) = match upstream {
            Upstream::Spool(spool) => (spool.id.0, None, None),
            Upstream::Kafka(config) => (
                uuid::Uuid::new_v4(),
                Some(TopicWatch::new(config, &metrics.faults)?),
                Some(Group::join(table, config, join, self.usual_interval())?),
            ),
        };
        let (id, pulse) = (id.to_string(), Pulse::default());
        let (assigner, shares) = watch::channel(match group {
            Some(_) => Share::NONE,
            None => Share::All,
        });
        let mut reporter = CompactorReporter::new(
            table,
            &self.keys,
            self.kafka.as_ref(),
            join,
            id.clone(),
            &metrics,
        );
        reporter.compose(false);
        let rejects = RejectStore::new(self.table.clone(), Arc::clone(&self.keys));
        let (retention, expired) = (
            self.ingest.reject_retention.0,
            metrics.expired_rejects.clone(),
        );
        let compactor = Compactor {
            table: self.table.clone(),
            keys: Arc::clone(&self.keys),
            sources,
            shares,
            pulse: pulse.clone(),
            join: self.join.clone(),
            commit_interval: self.usual_interval(),
            demand: self.commit_interval.is_none().then(DemandWatch::default),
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
