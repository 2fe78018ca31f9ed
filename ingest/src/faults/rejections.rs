//! Notices a source of which every row is rejected.

use std::sync::Arc;

use headrace_table::Timestamp;
use headrace_table::stages::{Fault, RejectReason};
use parking_lot::Mutex;

use super::streaks::Streaks;
use crate::entry::Kind;

const MANY_ROWS: u64 = 50;

/// From the widest to the narrowest.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum RejectSource {
    Requests(Kind),
    Topic(String),
    Producer(Kind, String),
}

/// Clones share it.
#[derive(Clone)]
pub(crate) struct Rejections(Arc<Mutex<Watch>>);

struct Watch {
    sources: Streaks<RejectSource>,
    /// One file's rejects come apart from its rows, so no number of them is too many by itself.
    whole_node: Streaks<RejectSource>,
}

impl Default for Rejections {
    fn default() -> Self {
        Self(Arc::new(Mutex::new(Watch {
            sources: Streaks::new(MANY_ROWS),
            whole_node: Streaks::new(u64::MAX),
        })))
    }
}

impl Rejections {
    pub fn count(&self, source: RejectSource, rejected: u64, accepted: u64) {
        (self.0.lock().sources).observe(source, rejected, accepted, Timestamp::now());
    }

    /// Takes all of a node's rows, with those that `headrace send` rejects before it sends.
    pub fn count_all(&self, rejected: u64, accepted: u64) {
        let all = RejectSource::Requests(Kind::Events);
        (self.0.lock().whole_node).observe(all, rejected, accepted, Timestamp::now());
    }

    /// `reasons` are the process's recent ones.
    pub fn fault(&self, reasons: &[RejectReason], now: Timestamp) -> Option<Fault> {
        let watch = &mut *self.0.lock();
        let widest = watch
            .sources
            .alarming(now)
            .min_by_key(|(source, _)| *source);
        let (source, streak) = widest.or(watch.whole_node.alarming(now).next())?;
        let rows = match source {
            RejectSource::Requests(Kind::Events) => "row".into(),
            RejectSource::Requests(Kind::Outcomes) => "outcome".into(),
            RejectSource::Topic(name) => format!("record of the topic {name:?}"),
            RejectSource::Producer(..) => "row from one producer".into(),
        };
        let reason = match reasons.iter().max_by_key(|reason| reason.last) {
            Some(RejectReason { column, kind, .. }) => match column {
                Some(column) => format!(" (column {column:?}: {kind})"),
                None => format!(" ({kind})"),
            },
            None => String::new(),
        };
        let every = streak.extent();
        Some(Fault {
            kind: "rows_rejected".into(),
            message: format!("{every} {rows} is rejected{reason}."),
            remedy: "See who sent them and why with `headrace rejects`. Mend the producer, or \
                     widen the column with `headrace schema --apply`, then bring the rows in with \
                     `headrace rejects --replay`."
                .into(),
            since: streak.since,
        })
    }
}
