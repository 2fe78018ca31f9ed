//! Kafka between ingest nodes and the compactor.
//!
//! Offsets are stored in the table, in the same commit as their rows, and never in Kafka. The
//! consumer group only says which compactor reads which partition.

mod divergence;
mod group;
mod history;
mod member;
mod native;
mod options;
mod own_topic;
mod partition;
mod provision;
mod reader;
mod relay;
mod spread;
mod survey;
mod watch;

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};

pub(crate) use self::divergence::Prober;
pub(crate) use self::group::Group;
pub(crate) use self::history::{Histories, History};
use self::options::{connect, connect_with};
pub(crate) use self::own_topic::OwnTopic;
pub(crate) use self::reader::{Fetched, FirstOffset, Reached, Reading, TopicReader};
pub(crate) use self::relay::Relay;
pub(crate) use self::spread::check_spread;
use self::spread::{shard_partition, spread};
pub(crate) use self::survey::{Extent, Survey, Surveyor};
pub(crate) use self::watch::TopicWatch;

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

/// Runs a request that blocks. Tokio would wait for a blocking task of its own before exiting.
async fn on_own_thread<T: Send + 'static>(
    request: impl FnOnce() -> KafkaResult<T> + Send + 'static,
) -> KafkaResult<T> {
    let (done, answer) = tokio::sync::oneshot::channel();
    std::thread::spawn(move || _ = done.send(request()));
    answer.await.unwrap_or(Err(KafkaError::Canceled))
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
