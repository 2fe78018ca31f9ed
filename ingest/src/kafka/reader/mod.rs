//! Reads a compactor's share of one topic, committed records only, from the offsets in the table.
//!
//! It waits for brokers and for the topic, and takes up partitions as they are added or get a
//! leader. An offset that Kafka does not hold, or that now means another record, is a
//! [`PipelineError::Gap`], never a reason to jump.

mod checks;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt};
use headrace_retry::Policy;
use headrace_table::{Table, Timestamp};
use rdkafka::consumer::{Consumer, StreamConsumer};
use rdkafka::error::KafkaResult;
use rdkafka::message::{BorrowedMessage, OwnedMessage};
use rdkafka::{Message, Offset, TopicPartitionList};

use super::history::Landmark;
use super::options::READS_COMMITTED;
use super::partition::Partition;
use super::{
    Background, Histories, History, Reporter, Survey, Surveyor, connect, is_source_of, source_name,
};
use crate::KafkaConfig;
use crate::error::{PipelineError, Result};
use crate::metrics::Partitions;
use crate::source::{Offsets, READ_BYTES, Share};

const SURVEY_INTERVAL: Duration = Duration::from_secs(1);
const SURVEY_RETRIES: Policy = Policy::fixed(Duration::from_millis(200));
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
        /// Those that have had no leader since reading began. They may hold records of any age.
        unread: Vec<Arc<str>>,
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
    pub table: Table,
    pub histories: Histories,
    /// Whether the table knows the records only by their offsets, as it does others' topics.
    pub is_known_by_offset: bool,
}

pub(crate) struct TopicReader {
    config: KafkaConfig,
    reading: Reading,
    consumer: Background<StreamConsumer<Reporter>>,
    surveyor: Surveyor,
    survey: BoxFuture<'static, (Timestamp, Result<Survey>)>,
    /// The histories that the table had when reading began, of partitions outside the share too.
    stored: BTreeMap<String, History>,
    partitions: BTreeMap<i32, Partition>,
    /// An error that waits until the records that came before it have been passed on.
    failure: Option<PipelineError>,
}

