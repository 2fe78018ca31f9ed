//! Moves spool entries to Kafka, and deletes them once every in-sync replica has them.
//!
//! A lane's entries must first appear in order. So a lane stays on one partition, records are
//! retried without limit, and any other failure starts a new producer at the oldest entry held.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::stream::FuturesOrdered;
use futures::{FutureExt, StreamExt};
use headrace_retry::Policy;
use headrace_table::Table;
use prometheus_client::metrics::counter::Counter;
use rdkafka::producer::{DeliveryFuture, FutureProducer, FutureRecord};

use super::options::NEVER_GIVES_UP;
use super::provision::Provisioner;
use super::{Background, Reporter, Surveyor, connect, shard_partition, spread};
use crate::entry::{Header, MAX_PART_BYTES, SealedEntry};
use crate::error::{PipelineError, Result};
use crate::source::READ_BYTES;
use crate::spool::Spool;
use crate::{JoinConfig, KafkaConfig};

const RETRIES: Policy = Policy::fixed(Duration::from_millis(250));
/// Brokers list a new topic after a short lag. One that outlasts these surveys is reported.
const TOPIC_SURVEYS: Policy = RETRIES.attempts(28);
/// What librdkafka and the relay keep for a record, beside its bytes.
const RECORD_OVERHEAD: usize = 512;

type Producer = Background<FutureProducer<Reporter>>;

pub(crate) struct Relay {
    config: KafkaConfig,
    spool: Arc<Spool>,
    table: Table,
    /// The join's, if there is one.
    shards: Option<u32>,
    retention: Duration,
    memory: usize,
    relayed_bytes: Counter,
    surveyor: Surveyor,
    reporter: Reporter,
    has_checked_topic: AtomicBool,
}

impl Relay {
    /// Checks the options, but does not wait for Kafka.
    pub fn new(
        table: &Table,
        config: &KafkaConfig,
        join: Option<&JoinConfig>,
        spool: Arc<Spool>,
        memory: usize,
        relayed_bytes: Counter,
    ) -> Result<Self> {
        let relay = Self {
            config: config.clone(),
            spool,
            table: table.clone(),
            shards: join.map(|join| join.shards.get().into()),
            retention: config.retention(join)?,
            memory,
            relayed_bytes,
            surveyor: Surveyor::new(config, &config.topic)?,
            reporter: Reporter::default(),
            has_checked_topic: AtomicBool::new(false),
        };
        relay.producer()?;
        Ok(relay)
    }

    /// Returns once the spool is finished and Kafka has all of it.
    pub async fn run(self) -> Result<()> {
        let relaying = RETRIES
            .retry(|| self.relay())
            .when(PipelineError::is_retryable);
        relaying.notify(|error, _| self.reporter.warn(error)).await
    }

    async fn relay(&self) -> Result<()> {
        let partitions = self.usable_partitions().await?;
        let producer = self.producer()?;
        let mut unconfirmed = FuturesOrdered::new();
        let (mut next, mut bytes_out, mut finished) = (0, 0, false);
        let mut reading = self.spool.read(next, READ_BYTES).boxed();
        loop {
            tokio::select! {
                biased;
                Some(confirmed) = unconfirmed.next() => {
                    let (through, bytes) = confirmed?;
                    self.spool.release(through);
                    bytes_out -= bytes;
                }
                entries = &mut reading, if !finished && bytes_out < self.memory => {
                    let entries = entries?;
                    finished = entries.is_empty();
                    let (mut deliveries, mut bytes) = (Vec::new(), 0);
                    for (offset, entry) in entries {
                        next = offset + 1;
                        bytes += entry.len() + RECORD_OVERHEAD;
                        self.send(&producer, entry, partitions, &mut deliveries)?;
                    }
                    bytes_out += bytes;
                    unconfirmed.push_back(self.confirm(deliveries, next, bytes));
                    reading = self.spool.read(next, READ_BYTES).boxed();
                }
                else => return Ok(()),
            }
        }
    }

    fn send(
        &self,
        producer: &Producer,
        entry: bytes::Bytes,
        partitions: u32,
        deliveries: &mut Vec<(usize, DeliveryFuture)>,
    ) -> Result<()> {
        let entry = SealedEntry::parse(entry)?.ok_or_else(|| {
            PipelineError::Damaged("the spool holds something that is not an entry".into())
        })?;
        let partition = self.partition(&entry.header, partitions);
        for part in entry.split(MAX_PART_BYTES) {
            let payload = part.encode();
            let record = FutureRecord::<(), _>::to(&self.config.topic);
            let queued = producer.send_result(record.partition(partition).payload(&payload));
            let delivery = queued.map_err(|(error, _)| self.failed(error))?;
            deliveries.push((payload.len(), delivery));
        }
        Ok(())
    }

    /// A shard's entries from all nodes meet in one partition. Unsharded nodes spread out.
    fn partition(&self, header: &Header, partitions: u32) -> i32 {
        match self.shards {
            Some(_) => shard_partition(header.shard, partitions),
            None => (header.spool.0.as_u128() % u128::from(partitions)) as i32,
        }
    }

    async fn usable_partitions(&self) -> Result<u32> {
        let available = self.count_partitions().await?;
        let Some(shards) = self.shards else {
            return Ok(self.spool.partitions(available));
        };
        let spread = spread(&self.table, &self.config.topic, available).await?;
        match spread.min(shards) {
            needed if needed > available => Err(self.failed(format!(
                "the join's shards lie in {needed} partitions, and it now has {available}; add the rest"
            ))),
            _ => Ok(spread),
        }
    }

    async fn confirm(
        &self,
        deliveries: Vec<(usize, DeliveryFuture)>,
        through: u64,
        bytes: usize,
    ) -> Result<(u64, usize)> {
        for (length, delivery) in deliveries {
            let report = delivery.await.map_err(|error| self.failed(error))?;
            report.map_err(|(error, _)| self.failed(error))?;
            self.relayed_bytes.inc_by(length as u64);
        }
        Ok((through, bytes))
    }

    fn producer(&self) -> Result<Producer> {
        let defaults = [
            ("linger.ms", "2"),
            ("topic.metadata.propagation.max.ms", "3000"),
        ];
        // The relay bounds the queue itself, in bytes.
        let required = [
            &NEVER_GIVES_UP[..],
            &[("queue.buffering.max.messages", "0")],
        ]
        .concat();
        connect(&self.config, &defaults, &required).map(Background::new)
    }

    /// Creates the topic if it is absent.
    async fn count_partitions(&self) -> Result<u32> {
        let mut backoff = TOPIC_SURVEYS.backoff();
        loop {
            let partitions = self.surveyor.survey_available().await?.partitions();
            if partitions > 0 {
                if !self.has_checked_topic.swap(true, Ordering::Relaxed) {
                    tokio::spawn(self.provisioner()?.warn_if_unsafe());
                }
                return Ok(partitions as u32);
            }
            // On every round, since a new topic may be deleted before a survey has seen it.
            let created = self.provisioner()?.create().await;
            created.map_err(|error| self.failed(format!("it cannot be created: {error}")))?;
            if !backoff.wait().await {
                return Err(self.failed("it exists, but the brokers do not list it"));
            }
        }
    }

    fn provisioner(&self) -> Result<Provisioner> {
        Provisioner::new(&self.config, self.retention)
    }

    fn failed(&self, cause: impl std::fmt::Display) -> PipelineError {
        PipelineError::Unavailable(format!(
            "cannot write to topic {:?}: {cause}; rows stay in the spool meanwhile",
            self.config.topic
        ))
    }
}
