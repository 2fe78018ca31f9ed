//! Stand-ins for ingest nodes and Kafka that do the worst that the real ones may: stall, crash
//! between parts, resend what was delivered, and deliver from a dead process.

use std::collections::VecDeque;
use std::num::NonZero;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt;
use futures::stream::BoxStream;
use headrace_table::{Keys, Table, Timestamp};
use parking_lot::Mutex;
use tokio::sync::Notify;
use uuid::Uuid;

use super::faults::Dice;
use crate::entry::{Body, NodeRunId, SealedEntry, SpoolId, Stamper};
use crate::error::{PipelineError, Result};
use crate::join::AnnouncedRun;
use crate::source::{Delivery, Offsets, Read, Share, Source};

pub const PARTITIONS: usize = 2;
/// Small enough that most entries have several parts.
const PART_BYTES: usize = 150;

#[derive(Default)]
struct Partition {
    records: Vec<Bytes>,
    /// Released records are deleted at once, so releasing one too early loses it.
    released: u64,
}

#[derive(Clone)]
pub struct Topic {
    partitions: Arc<Mutex<[Partition; PARTITIONS]>>,
    /// Not a `watch` channel, which wakes its readers in random order.
    appended: Arc<Notify>,
    /// Lasts when the faults stop. At its worst, rebuilding a join takes several commits' time.
    pub latency: Duration,
    dice: Arc<Dice>,
}

impl Topic {
    pub fn new(dice: &Arc<Dice>) -> Self {
        Self {
            partitions: Arc::default(),
            appended: Arc::default(),
            latency: Duration::from_millis(dice.roll(0..3) * 100),
            dice: Arc::clone(dice),
        }
    }

    fn append(&self, partition: usize, record: &SealedEntry) {
        self.partitions.lock()[partition]
            .records
            .push(record.encode().into());
        self.appended.notify_waiters();
    }

    async fn fetch(&self, partition: usize, from: u64) -> Result<Vec<Delivery>> {
        while self.partitions.lock()[partition].records.len() as u64 <= from {
            self.appended.notified().await;
        }
        self.dice.delay().await;
        tokio::time::sleep(self.latency).await;
        let held = &self.partitions.lock()[partition];
        if from < held.released || self.dice.fault(200) {
            return Err(PipelineError::Unavailable("the fetch failed".into()));
        }
        let records = (from..).zip(&held.records[from as usize..]);
        let deliveries = records.map(|(offset, bytes)| Delivery {
            source: partition.to_string().into(),
            offset,
            bytes: bytes.clone(),
        });
        Ok(deliveries.take(self.dice.roll(1..20) as usize).collect())
    }
}

impl Source for Topic {
    fn read(&self, offsets: &Offsets, share: &Share) -> BoxStream<'static, Result<Read>> {
        let partitions = (0..PARTITIONS).filter(|partition| share.has(&partition.to_string()));
        let partitions = partitions.map(|partition| {
            let from = offsets.get(&partition.to_string()).copied().unwrap_or(0);
            futures::stream::try_unfold((self.clone(), from), move |(topic, from)| async move {
                let records = topic.fetch(partition, from).await?;
                let next = from + records.len() as u64;
                Ok(Some((Read::Entries(records), (topic, next))))
            })
            .boxed()
        });
        let records = futures::stream::select_all(partitions);
        records.chain(futures::stream::pending()).boxed()
    }

    fn covers(&self, source: &str) -> bool {
        source.parse::<usize>().is_ok()
    }

    fn release(&self, source: &str, offset: u64) {
        let partition = &mut self.partitions.lock()[source.parse::<usize>().unwrap()];
        partition.released = partition.released.max(offset);
    }
}

pub struct Node {
    index: usize,
    /// Reached without faults.
    table: Table,
    keys: Arc<Keys>,
    shards: Option<NonZero<u8>>,
    spool: Mutex<(Stamper, NodeRunId, VecDeque<SealedEntry>)>,
    appended: Notify,
}

impl Node {
    pub fn new(index: usize, table: &Table, keys: &Arc<Keys>, shards: Option<NonZero<u8>>) -> Self {
        let stamper = Stamper::new(table.id(), SpoolId(Uuid::from_u128(index as u128)));
        Self {
            index,
            table: table.clone(),
            keys: Arc::clone(keys),
            shards,
            spool: Mutex::new((stamper, NodeRunId(1_000 * index as u64), VecDeque::new())),
            appended: Notify::new(),
        }
    }

    pub async fn begin_run(&self) {
        let (spool, id) = {
            let (stamper, run, _) = &mut *self.spool.lock();
            run.0 += 1;
            (stamper.spool, *run)
        };
        if self.shards.is_some() {
            let since = self.append_watermark();
            let run = AnnouncedRun { spool, id, since };
            run.announce(&self.table).await.unwrap();
        }
    }

    pub fn append_watermark(&self) -> Timestamp {
        self.append(&vec![
            Body::default();
            self.shards.map_or(1, NonZero::get).into()
        ])
    }

    pub fn append(&self, bodies: &[Body]) -> Timestamp {
        let (stamper, run, entries) = &mut *self.spool.lock();
        let time = stamper.tick(self.table.now());
        for (shard, body) in (0..).zip(bodies) {
            let header = stamper.stamp(*run, shard, body.kind());
            entries.push_back(SealedEntry::seal(header, body, &self.keys));
        }
        self.appended.notify_one();
        time
    }

    pub async fn relay(&self, topic: &Topic) {
        loop {
            self.relay_until_crash(topic).await;
            topic.dice.pause(0..600).await;
            self.begin_run().await;
        }
    }

    async fn relay_until_crash(&self, topic: &Topic) {
        let (dice, mut delivered) = (&topic.dice, 0);
        loop {
            let Some(entry) = self.spool.lock().2.get(delivered).cloned() else {
                self.appended.notified().await;
                continue;
            };
            let lane = self
                .shards
                .map_or(self.index, |_| entry.header.shard.into());
            let partition = lane % PARTITIONS;
            dice.delay().await;
            for part in Vec::from_iter(entry.split(PART_BYTES)) {
                if dice.crash("before a part is delivered", 60) {
                    let topic = topic.clone();
                    tokio::spawn(async move {
                        topic.dice.pause(0..1_000).await;
                        topic.append(partition, &part);
                    });
                    return;
                }
                topic.append(partition, &part);
                tokio::task::yield_now().await;
            }
            delivered += 1;
            if dice.crash("before the spool is trimmed", 30) {
                return;
            }
            if dice.roll(0..4) == 0 {
                self.spool.lock().2.drain(..std::mem::take(&mut delivered));
            }
        }
    }
}
