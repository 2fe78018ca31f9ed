//! Asks Kafka for a topic's id, its partitions, and the offsets that each one holds.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::metadata::{Metadata, MetadataPartition};
use rdkafka::{Offset, TopicPartitionList};

use super::{Background, REQUEST_TIMEOUT, Reporter, connect, native, on_own_thread};
use crate::KafkaConfig;
use crate::error::{PipelineError, Result};

type Client = BaseConsumer<Reporter>;

#[derive(Clone, Debug)]
pub(crate) struct Extent {
    pub partition: i32,
    pub leader: i32,
    /// It ends before any open transaction.
    pub offsets: Range<u64>,
    /// The end of all that is written, whether or not it can be read yet.
    pub written: u64,
}

/// It has no partitions if the topic does not exist.
#[derive(Debug, Default)]
pub(crate) struct Survey {
    /// `None` on brokers that give topics no id.
    pub topic_id: Option<String>,
    pub extents: Vec<Extent>,
    /// Partitions that have no leader, or whose leader does not answer.
    pub unavailable: Vec<i32>,
}

impl Survey {
    pub fn partitions(&self) -> usize {
        self.extents.len() + self.unavailable.len()
    }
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

    /// Every partition, or an error. Empty if the topic does not exist.
    pub async fn survey(&self) -> Result<Vec<Extent>> {
        let survey = self.survey_available().await?;
        match survey.unavailable.first() {
            None => Ok(survey.extents),
            Some(partition) => {
                Err(self.failed(format!("partition {partition} has no leader that answers")))
            }
        }
    }

    /// Makes do with the partitions that can be reached.
    pub async fn survey_available(&self) -> Result<Survey> {
        let surveyor = self.clone();
        let survey = on_own_thread(move || surveyor.ask()).await;
        survey.map_err(|error| self.failed(error))
    }

    /// Asks `broker`, or any. `None` if the topic does not exist, or has no id.
    pub async fn topic_id(&self, broker: Option<i32>) -> Result<Option<String>> {
        let surveyor = self.clone();
        match on_own_thread(move || surveyor.ask_id(broker)).await {
            Err(KafkaError::MetadataFetch(RDKafkaErrorCode::UnknownTopicOrPartition)) => Ok(None),
            id => id.map_err(|error| self.failed(error)),
        }
    }

    fn failed(&self, cause: impl std::fmt::Display) -> PipelineError {
        PipelineError::Unavailable(format!(
            "cannot read topic {:?} at {}: {cause}; check the brokers and [kafka]",
            self.topic, self.brokers
        ))
    }

    fn ask(&self) -> KafkaResult<Survey> {
        // Serves the client's log and error events, which would pile up otherwise.
        for client in [&self.client, &self.uncommitted] {
            while client.poll(Duration::ZERO).is_some() {}
        }
        let metadata = (self.client).fetch_metadata(Some(&self.topic), REQUEST_TIMEOUT)?;
        let mut by_leader = BTreeMap::<i32, Vec<i32>>::new();
        for partition in partitions_in(&metadata)? {
            let led = by_leader.entry(partition.leader()).or_default();
            led.push(partition.id());
        }
        let mut survey = Survey {
            unavailable: by_leader.remove(&NO_LEADER).unwrap_or_default(),
            ..Survey::default()
        };
        if by_leader.is_empty() {
            return Ok(survey);
        }
        // That client learns of added partitions only by asking.
        (self.uncommitted).fetch_metadata(Some(&self.topic), REQUEST_TIMEOUT)?;

        // A question fails as a whole, so each leader gets its own.
        std::thread::scope(|scope| {
            let asking = Vec::from_iter(by_leader.iter().map(|(&leader, partitions)| {
                let asking = scope.spawn(move || self.ask_leader(leader, partitions));
                (partitions, asking)
            }));
            for (partitions, asking) in asking {
                match asking.join() {
                    Ok(Ok(extents)) => survey.extents.extend(extents),
                    _ => survey.unavailable.extend(partitions),
                }
            }
        });
        survey.extents.sort_by_key(|extent| extent.partition);
        survey.unavailable.sort_unstable();
        if let Some(answered) = survey.extents.first() {
            survey.topic_id = self.ask_id(Some(answered.leader))?;
        }
        Ok(survey)
    }

    /// The id is spelled as Kafka's own tools show it.
    fn ask_id(&self, broker: Option<i32>) -> KafkaResult<Option<String>> {
        let id = native::topic_id(self.client.client(), &self.topic, broker, REQUEST_TIMEOUT)?;
        Ok((id != 0).then(|| BASE64_URL_SAFE_NO_PAD.encode(id.to_be_bytes())))
    }

    fn ask_leader(&self, leader: i32, partitions: &[i32]) -> KafkaResult<Vec<Extent>> {
        let starts = self.offsets_at(&self.client, partitions, Offset::Beginning)?;
        let ends = self.offsets_at(&self.client, partitions, Offset::End)?;
        let written = self.offsets_at(&self.uncommitted, partitions, Offset::End)?;
        let extent = |index: usize| Extent {
            partition: partitions[index],
            leader,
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

/// What the metadata gives as the leader of a partition that has none.
pub(super) const NO_LEADER: i32 = -1;

/// The partitions of the one topic that was asked about; none if it does not exist.
pub(super) fn partitions_in(metadata: &Metadata) -> KafkaResult<&[MetadataPartition]> {
    let Some(topic) = metadata.topics().first() else {
        return Ok(&[]);
    };
    match topic.error().map(Into::into) {
        None => Ok(topic.partitions()),
        Some(RDKafkaErrorCode::UnknownTopicOrPartition) => Ok(&[]),
        Some(code) => Err(KafkaError::MetadataFetch(code)),
    }
}
