//! Where a rank is in its stream, as the master is told. Pure: it is given the time.
//!
//! The feed notes each step as it is cut, and the trainer only ticks them off. So the position can
//! pass over rows that make no step while the trainer is busy, but never over a step fetched ahead.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use headrace_master::bulletin::BlockNotice;
use headrace_proto::v1::{Delay, ProgressRequest};
use headrace_table::{BlockId, Position, Timestamp};

/// Rows that waited at the head count again once their step has gone untaken for this long.
const HAND_OVER: Duration = Duration::from_millis(500);
const DELAYS_A_REPORT: usize = 32;

pub struct Trail {
    /// Where the cursor is. Under a shuffle, somewhere in its block.
    cursor: Position,
    /// Every row before here is in a step that was cut, was left out, or waits at the head.
    passed: Position,
    is_at_head: bool,
    upcoming: VecDeque<(Origin, Excuse)>,
    /// Since the last report.
    yielded: Vec<(Origin, Instant)>,
    rows: u64,
    planned_to: BlockId,
    /// Rows at the head that are too few for a step, and when the first was committed.
    pub awaiting_step: Option<(u64, Timestamp)>,
    pub buffered_bytes: u64,
    pub is_finished: bool,
}

/// The block of a step's first row.
#[derive(Clone, Copy)]
pub struct Origin {
    first: Position,
    accept_time: Timestamp,
    event_time: Option<Timestamp>,
}

/// How far the rank had passed when a step was cut.
struct Excuse {
    passed: Position,
    until: Instant,
}

impl From<&BlockNotice> for Origin {
    fn from(block: &BlockNotice) -> Self {
        Self {
            first: block.first,
            accept_time: block.accept_time,
            event_time: block.event_time,
        }
    }
}

impl Trail {
    pub fn new(cursor: Position) -> Self {
        Self {
            cursor,
            passed: cursor,
            is_at_head: false,
            upcoming: VecDeque::new(),
            yielded: Vec::new(),
            rows: 0,
            planned_to: BlockId(0),
            awaiting_step: None,
            buffered_bytes: 0,
            is_finished: false,
        }
    }

    /// The trail of a new feed for the same rank.
    pub fn restarted(&self, cursor: Position) -> Self {
        Self {
            rows: self.rows,
            planned_to: self.planned_to,
            ..Self::new(cursor)
        }
    }

    pub fn plan_to(&mut self, block: BlockId) {
        self.planned_to = self.planned_to.max(block);
    }

    pub fn cut_step(&mut self, origin: Origin, now: Instant) {
        let excuse = Excuse {
            passed: self.passed,
            until: now + HAND_OVER,
        };
        self.upcoming.push_back((origin, excuse));
        self.awaiting_step = None;
        self.passed = self.passed.max(origin.first);
    }

    /// Says that no further step can be cut from the rows before `position`.
    pub fn pass(&mut self, position: Position, is_at_head: bool) {
        (self.passed, self.is_at_head) = (self.passed.max(position), is_at_head);
    }

    pub fn yield_step(&mut self, cursor: Position, rows: usize, now: Instant) {
        self.cursor = cursor;
        self.rows += rows as u64;
        let step = self.upcoming.pop_front();
        self.yielded.extend(step.map(|(origin, _)| (origin, now)));
    }

    /// The first position that the iterator has neither yielded nor passed over.
    pub fn position(&self, now: Instant) -> Position {
        self.cursor.max(match self.upcoming.front() {
            Some((origin, excuse)) if now < excuse.until => origin.first.max(excuse.passed),
            Some((origin, _)) => origin.first,
            None => self.passed,
        })
    }

    pub fn has_caught_up(&self) -> bool {
        self.is_at_head && self.upcoming.is_empty()
    }

    /// `clock` is the time of day at `now`.
    pub fn report(&mut self, request: &mut ProgressRequest, now: Instant, clock: Timestamp) {
        let stride = self.yielded.len().div_ceil(DELAYS_A_REPORT).max(1);
        let delay = |(origin, yielded): (Origin, Instant)| {
            let since = |time| clock.since(time).saturating_sub(now - yielded);
            Delay {
                since_accept_seconds: since(origin.accept_time).as_secs_f64(),
                since_event_seconds: origin.event_time.map(|time| since(time).as_secs_f64()),
            }
        };
        request.delays = self.yielded.drain(..).step_by(stride).map(delay).collect();
        request.position = self.position(now).0;
        request.resume_position = Some(self.cursor.0);
        request.planned_to = self.planned_to.0;
        request.rows_awaiting_step = self.awaiting_step.map_or(0, |(rows, _)| rows);
        request.awaiting_since = self.awaiting_step.map(|(_, since)| since.0);
        (request.rows, request.finished) = (self.rows, self.is_finished);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn block(first: u64) -> Origin {
        Origin {
            first: Position(first),
            accept_time: Timestamp(2_000_000),
            event_time: Some(Timestamp(1_000_000)),
        }
    }

    #[test]
    fn a_step_that_is_only_fetched_holds_the_position_back() {
        let (mut trail, now) = (Trail::new(Position(0)), Instant::now());
        trail.cut_step(block(10), now);
        trail.cut_step(block(10), now);
        trail.cut_step(block(50), now);
        trail.pass(Position(90), true);
        let mut positions = vec![trail.position(now).0];
        for cursor in [14, 18, 54] {
            assert!(!trail.has_caught_up());
            trail.yield_step(Position(cursor), 4, now);
            positions.push(trail.position(now).0);
        }
        assert_eq!(positions, [10, 14, 50, 90]);
        assert!(trail.has_caught_up());
    }

    #[test]
    fn rows_that_waited_at_the_head_count_once_their_step_is_left_untaken() {
        let (mut trail, now) = (Trail::new(Position(0)), Instant::now());
        trail.pass(Position(3), true);
        assert_eq!(trail.position(now), Position(3));
        trail.cut_step(block(0), now);
        trail.pass(Position(5), true);
        assert_eq!(trail.position(now), Position(3));
        assert_eq!(trail.position(now + HAND_OVER), Position(0));
    }

    #[test]
    fn a_report_samples_the_delays_at_the_moments_of_yielding() {
        let (mut trail, now) = (Trail::new(Position(0)), Instant::now());
        for step in 1..=1000 {
            trail.cut_step(block(0), now);
            trail.yield_step(Position(step * 2), 2, now);
        }
        trail.pass(Position(2001), true);
        let (mut request, later) = (ProgressRequest::default(), now + Duration::from_secs(1));
        trail.report(&mut request, later, Timestamp(6_000_000));
        let delay = Delay {
            since_accept_seconds: 3.0,
            since_event_seconds: Some(4.0),
        };
        assert_eq!(request.delays, [delay; DELAYS_A_REPORT]);
        assert_eq!(
            (request.position, request.resume_position, request.rows),
            (2001, Some(2000), 2000)
        );
        trail.report(&mut request, later, Timestamp(6_000_000));
        assert_eq!(request.delays, []);
    }
}
