//! The stored reports. They are in the clear, so they hold no value and no producer's id.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Details, Fault, SILENCE, Timeline};
use crate::{ClaimKey, Table, Timestamp};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Ingest,
    Compactor,
    Deriver,
    /// The follower of one.
    Lake,
}

impl Role {
    pub fn name(self) -> &'static str {
        match self {
            Self::Ingest => "ingest",
            Self::Compactor => "compactor",
            Self::Deriver => "deriver",
            Self::Lake => "lake",
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Report<D> {
    /// An ingest node goes by its spool's id, so a restart replaces its report.
    pub id: String,
    pub time: Timestamp,
    /// Whether the process has stopped in good order.
    pub left: bool,
    /// The id of the master key that it seals with.
    pub key: String,
    /// Accepted by a node, or read by a compactor.
    pub events_per_second: f64,
    pub outcomes_per_second: f64,
    pub rejected_per_second: f64,
    pub rejects: Vec<RejectReason>,
    #[serde(default)]
    pub faults: Vec<Fault>,
    pub details: D,
}

impl<D> Report<D> {
    pub fn is_live(&self, now: Timestamp) -> bool {
        !self.left && now.since(self.time) < SILENCE
    }

    pub(super) fn is_silent(&self, now: Timestamp) -> bool {
        !self.left && !self.is_live(now)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RejectReason {
    /// `None` if the fault lies in the row as a whole.
    pub column: Option<String>,
    /// A fixed phrase, such as "does not fit int64".
    pub kind: String,
    /// Since this reason first came up in a process that is still running.
    pub rows: u64,
    pub last: Timestamp,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct IngestReport {
    /// Whether the spool goes to Kafka.
    pub relays: bool,
    pub spool_bytes: u64,
    /// The accept time of the spool's oldest entry, which may be only a watermark.
    pub spool_front: Option<Timestamp>,
    /// The join's, if there is one.
    pub window: Option<Duration>,
    /// The events that the table lacked, for each opening of the spool.
    pub timelines: Vec<Timeline>,
    pub key_uses: Vec<KeyUse>,
}

impl Details for IngestReport {
    const ROLE: Role = Role::Ingest;
}

/// Entries that one master key sealed. It is needed until the table has claimed them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KeyUse {
    pub key: String,
    /// The accept time of the last.
    pub until: Timestamp,
    /// The claim of the last entry in each lane.
    pub last_entries: Vec<(ClaimKey, u64)>,
}

impl KeyUse {
    pub fn is_over(&self, table: &Table, written_off: Option<Timestamp>) -> bool {
        let is_claimed = |&(lane, number): &(ClaimKey, u64)| table.is_claimed(lane, number);
        Some(self.until) <= written_off || self.last_entries.iter().all(is_claimed)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CompactorReport {
    /// The topics in its config, whichever of their partitions it reads.
    pub topics: Vec<String>,
    /// The partitions that it reads, by their names as sources.
    pub partitions: BTreeMap<String, PartitionReport>,
    pub join: Option<JoinReport>,
}

impl Details for CompactorReport {
    const ROLE: Role = Role::Compactor;
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PartitionReport {
    pub topic: String,
    /// All that the partition held at this time has been read.
    pub caught_up: Timestamp,
    pub unread_records: u64,
    /// Only for a source topic, whose records are in no ingest node's report.
    pub progress: Option<TopicProgress>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct TopicProgress {
    /// No unread record will get an earlier accept time. `None` until that is known.
    pub read_through: Option<Timestamp>,
    /// The accept time of the oldest event that is read and not yet in the table.
    pub uncommitted: Option<Timestamp>,
    /// The accept time of the newest event that is read.
    #[serde(default)]
    pub last_event: Option<Timestamp>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct JoinReport {
    pub window: Duration,
    pub waiting_events: u64,
    /// Events written.
    pub events_per_second: f64,
    /// Events written lately, and those of them that had an outcome.
    pub recent_events: u64,
    pub recent_matched: u64,
    pub labels: Vec<LabelReport>,
    /// Events and outcomes that entered the join lately.
    #[serde(default)]
    pub recent_rows: u64,
    /// How many of them had each of the most common keys, highest first.
    #[serde(default)]
    pub hottest_key_rows: Vec<u64>,
    /// How long events whose accept times are in the future have waited past their window.
    #[serde(default)]
    pub overdue: Duration,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LabelReport {
    pub outcome: String,
    /// Of the recent events, those whose value is not the default.
    pub recent_labelled: u64,
    /// Whether events keep coming while values for this column have stopped.
    pub silent: bool,
}
