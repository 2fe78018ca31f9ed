//! The master's copy of the [reject counts](headrace_table::reject_counts) that others store.

use std::collections::BTreeMap;
use std::time::Duration;

use headrace_table::reject_counts::{COUNTED_FOR, CountsName, RejectCounts};
use headrace_table::stages::RejectReason;
use headrace_table::{Table, TableError, Timestamp};
use parking_lot::Mutex;

use crate::RejectStatus;
use crate::status::unix_seconds;

const HOUR: Duration = Duration::from_secs(3600);
const READS_AT_ONCE: usize = 32;
const MAX_REASONS: usize = 20;

#[derive(Default)]
pub struct Rejects(Mutex<Known>);

#[derive(Default)]
struct Known {
    /// By hour and writer: the total in the object's name, and its counts if they can be read.
    counts: BTreeMap<(Timestamp, u128), (u64, Option<RejectCounts>)>,
    /// Of all those, added up.
    reasons: Vec<RejectReason>,
}

impl Rejects {
    /// Reads the objects that are new.
    pub async fn refresh(&self, table: &Table) -> Result<(), TableError> {
        let is_recent = |hour| table.now().since(hour) < COUNTED_FOR + HOUR;
        let mut names = RejectCounts::list(table).await?;
        names.retain(|name| is_recent(name.hour) && self.is_new(name));
        names.sort_unstable();
        for names in names.chunks(READS_AT_ONCE) {
            let reads = Vec::from_iter(names.iter().map(|name| self.read(table, name)));
            futures::future::try_join_all(reads).await?;
        }
        let known = &mut *self.0.lock();
        known.counts.retain(|&(hour, _), _| is_recent(hour));
        known.reasons = RejectCounts::reasons(known.readable(), table.now());
        Ok(())
    }

    fn is_new(&self, name: &CountsName) -> bool {
        let known = self.0.lock();
        (known.counts.get(&(name.hour, name.writer))).is_none_or(|(rows, _)| *rows < name.rows)
    }

    async fn read(&self, table: &Table, name: &CountsName) -> Result<(), TableError> {
        let counts = match RejectCounts::load(table, name).await {
            Ok(None) => return Ok(()),
            Ok(counts) => counts,
            Err(error) if error.is_retryable() => return Err(error),
            Err(error) => {
                tracing::error!("some rejects are not counted: {error}");
                None
            }
        };
        if self.is_new(name) {
            (self.0.lock().counts).insert((name.hour, name.writer), (name.rows, counts));
        }
        Ok(())
    }

    /// Widens `running`, which is what running processes report, to the whole day.
    pub fn complete(&self, running: &mut Vec<RejectStatus>, now: f64) {
        for reason in self.0.lock().reasons.iter().rev() {
            let stored = RejectStatus {
                column: reason.column.clone(),
                reason: reason.kind.clone(),
                count: reason.rows,
                last_seen: unix_seconds(reason.last).min(now),
            };
            let is_same =
                |r: &&mut RejectStatus| (&r.column, &r.reason) == (&stored.column, &stored.reason);
            match running.iter_mut().find(is_same) {
                None => running.push(stored),
                // The stored counts include the reported ones, once both have been read.
                Some(reported) => {
                    reported.count = reported.count.max(stored.count);
                    reported.last_seen = reported.last_seen.max(stored.last_seen);
                }
            }
        }
        running.sort_by(|a, b| b.last_seen.total_cmp(&a.last_seen));
        running.truncate(MAX_REASONS);
    }

    /// The minutes that reach past `after` and have begun by `now`, and their rejects.
    pub fn by_minute(&self, after: f64, now: f64) -> Vec<(f64, u64)> {
        let mut minutes = BTreeMap::<Timestamp, u64>::new();
        for (minute, rows) in self.0.lock().readable().flat_map(RejectCounts::by_minute) {
            let sum = minutes.entry(minute).or_default();
            *sum = sum.saturating_add(rows);
        }
        let minutes = (minutes.into_iter()).map(|(minute, rows)| (unix_seconds(minute), rows));
        Vec::from_iter(minutes.filter(|&(start, _)| start + 60.0 > after && start <= now))
    }
}

impl Known {
    fn readable(&self) -> impl Iterator<Item = &RejectCounts> {
        (self.counts.values()).filter_map(|(_, counts)| counts.as_ref())
    }
}
