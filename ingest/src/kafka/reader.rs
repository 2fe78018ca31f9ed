//! Reads a compactor's share of one topic, committed records only, from the offsets in the table.
//!
//! It waits for brokers and for the topic, and takes up partitions as they are added. An offset
//! that Kafka does not hold is a [`PipelineError::Gap`], never a reason to jump.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt};
use headrace_table::Timestamp;
use rdkafka::consumer::{Consumer, StreamConsumer};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::message::{BorrowedMessage, OwnedMessage};
use rdkafka::types::RDKafkaErrorCode;
use rdkafka::{Message, Offset, TopicPartitionList};

use super::{Background, Extent, Reporter, Surveyor, connect, is_source_of, source_name};
use crate::KafkaConfig;
use crate::compactor::Share;
use crate::error::{PipelineError, Result};
use crate::log::{Offsets, READ_BYTES};
use crate::reporting::Partitions;

const SURVEY_INTERVAL: Duration = Duration::from_secs(1);
const SURVEY_RETRY: Duration = Duration::from_millis(200);
const READ_RECORDS: usize = 10_000;

/// Where to start a partition that the table has never read.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum FirstOffset {
    /// Anything already deleted is a gap.
    Zero,
    Earliest,
    /// Unless the partition was added after the table began reading the topic.
    Latest,
}

pub(crate) enum Fetched {
    Records(Vec<(Arc<str>, OwnedMessage)>),
    /// Comes before a partition's first record, and then about once a second.
    Surveyed {
        as_of: Timestamp,
        partitions: Vec<Reached>,
    },
}

pub(crate) struct Reached {
    pub source: Arc<str>,
    /// The next offset, past any transaction markers.
    pub offset: u64,
    /// Whether everything that the partition held at the survey has been read. Not while a
    /// transaction is open, since outcomes may wait behind it.
    pub caught_up: bool,
}

pub(crate) struct Reading {
    pub topic: String,
    pub share: Share,
    pub committed: Offsets,
    pub first: FirstOffset,
    pub progress: Partitions,
}

struct Partition {
    source: Arc<str>,
    next: u64,
    /// The time and end of the oldest survey that reading has yet to reach.
    goal: Option<(Timestamp, u64)>,
}

impl Partition {
    /// The time of the latest survey that reading has now reached, if it has reached a new one.
    fn catch_up(&mut self, as_of: Timestamp, end: u64) -> Option<Timestamp> {
        let met = self.goal.take_if(|(_, end)| self.next >= *end);
        if self.next >= end {
            return Some(as_of);
        }
        self.goal.get_or_insert((as_of, end));
        met.map(|(time, _)| time)
    }
}

pub(crate) struct TopicReader {
    reading: Reading,
    consumer: Background<StreamConsumer<Reporter>>,
    surveyor: Surveyor,
    survey: BoxFuture<'static, (Timestamp, Result<Vec<Extent>>)>,
    partitions: BTreeMap<i32, Partition>,
}

