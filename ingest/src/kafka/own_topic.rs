//! Headrace's own topic, to which the relays write entries, as a compactor's source.

use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use headrace_table::{Progress, Table};
use rdkafka::Message;

use super::{Fetched, FirstOffset, Histories, Reading, TopicReader, is_source_of};
use crate::KafkaConfig;
use crate::error::Result;
use crate::metrics::Partitions;
use crate::source::{Delivery, Offsets, Read, Share, Source};

pub(crate) struct OwnTopic {
    config: KafkaConfig,
    table: Table,
    memory: usize,
    partitions: Partitions,
    histories: Histories,
}

impl OwnTopic {
    pub fn new(
        table: &Table,
        config: &KafkaConfig,
        memory: usize,
        partitions: &Partitions,
    ) -> Self {
        Self {
            config: config.clone(),
            table: table.clone(),
            memory,
            partitions: partitions.clone(),
            histories: Histories::default(),
        }
    }
}

/// It releases nothing, since Kafka's own retention deletes records.
impl Source for OwnTopic {
    fn read(&self, offsets: &Offsets, share: &Share) -> BoxStream<'static, Result<Read>> {
        let reading = Reading {
            topic: self.config.topic.clone(),
            share: share.clone(),
            committed: offsets.clone(),
            first: FirstOffset::Zero,
            progress: self.partitions.clone(),
            table: self.table.clone(),
            histories: self.histories.clone(),
            is_known_by_offset: false,
        };
        let reader = TopicReader::read(&self.config, reading, self.memory);
        reader.map_ok(entries).boxed()
    }

    fn covers(&self, source: &str) -> bool {
        is_source_of(&self.config.topic, source)
    }

    fn add_to_commit(&self, progress: &mut Progress) {
        self.histories.record(progress);
    }
}

fn entries(fetched: Fetched) -> Read {
    let Fetched::Records(records) = fetched else {
        return Read::Entries(Vec::new());
    };
    let deliveries = records.into_iter().map(|(source, record)| Delivery {
        source,
        offset: record.offset() as u64,
        bytes: Bytes::copy_from_slice(record.payload().unwrap_or_default()),
    });
    Read::Entries(deliveries.collect())
}
