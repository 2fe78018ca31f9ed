//! What one rank last said of itself.

use std::time::Duration;

use headrace_proto::v1::{OperatorVersion, ProgressRequest, RunMember};
use headrace_table::stages::Demand;
use headrace_table::{ColumnId, Position, Timestamp};
use serde::{Deserialize, Serialize};

use super::drought::Drought;
use super::time_use::TimeUse;
use crate::RunEnd;
use crate::recent::{Rate, plausible};

pub const SILENCE: Duration = Duration::from_secs(5);
/// A rank that gets to where the head was this long ago, or an SLA ago, has reached the head.
const NEAR_THE_HEAD: Duration = Duration::from_secs(2);
/// A rank that has not waited for new rows for this long has enough to do.
const BUSY_AFTER: Duration = Duration::from_secs(3);

/// The part that outlives a master.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Place {
    pub rank: u32,
    pub world_size: u32,
    pub position: Position,
    pub end: RunEnd,
}

#[derive(Default)]
pub struct Rank {
    pub place: Place,
    pub resume_position: Position,
    pub sla: Option<Duration>,
    pub max_idle: Option<Duration>,
    /// The name that its run's ranks share.
    pub run: String,
    pub seen: Timestamp,
    pub has_left: bool,
    pub has_finished: bool,
    pub has_reached_head: bool,
    pub recent_time: TimeUse,
    pub buffer_fill: f64,
    pub rows: Rate,
    pub has_yielded: bool,
    /// Rows that are too few for a step, and when the first was committed.
    pub awaiting_step: Option<(u64, Timestamp)>,
    pub drought: Drought,
    /// Those that its job reads. Empty until it has asked this master for a plan.
    pub columns: Vec<ColumnId>,
    /// Whether the next block that it needs lacks one of them.
    pub awaits_fill: bool,
    /// The user's own, that its job calls.
    pub operators: Vec<OperatorVersion>,
    /// Those that it has yielded since it opened, once it has said so.
    pub rows_yielded: Option<u64>,
    total_time: Option<TimeUse>,
    /// What it asked of the compactors when it last waited for new rows, and when that was.
    waited: Option<(Demand, Timestamp)>,
    /// Where the head was at some time. A busy table's head is always further on by now.
    chased: Option<(Position, Timestamp)>,
}

impl Rank {
    /// One that an earlier master knew.
    pub fn remembered(place: Place, seen: Timestamp) -> Self {
        Self {
            place,
            seen,
            has_left: true,
            ..Self::default()
        }
    }

    pub fn hear(
        &mut self,
        member: &RunMember,
        progress: &ProgressRequest,
        head: Position,
        sla: Option<Duration>,
        now: Timestamp,
    ) {
        let (position, elapsed) = (Position(progress.position), now.since(self.seen));
        self.place = Place {
            rank: member.rank,
            world_size: member.world_size,
            position,
            end: RunEnd::new(progress.end_position, progress.end_time),
        };
        self.resume_position = progress.resume_position.map_or(position, Position);
        // A loop that counts its steps stops without asking for one more.
        let is_at_end = self.place.end.position.is_some_and(|end| position >= end);
        self.has_finished = progress.finished || (progress.leaving && is_at_end);
        (self.sla, self.seen) = (sla, now);
        let max_idle = progress.max_idle_seconds;
        self.max_idle = max_idle.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        self.run.clone_from(&progress.run);
        (self.has_yielded, self.rows_yielded) = (progress.rows > 0, Some(progress.rows));
        let since = progress.awaiting_since.map(Timestamp);
        self.awaiting_step = since.map(|since| (progress.rows_awaiting_step, since));
        self.has_left |= progress.leaving;
        self.buffer_fill = plausible(progress.buffer_fill).min(1.0);
        self.rows.observe(progress.rows as f64, elapsed);

        let total = TimeUse::of(&progress.time_spent.unwrap_or_default());
        let has_waited = (self.total_time).is_some_and(|earlier| total.has_run_dry_since(earlier));
        if has_waited || position >= head {
            self.waited = demand_of(progress).map(|demand| (demand, now));
        }
        if let Some(earlier) = self.total_time.replace(total) {
            self.recent_time
                .advance(earlier, total, elapsed, self.awaits_fill);
        }

        let (chased, since) = *self.chased.get_or_insert((head, now));
        if position >= chased {
            let is_near = now.since(since) <= NEAR_THE_HEAD.max(sla.unwrap_or_default());
            self.has_reached_head |= is_near || position >= head;
            self.chased = Some((head, now));
        }
    }

    /// `None` unless it follows the head, and has lately waited there.
    pub fn demand(&self, now: Timestamp) -> Option<Demand> {
        let (demand, waited) = self.waited.filter(|_| !self.has_finished)?;
        (now.since(waited) < BUSY_AFTER).then_some(demand)
    }

    pub fn is_live(&self, now: Timestamp) -> bool {
        !self.has_left && now.since(self.seen) <= SILENCE
    }
}

fn demand_of(progress: &ProgressRequest) -> Option<Demand> {
    let max_wait = progress.max_wait_seconds;
    Some(Demand {
        step_rows: progress.step_rows?,
        max_wait: max_wait.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()),
    })
}
