//! Source topics: the Kafka topics that users' own programs write, in JSON or Avro.
//!
//! A record is identified by its offset, and becomes one row or one reject, or is skipped as a
//! tombstone. Its accept time is its Kafka timestamp, so a backlog joins as it would have live.
//! Rejects are stored before their offsets can be committed.

mod salts;

use std::collections::btree_map::{BTreeMap, Entry};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::BoxStream;
use headrace_table::{Keys, Progress, Table, Timestamp};
use rdkafka::Message;
use rdkafka::message::OwnedMessage;

use self::salts::ClaimKeys;
pub(crate) use self::salts::Salts;
use crate::avro::SchemaRegistry;
use crate::blocking::blocking;
use crate::config::{SourceConfig, SourceRows, SourceStart};
use crate::decode::{self, Decoded, Rejected};
use crate::entry::{Kind, Rows};
use crate::error::{PipelineError, Result};
use crate::faults::RejectSource;
use crate::files::RejectStore;
use crate::kafka::{Fetched, FirstOffset, Histories, Reached, Reading, TopicReader, is_source_of};
use crate::metrics::CompactorMetrics;
use crate::shape::Shapes;
use crate::source::{DecodedRead, Offsets, Piece, Read, Share, Source};
use crate::{JoinConfig, KafkaConfig};

/// Accept times are rounded up to this many microseconds, so that neighbours share a batch.
const TIME_STEP: i64 = 100_000;
/// A timestamp further ahead of the clock than this comes from a wrong clock.
const MAX_TIMESTAMP_LEAD: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(crate) struct SourceTopics {
    kafka: KafkaConfig,
    table: Table,
    keys: Arc<Keys>,
    shapes: Arc<Shapes>,
    memory: usize,
    metrics: CompactorMetrics,
    histories: Histories,
}

impl SourceTopics {
    /// `memory` is for each topic.
    pub fn new(
        table: &Table,
        keys: &Arc<Keys>,
        kafka: &KafkaConfig,
        join: Option<&JoinConfig>,
        memory: usize,
        metrics: &CompactorMetrics,
    ) -> Result<Self> {
        let shapes = Shapes::new(table, join)?;
        for source in &kafka.sources {
            shapes.current()?.of(source.holds.into())?;
            metrics.topic_rows(&source.topic);
        }
        Ok(Self {
            kafka: kafka.clone(),
            table: table.clone(),
            keys: Arc::clone(keys),
            shapes: Arc::new(shapes),
            memory,
            metrics: metrics.clone(),
            histories: Histories::default(),
        })
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        self.kafka.sources.iter().map(|source| &*source.topic)
    }
}

impl Source for SourceTopics {
    fn read(&self, offsets: &Offsets, share: &Share) -> BoxStream<'static, Result<Read>> {
        let streams = self.kafka.sources.iter().map(|source| {
            let topic = Topic::new(self, source, offsets, share);
            futures::stream::try_unfold(topic, |mut topic| async move {
                Ok(topic.next().await?.map(|read| (Read::Decoded(read), topic)))
            })
            .boxed()
        });
        futures::stream::select_all(streams).boxed()
    }

    fn covers(&self, source: &str) -> bool {
        self.names().any(|topic| is_source_of(topic, source))
    }

    fn watermark_names(&self) -> Vec<String> {
        self.names().map(String::from).collect()
    }

    fn add_to_commit(&self, progress: &mut Progress) {
        self.histories.record(progress);
    }
}

impl From<SourceRows> for Kind {
    fn from(rows: SourceRows) -> Self {
        match rows {
            SourceRows::Events => Self::Events,
            SourceRows::Outcomes => Self::Outcomes,
        }
    }
}

struct Partition {
    claim_keys: ClaimKeys,
    next: u64,
    /// The accept time of the last piece. It never goes back.
    time: Timestamp,
}

