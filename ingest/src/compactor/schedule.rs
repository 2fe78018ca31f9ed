//! When the next commit is due. Pure: it is given the time.
//!
//! Commits come at the usual interval, or with [`Haste`] as much sooner as a waiting job can use.
//! Such a job needs a whole step, so while rows only trickle in, small commits would gain it nothing.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use headrace_table::stages::Demand;
use tokio::time::Instant;

const SLOWEST_HEARTBEAT: Duration = Duration::from_secs(2);
/// A row waits for its commit about this part of the time that it waits for its step.
const COMMITS_PER_STEP: u32 = 8;

/// The longest that a healthy compactor goes without a commit.
pub(super) fn longest_pause(interval: Duration) -> Duration {
    interval.max(SLOWEST_HEARTBEAT)
}

/// A job is waiting, and the interval may be shortened.
#[derive(Clone, Copy)]
pub(super) struct Haste {
    pub demand: Demand,
    pub shortest_pause: Duration,
    /// The committed blocks that derivers have yet to fill.
    pub underived_blocks: u64,
}

pub(super) struct Schedule {
    interval: Duration,
    last_commit: Instant,
    last_rows: Instant,
    /// When each commit within an interval of the last began, and its rows.
    recent: VecDeque<(Instant, u64)>,
    /// How long the last two commits with rows took.
    took: [Duration; 2],
}

impl Schedule {
    pub fn new(interval: Duration, now: Instant) -> Self {
        Self {
            interval,
            last_commit: now,
            last_rows: now,
            recent: VecDeque::new(),
            took: [Duration::ZERO; 2],
        }
    }

    /// With no `rows` the commit is a heartbeat, which proves to loaders that time has passed. Those
    /// matter most just after the last rows, so they slow down as a stream stays idle.
    pub fn due(&self, rows: u64, haste: Option<Haste>) -> Instant {
        let pause = haste.map_or(self.interval, |haste| self.short_pause(rows, haste));
        let idle = self.last_commit - self.last_rows;
        let heartbeat = (idle / 8).clamp(pause, longest_pause(self.interval));
        self.last_commit + if rows > 0 { pause } else { heartbeat }
    }

    fn short_pause(&self, rows: u64, haste: Haste) -> Duration {
        let waits = [self.time_to_fill(rows, haste.demand), haste.demand.max_wait];
        let Some(step) = waits.into_iter().flatten().min() else {
            return self.interval;
        };
        // A slow store, or a log that many compactors race for, gets at most half of the time.
        // One slow commit does not count, or its rows' delay would be passed on to the next.
        let affordable = haste.shortest_pause.max(2 * self.took[0].min(self.took[1]));
        // A deriver's cost is for each file, so one that is behind catches up on fewer.
        let backlog = u32::try_from(haste.underived_blocks.max(1)).unwrap_or(u32::MAX);
        let pause = (step / COMMITS_PER_STEP).max(affordable.saturating_mul(backlog));
        pause.min(self.interval)
    }

    /// How long the rows of one step take to come, at the recent rate. `None` with no `rows` to commit.
    fn time_to_fill(&self, rows: u64, demand: Demand) -> Option<Duration> {
        if rows == 0 {
            return None;
        }
        let per_interval = rows.max(self.recent.iter().map(|&(_, rows)| rows).sum());
        let intervals = demand.step_rows as f64 / per_interval as f64;
        Duration::try_from_secs_f64(self.interval.as_secs_f64() * intervals).ok()
    }

    pub fn committed(&mut self, during: Range<Instant>, rows: u64) {
        let (began, interval) = (during.start, self.interval);
        self.last_commit = began;
        self.recent.retain(|&(at, _)| began - at < interval);
        if rows > 0 {
            self.last_rows = began;
            self.recent.push_back((began, rows));
            self.took = [self.took[1], during.end - began];
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const fn ms(count: u64) -> Duration {
        Duration::from_millis(count)
    }

    fn haste(step_rows: u64, max_wait: Option<u64>) -> Haste {
        Haste {
            demand: Demand {
                step_rows,
                max_wait: max_wait.map(ms),
            },
            shortest_pause: ms(50),
            underived_blocks: 0,
        }
    }

    /// The pause after commits that `took` those milliseconds and had `rows` each.
    fn pause(took: [u64; 2], rows: u64, waiting: u64, haste: Haste) -> u128 {
        let mut now = Instant::now();
        let mut schedule = Schedule::new(ms(500), now);
        for took in took {
            now += ms(500);
            schedule.committed(now..now + ms(took), rows);
        }
        (schedule.due(waiting, Some(haste)) - now).as_millis()
    }

    #[test]
    fn heartbeats_slow_down_but_rows_do_not_wait_for_them() {
        let start = Instant::now();
        for (interval, idle, pause) in [
            (100, 0, 100),
            (100, 4_000, 500),
            (100, 60_000, 2_000),
            (5_000, 600_000, 5_000),
        ] {
            let (mut schedule, now) = (Schedule::new(ms(interval), start), start + ms(idle));
            schedule.committed(now..now, 0);
            assert_eq!(schedule.due(0, None), now + ms(pause));
            assert_eq!(schedule.due(1, None), now + ms(interval));
        }
    }

    #[test]
    fn commits_come_only_as_much_sooner_as_steps_fill() {
        let job = haste(8_000, None);
        assert_eq!(pause([1, 1], 50_000, 1, job), 50);
        assert_eq!(pause([1, 1], 4_000, 1, job), 125);
        assert_eq!(pause([1, 1], 100, 1, job), 500);
        // A burst after a quiet spell.
        assert_eq!(pause([1, 1], 0, 16_000, job), 50);
        assert_eq!(pause([1, 1], 1, 1, haste(u64::MAX, None)), 500);
    }

    #[test]
    fn only_a_job_with_max_wait_quickens_heartbeats() {
        assert_eq!(pause([1, 1], 50_000, 0, haste(8_000, None)), 500);
        for waiting in [0, 1] {
            assert_eq!(pause([1, 1], 1, waiting, haste(8_000, Some(800))), 100);
        }
        let idle = pause([1, 1], 0, 0, haste(8_000, Some(1)));
        assert_eq!(idle, 125, "they still slow down");
    }

    #[test]
    fn a_slow_store_or_deriver_sets_the_pace() {
        let job = haste(1, None);
        assert_eq!(pause([90, 80], 100, 1, job), 160);
        assert_eq!(pause([1, 300], 100, 1, job), 50);
        assert_eq!(pause([400, 400], 100, 1, job), 500);
        for (underived_blocks, expected) in [(1, 50), (3, 150), (u64::MAX, 500)] {
            let job = Haste {
                underived_blocks,
                ..job
            };
            assert_eq!(pause([1, 1], 100, 1, job), expected);
        }
    }
}
