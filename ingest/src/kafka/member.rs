//! A member of the compactors' consumer group. It learns its partitions, and fetches nothing.
//!
//! It has a client and a thread of its own, so it stays in the group across the compactor's
//! sessions, each of which reads from the table's offsets.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use headrace_retry::Policy;
use headrace_table::TableId;
use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientContext, TopicPartitionList};
use tokio::sync::{oneshot, watch};

use super::{REQUEST_TIMEOUT, Reporter, connect_with, source_name};
use crate::KafkaConfig;
use crate::error::Result;

const POLL_TIME: Duration = Duration::from_millis(50);
/// Saying goodbye spares the others the session's timeout, but needs a broker that answers.
const LEAVE_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
pub(super) struct Assignment {
    pub sources: BTreeSet<String>,
    /// How many partitions each topic has; none if it does not exist.
    pub partitions: BTreeMap<String, u32>,
}

pub(super) struct Member {
    /// The latest. A revocation does not clear it, so reading goes on while the group settles.
    pub assignment: watch::Receiver<Option<Assignment>>,
    is_wanted: Arc<AtomicBool>,
    closed: oneshot::Receiver<()>,
}

impl Member {
    pub fn join(config: &KafkaConfig, table: TableId, topics: Vec<String>) -> Result<Self> {
        // Two tables that shared a group would each get half of a topic that both read.
        let prefix = config.options.get("group.id").map_or("headrace", |id| id);
        let group = format!("{prefix}-{table}");
        let defaults = [
            // The least that brokers allow by default.
            ("session.timeout.ms", "6000"),
            ("heartbeat.interval.ms", "500"),
            ("topic.metadata.refresh.interval.ms", "1000"),
        ];
        let required = [
            ("group.id", &*group),
            ("group.protocol", "classic"),
            ("partition.assignment.strategy", "roundrobin"),
            ("enable.auto.commit", "false"),
        ];
        let consumer = connect_with(Listener::default(), config, &defaults, &required)?;

        let (assigned, assignment) = watch::channel(None);
        let (close, closed) = oneshot::channel();
        let is_wanted = Arc::new(AtomicBool::new(true));
        let poller = Poller {
            consumer,
            topics,
            assigned,
            is_wanted: Arc::clone(&is_wanted),
        };
        std::thread::spawn(move || {
            poller.run();
            _ = close.send(());
        });
        Ok(Self {
            assignment,
            is_wanted,
            closed,
        })
    }

    /// Steps out of the group, or back in.
    pub fn want_work(&self, is_wanted: bool) {
        self.is_wanted.store(is_wanted, Ordering::Relaxed);
    }

    pub async fn leave(self) {
        drop(self.assignment);
        _ = tokio::time::timeout(LEAVE_PATIENCE, self.closed).await;
    }
}

struct Poller {
    consumer: BaseConsumer<Listener>,
    topics: Vec<String>,
    assigned: watch::Sender<Option<Assignment>>,
    is_wanted: Arc<AtomicBool>,
}

impl Poller {
    /// Runs until the [`Member`] is gone. Dropping the consumer then leaves the group.
    fn run(self) {
        let mut is_subscribed = false;
        let mut delays = Policy::fixed(POLL_TIME).backoff();
        while !self.assigned.is_closed() {
            if let Err(error) = self.step(&mut is_subscribed) {
                let reporter = &self.consumer.context().reporter;
                reporter.warn(format!("in the compactors' consumer group: {error}"));
                std::thread::sleep(delays.next().unwrap_or(POLL_TIME));
            }
        }
    }

    fn step(&self, is_subscribed: &mut bool) -> KafkaResult<()> {
        let is_wanted = self.is_wanted.load(Ordering::Relaxed);
        if is_wanted && !*is_subscribed {
            let topics = Vec::from_iter(self.topics.iter().map(String::as_str));
            self.consumer.subscribe(&topics)?;
        } else if !is_wanted && *is_subscribed {
            self.consumer.unsubscribe();
        }
        *is_subscribed = is_wanted;

        match self.consumer.poll(POLL_TIME) {
            Some(Err(error)) if is_missing_topic(&error) => {}
            Some(Err(error)) => return Err(error),
            Some(Ok(_)) | None => {}
        }
        let news = &self.consumer.context().news;
        let sources = news.lock().clone();
        if let Some(sources) = sources {
            let partitions = self.count_partitions()?;
            *news.lock() = None;
            self.assigned.send_replace(Some(Assignment {
                sources,
                partitions,
            }));
        }
        Ok(())
    }

    fn count_partitions(&self) -> KafkaResult<BTreeMap<String, u32>> {
        let count = |topic: &String| {
            let metadata = self.consumer.fetch_metadata(Some(topic), REQUEST_TIMEOUT)?;
            let counts = metadata.topics().iter().map(|t| t.partitions().len());
            Ok((topic.clone(), counts.sum::<usize>() as u32))
        };
        self.topics.iter().map(count).collect()
    }
}

/// The reader says that it is waiting for the topic.
fn is_missing_topic(error: &KafkaError) -> bool {
    error.rdkafka_error_code() == Some(RDKafkaErrorCode::UnknownTopicOrPartition)
}

#[derive(Default)]
struct Listener {
    reporter: Reporter,
    /// Sources that were assigned, and have not been passed on yet.
    news: Mutex<Option<BTreeSet<String>>>,
}

impl ClientContext for Listener {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.reporter.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        if !is_missing_topic(&error) {
            self.reporter.error(error, reason);
        }
    }
}

impl ConsumerContext for Listener {
    fn rebalance(
        &self,
        consumer: &BaseConsumer<Self>,
        event: RDKafkaRespErr,
        partitions: &mut TopicPartitionList,
    ) {
        let answered = if event == RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS {
            let elements = partitions.elements();
            let sources = (elements.iter()).map(|p| source_name(p.topic(), p.partition()));
            *self.news.lock() = Some(sources.collect());
            consumer.assign(&TopicPartitionList::new())
        } else {
            consumer.unassign()
        };
        if let Err(error) = answered {
            self.reporter.warn(error);
        }
    }
}