struct Topic {
    shared: SourceTopics,
    name: Arc<str>,
    kind: Kind,
    fetched: BoxStream<'static, Result<Fetched>>,
    /// The rest of a read that could take too much memory to decode at once.
    undecoded: Vec<(Arc<str>, OwnedMessage)>,
    /// `None` for JSON.
    registry: Option<SchemaRegistry>,
    rejects: RejectStore,
    partitions: BTreeMap<Arc<str>, Partition>,
    /// Whether some partition has had no leader since reading began.
    has_unread: bool,
    warned_of_unknown: bool,
}

impl Topic {
    fn new(shared: &SourceTopics, source: &SourceConfig, offsets: &Offsets, share: &Share) -> Self {
        let first = match source.start {
            SourceStart::Earliest => FirstOffset::Earliest,
            SourceStart::Latest => FirstOffset::Latest,
        };
        let reading = Reading {
            topic: source.topic.clone(),
            share: share.clone(),
            committed: offsets.clone(),
            first,
            progress: shared.metrics.partitions.clone(),
            table: shared.table.clone(),
            histories: shared.histories.clone(),
            is_known_by_offset: true,
        };
        let rejects = RejectStore::new(shared.table.clone(), Arc::clone(&shared.keys));
        Self {
            shared: shared.clone(),
            name: source.topic.as_str().into(),
            kind: source.holds.into(),
            fetched: TopicReader::read(&shared.kafka, reading, shared.memory),
            registry: SchemaRegistry::of(source, &shared.metrics.faults),
            rejects: rejects.counted_in(&shared.metrics.rejects),
            undecoded: Vec::new(),
            partitions: BTreeMap::new(),
            has_unread: false,
            warned_of_unknown: false,
        }
    }

    async fn next(&mut self) -> Result<Option<DecodedRead>> {
        let fetched = match std::mem::take(&mut self.undecoded) {
            records if records.is_empty() => self.fetched.next().await.transpose()?,
            records => Some(Fetched::Records(records)),
        };
        let pieces = match fetched {
            None => return Ok(None),
            Some(Fetched::Records(records)) => self.decode(records).await?,
            Some(Fetched::Surveyed {
                as_of,
                partitions,
                unread,
            }) => {
                self.has_unread = !unread.is_empty();
                for source in unread {
                    (self.shared.metrics.partitions).read_piece(&source, Timestamp(0), false);
                }
                let passed = |reached| self.pass_to(reached, as_of);
                partitions.into_iter().map(passed).collect::<Result<_>>()?
            }
        };
        let times = self.partitions.values().map(|partition| partition.time.0);
        let earliest = times.min().filter(|_| !self.has_unread);
        Ok(Some(DecodedRead {
            watermark_name: Arc::clone(&self.name),
            kind: self.kind,
            pieces,
            watermark: Timestamp(earliest.unwrap_or(0) - 1),
        }))
    }

