//! Kafka between ingest nodes and the compactor.
//!
//! Offsets live in the table's commits, so rows and offsets cannot part. The consumer group only
//! says which compactor reads which partition.

mod group;
mod member;
mod reader;
mod relay;
mod spread;
mod survey;

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::StreamExt;
use futures::stream::BoxStream;
use parking_lot::Mutex;
use rdkafka::config::{ClientConfig, FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{ClientContext, Message};

pub(crate) use self::group::Group;
pub(crate) use self::reader::{Fetched, FirstOffset, Reached, Reading, TopicReader};
pub(crate) use self::relay::Relay;
pub(crate) use self::spread::check_spread;
use self::spread::{shard_partition, spread};
pub(crate) use self::survey::{Extent, Surveyor};
use crate::KafkaConfig;
use crate::compactor::Share;
use crate::error::{PipelineError, Result};
use crate::log::{Delivery, Log, Offsets};
use crate::reporting::Partitions;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

/// The name in the table of a partition's offset.
pub(crate) fn source_name(topic: &str, partition: i32) -> String {
    format!("kafka/{topic}/{partition}")
}

/// Whether `source` names one of the topic's partitions.
pub(crate) fn is_source_of(topic: &str, source: &str) -> bool {
    let path = source.strip_prefix("kafka/");
    let path = path.and_then(|path| path.rsplit_once('/'));
    path.is_some_and(|(name, _)| name == topic)
}

/// The table's own topic.
pub(crate) struct KafkaLog {
    pub config: KafkaConfig,
    pub memory: usize,
    pub partitions: Partitions,
}

impl Log for KafkaLog {
    fn read(&self, offsets: &Offsets, share: &Share) -> BoxStream<'static, Result<Vec<Delivery>>> {
        let reading = Reading {
            topic: self.config.topic.clone(),
            share: share.clone(),
            committed: offsets.clone(),
            first: FirstOffset::Zero,
            progress: self.partitions.clone(),
        };
        let reader = TopicReader::read(&self.config, reading, self.memory);
        let deliveries = |fetched| match fetched {
            Fetched::Surveyed { .. } => Vec::new(),
            Fetched::Records(records) => {
                Vec::from_iter(records.into_iter().map(|(source, record)| Delivery {
                    source,
                    offset: record.offset() as u64,
                    bytes: bytes::Bytes::copy_from_slice(record.payload().unwrap_or_default()),
                }))
            }
        };
        reader.map(move |fetched| fetched.map(deliveries)).boxed()
    }

    fn covers(&self, source: &str) -> bool {
        is_source_of(&self.config.topic, source)
    }

    /// Kafka's own retention deletes records.
    fn release(&self, _: &str, _: u64) {}
}

fn connect<Client: FromClientConfigAndContext<Reporter>>(
    config: &KafkaConfig,
    defaults: &[(&str, &str)],
    required: &[(&str, &str)],
) -> Result<Client> {
    connect_with(Reporter::default(), config, defaults, required)
}

/// Makes a client from our `defaults`, then the user's options, then what the promises rest on.
fn connect_with<Context: ClientContext, Client: FromClientConfigAndContext<Context>>(
    context: Context,
    config: &KafkaConfig,
    defaults: &[(&str, &str)],
    required: &[(&str, &str)],
) -> Result<Client> {
    let mut client = ClientConfig::new();
    client.set("bootstrap.servers", &config.brokers);
    client.set("client.id", "headrace");
    client.set("reconnect.backoff.max.ms", "1000");
    client.set("allow.auto.create.topics", "false");
    client.set_log_level(RDKafkaLogLevel::Error);
    client.extend(owned(defaults));
    client.extend(config.options.clone());
    client.extend(owned(required));
    let client = client.create_with_context(context);
    client.map_err(|error| match error {
        // The error's own text would show the value, which may be a password.
        KafkaError::ClientConfig(_, reason, name, value) => {
            let reason = reason.replace(&format!("\"{value}\""), "(hidden)");
            PipelineError::Invalid(format!("[kafka.options] {name:?} is refused: {reason}"))
        }
        other => PipelineError::Invalid(format!("[kafka.options] cannot be used: {other}")),
    })
}

fn owned(options: &[(&str, &str)]) -> Vec<(String, String)> {
    let options = options.iter();
    options.map(|&(k, v)| (k.into(), v.into())).collect()
}

/// Closing a client waits for its threads, which must not hold up Tokio's.
struct Background<Client: Send + 'static>(Option<Client>);

impl<Client: Send> Background<Client> {
    fn new(client: Client) -> Self {
        Self(Some(client))
    }
}

impl<Client: Send> std::ops::Deref for Background<Client> {
    type Target = Client;

    fn deref(&self) -> &Client {
        self.0.as_ref().expect("present until dropped")
    }
}

impl<Client: Send> Drop for Background<Client> {
    fn drop(&mut self) {
        let client = self.0.take();
        std::thread::spawn(move || drop(client));
    }
}

/// Logs a client's troubles, which during an outage repeat many times a second.
#[derive(Clone, Default)]
struct Reporter {
    last: Arc<Mutex<Option<Instant>>>,
}

impl Reporter {
    fn warn(&self, trouble: impl std::fmt::Display) {
        let mut last = self.last.lock();
        if last.is_none_or(|last| last.elapsed() > Duration::from_secs(10)) {
            *last = Some(Instant::now());
            tracing::warn!("Kafka: {trouble}");
        }
    }
}

impl ClientContext for Reporter {
    fn log(&self, level: RDKafkaLogLevel, _: &str, message: &str) {
        if level as i32 <= RDKafkaLogLevel::Error as i32 {
            self.warn(message);
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        // That summary would crowd out each broker's own error, which gives the cause.
        if error.rdkafka_error_code() != Some(RDKafkaErrorCode::AllBrokersDown) {
            self.warn(reason);
        }
    }
}

impl ConsumerContext for Reporter {}
