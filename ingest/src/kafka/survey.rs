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

#[derive(Clone, Debug)]
pub(crate) struct Extent {
    pub partition: i32,
    /// It ends before any open transaction.
    pub offsets: Range<u64>,
}

/// Has a connection of its own, since a reader's is busy with long polls.
#[derive(Clone)]
pub(crate) struct Surveyor {
    client: Arc<Background<BaseConsumer<Reporter>>>,
    brokers: String,
    topic: String,
}

impl Surveyor {
    pub fn new(config: &KafkaConfig, topic: &str) -> Result<Self> {
        let client = connect(config, &[], &[("isolation.level", "read_committed")])?;
        Ok(Self {
            client: Arc::new(Background::new(client)),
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
        while self.client.poll(Duration::ZERO).is_some() {}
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
        let starts = self.offsets_at(&partitions, Offset::Beginning)?;
        let ends = self.offsets_at(&partitions, Offset::End)?;
        let extents = partitions.into_iter().zip(starts.into_iter().zip(ends));
        Ok(Vec::from_iter(extents.map(|(partition, (start, end))| {
            Extent {
                partition,
                offsets: start..end,
            }
        })))
    }

    fn offsets_at(&self, partitions: &[i32], edge: Offset) -> KafkaResult<Vec<u64>> {
        let mut question = TopicPartitionList::new();
        for &partition in partitions {
            question.add_partition_offset(&self.topic, partition, edge)?;
        }
        let answer = self.client.offsets_for_times(question, REQUEST_TIMEOUT)?;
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
