//! Cuts a stream of rows into steps. Pure: it sees row counts and commit times, and no clock.
//!
//! Every rank runs its own cutter, and they never talk. They agree because each cut depends only on
//! what was committed and when, however early or late the news of it comes.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use headrace_table::Timestamp;

#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub rank: usize,
    pub world_size: usize,
    pub batch_size: usize,
    pub max_wait: Option<Duration>,
    pub idle_after: Option<Duration>,
    /// The latest commit time when the run began. Nothing up to then is waited for.
    pub began: Timestamp,
}

#[derive(Debug, PartialEq)]
pub enum Cut<B> {
    Step {
        /// This rank's rows, in one piece for each span.
        pieces: Vec<(B, Range<usize>)>,
        /// The step's last row, which may be another rank's.
        last: (B, usize),
    },
    Idle,
}

/// `B` stands for a span. Steps depend only on its blocks, and not on how they are grouped.
pub struct Cutter<B> {
    shape: Shape,
    queue: VecDeque<WaitingRows<B>>,
    /// Every row committed up to this time has been pushed.
    complete_through: Timestamp,
    is_finished: bool,
    /// When the next [`Cut::Idle`] is due, and the wait that led up to it.
    idle: Option<(Timestamp, Duration)>,
}

/// Of one block.
struct WaitingRows<B> {
    span: B,
    rows: Range<usize>,
    time: Timestamp,
}

impl<B: Clone + PartialEq> Cutter<B> {
    pub fn new(shape: Shape) -> Self {
        Self {
            shape,
            queue: VecDeque::new(),
            complete_through: Timestamp(i64::MIN),
            is_finished: false,
            idle: shape
                .idle_after
                .map(|wait| (shape.began.saturating_add(wait), wait)),
        }
    }

    /// Adds the next block's rows, as its `span` numbers them. Blocks of one commit share their `time`.
    pub fn push(&mut self, span: B, rows: Range<usize>, time: Timestamp) {
        self.advance(Timestamp(time.0.saturating_sub(1)));
        if !rows.is_empty() {
            self.queue.push_back(WaitingRows { span, rows, time });
        }
    }

    /// Says that any further block will have been committed after `time`.
    pub fn advance(&mut self, time: Timestamp) {
        self.complete_through = self.complete_through.max(time);
    }

    /// Says that no further block will come.
    pub fn finish(&mut self) {
        self.is_finished = true;
    }

    /// The rows that are in no step yet.
    pub fn rows_waiting(&self) -> usize {
        self.queue.iter().map(|run| run.rows.len()).sum()
    }

    /// The rows that will never be in a step. Ask once there are no more cuts.
    pub fn rows_left_over(&self) -> usize {
        match self.is_finished {
            true => self.rows_waiting(),
            false => 0,
        }
    }

    /// The first row that is in no step yet.
    pub fn first_waiting(&self) -> Option<(&B, usize)> {
        self.queue.front().map(|run| (&run.span, run.rows.start))
    }

    pub fn next_cut(&mut self) -> Option<Cut<B>> {
        let step = self.next_step();
        let is_quiet_through =
            |due| step.map_or(self.complete_through >= due, |(_, ready)| ready > due);
        if let Some((due, wait)) = self.idle.filter(|&(due, _)| is_quiet_through(due)) {
            // Doubling keeps a trainer that is slow to checkpoint from facing a backlog of these.
            let wait = wait.saturating_mul(2);
            self.idle = (due.0 < i64::MAX).then(|| (due.saturating_add(wait), wait));
            return Some(Cut::Idle);
        }
        let (rows, ready) = step?;
        let quiet_from = ready.max(self.shape.began);
        self.idle = self
            .shape
            .idle_after
            .map(|wait| (quiet_from.saturating_add(wait), wait));
        self.take(rows)
    }

    /// The next step's row count and the commit time at which it became certain, once it has.
    fn next_step(&self) -> Option<(usize, Timestamp)> {
        let Shape {
            world_size,
            batch_size,
            max_wait,
            began,
            ..
        } = self.shape;
        let first = self.queue.front()?.time;
        let deadline = max_wait.map(|wait| first.saturating_add(wait).max(began));
        let mut rows = 0;
        for run in &self.queue {
            let enough = match deadline {
                Some(deadline) if run.time > deadline && rows >= world_size => {
                    return Some((rows, deadline));
                }
                Some(deadline) if run.time > deadline => world_size,
                _ => world_size * batch_size,
            };
            rows += run.rows.len();
            if rows >= enough {
                return Some((enough, run.time));
            }
        }
        let passed = deadline.filter(|&deadline| deadline <= self.complete_through);
        let ended = self
            .is_finished
            .then_some(Timestamp(self.complete_through.0.saturating_add(1)));
        Some((rows, passed.or(ended)?)).filter(|_| rows >= world_size)
    }

    fn take(&mut self, rows: usize) -> Option<Cut<B>> {
        let Shape {
            rank, world_size, ..
        } = self.shape;
        let share_start = |rank: usize| rank * (rows / world_size) + rank.min(rows % world_size);
        let own = share_start(rank)..share_start(rank + 1);
        let (mut pieces, mut taken) = (Vec::<(B, Range<usize>)>::new(), 0);
        loop {
            let run = self.queue.front_mut()?;
            let (start, count) = (run.rows.start, run.rows.len().min(rows - taken));
            let in_run = |row: usize| start + row.saturating_sub(taken).min(count);
            let piece = in_run(own.start)..in_run(own.end);
            match pieces.last_mut() {
                _ if piece.is_empty() => {}
                Some((span, rows)) if *span == run.span && rows.end == piece.start => {
                    rows.end = piece.end;
                }
                _ => pieces.push((run.span.clone(), piece)),
            }
            taken += count;
            let last = (taken == rows).then(|| (run.span.clone(), start + count - 1));
            run.rows.start += count;
            if run.rows.is_empty() {
                self.queue.pop_front();
            }
            if let Some(last) = last {
                return Some(Cut::Step { pieces, last });
            }
        }
    }
}

#[cfg(test)]
mod tests;
