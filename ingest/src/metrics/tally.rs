//! Counts why rows were rejected lately. The status shows the reasons, so they quote no value.

use std::collections::BTreeMap;
use std::sync::Arc;

use headrace_table::reject_counts::{COUNTED_FOR, CountsName, RejectCounts};
use headrace_table::stages::RejectReason;
use headrace_table::{Schema, Table, TableError, Timestamp};
use parking_lot::Mutex;

use crate::decode::Rejected;

/// How the reason for rejecting an outcome with a null in its key begins.
pub(crate) const KEYLESS: &str = "an outcome needs its key";

#[derive(Clone, Default)]
pub(crate) struct Tally(Arc<Shared>);

#[derive(Default)]
struct Shared {
    counts: Mutex<Counts>,
    saved: tokio::sync::Mutex<Saved>,
}

#[derive(Default)]
struct Counts {
    total: u64,
    hours: BTreeMap<Timestamp, RejectCounts>,
}

#[derive(Default)]
struct Saved {
    /// Tells this process's counts from all others.
    writer: Option<u128>,
    /// What the store holds, by hour.
    names: BTreeMap<Timestamp, CountsName>,
    is_failing: bool,
}

impl Tally {
    pub fn count(&self, rows: &[Rejected], schema: &Schema, now: Timestamp) {
        let Counts { total, hours } = &mut *self.0.counts.lock();
        *total += rows.len() as u64;
        hours.retain(|&hour, _| now.since(hour) < 2 * COUNTED_FOR);
        let empty = RejectCounts::new(now);
        let counts = hours.entry(empty.hour()).or_insert(empty);
        let is_alike = |a: &Rejected, b: &Rejected| a.column == b.column && fault(a) == fault(b);
        for alike in rows.chunk_by(is_alike) {
            let (column, kind) = describe(&alike[0], schema);
            counts.add(&RejectReason {
                column,
                kind,
                rows: alike.len() as u64,
                last: now,
            });
        }
    }

    pub fn total(&self) -> u64 {
        self.0.counts.lock().total
    }

    pub fn recent(&self, now: Timestamp) -> Vec<RejectReason> {
        RejectCounts::reasons(self.0.counts.lock().hours.values(), now)
    }

    /// Stores the counts if they have changed. No row depends on them, so a failure is only
    /// logged, and the next call tries again.
    pub async fn save(&self, table: &Table) {
        let mut saved = self.0.saved.lock().await;
        let outcome = self.try_save(table, &mut saved).await;
        if let (Err(error), false) = (&outcome, saved.is_failing) {
            tracing::warn!("the status may not count the latest rejects: {error}");
        }
        saved.is_failing = outcome.is_err();
    }

    async fn try_save(&self, table: &Table, saved: &mut Saved) -> Result<(), TableError> {
        let writer = *(saved.writer).get_or_insert_with(|| uuid::Uuid::new_v4().as_u128());
        let changed: Vec<_> = {
            let hours = &self.0.counts.lock().hours;
            saved.names.retain(|hour, _| hours.contains_key(hour));
            let is_saved = |c: &RejectCounts| saved.names.get(&c.hour()) == Some(&c.name(writer));
            hours.values().filter(|c| !is_saved(c)).cloned().collect()
        };
        for counts in changed {
            let last = saved.names.get(&counts.hour()).cloned();
            counts.publish(table, writer, last).await?;
            saved.names.insert(counts.hour(), counts.name(writer));
        }
        Ok(())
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
