//! Finds where a partition stops holding the records that the table has read from it.

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::{Offset, TopicPartitionList};

use super::history::{History, Landmark};
use super::options::READS_COMMITTED;
use super::{Background, Extent, REQUEST_TIMEOUT, Reporter, connect, on_own_thread};
use crate::KafkaConfig;
use crate::error::{PipelineError, Result};

/// Fetches single records.
#[derive(Clone)]
pub(crate) struct Prober {
    consumer: Arc<Background<BaseConsumer<Reporter>>>,
    topic: String,
}

impl Prober {
    pub fn new(config: &KafkaConfig, topic: &str) -> Result<Self> {
        let defaults = [
            // librdkafka wants a group, though this consumer never joins it.
            ("group.id", "headrace"),
            ("fetch.message.max.bytes", "65536"),
            ("fetch.wait.max.ms", "10"),
            ("fetch.queue.backoff.ms", "10"),
            ("fetch.error.backoff.ms", "100"),
            ("queued.min.messages", "1"),
        ];
        let required = [&READS_COMMITTED[..], &[("enable.partition.eof", "true")]].concat();
        Ok(Self {
            consumer: Arc::new(Background::new(connect(config, &defaults, &required)?)),
            topic: topic.into(),
        })
    }

    /// The offset to which the partition was truncated, or `None` if it agrees with `history`.
    pub async fn truncation(&self, extent: &Extent, history: &History) -> Result<Option<u64>> {
        let (prober, partition) = (self.clone(), extent.partition);
        let (held, history) = (extent.offsets.clone(), history.clone());
        let first_from = move |offset| prober.first_from(partition, offset);
        let found = on_own_thread(move || search(&history, held, first_from)).await;
        found.map_err(|error| {
            PipelineError::Unavailable(format!(
                "cannot check partition {partition} of topic {:?} for truncation: {error}",
                self.topic
            ))
        })
    }

    /// The first committed record at or after `offset`, if there is one.
    fn first_from(&self, partition: i32, offset: u64) -> KafkaResult<Option<Landmark>> {
        let mut place = TopicPartitionList::new();
        place.add_partition_offset(&self.topic, partition, Offset::Offset(offset as i64))?;
        self.consumer.assign(&place)?;
        let deadline = Instant::now() + 2 * REQUEST_TIMEOUT;
        let mut trouble = KafkaError::MessageConsumption(RDKafkaErrorCode::OperationTimedOut);
        while let Some(patience) = deadline.checked_duration_since(Instant::now()) {
            match self.consumer.poll(patience) {
                Some(Ok(record)) => return Ok(Some(Landmark::of(&record))),
                Some(Err(KafkaError::PartitionEOF(_))) => return Ok(None),
                Some(Err(error)) => trouble = error,
                None => {}
            }
        }
        Err(trouble)
    }
}

/// A binary search, since all records before a truncation agree and none after it does.
fn search(
    history: &History,
    held: Range<u64>,
    first_from: impl Fn(u64) -> KafkaResult<Option<Landmark>>,
) -> KafkaResult<Option<u64>> {
    let mut is_truncated = held.end < history.end;
    let mut unknown = held.start..held.end.min(history.end);
    // As a rule nothing has happened, and the last record shows that at once.
    let mut guess = history.last.filter(|last| unknown.contains(last));
    while !unknown.is_empty() {
        let offset = guess.take().unwrap_or(unknown.start.midpoint(unknown.end));
        match first_from(offset)?.filter(|record| record.offset < unknown.end) {
            Some(record) if history.agrees_with(record) => unknown.start = record.offset + 1,
            Some(_) => (unknown.end, is_truncated) = (offset, true),
            None => unknown.end = offset,
        }
    }
    Ok(is_truncated.then_some(unknown.start))
}

#[cfg(test)]
mod tests {
    use super::super::history::tests::{having_read, record};
    use super::*;

    /// Offsets for which `is_record` is false hold markers, or were compacted away.
    fn found(cut: u64, end: u64, is_record: fn(&u64) -> bool) -> Option<u64> {
        let history = having_read((0..10).map(|n| record(n, i32::from(n >= 3))));
        let epoch = |n| if n < cut { i32::from(n >= 3) } else { 2 };
        let first_from = |offset| Ok((offset..end).find(is_record).map(|n| record(n, epoch(n))));
        search(&history, 0..end, first_from).unwrap()
    }

    #[test]
    fn every_cut_is_found_however_far_the_partition_has_grown_again() {
        for cut in 0..=12 {
            for end in cut..=12 {
                let expected = (cut < 10).then_some(cut);
                assert_eq!(found(cut, end, |_| true), expected, "{cut} {end}");
            }
        }
    }

    #[test]
    fn missing_records_neither_hide_a_cut_nor_look_like_one() {
        assert_eq!(found(5, 12, |n| n % 2 == 0), Some(5));
        assert_eq!(found(10, 12, |n| n % 2 == 0), None);
        assert_eq!(found(10, 12, |_| false), None);
    }
}
