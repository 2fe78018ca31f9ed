//! How `[ingest].memory` is shared out. The shares add up to less than the whole even where one
//! process runs both roles, because encoding and decoding need working room of their own.

use crate::{IngestConfig, KafkaConfig};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Budget {
    /// Request bodies that are being read or wait their turn.
    pub bodies: usize,
    /// Requests between decoding and their fsync.
    pub decoding: usize,
    /// The spool's RocksDB.
    pub spool: usize,
    /// Records that Kafka has not yet acknowledged.
    pub relay: usize,
    /// Records fetched from Kafka ahead of the compactor.
    pub fetched: usize,
    /// Decoded rows that wait for the next commit.
    pub rows: usize,
    /// The join's RocksDB.
    pub join: usize,
    /// The keys of events that the join has written.
    pub written_keys: usize,
    /// Merging small files, which upkeep does beside a compactor.
    pub merging: usize,
}

impl Budget {
    pub const SMALLEST: u64 = 32 << 20;

    pub fn new(total: u64) -> Self {
        let share = |divisor: u64| usize::try_from(total / divisor).unwrap_or(usize::MAX);
        Self {
            bodies: share(8),
            decoding: share(4),
            spool: share(16),
            relay: share(32),
            fetched: share(16),
            rows: share(16),
            join: share(8),
            written_keys: share(64),
            merging: share(8),
        }
    }

    /// The part of `fetched` for each topic that a compactor reads.
    pub fn fetched_per_topic(&self, kafka: &KafkaConfig) -> usize {
        self.fetched / kafka.topics().count()
    }
}

impl IngestConfig {
    /// The share of `memory` for [`Upkeep::with_memory`](headrace_table::Upkeep::with_memory).
    pub fn merging_memory(&self) -> u64 {
        Budget::new(self.memory.0).merging as u64
    }
}
