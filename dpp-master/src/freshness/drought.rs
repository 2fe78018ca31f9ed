//! Notices a rank that is given blocks and gets no row from them. Pure: it is given the time.

use std::time::Duration;

use headrace_proto::v1::RowCounts;
use headrace_table::Timestamp;

/// A label may be rare, so a run of rows without one counts once its odds are below this.
const CHANCE: f64 = 1e-6;
const LEAST_UNLABELLED: (u64, Duration) = (10, Duration::from_secs(10));
const LEAST_FILTERED: (u64, Duration) = (1000, Duration::from_secs(60));
/// Labelled rows may come in bursts, so they may stay away for this many times their longest pause.
const PAUSES_ALLOWED: u32 = 2;
/// What is left of that pause after each second with labelled rows, so that an outage is forgotten.
const PAUSE_KEPT: f64 = 0.99;

#[derive(Default)]
pub struct Drought {
    /// Up to the last block that gave a row.
    kept_before: u64,
    unlabelled_before: u64,
    longest_pause: Duration,
    /// When that last faded.
    faded: Timestamp,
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
            if now.since(self.faded) >= Duration::from_secs(1) {
                (self.longest_pause, self.faded) = (self.longest_pause.mul_f64(PAUSE_KEPT), now);
            }
            let pause = now.since(self.unlabelled.since.unwrap_or(now));
            *self = Self {
                longest_pause: self.longest_pause.max(pause),
                faded: self.faded,
                kept_before: self.kept_before.saturating_add(block.kept),
                unlabelled_before: self.unlabelled_before.saturating_add(self.unlabelled.rows),
                ..Self::default()
            };
        }
    }

    /// How many rows have lacked a label since the last that had one, if that is not chance.
    pub fn unlabelled_rows(&self, now: Timestamp) -> Option<u64> {
        let (rows, time) = LEAST_UNLABELLED;
        let time = time.max(self.longest_pause.saturating_mul(PAUSES_ALLOWED));
        let rows = self.unlabelled.rows_if_past((rows, time), now)?;
        (self.chance_of_no_label(rows as f64) < CHANCE).then_some(rows)
    }

    /// The chance that so many rows in a row lack a label, given the rows before them.
    fn chance_of_no_label(&self, rows: f64) -> f64 {
        let (with, without) = (self.kept_before as f64, self.unlabelled_before as f64);
        if self.kept_before == 0 {
            // With nothing to go by, a row is as likely to have a label as not.
            return 0.5f64.powf(rows);
        }
        // A few labels say little about their rate. This bounds the beta-binomial probability, which
        // allows for that, from above.
        let seen = without + 1.0 + with / 2.0;
        (seen / (seen + rows)).powf(with + 1.0)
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

    /// The seconds at which an alarm begins, with 100 rows a second that lack the label, and 1,000
    /// that have it in each second that `has_labels`.
    fn onsets(has_labels: impl Fn(i64) -> bool) -> Vec<i64> {
        let (mut drought, mut was_alarming) = (Drought::default(), false);
        Vec::from_iter((0..2000).filter(|&second| {
            let counts = RowCounts {
                kept: 1000 * u64::from(has_labels(second)),
                unlabelled: 100,
                ..RowCounts::default()
            };
            let now = Timestamp(second * 1_000_000);
            drought.observe(&counts, now);
            let is_alarming = drought.unlabelled_rows(now).is_some();
            !std::mem::replace(&mut was_alarming, is_alarming) && is_alarming
        }))
    }

    #[test]
    fn labels_that_come_in_bursts_may_pause_once_they_have_shown_that_they_do() {
        let bursts = |second| second % 60 < 5 && second < 1200;
        assert_eq!(onsets(bursts), [15, 1251]);
    }

    #[test]
    fn an_outage_does_not_hide_the_next() {
        let two_outages = |second| !(100..700).contains(&second) && second < 1300;
        assert_eq!(onsets(two_outages), [110, 1310]);
    }

    #[test]
    fn a_rare_label_a_filter_and_sampling_are_not_taken_for_one() {
        let rare = |second| [u64::from(second == 5 || second % 40 == 0), 100, 0, 0];
        assert_eq!(first_alarms(rare), (None, None));
        assert_eq!(first_alarms(|_| [0, 0, 100, 1]), (None, None));
        assert_eq!(first_alarms(|_| [0, 0, 100, 0]), (None, Some(60)));
    }
}
