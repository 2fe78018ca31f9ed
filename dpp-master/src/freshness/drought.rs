//! Notices a rank that is given blocks and gets no row from them. Pure: it is given the time.

use std::time::Duration;

use headrace_proto::v1::RowCounts;
use headrace_table::Timestamp;

/// A label may be rare, so a run of rows without one counts once its odds are below this.
const CHANCE: f64 = 1e-6;
const LEAST_UNLABELLED: (u64, Duration) = (10, Duration::from_secs(10));
const LEAST_FILTERED: (u64, Duration) = (1000, Duration::from_secs(60));

#[derive(Default)]
pub struct Drought {
    /// Up to the last block that gave a row.
    kept_before: u64,
    unlabelled_before: u64,
    /// Since that block.
    unlabelled: Spell,
    filtered: Spell,
    has_passed_filter: bool,
}

#[derive(Clone, Copy, Default)]
struct Spell {
    rows: u64,
    since: Option<Timestamp>,
}

impl Spell {
    fn add(&mut self, rows: u64, now: Timestamp) {
        self.rows = self.rows.saturating_add(rows);
        self.since = self.since.or((rows > 0).then_some(now));
    }

    fn rows_if_past(self, (rows, time): (u64, Duration), now: Timestamp) -> Option<u64> {
        (self.rows >= rows && now.since(self.since?) >= time).then_some(self.rows)
    }
}

impl Drought {
    pub fn observe(&mut self, block: &RowCounts, now: Timestamp) {
        self.unlabelled.add(block.unlabelled, now);
        self.filtered.add(block.filtered, now);
        self.has_passed_filter |= block.sampled_out > 0 || block.unlabelled > 0;
        if block.kept > 0 {
            *self = Self {
                kept_before: self.kept_before.saturating_add(block.kept),
                unlabelled_before: self.unlabelled_before.saturating_add(self.unlabelled.rows),
                ..Self::default()
            };
        }
    }

    /// How many rows have lacked a label since the last that had one, if that is not chance.
    pub fn unlabelled_rows(&self, now: Timestamp) -> Option<u64> {
        let rows = self.unlabelled.rows_if_past(LEAST_UNLABELLED, now)?;
        let (with, without) = (self.kept_before as f64, self.unlabelled_before as f64);
        // With nothing to go by, a row is as likely to have a label as not.
        let share_without = (without + 1.0) / (with + without + 2.0);
        (share_without.powf(rows as f64) < CHANCE).then_some(rows)
    }

    /// How many rows the filter has left out since the last that it kept, if that is long ago.
    pub fn filtered_rows(&self, now: Timestamp) -> Option<u64> {
        let rows = self.filtered.rows_if_past(LEAST_FILTERED, now);
        rows.filter(|_| !self.has_passed_filter)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The first seconds at which labels, and then the filter, are blamed. Each has a block, whose
    /// rows are kept, unlabelled, filtered and sampled out.
    fn first_alarms(block_at: impl Fn(i64) -> [u64; 4]) -> (Option<i64>, Option<i64>) {
        let (mut drought, mut first) = (Drought::default(), (None, None));
        for second in 0..2000 {
            let [kept, unlabelled, filtered, sampled_out] = block_at(second);
            let counts = RowCounts {
                kept,
                filtered,
                unlabelled,
                sampled_out,
            };
            let now = Timestamp(second * 1_000_000);
            drought.observe(&counts, now);
            first.0 = first.0.or(drought.unlabelled_rows(now).and(Some(second)));
            first.1 = first.1.or(drought.filtered_rows(now).and(Some(second)));
        }
        first
    }

    #[test]
    fn a_label_that_stops_or_never_comes_is_noticed() {
        let renamed = |second| [u64::from(second < 100), u64::from(second >= 100), 0, 0];
        assert_eq!(first_alarms(renamed), (Some(110), None));
        assert_eq!(first_alarms(|_| [0, 50, 900, 50]), (Some(10), None));
    }

    #[test]
    fn a_rare_label_a_filter_and_sampling_are_not_taken_for_one() {
        let rare = |second| [u64::from(second == 5 || second % 40 == 0), 100, 0, 0];
        assert_eq!(first_alarms(rare), (None, None));
        assert_eq!(first_alarms(|_| [0, 0, 100, 1]), (None, None));
        assert_eq!(first_alarms(|_| [0, 0, 100, 0]), (None, Some(60)));
    }
}
