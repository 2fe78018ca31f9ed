//! Notices a producer that has started its sequences again, so that new rows are dropped as repeats.
//!
//! A retry or a rerun repeats sequences too, and loses nothing. To tell them apart, the compactor
//! remembers what each producer's first requests held. Where it has not seen those, it goes by how
//! many different sequences are repeated.

use std::collections::HashMap;
use std::sync::Arc;

use headrace_table::stages::Fault;
use headrace_table::{ClaimKey, Timestamp};
use parking_lot::Mutex;
use prost::Message;

use super::streaks::Streaks;
use crate::entry::PackedRows;

const MANY_REQUESTS: u64 = 10;
/// A producer that starts again starts below this. Only these requests cost a hash.
const FIRST_SEQUENCES: u64 = 16;
const MAX_PRODUCERS: usize = 1000;

/// The key that a producer's sequences are claimed under.
type Producer = ClaimKey;

/// Clones share it.
#[derive(Clone)]
pub(crate) struct Repeats(Arc<Mutex<Watch>>);

struct Watch {
    streaks: Streaks<Producer>,
    known: HashMap<Producer, History>,
}

#[derive(Default)]
struct History {
    first_requests: HashMap<u64, Content>,
    last_repeat: Option<u64>,
    /// Since its last new sequence: whether its repeats held the same rows, if that is known.
    is_rerun: Option<bool>,
}

#[derive(Clone, Copy, PartialEq)]
struct Content {
    /// The same rows are packed differently under another version.
    schema_version: u32,
    hash: blake3::Hash,
}

impl Default for Repeats {
    fn default() -> Self {
        Self(Arc::new(Mutex::new(Watch {
            streaks: Streaks::new(MANY_REQUESTS),
            known: HashMap::new(),
        })))
    }
}

impl Repeats {
    /// Takes each request that has a sequence, and whether it was dropped.
    pub fn count(&self, producer: Producer, sequence: u64, rows: &PackedRows, is_repeat: bool) {
        if rows.count == 0 {
            return;
        }
        let content = (sequence < FIRST_SEQUENCES).then(|| Content {
            schema_version: rows.schema_version,
            hash: blake3::hash(&rows.encode_to_vec()),
        });
        let (mut watch, now) = (self.0.lock(), Timestamp::now());
        if !is_repeat {
            watch.passed(producer, sequence, content, now);
        } else if watch.dropped(producer, sequence, content, now) {
            tracing::error!(
                "the producer {:?} sent other rows under sequence {sequence} than before, and they \
                 are dropped as repeats; give it a new id, or a sequence above its last",
                rows.producer
            );
        }
    }

    pub fn fault(&self, now: Timestamp) -> Option<Fault> {
        let mut watch = self.0.lock();
        let since = watch.streaks.alarming(now).map(|(_, s)| s.since).min()?;
        Some(Fault {
            kind: "rows_repeated".into(),
            message: "A producer is reusing its sequence numbers, so its rows are dropped as \
                      repeats."
                .into(),
            remedy: "If it has restarted, give it a new id, as in \
                     `curl -H 'Headrace-Producer: NEW-ID'`, or a sequence above its last, and \
                     send the dropped rows again. A rerun of the same rows loses nothing."
                .into(),
            since,
        })
    }
}

impl Watch {
    fn history(&mut self, producer: Producer) -> &mut History {
        if self.known.len() >= MAX_PRODUCERS && !self.known.contains_key(&producer) {
            // Forgets any one.
            _ = self.known.extract_if(|_, _| true).next();
        }
        self.known.entry(producer).or_default()
    }

    fn passed(&mut self, producer: Producer, sequence: u64, rows: Option<Content>, now: Timestamp) {
        self.streaks.observe(producer, 0, 1, now);
        if let Some(rows) = rows {
            self.history(producer).first_requests.insert(sequence, rows);
        }
        if let Some(history) = self.known.get_mut(&producer) {
            (history.last_repeat, history.is_rerun) = (None, None);
        }
    }

    /// Returns whether this is the first proof that rows are being lost.
    fn dropped(
        &mut self,
        producer: Producer,
        sequence: u64,
        rows: Option<Content>,
        now: Timestamp,
    ) -> bool {
        let history = self.history(producer);
        let both = rows.zip(history.first_requests.get(&sequence).copied());
        let comparable = both.filter(|(now, then)| now.schema_version == then.schema_version);
        let was_rerun = history.is_rerun;
        history.is_rerun = comparable.map(|(now, then)| now == then).or(was_rerun);
        let is_retry = history.last_repeat.replace(sequence) == Some(sequence);
        let is_rerun = history.is_rerun;
        match is_rerun {
            Some(true) => {}
            None if is_retry => {}
            None => self.streaks.observe(producer, 1, 0, now),
            Some(false) => {
                self.streaks.observe(producer, 1, 0, now);
                self.streaks.confirm(&producer);
            }
        }
        is_rerun == Some(false) && was_rerun != Some(false)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether there is an alarm after `repeats`, one a second, each a sequence and its rows' text.
    /// With `has_seen_start`, sequences 0 to 99 have passed before, with the text "old".
    fn alarms(
        has_seen_start: bool,
        repeats: impl IntoIterator<Item = (u64, &'static str)>,
    ) -> bool {
        let repeated = Repeats::default();
        let (mut watch, mut now) = (repeated.0.lock(), Timestamp(0));
        let content = |sequence, text: &str| {
            (sequence < FIRST_SEQUENCES).then(|| Content {
                schema_version: 1,
                hash: blake3::hash(text.as_bytes()),
            })
        };
        for sequence in (0..100).filter(|_| has_seen_start) {
            watch.passed(ClaimKey([1; 16]), sequence, content(sequence, "old"), now);
        }
        for (sequence, text) in repeats {
            now.0 += 1_000_000;
            watch.dropped(ClaimKey([1; 16]), sequence, content(sequence, text), now);
        }
        watch.streaks.alarming(now).count() > 0
    }

    #[test]
    fn other_rows_under_an_old_sequence_are_alarming_at_once() {
        assert!(alarms(true, [(0, "new")]));
    }

    #[test]
    fn a_retry_and_a_rerun_are_not_alarming() {
        assert!(!alarms(true, (0..100).map(|sequence| (sequence, "old"))));
        assert!(!alarms(true, [(99, "old"); 60]));
        assert!(!alarms(false, [(0, "old"); 60]));
    }

    #[test]
    fn with_nothing_to_compare_a_run_of_old_sequences_is_alarming() {
        assert!(alarms(false, (0..6).map(|sequence| (sequence, "new"))));
        assert!(!alarms(false, (0..3).map(|sequence| (sequence, "new"))));
    }
}
