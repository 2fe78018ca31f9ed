//! Why rows were rejected lately, in words that hold no value, for the status.

use std::sync::Arc;
use std::time::Duration;

use headrace_table::stages::RejectReason;
use headrace_table::{Schema, Timestamp};
use parking_lot::Mutex;

use crate::decode::Rejected;

/// How the reason for rejecting an outcome with a null in its key begins.
pub(crate) const KEYLESS: &str = "an outcome needs its key";
const MAX_REASONS: usize = 20;
const RECENT: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Default)]
pub(crate) struct Tally(Arc<Mutex<Counts>>);

#[derive(Default)]
struct Counts {
    total: u64,
    /// The latest last.
    reasons: Vec<RejectReason>,
}

impl Tally {
    pub(super) fn count(&self, rows: &[Rejected], schema: &Schema, now: Timestamp) {
        let mut counts = self.0.lock();
        counts.total += rows.len() as u64;
        let is_alike = |a: &Rejected, b: &Rejected| a.column == b.column && fault(a) == fault(b);
        for alike in rows.chunk_by(is_alike) {
            let (column, kind) = describe(&alike[0], schema);
            let reasons = &mut counts.reasons;
            let known = (reasons.iter()).position(|r| r.column == column && r.kind == kind);
            let before = known.map_or(0, |at| reasons.remove(at).rows);
            if reasons.len() == MAX_REASONS {
                reasons.remove(0);
            }
            reasons.push(RejectReason {
                column,
                kind,
                rows: before + alike.len() as u64,
                last: now,
            });
        }
    }

    pub fn total(&self) -> u64 {
        self.0.lock().total
    }

    pub fn recent(&self, now: Timestamp) -> Vec<RejectReason> {
        let reasons = &mut self.0.lock().reasons;
        reasons.retain(|reason| now.since(reason.last) < RECENT);
        reasons.clone()
    }
}

/// `None` if the column's type says it best.
fn fault(row: &Rejected) -> Option<&'static str> {
    match &row.column {
        Some(_) if row.reason.starts_with(KEYLESS) => Some("an outcome lacks its key"),
        Some(_) => None,
        None if row.raw.is_empty() => Some("the row is too large, or empty"),
        None => Some("the row cannot be read"),
    }
}

/// A reject's own reason quotes the value, and a sender's report may name any column.
fn describe(row: &Rejected, schema: &Schema) -> (Option<String>, String) {
    let column = (schema.columns.iter()).find(|column| Some(&column.name) == row.column.as_ref());
    let kind = match (fault(row), column) {
        (Some(fault), _) => fault.into(),
        (None, Some(column)) => format!("does not fit {}", column.ty),
        (None, None) => "a value does not fit".into(),
    };
    (column.map(|column| column.name.clone()), kind)
}
