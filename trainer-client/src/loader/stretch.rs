//! The part of a job's stream that a run reads: its bounds, resolved against the run's start.

use std::ops::Range;
use std::sync::Arc;

use headrace_master::bulletin::BlockNotice;
use headrace_table::{Head, Position, Schema, Timestamp};
use headrace_transform::{Bound, BoundJob, Cursor, DevicePlan, Edge, Leg, order_key};

use super::LoaderError;
use super::error::LoaderErrorCause;

/// A run reads one of these; a replay reads one for each leg of its mark.
#[derive(Clone)]
pub struct Stretch {
    pub job: Arc<BoundJob>,
    /// If a device computes what it can of the job.
    pub device: Option<Arc<DevicePlan>>,
    /// What the job is bound to.
    pub schema: Arc<Schema>,
    /// The cursor of one who has read nothing before this stretch.
    pub start: Cursor,
    /// The first position that is not read.
    pub end_position: Option<Position>,
    /// The first commit time that is not read.
    pub end_time: Option<Timestamp>,
    /// The last row that is read, in the stream's order.
    last: Option<Position>,
    /// In a replay, the mark's legs up to and including this one.
    pub history: Option<Vec<Leg>>,
}

impl Stretch {
    pub fn of_job(job: Arc<BoundJob>, schema: Arc<Schema>, head: Head) -> Self {
        let edge = |bound| match bound {
            Bound::Earliest => Edge::At(head.oldest_position),
            Bound::Latest => Edge::At(head.next_position),
            Bound::Position(position) => Edge::At(Position(position)),
            Bound::Time(time) => Edge::Since(Timestamp(time)),
        };
        let (end, end_time) = match job.job.end.map(edge) {
            Some(Edge::At(position)) => (Some(position), None),
            Some(Edge::Since(time)) => (None, Some(time)),
            _ => (None, None),
        };
        let table_end = (!job.job.follow).then_some(head.next_position);
        Self {
            start: Cursor::before(&job, edge(job.job.start.unwrap_or(Bound::Earliest))),
            end_position: end.into_iter().chain(table_end).min(),
            end_time,
            last: None,
            history: None,
            job,
            device: None,
            schema,
        }
    }

    pub fn of_leg(
        job: Arc<BoundJob>,
        schema: Arc<Schema>,
        from: Edge,
        last: Position,
        history: &[Leg],
    ) -> Self {
        Self {
            start: Cursor::before(&job, from),
            end_position: Some(Position(last.0.saturating_add(1))),
            end_time: None,
            last: Some(last),
            history: Some(history.to_vec()),
            job,
            device: None,
            schema,
        }
    }

    pub fn from(&self) -> Edge {
        self.start.next_edge()
    }

    /// A position in the first block that is needed once `last` has been read. Under a shuffle, rows
    /// of its own block may follow it.
    pub fn needed_after(&self, last: Position) -> Position {
        match self.job.job.shuffle_seed {
            Some(_) => last,
            None => Position(last.0.saturating_add(1)),
        }
    }

    pub fn resume_at(&mut self, edge: Edge) {
        self.start = Cursor::before(&self.job, edge);
    }

    /// The positions that bound the stretch and that a shuffle needs to be the first of a block.
    pub fn boundaries(&self) -> impl Iterator<Item = (&'static str, Position)> + use<> {
        let start = match self.from() {
            Edge::At(position) => Some(("start", position)),
            _ => None,
        };
        let end = self.end_position.filter(|_| self.last.is_none());
        let is_shuffled = self.job.job.shuffle_seed.is_some();
        start
            .into_iter()
            .chain(end.map(|end| ("end", end)))
            .filter(move |_| is_shuffled)
    }

    /// Refuses a boundary that lies past the first row of the block that `positions` belong to.
    pub fn check_boundaries(&self, positions: Range<Position>) -> Result<(), LoaderError> {
        match self
            .boundaries()
            .find(|&(_, at)| at > positions.start && at < positions.end)
        {
            Some((key, at)) => Err(LoaderErrorCause::BoundInsideBlock {
                origin: self.job.job.origin().to_owned(),
                key,
                at,
                block_start: positions.start,
            }
            .into()),
            None => Ok(()),
        }
    }

    /// Whether the whole block comes before the stretch.
    pub fn skips(&self, block: &BlockNotice) -> bool {
        match self.from() {
            Edge::At(position) | Edge::After(position) => block.end() <= position,
            Edge::Since(time) => block.commit_time < time,
        }
    }

    /// Whether the stretch begins or ends inside the block.
    pub fn cuts(&self, block: &BlockNotice) -> bool {
        let holds = |position| (block.first..block.end()).contains(&position);
        let begins_inside = match self.from() {
            Edge::At(position) => position != block.first && holds(position),
            Edge::After(position) => holds(position),
            Edge::Since(_) => false,
        };
        begins_inside || self.last.or(self.end_position).is_some_and(holds)
    }

    /// Which of a block's kept rows are read, given their positions in stream order. A bound need not
    /// be among them: a row's place does not depend on the filter.
    pub fn trim(&self, block: &BlockNotice, positions: &[u64]) -> Range<usize> {
        let holds = |position| (block.first..block.end()).contains(&position);
        let key = |position| order_key(self.job.job.shuffle_seed, position);
        let through =
            |row: Position| positions.partition_point(|&position| key(position) <= key(row.0));
        let before = |bound: Position| positions.partition_point(|&position| position < bound.0);
        let start = match self.from() {
            Edge::At(position) => before(position),
            Edge::After(row) if holds(row) => through(row),
            _ => 0,
        };
        let end = match (self.last, self.end_position) {
            (Some(row), _) if holds(row) => through(row),
            (None, Some(position)) => before(position),
            _ => positions.len(),
        };
        start..end.max(start)
    }
}
