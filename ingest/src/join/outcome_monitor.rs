//! Notices an outcome column that stops getting values while events go on, as when its producer
//! dies. Pure.
//!
//! A *dry spell* is the events since the column's last value. It is suspect once it is so long that,
//! at the column's rate so far, chance would explain it less than once in a billion times. Outcomes
//! may come in bursts, so the column is then given a *grace* period of up to half a window. If no
//! value comes in that time either, the column is reported as *silent*.
//!
//! The monitor counts rows as they enter the join, so it can warn before the first event is written
//! without its label.

use std::time::Duration;

use headrace_table::Timestamp;

/// A dry spell counts once the odds of its coming by chance are below this.
const CHANCE: f64 = 1e-9;
/// A column that has never had a value has no rate. Its dry spell is suspect after the first of
/// these many events if no column has had one, and after the second otherwise.
const EVENTS_WITHOUT_ANY: u64 = 100;
const EVENTS_WITHOUT_ONE: u64 = 100_000;
/// Once events have stopped too, the stream is just idle.
const SHORTEST_IDLE: Duration = Duration::from_secs(60);
/// A column that has had values in this many separate seconds has shown how long it pauses. It may
/// then pause for several times that, and for the shortest grace in any case.
const STEADY_SECONDS: u64 = 5;
const PAUSES_ALLOWED: u32 = 4;
const SHORTEST_GRACE: Duration = Duration::from_secs(15);
/// What is left of the longest pause after each second with values, so that an outage is forgotten.
const PAUSE_KEPT: f64 = 0.999;

pub(super) struct OutcomeMonitor {
    window: Duration,
    events: u64,
    last_event: Timestamp,
    columns: Vec<Column>,
}

#[derive(Clone, Default)]
struct Column {
    values: u64,
    events_at_last_value: u64,
    /// The accept time from which the lack of a value is no longer chance.
    overdue: Option<Timestamp>,
    /// By the events' accept times, from the first event on.
    dry_since: Option<Timestamp>,
    longest_pause: Duration,
    seconds_with_values: u64,
}

impl Column {
    fn end_pause(&mut self, now: Timestamp) {
        let pause = now.since(self.dry_since.unwrap_or(now));
        if pause >= Duration::from_secs(1) {
            self.dry_since = Some(now);
            self.longest_pause = self.longest_pause.mul_f64(PAUSE_KEPT).max(pause);
            self.seconds_with_values += 1;
        }
    }

    fn grace(&self, window: Duration) -> Duration {
        let usual = self.longest_pause.saturating_mul(PAUSES_ALLOWED);
        match self.seconds_with_values >= STEADY_SECONDS {
            true => usual.max(SHORTEST_GRACE).min(window / 2),
            false => window / 2,
        }
    }

    /// The odds that values spread at random over `events` would all come before the dry spell.
    fn odds_of_none_by(&self, events: u64) -> f64 {
        // The first values may come ahead of their events.
        let early = self
            .events_at_last_value
            .max(self.values.min(EVENTS_WITHOUT_ANY));
        (early as f64 / events as f64).powf(self.values as f64)
    }
}

impl OutcomeMonitor {
    pub fn new(window: Duration, columns: usize) -> Self {
        Self {
            window,
            events: 0,
            last_event: Timestamp::default(),
            columns: vec![Column::default(); columns],
        }
    }

    pub fn add_events(&mut self, time: Timestamp, count: u64) {
        self.events += count;
        self.last_event = self.last_event.max(time);
        let has_any = self.columns.iter().any(|column| column.values > 0);
        for column in self.columns.iter_mut().filter(|c| c.overdue.is_none()) {
            column.dry_since.get_or_insert(self.last_event);
            let dry = self.events - column.events_at_last_value;
            // A column's first value gets a whole window of grace, and later ones up to half.
            let (is_suspect, grace) = match column.values {
                0 if has_any => (dry >= EVENTS_WITHOUT_ONE, self.window),
                0 => (dry >= EVENTS_WITHOUT_ANY, self.window),
                _ => (
                    column.odds_of_none_by(self.events) < CHANCE,
                    column.grace(self.window),
                ),
            };
            column.overdue = is_suspect.then(|| self.last_event.saturating_add(grace));
        }
    }

    pub fn add_values(&mut self, column: usize, count: u64) {
        if count == 0 {
            return;
        }
        if self.columns.iter().all(|column| column.values == 0) {
            (self.columns.iter_mut()).for_each(|column| column.overdue = None);
        }
        let column = &mut self.columns[column];
        column.end_pause(self.last_event);
        column.values += count;
        column.events_at_last_value = self.events;
        column.overdue = None;
    }

    /// Goes by the watermark, so outcomes that are merely held up upstream are not missed.
    pub fn is_silent(&self, column: usize, watermark: Timestamp) -> bool {
        let idle = self.window.saturating_mul(2).max(SHORTEST_IDLE);
        watermark.since(self.last_event) < idle
            && (self.columns[column].overdue).is_some_and(|overdue| watermark >= overdue)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WINDOW: Duration = Duration::from_secs(600);

    fn at(second: i64) -> Timestamp {
        Timestamp(second * 1_000_000)
    }

    /// The first second at which column 0 is silent, with 100 events in each of 2,000 seconds.
    fn first_alarm(values_at: impl Fn(i64) -> [u64; 2]) -> Option<i64> {
        let mut monitor = OutcomeMonitor::new(WINDOW, 2);
        (1..=2_000).find(|&second| {
            monitor.add_events(at(second), 100);
            for (column, count) in values_at(second).into_iter().enumerate() {
                monitor.add_values(column, count);
            }
            monitor.is_silent(0, at(second))
        })
    }

    #[test]
    fn a_producer_that_dies_is_noticed_within_the_window() {
        let clicks_stop = |second| [if second <= 1_000 { 2 } else { 0 }, 50];
        assert_eq!(first_alarm(clicks_stop), Some(1_026));
        assert_eq!(first_alarm(|_| [0, 0]), Some(601));
        assert_eq!(first_alarm(|_| [0, 50]), Some(1_600));
    }

    #[test]
    fn rare_or_batched_outcomes_raise_no_alarm() {
        assert_eq!(first_alarm(|s| [u64::from(s % 900 == 0), 50]), None);
        assert_eq!(first_alarm(|s| [500 * u64::from(s % 240 == 0), 0]), None);
    }

    #[test]
    fn outcomes_that_come_in_bursts_may_pause_for_as_long_as_they_do() {
        let bursts = |s| [100 * u64::from(s % 120 >= 100 && s < 1_200), 0];
        let alarm = first_alarm(bursts).unwrap();
        assert!((1_500..1_530).contains(&alarm), "{alarm}");
    }

    #[test]
    fn the_alarm_ends_with_a_value_or_with_the_events() {
        let mut monitor = OutcomeMonitor::new(WINDOW, 1);
        monitor.add_events(at(0), 1_000);
        assert!(monitor.is_silent(0, at(600)) && !monitor.is_silent(0, at(1_200)));
        monitor.add_values(0, 1);
        assert!(!monitor.is_silent(0, at(600)));
    }
}
