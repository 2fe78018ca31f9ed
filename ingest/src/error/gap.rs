//! The ways in which records can be lost before a compactor has read them.

use std::fmt;
use std::ops::Range;

use headrace_table::Timestamp;
use uuid::Uuid;

use super::PipelineError;

/// How a compactor found that acknowledged rows are missing.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Gap {
    #[error(
        "the entry that spool {spool} accepted at {accepted} never reached the table, though the \
         next one has come: Kafka's topic was recreated or lost records, a record was damaged, or \
         the table was restored from a backup"
    )]
    EntryMissing { spool: Uuid, accepted: Timestamp },

    #[error(
        "the join holds rows from {name}, which this process does not read: a spool was lost, \
         [kafka] was changed, or two ingest nodes share a join without Kafka"
    )]
    SourceNotRead { name: String },

    #[error(
        "offsets {} to {} of {partition} were deleted before they reached the table, most likely \
         by the topic's retention",
        offsets.start,
        offsets.end - 1
    )]
    OffsetsDeleted {
        partition: TopicPartition,
        offsets: Range<u64>,
    },

    #[error(
        "{partition} ends at offset {end}, but the table has read it up to {read}: the topic was \
         recreated or truncated, and what it held beyond that point is gone"
    )]
    PartitionShorter {
        partition: TopicPartition,
        end: u64,
        read: u64,
    },

    #[error(
        "{partition} was truncated {cut} after the table had read it up to {read}, most likely by \
         an unclean leader election; it now holds other records there, and any that had not been \
         read are gone"
    )]
    PartitionTruncated {
        partition: TopicPartition,
        cut: Cut,
        read: u64,
    },

    #[error(
        "topic {topic:?} was recreated: its id is {id}, but the table has read {old_id}, and any \
         records of that one that had not been read are gone"
    )]
    TopicRecreated {
        topic: String,
        id: String,
        old_id: String,
    },
}

#[derive(Clone, Debug)]
pub(crate) struct TopicPartition {
    pub topic: String,
    pub number: i32,
}

impl fmt::Display for TopicPartition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "partition {} of topic {:?}", self.number, self.topic)
    }
}

/// The offset at which a partition was truncated, as far as it is known.
#[derive(Debug)]
pub(crate) enum Cut {
    At(u64),
    AtOrBefore(u64),
}

impl fmt::Display for Cut {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::At(offset) => write!(f, "to offset {offset}"),
            Self::AtOrBefore(offset) => write!(f, "at or before offset {offset}"),
        }
    }
}

impl From<Gap> for PipelineError {
    fn from(gap: Gap) -> Self {
        Self::Gap(gap.to_string())
    }
}