impl TopicReader {
    pub fn read(
        config: &KafkaConfig,
        reading: Reading,
        memory: usize,
    ) -> BoxStream<'static, Result<Fetched>> {
        if !reading.share.has_some_of(&reading.topic) {
            return futures::stream::pending().boxed();
        }
        match Self::new(config, reading, memory) {
            Err(error) => futures::stream::iter([Err(error)]).boxed(),
            Ok(reader) => futures::stream::try_unfold(reader, |mut reader| async move {
                Ok(Some((reader.next().await?, reader)))
            })
            .boxed(),
        }
    }

    fn new(config: &KafkaConfig, mut reading: Reading, memory: usize) -> Result<Self> {
        // The queue can overshoot its limit by one fetch.
        let queue_kib = (memory / 2 / 1024).clamp(1024, 1 << 20).to_string();
        let fetch_bytes = (memory / 4).clamp(1 << 20, 1 << 28).to_string();
        let defaults = [
            // librdkafka wants a group, though this consumer never joins it.
            ("group.id", "headrace"),
            ("queued.max.messages.kbytes", &queue_kib),
            ("queued.min.messages", "20000"),
            ("fetch.max.bytes", &fetch_bytes),
            ("fetch.wait.max.ms", "100"),
            ("fetch.queue.backoff.ms", "10"),
            ("fetch.error.backoff.ms", "100"),
        ];
        let required = [
            ("enable.auto.commit", "false"),
            ("auto.offset.reset", "error"),
            ("isolation.level", "read_committed"),
        ];
        let mut sources = reading.committed.keys();
        let is_known = sources.any(|source| is_source_of(&reading.topic, source));
        if reading.first == FirstOffset::Latest && is_known {
            reading.first = FirstOffset::Earliest;
        }
        let surveyor = Surveyor::new(config, &reading.topic)?;
        Ok(Self {
            reading,
            consumer: Background::new(connect(config, &defaults, &required)?),
            survey: survey_after(&surveyor, Duration::ZERO),
            surveyor,
            partitions: BTreeMap::new(),
        })
    }

    async fn next(&mut self) -> Result<Fetched> {
        loop {
            let first = tokio::select! {
                biased;
                (as_of, extents) = &mut self.survey => match self.surveyed(as_of, extents)? {
                    Some(report) => return Ok(report),
                    None => continue,
                },
                first = self.consumer.recv().map(detach) => first,
            };
            let (mut records, mut bytes) = (Vec::new(), 0);
            let mut ready = Some(first);
            while let Some(received) = ready {
                match received {
                    Ok(record) => {
                        bytes += record.payload().map_or(0, <[u8]>::len);
                        records.extend(self.note(record));
                    }
                    Err(error) => self.judge(error).await?,
                }
                let full = bytes >= READ_BYTES || records.len() >= READ_RECORDS;
                ready = (!full)
                    .then(|| self.consumer.recv().map(detach).now_or_never())
                    .flatten();
            }
            if !records.is_empty() {
                return Ok(Fetched::Records(records));
            }
        }
    }

    fn note(&mut self, record: OwnedMessage) -> Option<(Arc<str>, OwnedMessage)> {
        let partition = self.partitions.get_mut(&record.partition())?;
        partition.next = record.offset() as u64 + 1;
        Some((Arc::clone(&partition.source), record))
    }

    /// Passes over errors that librdkafka will retry.
    async fn judge(&mut self, error: KafkaError) -> Result<()> {
        use RDKafkaErrorCode::{AutoOffsetReset, LogTruncation, OffsetOutOfRange};
        match error {
            KafkaError::MessageConsumption(AutoOffsetReset | OffsetOutOfRange | LogTruncation)
            | KafkaError::MessageConsumptionFatal(_) => {
                for extent in self.surveyor.survey().await? {
                    if let Some(partition) = self.partitions.get(&extent.partition) {
                        self.check_holds(&extent, partition.next)?;
                    }
                }
                let topic = &self.reading.topic;
                Err(PipelineError::Unavailable(format!(
                    "cannot read on in topic {topic:?}: {error}"
                )))
            }
            other => {
                self.consumer.context().warn(other);
                Ok(())
            }
        }
    }

    fn surveyed(
        &mut self,
        as_of: Timestamp,
        found: Result<Vec<Extent>>,
    ) -> Result<Option<Fetched>> {
        self.survey = survey_after(&self.surveyor, SURVEY_RETRY);
        let extents = match found {
            Ok(extents) if !extents.is_empty() => extents,
            Ok(_) => {
                let trouble = format!("waiting for topic {:?} to be created", self.reading.topic);
                self.consumer.context().warn(trouble);
                return Ok(None);
            }
            Err(error) => {
                self.consumer.context().warn(error);
                return Ok(None);
            }
        };
        self.survey = survey_after(&self.surveyor, SURVEY_INTERVAL);
        // "Latest" is one moment for the whole topic, so the first commit fixes it for all readers.
        let fixes_all = self.reading.first == FirstOffset::Latest;
        self.assign_new(&extents)?;
        self.pass_markers();
        let Reading {
            topic, progress, ..
        } = &self.reading;
        let mut partitions = Vec::new();
        for extent in extents {
            let (source, offset) = match self.partitions.get_mut(&extent.partition) {
                Some(partition) => {
                    let caught_up = partition.catch_up(as_of, extent.written);
                    let unread = extent.written.saturating_sub(partition.next);
                    progress.surveyed(&partition.source, topic, caught_up, unread);
                    (Arc::clone(&partition.source), partition.next)
                }
                None if fixes_all => (
                    source_name(topic, extent.partition).into(),
                    extent.offsets.end,
                ),
                None => continue,
            };
            partitions.push(Reached {
                source,
                offset,
                caught_up: offset >= extent.written,
            });
        }
        Ok(Some(Fetched::Surveyed { as_of, partitions }))
    }

    fn assign_new(&mut self, extents: &[Extent]) -> Result<()> {
        let refused = |error| PipelineError::Unavailable(format!("Kafka: {error}"));
        let mut added = TopicPartitionList::new();
        for extent in extents {
            let source = source_name(&self.reading.topic, extent.partition);
            if self.partitions.contains_key(&extent.partition) || !self.reading.share.has(&source) {
                continue;
            }
            let next = (self.reading.committed.get(&source).copied()).unwrap_or(
                match self.reading.first {
                    FirstOffset::Zero => 0,
                    FirstOffset::Earliest => extent.offsets.start,
                    FirstOffset::Latest => extent.offsets.end,
                },
            );
            self.check_holds(extent, next)?;
            added
                .add_partition_offset(
                    &self.reading.topic,
                    extent.partition,
                    Offset::Offset(next as i64),
                )
                .map_err(refused)?;
            let (source, goal) = (source.into(), None);
            (self.partitions).insert(extent.partition, Partition { source, next, goal });
        }
        if self.reading.first == FirstOffset::Latest {
            self.reading.first = FirstOffset::Earliest;
        }
        if added.count() > 0 {
            self.consumer.incremental_assign(&added).map_err(refused)?;
        }
        Ok(())
    }

    /// Transaction markers take up offsets but are never delivered.
    fn pass_markers(&mut self) {
        for element in self.consumer.position().unwrap_or_default().elements() {
            let partition = self.partitions.get_mut(&element.partition());
            if let (Some(partition), Offset::Offset(offset)) = (partition, element.offset()) {
                partition.next = partition.next.max(offset as u64);
            }
        }
    }

    fn check_holds(&self, extent: &Extent, next: u64) -> Result<()> {
        let (start, end) = (extent.offsets.start, extent.offsets.end);
        let place = format!(
            "partition {} of topic {:?}",
            extent.partition, self.reading.topic
        );
        if next < start {
            return Err(PipelineError::Gap(format!(
                "offsets {next} to {} of {place} were deleted before they reached the table, \
                 most likely by the topic's retention",
                start - 1
            )));
        }
        if next > end {
            return Err(PipelineError::Gap(format!(
                "{place} ends at offset {end}, but the table has read it up to {next}: the topic \
                 was recreated or truncated, and what it held beyond that point is gone"
            )));
        }
        Ok(())
    }
}

fn detach(received: KafkaResult<BorrowedMessage<'_>>) -> KafkaResult<OwnedMessage> {
    received.map(|record| record.detach())
}

fn survey_after(
    surveyor: &Surveyor,
    pause: Duration,
) -> BoxFuture<'static, (Timestamp, Result<Vec<Extent>>)> {
    let (surveyor, due) = (surveyor.clone(), tokio::time::Instant::now() + pause);
    Box::pin(async move {
        tokio::time::sleep_until(due).await;
        (Timestamp::now(), surveyor.survey().await)
    })
}
