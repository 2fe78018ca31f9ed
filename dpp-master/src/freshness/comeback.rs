//! Whether a job that was relaunched is gaining on the head. Pure: it is given the time.
//!
//! A new run looks like a backfill at first, since a loader reports the job's start until it is given
//! its cursor. Left at that, a relaunch would excuse a trainer that is too slow.

use std::time::Duration;

use headrace_table::Timestamp;

/// The first steps come from the buffer, and say nothing of the trainer's pace.
const SETTLING: Duration = Duration::from_secs(5);
/// It is gaining for this long after each new low, which covers a step or a checkpoint.
const CREDIT: Duration = Duration::from_secs(20);

#[derive(Clone, Copy)]
pub struct Comeback {
    /// Otherwise it is a backfill, whose lag rises all through rows that were imported together.
    pub had_caught_up: bool,
    was_breached: bool,
    /// When every rank had yielded a step, and so had its cursor.
    underway: Option<Timestamp>,
    lowest: (f64, u64),
    last_gain: Option<Timestamp>,
}

impl Comeback {
    pub fn new(had_caught_up: bool, was_breached: bool) -> Self {
        Self {
            had_caught_up,
            was_breached,
            underway: None,
            lowest: (f64::INFINITY, u64::MAX),
            last_gain: None,
        }
    }

    pub fn observe(&mut self, is_underway: bool, lag: f64, rows: u64, now: Timestamp) {
        self.underway = self.underway.or(is_underway.then_some(now));
        let Some(underway) = self.underway else {
            return;
        };
        let has_gained = lag < self.lowest.0 || (rows < self.lowest.1 && !self.had_caught_up);
        let is_first = self.lowest.0 == f64::INFINITY;
        if has_gained && !is_first && now.since(underway) >= SETTLING {
            self.last_gain = Some(now);
        }
        self.lowest = (self.lowest.0.min(lag), self.lowest.1.min(rows));
    }

    pub fn is_gaining(&self, now: Timestamp) -> bool {
        match (self.last_gain, self.underway) {
            (Some(gain), _) => now.since(gain) <= CREDIT,
            _ if self.was_breached => false,
            (None, underway) => underway.is_none_or(|since| now.since(since) <= CREDIT),
        }
    }
}