impl TopicReader {
    pub fn read(
        config: &KafkaConfig,
        reading: Reading,
        memory: usize,
    ) -> BoxStream<'static, Result<Fetched>> {
        let stored = (reading.histories).reload(&reading.table.sources(), &reading.topic);
        if !(reading.share).has_any(|source| is_source_of(&reading.topic, source)) {
            return futures::stream::pending().boxed();
        }
        match stored.and_then(|stored| Self::new(config, reading, stored, memory)) {
            Err(error) => futures::stream::iter([Err(error)]).boxed(),
            Ok(reader) => futures::stream::try_unfold(reader, |mut reader| async move {
                let fetched = reader.next().await?;
                for partition in reader.partitions.values() {
                    (reader.reading.histories).update(&partition.source, &partition.history);
                }
                Ok(Some((fetched, reader)))
            })
            .boxed(),
        }
    }

    fn new(
        config: &KafkaConfig,
        mut reading: Reading,
        stored: BTreeMap<String, History>,
        memory: usize,
    ) -> Result<Self> {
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
        let mut sources = reading.committed.keys();
        let is_known = sources.any(|source| is_source_of(&reading.topic, source));
        if reading.first == FirstOffset::Latest && is_known {
            reading.first = FirstOffset::Earliest;
        }
        let surveyor = Surveyor::new(config, &reading.topic)?;
        Ok(Self {
            config: config.clone(),
            reading,
            consumer: Background::new(connect(config, &defaults, &READS_COMMITTED)?),
            survey: survey_after(&surveyor, Duration::ZERO),
            surveyor,
            stored,
            partitions: BTreeMap::new(),
            failure: None,
        })
    }

    async fn next(&mut self) -> Result<Fetched> {
        loop {
            if let Some(failure) = self.failure.take() {
                return Err(failure);
            }
            let first = tokio::select! {
                biased;
                (as_of, survey) = &mut self.survey => match self.surveyed(as_of, survey).await? {
                    Some(report) => return Ok(report),
                    None => continue,
                },
                first = self.consumer.recv().map(detach) => first,
            };
            let mut records = Vec::new();
            self.failure = self.gather(first, &mut records).await.err();
            if let Some((_, record)) = records.first() {
                let leader = self.partitions[&record.partition()].extent.leader;
                self.check_fetched_from_same_topic(leader).await?;
                return Ok(Fetched::Records(records));
            }
        }
    }

    /// Adds the new ones among `first` and the records that are ready behind it.
    async fn gather(
        &mut self,
        first: KafkaResult<(OwnedMessage, Landmark)>,
        records: &mut Vec<(Arc<str>, OwnedMessage)>,
    ) -> Result<()> {
        let (mut ready, mut bytes) = (Some(first), 0);
        while let Some(received) = ready {
            match received {
                Ok((record, landmark)) => {
                    bytes += record.payload().map_or(0, <[u8]>::len);
                    let source = self.take(record.partition(), landmark).await?;
                    records.extend(source.map(|source| (source, record)));
                }
                Err(error) => self.judge(error).await?,
            }
            let full = bytes >= READ_BYTES || records.len() >= READ_RECORDS;
            ready = (!full)
                .then(|| self.consumer.recv().map(detach).now_or_never())
                .flatten();
        }
        Ok(())
    }

    async fn surveyed(
        &mut self,
        as_of: Timestamp,
        found: Result<Survey>,
    ) -> Result<Option<Fetched>> {
        let pause = SURVEY_RETRIES.backoff().next().unwrap_or_default();
        self.survey = survey_after(&self.surveyor, pause);
        let survey = match found {
            Ok(survey) if survey.partitions() > 0 => survey,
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
        match survey.unavailable.first() {
            None => self.survey = survey_after(&self.surveyor, SURVEY_INTERVAL),
            Some(number) => self.consumer.context().warn(format!(
                "waiting for a leader of partition {number} of topic {:?}",
                self.reading.topic
            )),
        }
        self.check_same_topic(survey.topic_id.as_deref())?;
        // "Latest" is one moment for the whole topic, so the first commit fixes it for all readers.
        let fixes_all = self.reading.first == FirstOffset::Latest;
        self.assign_new(&survey)?;
        self.pass_markers().await?;
        Ok(Some(self.report(as_of, survey, fixes_all)))
    }

    fn report(&mut self, as_of: Timestamp, survey: Survey, fixes_all: bool) -> Fetched {
        let (topic, progress) = (&self.reading.topic, &self.reading.progress);
        let (mut partitions, mut unread) = (Vec::new(), Vec::new());
        let available = survey.extents.into_iter().map(|e| (e.partition, Some(e)));
        let unavailable = survey.unavailable.into_iter().map(|number| (number, None));
        for (number, extent) in available.chain(unavailable) {
            let source: Arc<str> = source_name(topic, number).into();
            let (offset, caught_up) = match (self.partitions.get_mut(&number), extent) {
                (Some(partition), extent) => {
                    let caught_up = extent.and_then(|extent| {
                        partition.extent = extent;
                        partition.catch_up(as_of)
                    });
                    let behind = partition.extent.written.saturating_sub(partition.next);
                    progress.surveyed(&source, topic, caught_up, behind);
                    (partition.next, caught_up == Some(as_of))
                }
                (None, Some(extent)) if fixes_all => {
                    (extent.offsets.end, extent.offsets.end >= extent.written)
                }
                (None, None) if self.reading.share.has(&source) => {
                    progress.surveyed(&source, topic, None, 0);
                    unread.push(source);
                    continue;
                }
                (None, _) => continue,
            };
            partitions.push(Reached {
                source,
                offset,
                caught_up,
            });
        }
        Fetched::Surveyed {
            as_of,
            partitions,
            unread,
        }
    }

    fn assign_new(&mut self, survey: &Survey) -> Result<()> {
        let refused = |error| PipelineError::Unavailable(format!("Kafka: {error}"));
        let (topic, mut added) = (&self.reading.topic, TopicPartitionList::new());
        for extent in &survey.extents {
            let source = source_name(topic, extent.partition);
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
            let (id, stored) = (survey.topic_id.clone(), self.stored.get(&source).cloned());
            let (partition, from) = Partition::resume(topic, extent, next, id, stored)?;
            added
                .add_partition_offset(topic, extent.partition, Offset::Offset(from as i64))
                .map_err(refused)?;
            self.partitions.insert(extent.partition, partition);
        }
        if self.reading.first == FirstOffset::Latest && !survey.extents.is_empty() {
            self.reading.first = FirstOffset::Earliest;
        }
        if added.count() > 0 {
            self.consumer.incremental_assign(&added).map_err(refused)?;
        }
        Ok(())
    }

    /// Transaction markers take up offsets but are never delivered.
    async fn pass_markers(&mut self) -> Result<()> {
        let positions = self.consumer.position().unwrap_or_default().to_topic_map();
        for ((_, number), position) in positions {
            if let Offset::Offset(offset) = position {
                self.settle_doubt(number, offset as u64).await?;
                if let Some(partition) = self.partitions.get_mut(&number) {
                    partition.pass_to(offset as u64);
                }
            }
        }
        Ok(())
    }
}

fn detach(received: KafkaResult<BorrowedMessage<'_>>) -> KafkaResult<(OwnedMessage, Landmark)> {
    received.map(|record| (record.detach(), Landmark::of(&record)))
}

fn survey_after(
    surveyor: &Surveyor,
    pause: Duration,
) -> BoxFuture<'static, (Timestamp, Result<Survey>)> {
    let (surveyor, due) = (surveyor.clone(), tokio::time::Instant::now() + pause);
    Box::pin(async move {
        tokio::time::sleep_until(due).await;
        (Timestamp::now(), surveyor.survey_available().await)
    })
}