    /// A quiet partition still moves on: past transaction markers, and in time.
    fn pass_to(&mut self, reached: Reached, as_of: Timestamp) -> Result<Piece> {
        let SourceTopics { table, keys, .. } = &self.shared;
        let partition = match self.partitions.entry(Arc::clone(&reached.source)) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(Partition {
                claim_keys: Salts::load(&table.sources(), &reached.source)?.claim_keys(keys),
                next: reached.offset,
                time: Timestamp(0),
            }),
        };
        let time = if reached.caught_up {
            as_of
        } else {
            partition.time
        };
        Ok(partition.advance(reached.source, reached.offset, time))
    }

    async fn decode(&mut self, mut records: Vec<(Arc<str>, OwnedMessage)>) -> Result<Vec<Piece>> {
        let (shape, memory) = (self.shared.shapes.current()?, self.shared.memory);
        let lengths = records
            .iter()
            .map(|(_, r)| r.payload().map_or(0, <[u8]>::len));
        let at_once = decode::rows_at_once(shape.of(self.kind)?, lengths, memory);
        self.undecoded = records.split_off(at_once);
        if let Some(registry) = &mut self.registry {
            let now = self.shared.table.now();
            let values = records.iter().filter_map(|(_, record)| {
                Some((record.payload()?, now.since(stamped(record).unwrap_or(now))))
            });
            registry.learn(&Vec::from_iter(values)).await;
        }
        records.sort_by_key(|(_, record)| record.partition());
        let now = self.shared.table.now();
        let time_of = |record: &OwnedMessage| accept_time(record, now);
        let ahead = records.iter().filter(|(_, r)| time_of(r).is_none()).count();
        if ahead > 0 && self.shared.metrics.future_records.inc_by(ahead as u64) == 0 {
            tracing::warn!(
                "topic {:?} has records stamped in the future; check its producers' clocks, or \
                 set message.timestamp.type=LogAppendTime",
                self.name
            );
        }

        let (mut pieces, mut rest) = (Vec::new(), records.as_slice());
        while let Some((source, first)) = rest.first() {
            let partition = &self.partitions[source];
            // A record from the future takes its neighbours' time. Taking the clock's would drag
            // the rest of a backlog along, away from its outcomes.
            let mut own = rest.iter().take_while(|(s, _)| s == source);
            let time = (time_of(first).or((partition.time.0 > 0).then_some(partition.time)))
                .or_else(|| own.find_map(|(_, record)| time_of(record)));
            let time = time.unwrap_or(now).max(partition.time);
            let key_of = |record: &OwnedMessage| partition.claim_keys.of(record.offset() as u64);
            let belongs = |(s, r): &&(Arc<str>, _)| {
                s == source && time_of(r) <= Some(time) && key_of(r) == key_of(first)
            };
            let neighbours;
            (neighbours, rest) = rest.split_at(rest.iter().take_while(belongs).count());
            pieces.push(self.decode_piece(neighbours, time).await?);
        }
        Ok(pieces)
    }

    async fn decode_piece(
        &mut self,
        records: &[(Arc<str>, OwnedMessage)],
        time: Timestamp,
    ) -> Result<Piece> {
        let (mut schema_version, mut decoded) = blocking(|| self.decode_rows(records))?;
        // The topic's writers may know of a schema change before this process does.
        let is_clean = decoded.rejected.is_empty() && decoded.unknown_fields.is_empty();
        if !is_clean && self.shared.table.refresh().await?.schema_version != schema_version {
            (schema_version, decoded) = blocking(|| self.decode_rows(records))?;
        }
        self.count(records, &decoded);

        let (source, last) = records.last().expect("a piece has a record");
        let partition = self.partitions.get_mut(source).expect("surveyed first");
        let mut piece = partition.advance(Arc::clone(source), last.offset() as u64 + 1, time);
        piece.rejected_offsets = decoded.rejected.iter().map(|reject| reject.row).collect();
        self.keep_rejects(&piece, decoded.rejected).await?;
        piece.row_offsets = decoded.numbers.into_iter().flatten().collect();
        piece.rows = Some(Rows {
            kind: self.kind,
            schema_version,
            producer: format!("kafka/{}", self.name),
            batch: decoded.batch,
            places: Vec::new(),
        });
        Ok(piece)
    }

    /// Stores rejects as rows of a file that is the partition, so that a replay adds each once even
    /// if a crash has had it stored twice.
    async fn keep_rejects(&mut self, piece: &Piece, mut rejected: Vec<Rejected>) -> Result<()> {
        const OFFSETS: Range<u64> = 0..u64::MAX;
        let SourceTopics { table, metrics, .. } = &self.shared;
        rejected.retain(|rejected| !table.is_claimed(piece.claim_key, rejected.row));
        metrics.rejected_records.inc_by(rejected.len() as u64);
        let (stream, file) = (self.kind.into(), blake3::hash(&piece.claim_key.0).into());
        (self
            .rejects
            .keep_file_rows(stream, file, &piece.source, &[OFFSETS], rejected))
        .await?;
        Ok(())
    }

    /// Rows and rejects are numbered by their offsets.
    fn decode_rows(&self, records: &[(Arc<str>, OwnedMessage)]) -> Result<(u32, Decoded)> {
        let (mut objects, mut unreadable) = (Vec::new(), Vec::new());
        for (_, record) in records {
            let (Some(value), offset) = (record.payload(), record.offset() as u64) else {
                continue;
            };
            let json = match &self.registry {
                _ if value.is_empty() => Err("the record is empty".into()),
                Some(registry) => registry.to_json(value).map(std::borrow::Cow::Owned),
                None => Ok(without_framing(value).into()),
            };
            match json {
                Ok(json) => objects.push((offset, json)),
                Err(reason) => unreadable.push(Rejected {
                    row: offset,
                    line: offset,
                    column: None,
                    reason,
                    raw: value[..value.len().min(decode::MAX_ROW_BYTES)].to_vec(),
                }),
            }
        }
        let (shape, options) = (self.shared.shapes.current()?, decode::Options::default());
        let objects = objects
            .iter()
            .map(|(offset, json)| (*offset, *offset, &**json));
        let decoded = decode::Form::json(&options).reread_as(
            decode::Layout::Sparse,
            objects,
            shape.of(self.kind)?,
            &options,
        );
        let mut decoded = decoded.map_err(PipelineError::from)?;
        decoded.rejected.append(&mut unreadable);
        Ok((shape.schema.version, decoded))
    }

    fn count(&mut self, records: &[(Arc<str>, OwnedMessage)], decoded: &Decoded) {
        let metrics = &self.shared.metrics;
        (metrics.topic_rows(&self.name)).inc_by(decoded.batch.num_rows() as u64);
        let (rejected, accepted) = (decoded.rejected.len(), decoded.batch.num_rows());
        let source = RejectSource::Topic(self.name.to_string());
        (metrics.faults.rejections).count(source, rejected as u64, accepted as u64);
        let tombstones = records.iter().filter(|(_, r)| r.payload().is_none());
        metrics.tombstones.inc_by(tombstones.count() as u64);
        (metrics.unknown_fields).inc_by(decoded.unknown_fields.values().sum());
        if let Some(name) = decoded.unknown_fields.keys().next()
            && !std::mem::replace(&mut self.warned_of_unknown, true)
        {
            let topic = &self.name;
            tracing::warn!("topic {topic:?} has fields that the table lacks, such as {name:?}");
        }
    }
}

