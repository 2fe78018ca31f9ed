//! Asks Kafka which partitions a topic has and which offsets each one holds.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::{Offset, TopicPartitionList};

use super::{Background, REQUEST_TIMEOUT, Reporter, connect};
use crate::KafkaConfig;
use crate::error::{PipelineError, Result};

type Client = BaseConsumer<Reporter>;

#[derive(Clone, Debug)]
pub(crate) struct Extent {
    pub partition: i32,
    /// It ends before any open transaction.
    pub offsets: Range<u64>,
    /// The end of all that is written, whether or not it can be read yet.
    pub written: u64,
}

/// Has a connection of its own, since a reader's is busy with long polls.
#[derive(Clone)]
pub(crate) struct Surveyor {
    client: Arc<Background<Client>>,
    /// Only a client of this isolation level is told what lies behind an open transaction.
    uncommitted: Arc<Background<Client>>,
    brokers: String,
    topic: String,
}

impl Surveyor {
    pub fn new(config: &KafkaConfig, topic: &str) -> Result<Self> {
        let client = |level| connect(config, &[], &[("isolation.level", level)]);
        Ok(Self {
            client: Arc::new(Background::new(client("read_committed")?)),
            uncommitted: Arc::new(Background::new(client("read_uncommitted")?)),
            brokers: config.brokers.clone(),
            topic: topic.into(),
        })
    }

    /// Empty if the topic does not exist.
    pub async fn survey(&self) -> Result<Vec<Extent>> {
        // A thread of its own, because Tokio would wait for a blocking task before exiting.
        let (surveyor, (done, answer)) = (self.clone(), tokio::sync::oneshot::channel());
        std::thread::spawn(move || done.send(surveyor.ask()));
        let answer = answer.await.unwrap_or(Err(KafkaError::Canceled));
        answer.map_err(|error| {
            PipelineError::Unavailable(format!(
                "cannot read topic {:?} at {}: {error}; check the brokers and [kafka]",
                self.topic, self.brokers
            ))
        })
    }

    fn ask(&self) -> KafkaResult<Vec<Extent>> {
        // Serves the client's log and error events, which would pile up otherwise.
        for client in [&self.client, &self.uncommitted] {
            while client.poll(Duration::ZERO).is_some() {}
        }
        let metadata = (self.client).fetch_metadata(Some(&self.topic), REQUEST_TIMEOUT)?;
        let mut partitions = Vec::new();
        for topic in metadata.topics() {
            match topic.error().map(Into::into) {
                None => partitions.extend(topic.partitions().iter().map(|found| found.id())),
                Some(rdkafka::types::RDKafkaErrorCode::UnknownTopicOrPartition) => {}
                Some(code) => return Err(KafkaError::MetadataFetch(code)),
            }
        }
        if partitions.is_empty() {
            return Ok(Vec::new());
        }
        partitions.sort_unstable();
        let starts = self.offsets_at(&self.client, &partitions, Offset::Beginning)?;
        let ends = self.offsets_at(&self.client, &partitions, Offset::End)?;
        // That client learns of added partitions only by asking.
        (self.uncommitted).fetch_metadata(Some(&self.topic), REQUEST_TIMEOUT)?;
        let written = self.offsets_at(&self.uncommitted, &partitions, Offset::End)?;
        let extent = |index: usize| Extent {
            partition: partitions[index],
            offsets: starts[index]..ends[index],
            written: written[index],
        };
        Ok((0..partitions.len()).map(extent).collect())
    }

    fn offsets_at(
        &self,
        client: &Client,
        partitions: &[i32],
        edge: Offset,
    ) -> KafkaResult<Vec<u64>> {
        let mut question = TopicPartitionList::new();
        for &partition in partitions {
            question.add_partition_offset(&self.topic, partition, edge)?;
        }
        let answer = client.offsets_for_times(question, REQUEST_TIMEOUT)?;
        let offsets = answer.elements().into_iter().map(|element| {
            element.error()?;
            match element.offset() {
                Offset::Offset(offset) => Ok(offset as u64),
                _ => Err(KafkaError::NoMessageReceived),
            }
        });
        offsets.collect()
    }
}
