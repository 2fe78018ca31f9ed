//! One rank's view of a job's stream.
//!
//! ```text
//! opening ─► feed ─► cutter ─► fetch ─► assembler ─► inbox ─► Loader::next
//! bounds     plan    steps     tensors  batches      counts   cursor
//! ```
//!
//! The cursor moves only when `next` returns a step, so rows that were fetched ahead are never lost.

mod assembler;
mod connection;
mod cursor;
mod cutter;
mod error;
mod feed;
mod fetch;
mod inbox;
mod marker;
mod opening;
mod options;
mod presence;
mod stretch;
mod waits;

use std::sync::Arc;
use std::time::Instant;

use headrace_master::Leg;
use headrace_proto::v1::ProgressRequest;
use headrace_table::Position;
use headrace_transform::{Batch, Job, Layout};
use headrace_worker::BoundJob;

use assembler::Assembled;
use connection::Connection;
pub use cursor::Cursor;
use cutter::Shape;
pub use error::LoaderError;
use inbox::{Arrival, Inbox};
pub use marker::Marker;
use opening::Opening;
pub use options::{Agreement, LoaderOptions, LoaderStats, Notice, RunStart, Source, read_job};
use presence::Presence;

/// What a loader has for its trainer. Every rank gets the same sequence of these.
#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "nearly every value is a step")]
pub enum Next {
    Step(Step),
    /// No step could be made for [`LoaderOptions::idle_after`]. Ask again to go on.
    Idle,
    End,
}

#[derive(Debug)]
#[non_exhaustive]
pub struct Step {
    pub batch: Batch,
    pub layout: Arc<Layout>,
    /// The place after this step.
    pub cursor: Cursor,
}

/// Reads a job's batches. It must be used inside a Tokio runtime.
pub struct Loader {
    connection: Arc<Connection>,
    options: LoaderOptions,
    opening: Opening,
    presence: Presence,
    cursor: Cursor,
    resumed_from: Option<Cursor>,
    /// Made by the first call of `next`, since a resume may come before it.
    inbox: Option<Inbox>,
    stats: LoaderStats,
}

impl Loader {
    /// Checks the job and fixes the run's bounds. No row is read yet.
    pub async fn open(
        source: Source,
        job: Job,
        options: LoaderOptions,
    ) -> Result<Self, LoaderError> {
        let connection = Connection::open(source, &options).await?;
        let opening = connection
            .waits
            .limit(Opening::of_job(&connection, job, &options))
            .await?;
        Self::new(connection, opening, options)
    }

    /// Reads exactly the rows that trained the marked model, with the jobs that it was trained with.
    pub async fn replay(
        source: Source,
        mark: &str,
        batch_size: Option<usize>,
        options: LoaderOptions,
    ) -> Result<Self, LoaderError> {
        let connection = Connection::open(source, &options).await?;
        let opening = Opening::of_mark(&connection, mark, batch_size, &options);
        let opening = connection.waits.limit(opening).await?;
        Self::new(connection, opening, options)
    }

    fn new(
        connection: Arc<Connection>,
        opening: Opening,
        options: LoaderOptions,
    ) -> Result<Self, LoaderError> {
        let first = &opening.stretches[0];
        let progress = ProgressRequest {
            member: Some(opening.member.clone()),
            head_json: opening
                .is_pinned
                .then_some(serde_json::to_string(&opening.head)?),
            job_name: first.job.job.name.clone(),
            position: opening.first_position.0,
            freshness_sla_seconds: first.job.job.freshness_sla.map(|sla| sla.0.as_secs_f64()),
            ..ProgressRequest::default()
        };
        Ok(Self {
            presence: Presence::start(&connection, progress),
            cursor: first.start.clone(),
            connection,
            options,
            opening,
            resumed_from: None,
            inbox: None,
            stats: LoaderStats::default(),
        })
    }

    /// What batches look like.
    pub fn layout(&self) -> &Arc<Layout> {
        self.job().plan.layout()
    }

    /// What the other ranks need for [`Agreement::Follow`].
    pub fn run_start(&self) -> RunStart {
        RunStart(self.opening.head)
    }

    /// The place after the last step that `next` returned.
    pub fn cursor(&self) -> &Cursor {
        &self.cursor
    }

