//! When the next commit is due.

use std::time::Duration;

use tokio::time::Instant;

const SLOWEST_HEARTBEAT: Duration = Duration::from_secs(2);

/// The longest that a healthy compactor goes without a commit.
pub(super) fn longest_pause(interval: Duration) -> Duration {
    interval.max(SLOWEST_HEARTBEAT)
}

pub(super) struct Schedule {
    interval: Duration,
    last_commit: Instant,
    last_rows: Instant,
}

impl Schedule {
    pub fn new(interval: Duration, now: Instant) -> Self {
        Self {
            interval,
            last_commit: now,
            last_rows: now,
        }
    }

    /// With no rows the commit is a heartbeat, which proves to loaders that time has passed. Those
    /// matter most just after the last rows, so they slow down as a stream stays idle.
    pub fn due(&self, has_rows: bool) -> Instant {
        let idle = self.last_commit - self.last_rows;
        let heartbeat = (idle / 8).clamp(self.interval, longest_pause(self.interval));
        self.last_commit + if has_rows { self.interval } else { heartbeat }
    }

    pub fn committed(&mut self, began: Instant, had_rows: bool) {
        self.last_commit = began;
        if had_rows {
            self.last_rows = began;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn heartbeats_slow_down_but_rows_do_not_wait_for_them() {
        let (start, ms) = (Instant::now(), Duration::from_millis);
        for (interval, idle, pause) in [
            (100, 0, 100),
            (100, 4_000, 500),
            (100, 60_000, 2_000),
            (5_000, 600_000, 5_000),
        ] {
            let mut schedule = Schedule::new(ms(interval), start);
            schedule.committed(start + ms(idle), false);
            assert_eq!(schedule.due(false), start + ms(idle + pause));
            assert_eq!(schedule.due(true), start + ms(idle + interval));
        }
    }
}
