//! How far a compactor has read each of its Kafka partitions, for its stage report.

use std::collections::BTreeMap;
use std::sync::Arc;

use headrace_table::Timestamp;
use headrace_table::stages::{PartitionReport, TopicProgress};
use parking_lot::Mutex;

use crate::source::Share;

/// It outlives the compactor's sessions. Otherwise a compactor that keeps failing and starting
/// again would always seem to have just caught up.
#[derive(Clone, Default)]
pub(crate) struct Partitions(Arc<Mutex<BTreeMap<String, PartitionReport>>>);

impl Partitions {
    pub fn keep_only(&self, share: &Share) {
        self.0.lock().retain(|source, _| share.has(source));
    }

    pub fn reports(&self) -> BTreeMap<String, PartitionReport> {
        self.0.lock().clone()
    }

    pub fn count(&self) -> usize {
        self.0.lock().len()
    }

    /// `caught_up` is the time of a survey all of whose records have now been read.
    pub fn surveyed(&self, source: &str, topic: &str, caught_up: Option<Timestamp>, unread: u64) {
        let mut partitions = self.0.lock();
        let partition = (partitions.entry(source.into())).or_insert_with(|| PartitionReport {
            topic: topic.into(),
            caught_up: Timestamp::now(),
            ..PartitionReport::default()
        });
        partition.caught_up = caught_up.unwrap_or(partition.caught_up);
        partition.unread_records = unread;
    }

    /// Notes a piece of a source topic. A time of zero is not yet known.
    pub fn read_piece(&self, source: &str, time: Timestamp, has_events: bool) {
        if let Some(partition) = self.0.lock().get_mut(source) {
            let progress = partition.progress.get_or_insert(TopicProgress::default());
            progress.read_through = progress.read_through.max((time.0 > 0).then_some(time));
            progress.uncommitted = progress.uncommitted.or(has_events.then_some(time));
            progress.last_event = progress.last_event.max(has_events.then_some(time));
        }
    }

    /// Follows a commit. `oldest_held` gives the accept time of what the join keeps back.
    pub fn committed(&self, oldest_held: impl Fn(&str) -> Option<Timestamp>) {
        for (source, partition) in self.0.lock().iter_mut() {
            if let Some(progress) = &mut partition.progress {
                progress.uncommitted = progress.uncommitted.and_then(|_| oldest_held(source));
            }
        }
    }
}