    pub fn stats(&self) -> &LoaderStats {
        &self.stats
    }

    /// Goes on from the row after `cursor`, whatever the world size and batch size were. The job's
    /// `start` no longer applies, and anything fetched ahead is dropped.
    pub fn resume(&mut self, cursor: Cursor) -> Result<(), LoaderError> {
        let stretch = &self.opening.stretches[self.stretch_of(&cursor)?];
        cursor.check(&stretch.job, self.options.allow_feature_changes)?;
        if let Some(position) = cursor.position() {
            self.presence.move_to(Position(position.saturating_add(1)));
        }
        self.resumed_from = Some(cursor.clone());
        (self.cursor, self.inbox) = (cursor, None);
        Ok(())
    }

    /// Waits for the next step. Cancelling the wait loses nothing.
    pub async fn next(&mut self) -> Result<Next, LoaderError> {
        let inbox = match self.inbox.take() {
            Some(inbox) => inbox,
            None => self.start_feed()?,
        };
        let (inbox, began) = (self.inbox.insert(inbox), Instant::now());
        let ready = self
            .connection
            .waits
            .limit(inbox.next(&mut self.stats, &self.presence))
            .await;
        self.stats.waited_seconds += began.elapsed().as_secs_f64();
        let Assembled {
            batch,
            last,
            planned,
            ..
        } = match ready? {
            Arrival::Step(step) => *step,
            Arrival::Idle => return Ok(Next::Idle),
            Arrival::End => {
                self.presence.reach_end();
                return Ok(Next::End);
            }
        };
        let layout = planned.stretch.job.plan.layout().clone();
        self.cursor.advance(&planned.stretch, last);
        self.presence.move_to(match self.cursor.shuffle_seed {
            Some(_) => planned.block.first,
            None => Position(last.0 + 1),
        });
        self.stats.steps += 1;
        self.stats.rows += batch.rows as u64;
        Ok(Next::Step(Step {
            batch,
            layout,
            cursor: self.cursor.clone(),
        }))
    }

    /// Records under `name` the rows that lead up to `cursor`, across every resume.
    pub async fn mark(&self, name: &str, cursor: &Cursor) -> Result<(), LoaderError> {
        self.marker().mark(name, cursor).await
    }

    /// A handle that can make marks while another task waits in [`next`](Self::next).
    pub fn marker(&self) -> Marker {
        Marker {
            connection: self.connection.clone(),
            job: self.opening.stretches[0].job.clone(),
            resumed_from: self.resumed_from.clone(),
        }
    }

    /// Tells the master that this rank has gone, and waits briefly for it to hear.
    pub async fn close(self) {
        drop(self.inbox);
        self.presence.leave().await;
    }

    fn job(&self) -> &BoundJob {
        &self.opening.stretches[0].job
    }

    /// The stretch that `cursor` lies in.
    fn stretch_of(&self, cursor: &Cursor) -> Result<usize, LoaderError> {
        let is_stretch = |leg: &Leg, stretch: &stretch::Stretch| leg.from == stretch.from();
        match cursor.legs.last() {
            Some(leg) if self.opening.is_replay => {
                let found = self
                    .opening
                    .stretches
                    .iter()
                    .position(|stretch| is_stretch(leg, stretch));
                found.ok_or_else(|| {
                    LoaderError::Invalid(
                        "the cursor is not from this mark's rows; replay its own mark".into(),
                    )
                })
            }
            _ => Ok(0),
        }
    }

    fn start_feed(&self) -> Result<Inbox, LoaderError> {
        let mut stretches = self.opening.stretches[self.stretch_of(&self.cursor)?..].to_vec();
        stretches[0].resume_at(self.cursor.next_edge());
        let job = &self.job().job;
        let shape = Shape {
            rank: self.options.rank as usize,
            world_size: self.options.world_size as usize,
            batch_size: job.batch_size,
            max_wait: job.max_wait.map(|wait| wait.0),
            idle_after: self.options.idle_after,
            began: self.opening.head.time,
        };
        let reader_id = self.opening.member.reader_id.clone();
        Inbox::start(self.connection.clone(), reader_id, shape, stretches)
    }
}