impl Partition {
    /// The piece that reaches `offset`, with no rows yet.
    fn advance(&mut self, source: Arc<str>, offset: u64, time: Timestamp) -> Piece {
        self.time = self.time.max(time);
        Piece {
            source,
            claim_key: self.claim_keys.of(offset.saturating_sub(1)),
            offsets: std::mem::replace(&mut self.next, offset)..offset,
            time: self.time,
            rows: None,
            row_offsets: Vec::new(),
            rejected_offsets: Vec::new(),
        }
    }
}

fn stamped(record: &OwnedMessage) -> Option<Timestamp> {
    let millis = record.timestamp().to_millis().filter(|&millis| millis > 0);
    millis.map(|millis| Timestamp(millis.saturating_mul(1_000)))
}

/// `None` for a record from the future.
fn accept_time(record: &OwnedMessage, now: Timestamp) -> Option<Timestamp> {
    let stamped = stamped(record).unwrap_or(now);
    let rounded = (stamped.min(now).0 + TIME_STEP - 1) / TIME_STEP * TIME_STEP;
    (stamped <= now.saturating_add(MAX_TIMESTAMP_LEAD)).then_some(Timestamp(rounded))
}

/// Confluent's JSON Schema serializer puts a zero and a schema id ahead of the text.
fn without_framing(value: &[u8]) -> &[u8] {
    match value {
        [0, _, _, _, _, json @ ..] if !json.is_empty() => json,
        json => json,
    }
}
