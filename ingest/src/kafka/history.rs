//! What the table remembers of the records that it has read, to know whether a partition still
//! holds the same ones.
//!
//! An offset alone cannot say: a topic that is recreated, or a partition that an unclean election
//! truncates, gives the same offsets to other records. A new topic has a new id. A record written
//! after a truncation has a new leader epoch, because every election raises it.
//!
//! A partition's history is a source of its own in the table, committed with the partition's
//! offset. A table without one begins it at the next read.

use std::collections::BTreeMap;
use std::sync::Arc;

use headrace_table::{Progress, Source};
use parking_lot::Mutex;
use rdkafka::Message;
use rdkafka::message::BorrowedMessage;
use serde::{Deserialize, Serialize};

use super::{is_source_of, native};
use crate::error::{PipelineError, Result};

const FORMAT: u8 = 1;
/// Followed by the name of the partition's source.
const PREFIX: &str = "history/";
/// Every commit repeats them. Older records are still known to have no later epoch than these.
const EPOCHS_KEPT: usize = 8;

/// What tells a record from another at the same offset, without its content.
#[derive(Clone, Copy, Debug)]
pub(super) struct Landmark {
    pub offset: u64,
    pub epoch: i32,
    pub timestamp: i64,
}

impl Landmark {
    pub fn of(record: &BorrowedMessage<'_>) -> Self {
        Self {
            offset: record.offset() as u64,
            epoch: native::leader_epoch(record),
            timestamp: record.timestamp().to_millis().unwrap_or(0),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct History {
    format: u8,
    /// `None` on brokers that give topics no id.
    pub topic_id: Option<String>,
    /// It covers the offsets below this. With a join, that is beyond the table's offset.
    pub end: u64,
    /// The last record's offset. Only transaction markers and aborted records lie after it.
    pub last: Option<u64>,
    /// The first offset that was read in each leader epoch, and that epoch.
    epochs: Vec<(u64, i32)>,
    /// The latest timestamp. A broker that is restored from a backup uses an epoch twice.
    newest: i64,
}

impl History {
    /// One that knows no record yet, and will learn those from `offset` on.
    pub fn starting_at(topic_id: Option<String>, offset: u64) -> Self {
        Self {
            format: FORMAT,
            topic_id,
            end: offset,
            last: None,
            epochs: Vec::new(),
            newest: 0,
        }
    }

    /// Those of the topic's partitions that have one, by the name of the partition's source.
    pub fn load(sources: &BTreeMap<String, Source>, topic: &str) -> Result<BTreeMap<String, Self>> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u8,
        }
        let mut histories = BTreeMap::new();
        for (name, stored) in sources {
            let source = name.strip_prefix(PREFIX);
            let Some(source) = source.filter(|source| is_source_of(topic, source)) else {
                continue;
            };
            let damaged = |error| PipelineError::Damaged(format!("{name} in the table: {error}"));
            let note = stored.note.as_deref().unwrap_or_default();
            let Versioned { format } = serde_json::from_str(note).map_err(damaged)?;
            PipelineError::check_format("a Kafka partition's history", format, FORMAT)?;
            histories.insert(source.into(), serde_json::from_str(note).map_err(damaged)?);
        }
        Ok(histories)
    }

    /// Adds it to a commit, which the table refuses unless it still has the `stored` one.
    pub fn record(&self, source: &str, stored: Option<&Self>, progress: &mut Progress) {
        let name = format!("{PREFIX}{source}");
        let note = serde_json::to_string(self).expect("a history is plain data");
        progress.notes.insert(name.clone(), note);
        let from = stored.map_or(0, |stored| stored.end);
        progress.offsets.insert(name, from..self.end);
    }

    /// Fills in the id, which brokers only have once they are upgraded to Kafka 2.8.
    pub(super) fn with_id(mut self, topic_id: Option<String>) -> Self {
        self.topic_id = self.topic_id.or(topic_id);
        self
    }

    /// Whether the topic that now has `topic_id` is known to be another.
    pub fn is_of_another_topic(&self, topic_id: Option<&str>) -> bool {
        matches!((self.topic_id.as_deref(), topic_id), (Some(then), Some(now)) if then != now)
    }

    /// Whether a record below [`Self::end`] may be the one that was read there.
    pub(super) fn agrees_with(&self, record: Landmark) -> bool {
        let (Some(last), Some(&(_, oldest))) = (self.last, self.epochs.first()) else {
            return true;
        };
        let mut epochs = self.epochs.iter().rev();
        match epochs.find(|&&(first, _)| first <= record.offset) {
            None => record.epoch <= oldest,
            Some(&(_, epoch)) => {
                record.offset <= last && record.epoch == epoch && record.timestamp <= self.newest
            }
        }
    }

    /// Learns a record at or after [`Self::end`].
    pub(super) fn extend(&mut self, record: Landmark) {
        if self.epochs.last().map(|&(_, epoch)| epoch) != Some(record.epoch) {
            self.epochs.push((record.offset, record.epoch));
            if self.epochs.len() > EPOCHS_KEPT {
                self.epochs.remove(0);
            }
        }
        (self.last, self.end) = (Some(record.offset), record.offset + 1);
        self.newest = self.newest.max(record.timestamp);
    }

    /// Forgets the records from `offset` on.
    pub fn truncated_to(&self, offset: u64) -> Self {
        let mut rest = self.clone();
        rest.epochs.retain(|&(first, _)| first < offset);
        let last = self.last.filter(|_| !rest.epochs.is_empty());
        (rest.last, rest.end) = (last.map(|last| last.min(offset - 1)), offset);
        rest
    }
}

/// Carries each partition's history from its reader to the compactor's next commit.
///
/// A reader may be a little ahead of the commit. That is safe, since the next reader only checks
/// the records that it reads again.
#[derive(Clone, Default)]
pub(crate) struct Histories(Arc<Mutex<BTreeMap<String, Versions>>>);

#[derive(Default)]
struct Versions {
    stored: Option<History>,
    unstored: Option<History>,
}

impl Histories {
    /// Goes back to what the table has for the topic, and returns that.
    pub(super) fn reload(
        &self,
        sources: &BTreeMap<String, Source>,
        topic: &str,
    ) -> Result<BTreeMap<String, History>> {
        let loaded = History::load(sources, topic)?;
        let mut all = self.0.lock();
        all.retain(|source, _| !is_source_of(topic, source));
        for (source, history) in &loaded {
            all.entry(source.clone()).or_default().stored = Some(history.clone());
        }
        Ok(loaded)
    }

