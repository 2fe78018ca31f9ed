//! How far a reader has got in one partition, and whether that is still the partition that the
//! table has read. Pure: it is given records and surveys.
//!
//! A reader begins at the last record that the table knows, even if that lies before its offset.
//! If that record is the same, so are all before it.

use std::sync::Arc;

use headrace_table::Timestamp;

use super::Extent;
use super::history::{History, Landmark};
use crate::error::{Cut, Gap, TopicPartition};

/// A partition with no history gets one from the record before its offset, or from the one before
/// that if a transaction marker lies between.
const LOOK_BACK: u64 = 2;

pub(super) struct Partition {
    pub source: Arc<str>,
    /// Names it in errors.
    place: TopicPartition,
    pub next: u64,
    pub history: History,
    /// As of the last survey that reached it.
    pub extent: Extent,
    /// The offset of the last known record, until that has been read again.
    unconfirmed: Option<u64>,
    /// The time and end of the oldest survey that reading has yet to reach.
    goal: Option<(Timestamp, u64)>,
}

impl Partition {
    /// Also returns the offset from which to fetch, so that the records from `next` on are new.
    pub fn resume(
        topic: &str,
        extent: &Extent,
        next: u64,
        topic_id: Option<String>,
        stored: Option<History>,
    ) -> Result<(Self, u64), Gap> {
        let start = extent.offsets.start;
        // One that ends before the offset was passed over: by retention, or by an older Headrace.
        let history = match stored.filter(|h| h.last.is_some() && h.end >= next) {
            Some(stored) => stored.with_id(topic_id),
            None => History::starting_at(topic_id, next.saturating_sub(LOOK_BACK).max(start)),
        };
        let from = history.last.unwrap_or(history.end).min(next).max(start);
        let partition = Self {
            source: super::source_name(topic, extent.partition).into(),
            place: TopicPartition {
                topic: topic.into(),
                number: extent.partition,
            },
            next,
            unconfirmed: history.last.filter(|&last| last >= start),
            history,
            extent: extent.clone(),
            goal: None,
        };
        partition.check_held_by(extent)?;
        Ok((partition, from))
    }

    /// Whether reading has reached `offset` without meeting the last known record. Compaction may
    /// have removed that, or a truncation; only a search can tell.
    pub fn take_doubt(&mut self, offset: u64) -> bool {
        self.unconfirmed.take_if(|last| offset > *last).is_some()
    }

    /// Returns whether the record is new to this reader.
    pub fn take(&mut self, record: Landmark) -> Result<bool, Gap> {
        if record.offset >= self.history.end {
            self.history.extend(record);
        } else if !self.history.agrees_with(record) {
            return Err(self.truncated(Cut::AtOrBefore(record.offset)));
        }
        self.unconfirmed.take_if(|last| *last == record.offset);
        let is_new = record.offset >= self.next;
        self.next = self.next.max(record.offset + 1);
        Ok(is_new)
    }

    /// Moves past offsets that hold no committed record.
    pub fn pass_to(&mut self, offset: u64) {
        self.next = self.next.max(offset);
        self.history.end = self.history.end.max(offset);
    }

    /// The time of the latest survey that reading has now reached, if it has reached a new one.
    pub fn catch_up(&mut self, as_of: Timestamp) -> Option<Timestamp> {
        let end = self.extent.written;
        let met = self.goal.take_if(|(_, end)| self.next >= *end);
        if self.next >= end {
            return Some(as_of);
        }
        self.goal.get_or_insert((as_of, end));
        met.map(|(time, _)| time)
    }

    /// `extent` must be newer than the last record that was taken.
    pub fn check_held_by(&self, extent: &Extent) -> Result<(), Gap> {
        let (start, end) = (extent.offsets.start, extent.offsets.end);
        let (partition, read) = (self.place.clone(), self.read_through());
        if self.next < start {
            let offsets = self.next..start;
            return Err(Gap::OffsetsDeleted { partition, offsets });
        }
        if read > end {
            return Err(Gap::PartitionShorter {
                partition,
                end,
                read,
            });
        }
        Ok(())
    }

    pub fn truncated(&self, cut: Cut) -> Gap {
        Gap::PartitionTruncated {
            partition: self.place.clone(),
            cut,
            read: self.read_through(),
        }
    }

    fn read_through(&self) -> u64 {
        self.next.max(self.history.end)
    }
}
