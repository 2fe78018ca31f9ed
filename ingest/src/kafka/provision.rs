//! Creates the table's own topic, and checks that `acks=all` means more than one broker there.
//!
//! Kafka acknowledges a record once the replicas that are in sync have it, and those may be the
//! leader alone unless `min.insync.replicas` says otherwise. The spool then deletes its copy.

use std::sync::Arc;
use std::time::Duration;

use headrace_retry::Policy;
use rdkafka::admin::{
    AdminClient, AdminOptions, AlterConfig, ConfigSource, NewTopic, ResourceSpecifier,
    TopicReplication,
};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use tokio::time::Instant;

use super::survey::partitions_in;
use super::{Background, REQUEST_TIMEOUT, Reporter, connect, on_own_thread};
use crate::KafkaConfig;
use crate::error::Result;

const MIN_IN_SYNC: &str = "min.insync.replicas";
const RETRIES: Policy = Policy::fixed(Duration::from_millis(100));
/// Kafka deletes whole segments, so a record outlives the retention by up to this part of it.
const SEGMENTS_PER_RETENTION: u128 = 8;

pub(super) struct Provisioner {
    admin: Arc<Background<AdminClient<Reporter>>>,
    topic: String,
    partitions: i32,
    retention: Duration,
}

/// As the brokers list them.
#[derive(Clone, Copy)]
struct Replication {
    brokers: usize,
    /// The fewest of any partition; `None` if the topic does not exist.
    replicas: Option<usize>,
}

impl Provisioner {
    pub fn new(config: &KafkaConfig, retention: Duration) -> Result<Self> {
        Ok(Self {
            admin: Arc::new(Background::new(connect(config, &[], &[])?)),
            topic: config.topic.clone(),
            partitions: config.partitions.get().into(),
            retention,
        })
    }

    /// Does nothing if the topic exists.
    ///
    /// The brokers choose the replication, and do not say which beforehand. So this sets what suits
    /// the usual one, and [`Self::fit_to_replication`] corrects it.
    pub async fn create(&self) -> KafkaResult<()> {
        const BROKERS_DEFAULT: TopicReplication<'_> = TopicReplication::Fixed(-1);
        let min_in_sync = self.replication().await?.brokers.clamp(1, 2);
        let settings = self.settings(min_in_sync);
        let mut topic = NewTopic::new(&self.topic, self.partitions, BROKERS_DEFAULT);
        for (name, value) in &settings {
            topic = topic.set(name, value);
        }
        match self.admin.create_topics([&topic], &options()).await?.pop() {
            Some(Ok(_)) => tracing::info!("created the Kafka topic {:?}", self.topic),
            Some(Err((_, RDKafkaErrorCode::TopicAlreadyExists))) => return Ok(()),
            Some(Err((_, code))) => return Err(KafkaError::AdminOp(code)),
            None => return Err(KafkaError::NoMessageReceived),
        }
        // Only its creator may change the topic, and the brokers take a moment to hear of it.
        let deadline = Instant::now() + REQUEST_TIMEOUT;
        let fitting = RETRIES.retry(|| self.fit_to_replication(min_in_sync));
        if let Err(error) = fitting.when(|_| Instant::now() < deadline).await {
            tracing::warn!("cannot fit {MIN_IN_SYNC} to the topic's replication: {error}");
        }
        Ok(())
    }

    /// Makes a topic that we have just `created_with` that setting ask for most of its replicas.
    async fn fit_to_replication(&self, created_with: usize) -> KafkaResult<()> {
        let replicas = self.replication().await?.replicas;
        let majority = replicas.ok_or(KafkaError::NoMessageReceived)? / 2 + 1;
        if majority == created_with {
            return Ok(());
        }
        // This request resets every setting that it does not name.
        let settings = self.settings(majority);
        let mut change = AlterConfig::new(ResourceSpecifier::Topic(&self.topic));
        for (name, value) in &settings {
            change = change.set(name, value);
        }
        match self.admin.alter_configs([&change], &options()).await?.pop() {
            Some(Ok(_)) => Ok(()),
            Some(Err((_, code))) => Err(KafkaError::AdminOp(code)),
            None => Err(KafkaError::NoMessageReceived),
        }
    }

    /// Logs why an acknowledged record may not be safe in the topic, if so.
    pub async fn warn_if_unsafe(self) {
        let topic = &self.topic;
        match self.weakness().await {
            Ok(None) => {}
            Ok(Some(weakness)) => tracing::warn!("the Kafka topic {topic:?} {weakness}"),
            Err(error) => tracing::warn!(
                "cannot check that the Kafka topic {topic:?} has {MIN_IN_SYNC} of 2 or more, for \
                 which an ACL must allow DescribeConfigs: {error}"
            ),
        }
    }

    async fn weakness(&self) -> KafkaResult<Option<String>> {
        let replication = self.replication().await?;
        let topic = ResourceSpecifier::Topic(&self.topic);
        let described = self.admin.describe_configs([&topic], &options()).await?;
        let setting = described.iter().flatten().find_map(|t| t.get(MIN_IN_SYNC));
        let setting = setting.ok_or(KafkaError::NoMessageReceived)?;
        let min_in_sync = setting.value.as_ref().and_then(|value| value.parse().ok());
        let is_chosen = setting.source == ConfigSource::DynamicTopic;
        Ok(weakness(replication, min_in_sync.unwrap_or(1), is_chosen))
    }

    async fn replication(&self) -> KafkaResult<Replication> {
        let (admin, topic) = (Arc::clone(&self.admin), self.topic.clone());
        on_own_thread(move || {
            let metadata = (admin.inner()).fetch_metadata(Some(&topic), REQUEST_TIMEOUT)?;
            let partitions = partitions_in(&metadata)?.iter();
            Ok(Replication {
                brokers: metadata.brokers().len(),
                replicas: partitions.map(|p| p.replicas().len()).min(),
            })
        })
        .await
    }

    fn settings(&self, min_in_sync: usize) -> [(&'static str, String); 4] {
        let millis = self.retention.as_millis().min(i64::MAX as u128);
        let segment = (millis / SEGMENTS_PER_RETENTION).max(1);
        [
            ("retention.ms", millis.to_string()),
            ("segment.ms", segment.to_string()),
            // Retention goes by the timestamps, and a node's clock may be wrong.
            ("message.timestamp.type", "LogAppendTime".into()),
            (MIN_IN_SYNC, min_in_sync.to_string()),
        ]
    }
}

fn options() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(REQUEST_TIMEOUT))
}

/// `is_chosen` says that the setting is the topic's own, and not the brokers' default.
fn weakness(replication: Replication, min_in_sync: usize, is_chosen: bool) -> Option<String> {
    const RISK: &str = "a row may be on one broker alone when the spool deletes its copy";
    let replicas = replication.replicas?;
    match (replicas, min_in_sync) {
        _ if min_in_sync > replicas => Some(format!(
            "has {MIN_IN_SYNC}={min_in_sync} but a replication of {replicas}, so Kafka may refuse \
             every write; lower the one or raise the other"
        )),
        (1, _) if is_chosen && replication.brokers == 1 => None,
        (1, _) => Some(format!(
            "has one replica and {MIN_IN_SYNC}=1, so {RISK}; give it three, and {MIN_IN_SYNC}=2"
        )),
        (_, ..=1) => Some(format!(
            "has {MIN_IN_SYNC}=1, so {RISK}; set it with `kafka-configs.sh --alter --topic TOPIC \
             --add-config {MIN_IN_SYNC}=2`"
        )),
        _ => None,
    }
}