    pub(super) fn update(&self, source: &str, history: &History) {
        let mut all = self.0.lock();
        let versions = all.entry(source.into()).or_default();
        versions.unstored = (versions.stored.as_ref() != Some(history)).then(|| history.clone());
    }

    /// Adds those that have changed to a commit.
    pub fn record(&self, progress: &mut Progress) {
        for (source, versions) in self.0.lock().iter_mut() {
            if let Some(history) = versions.unstored.take() {
                history.record(source, versions.stored.as_ref(), progress);
                versions.stored = Some(history);
            }
        }
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    pub fn record(offset: u64, epoch: i32) -> Landmark {
        Landmark {
            offset,
            epoch,
            timestamp: 100,
        }
    }

    pub fn having_read(records: impl IntoIterator<Item = Landmark>) -> History {
        let mut history = History::starting_at(Some("id".into()), 0);
        records.into_iter().for_each(|r| history.extend(r));
        history
    }

    #[test]
    fn a_record_where_a_marker_was_or_from_a_restored_broker_is_another() {
        let mut history = having_read([record(0, 3), record(1, 3)]);
        history.end = 3;
        assert!(history.agrees_with(record(1, 3)));
        assert!(!history.agrees_with(record(2, 3)));
        let later = Landmark {
            timestamp: 101,
            ..record(1, 3)
        };
        assert!(!history.agrees_with(later));
    }

    #[test]
    fn forgotten_epochs_still_bound_the_oldest_records() {
        let history = having_read((0..20).map(|n| record(n, n as i32)));
        assert_eq!(history.epochs.len(), EPOCHS_KEPT);
        assert!((0..20).all(|n| history.agrees_with(record(n, n as i32))));
        assert!((0..20).all(|n| !history.agrees_with(record(n, 20))));
    }

    #[test]
    fn a_truncated_history_learns_the_new_records() {
        let old = having_read((0..10).map(|n| record(n, i32::from(n >= 7))));
        let mut history = old.truncated_to(5);
        assert_eq!((history.last, history.end), (Some(4), 5));
        history.extend(record(5, 2));
        assert!(history.agrees_with(record(4, 0)) && history.agrees_with(record(5, 2)));
        assert_eq!(old.truncated_to(0).last, None);
    }

    #[test]
    fn only_changes_are_committed_and_each_continues_the_last() {
        let (histories, source) = (Histories::default(), "kafka/t/0");
        let commit = |history: &History| {
            let mut progress = Progress::default();
            histories.update(source, history);
            histories.record(&mut progress);
            progress
        };
        let history = having_read([record(4, 0)]);
        let mut first = commit(&history);
        assert!(commit(&history).is_empty());
        let second = commit(&having_read([record(4, 0), record(5, 0)]));
        assert_eq!(second.offsets["history/kafka/t/0"], 5..6);

        let (name, note) = first.notes.pop_first().unwrap();
        let (offset, note) = (5, Some(note));
        let sources = BTreeMap::from([(name, Source { offset, note })]);
        assert_eq!(History::load(&sources, "t").unwrap()[source], history);
        assert!(History::load(&sources, "other").unwrap().is_empty());
    }
}
