//! Tells the status what keeps a compactor from reading: a missing topic, a partition with no
//! leader, or brokers that do not answer.
//!
//! It is apart from the readers, because the group deals a topic that does not exist to nobody.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use tokio::time::Instant;

use super::survey::{NO_LEADER, partitions_in};
use super::{Background, REQUEST_TIMEOUT, Reporter, connect, on_own_thread};
use crate::KafkaConfig;
use crate::error::Result;
use crate::faults::Faults;

const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// An election, or a new topic's way to every broker, is over well within this time.
const SETTLING_TIME: Duration = Duration::from_secs(3);
const OUTAGE_TIME: Duration = Duration::from_secs(10);

/// A fault's kind, and the topic that has it.
type Key = (&'static str, String);

struct Trouble {
    key: Key,
    /// It is a fault once it has lasted this long.
    patience: Duration,
    message: String,
    remedy: String,
}

pub(crate) struct TopicWatch {
    client: Arc<Background<BaseConsumer<Reporter>>>,
    config: KafkaConfig,
    faults: Faults,
}

impl TopicWatch {
    pub fn new(config: &KafkaConfig, faults: &Faults) -> Result<Self> {
        Ok(Self {
            client: Arc::new(Background::new(connect(config, &[], &[])?)),
            config: config.clone(),
            faults: faults.clone(),
        })
    }

    pub async fn run(self) -> Infallible {
        let mut first_seen = BTreeMap::<Key, Instant>::new();
        loop {
            let began = Instant::now();
            let mut ended = std::mem::take(&mut first_seen);
            for trouble in self.look().await {
                let since = ended.remove(&trouble.key).unwrap_or(began);
                if since.elapsed() >= trouble.patience {
                    let (kind, topic) = &trouble.key;
                    (self.faults).raise(kind, topic, trouble.message, trouble.remedy);
                }
                first_seen.insert(trouble.key, since);
            }
            for (kind, topic) in ended.into_keys() {
                self.faults.clear(kind, &topic);
            }
            tokio::time::sleep(CHECK_INTERVAL).await;
        }
    }

    async fn look(&self) -> Vec<Trouble> {
        use RDKafkaErrorCode::TopicAuthorizationFailed;
        let mut troubles = Vec::new();
        for topic in self.config.topics() {
            match self.leaders(topic).await {
                // The first ingest node creates the table's own topic.
                Ok(leaders) if leaders.is_empty() && topic == self.config.topic => {}
                Ok(leaders) if leaders.is_empty() => troubles.push(self.missing(topic)),
                Ok(leaders) => troubles.extend(self.leaderless(topic, &leaders)),
                Err(KafkaError::MetadataFetch(TopicAuthorizationFailed)) => {
                    troubles.push(self.forbidden(topic));
                }
                Err(error) => return vec![self.unreachable(&error)],
            }
        }
        troubles
    }

    /// Each partition's leader.
    async fn leaders(&self, topic: &str) -> KafkaResult<BTreeMap<i32, i32>> {
        let (client, topic) = (Arc::clone(&self.client), topic.to_owned());
        on_own_thread(move || {
            // Serves the client's log and error events, which would pile up otherwise.
            while client.poll(Duration::ZERO).is_some() {}
            let metadata = client.fetch_metadata(Some(&topic), REQUEST_TIMEOUT)?;
            let partitions = partitions_in(&metadata)?.iter();
            Ok(partitions.map(|p| (p.id(), p.leader())).collect())
        })
        .await
    }

    fn missing(&self, topic: &str) -> Trouble {
        Trouble {
            key: ("topic_missing", topic.into()),
            patience: SETTLING_TIME,
            message: format!("The source topic {topic:?} does not exist"),
            remedy: format!(
                "Correct its name in [[kafka.sources]], or create it: `{}`",
                self.command("--create", topic)
            ),
        }
    }

    fn forbidden(&self, topic: &str) -> Trouble {
        Trouble {
            key: ("topic_missing", topic.into()),
            patience: SETTLING_TIME,
            message: format!("Kafka does not let the compactor see the topic {topic:?}"),
            remedy: "Check its name, and allow the user in [kafka.options] to read it".into(),
        }
    }

    fn leaderless(&self, topic: &str, leaders: &BTreeMap<i32, i32>) -> Option<Trouble> {
        let mut leaderless = leaders.iter().filter(|&(_, &leader)| leader == NO_LEADER);
        let (first, _) = leaderless.next()?;
        let message = match leaderless.count() {
            0 => format!("Partition {first} of topic {topic:?} has no leader"),
            more => format!("Partition {first} and {more} more of topic {topic:?} have no leader"),
        };
        Some(Trouble {
            key: ("partition_leaderless", topic.into()),
            patience: SETTLING_TIME,
            message,
            remedy: format!(
                "Start a broker that has a replica; `{}` lists them",
                self.command("--describe --unavailable-partitions", topic)
            ),
        })
    }

    fn unreachable(&self, error: &KafkaError) -> Trouble {
        let brokers = &self.config.brokers;
        Trouble {
            key: ("kafka_unreachable", String::new()),
            patience: OUTAGE_TIME,
            message: format!("The compactor cannot reach Kafka at {brokers}: {error}"),
            remedy: "Check the brokers and the login in [kafka.options]; the compactor's log has \
                     each broker's error"
                .into(),
        }
    }

    fn command(&self, action: &str, topic: &str) -> String {
        let brokers = self.config.brokers.replace(' ', "");
        format!("kafka-topics.sh --bootstrap-server {brokers} {action} --topic {topic}")
    }
}
