//! One rank's view of a job's stream.
//!
//! ```text
//! opening ─► feed ─► cutter ─► fetch ─► assembler ─► inbox ─► Loader::next
//! bounds     plan    steps     tensors  batches      counts   cursor
//! ```
//!
//! The cursor moves only when `next` returns a step, so rows that were fetched ahead are never lost.

mod artifact;
mod assembler;
mod connection;
mod conveyor;
mod cutter;
mod device;
mod error;
mod event_times;
mod feed;
mod fetch;
mod inbox;
mod lent;
mod locate;
mod marker;
mod narrowing;
mod older_workers;
mod opening;
mod options;
mod planned;
mod presence;
mod recipes;
mod stalls;
mod stretch;
mod trail;
mod transport;
mod waits;
mod worker_link;

use std::sync::Arc;
use std::time::{Duration, Instant};

use headrace_proto::v1::ProgressRequest;
use headrace_table::Timestamp;
use headrace_table::wire::Wire;
use headrace_transform::{Batch, BoundJob, Edge, Job, Layout, Recipe};

use assembler::Assembled;
use connection::Connection;
use cutter::Shape;
pub use device::Handover;
pub use error::LoaderError;
use error::LoaderErrorCause;
use feed::FeedSpec;
pub use headrace_transform::Cursor;
use inbox::{Arrival, Inbox, Tally};
pub use lent::{HostBuffer, LentBuffer, LentBuffers, Packed};
pub use marker::Marker;
use opening::Opening;
pub use options::{
    Agreement, LoaderOptions, LoaderStats, Notice, RunStart, Source, Transport, read_job,
};
use presence::Presence;
pub use recipes::Recipes;
use stalls::Activity;
pub use stalls::{Bottleneck, StallMeter, Stalls};

/// How often a lone rank plans again for one step. Each time takes another erasure of its rows.
const MAX_REPLANS: u32 = 16;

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
    /// After [`LentBuffers::start_packing`], the arrays are here and not in `batch`.
    #[doc(hidden)]
    pub packed: Option<Packed>,
    /// With [`LoaderOptions::on_device`], the arrays are to be made from this, at this one of its steps.
    #[doc(hidden)]
    pub handover: Option<(Arc<Handover>, usize)>,
}

/// Reads a job's batches. It must be used inside a Tokio runtime.
pub struct Loader {
    connection: Arc<Connection>,
    options: LoaderOptions,
    opening: Arc<Opening>,
    presence: Presence,
    cursor: Cursor,
    resumed_from: Option<Cursor>,
    /// Made by the first call of `next`, since a resume may come before it.
    inbox: Option<Inbox>,
    tally: Tally,
    /// Rows committed up to this time are not waited for: the run's start, or its last step.
    settled: Timestamp,
    replans: u32,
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
        Ok(Self::new(connection, opening, options))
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
        Ok(Self::new(connection, opening, options))
    }

    fn new(connection: Arc<Connection>, opening: Opening, options: LoaderOptions) -> Self {
        let (first, last) = (&opening.stretches[0], opening.stretches.last());
        let (job, member) = (&first.job.job, &opening.member);
        // Quicker commits make smaller blocks, and a shuffle mixes only within one.
        let wants_haste = job.follow && job.shuffle_seed.is_none() && member.rank == 0;
        let progress = ProgressRequest {
            step_rows: wants_haste.then(|| job.batch_size as u64 * u64::from(member.world_size)),
            max_wait_seconds: job.max_wait.map(|wait| wait.0.as_secs_f64()),
            member: Some(opening.member.clone()),
            head: opening.is_pinned.then(|| opening.head.to_message()),
            head_json: opening.is_pinned.then(|| opening.head.to_json()),
            job_name: first.job.job.name.clone(),
            position: opening.first_position.0,
            freshness_sla_seconds: first.job.job.freshness_sla.map(|sla| sla.0.as_secs_f64()),
            max_idle_seconds: first.job.job.max_idle.map(|idle| idle.0.as_secs_f64()),
            end_position: last.and_then(|last| Some(last.end_position?.0)),
            end_time: last.and_then(|last| Some(last.end_time?.0)),
            run: opening.run(),
            ..ProgressRequest::default()
        };
        let mut tally = Tally::default();
        tally.stats.on_device = opening.on_device();
        Self {
            presence: Presence::start(connection.clone(), progress),
            cursor: first.start.clone(),
            settled: opening.head.time,
            connection,
            options,
            opening: Arc::new(opening),
            resumed_from: None,
            inbox: None,
            tally,
            replans: 0,
        }
    }

    /// What batches look like.
    pub fn layout(&self) -> &Arc<Layout> {
        self.job().plan.layout()
    }

    /// The job's `name`.
    pub fn job_name(&self) -> &str {
        &self.job().job.name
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
        &self.tally.stats
    }

    /// Tells how much the trainer waits, and for what.
    pub fn stall_meter(&self) -> StallMeter {
        self.connection.waits.stalls.clone()
    }

    /// Goes on from the row after `cursor`, whatever the world size and batch size were. The job's
    /// `start` no longer applies, and anything fetched ahead is dropped.
    pub fn resume(&mut self, cursor: Cursor) -> Result<(), LoaderError> {
        self.go_on_from(cursor, self.options.allow_feature_changes)
    }

    /// As [`resume`](Self::resume), even if the job's features are not the cursor's.
    pub fn resume_with_feature_changes(&mut self, cursor: Cursor) -> Result<(), LoaderError> {
        self.go_on_from(cursor, true)
    }

    fn go_on_from(&mut self, cursor: Cursor, allow_changes: bool) -> Result<(), LoaderError> {
        let stretch = &self.opening.stretches[self.opening.stretch_of(&cursor)?];
        cursor.check(&stretch.job, allow_changes)?;
        self.resumed_from = Some(cursor.clone());
        (self.cursor, self.settled) = (cursor, self.opening.head.time);
        self.tally.count_every_block();
        self.drop_feed();
        Ok(())
    }

    /// Waits for the next step. Cancelling the wait loses nothing.
    pub async fn next(&mut self) -> Result<Next, LoaderError> {
        loop {
            if let Some(next) = self.try_next()? {
                return Ok(next);
            }
            let Some(inbox) = &mut self.inbox else {
                continue;
            };
            let waits = &self.connection.waits;
            let arrival = {
                let _even_if_cancelled = BackToTraining(&waits.stalls);
                let arriving = async { Ok(inbox.next(&mut self.tally).await) };
                waits.limit(arriving).await?
            };
            if let Some(next) = self.take(arrival)? {
                return Ok(next);
            }
        }
    }

    /// What [`next`](Self::next) would give at once, if anything. If there is nothing, the trainer
    /// counts as stalled until it does get a step.
    pub fn try_next(&mut self) -> Result<Option<Next>, LoaderError> {
        let inbox = match self.inbox.take() {
            Some(inbox) => inbox,
            None => self.start_feed()?,
        };
        match self.inbox.insert(inbox).try_next(&mut self.tally) {
            Some(arrival) => self.take(arrival),
            None => {
                self.connection.waits.stalls.trainer_is(Activity::Waiting);
                Ok(None)
            }
        }
    }

    /// As [`try_next`](Self::try_next), but blocks this thread for up to `patience`. That costs less
    /// than a wait in [`next`](Self::next), which sets timers.
    #[doc(hidden)]
    pub fn next_within(&mut self, patience: Duration) -> Result<Option<Next>, LoaderError> {
        let began = Instant::now();
        loop {
            match (
                self.try_next()?,
                patience.checked_sub(began.elapsed()),
                &self.inbox,
            ) {
                (None, Some(left), Some(inbox)) => inbox.block_for(left),
                (next, ..) => return Ok(next),
            }
        }
    }

    #[doc(hidden)]
    pub fn lent_buffers(&self) -> Arc<LentBuffers> {
        self.connection.lent.clone()
    }

    /// Shows `look` those of the next `count` steps that are packed already, so that their copies to
    /// a device can begin. The cursor and the counts do not move, and a resume may yet drop them.
    #[doc(hidden)]
    pub fn upcoming<T>(&self, count: usize, look: impl Fn(&Packed) -> Option<T>) -> Vec<T> {
        let inbox = self.inbox.as_ref();
        inbox.map_or_else(Vec::new, |inbox| {
            inbox.upcoming(count, |step| look(step.packed.as_ref()?))
        })
    }

    /// The hand-overs that are ready and that no step has reached, so that a device can work ahead.
    #[doc(hidden)]
    pub fn upcoming_handovers(&self) -> Vec<Arc<Handover>> {
        (self.inbox.as_ref()).map_or_else(Vec::new, Inbox::upcoming_handovers)
    }

    /// The instructions that every hand-over refers to.
    #[doc(hidden)]
    pub fn program(&self) -> &[i64] {
        self.opening.program.words()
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

    /// The job, schema and fitted artifact behind the last step, to save with the model.
    pub async fn recipe(&self) -> Result<Recipe, LoaderError> {
        self.recipes().at(&self.cursor).await
    }

    /// A handle that gives recipes while another task waits in [`next`](Self::next).
    pub fn recipes(&self) -> Recipes {
        Recipes {
            connection: self.connection.clone(),
            opening: self.opening.clone(),
        }
    }

    /// Tells the master that this rank has gone, and waits briefly for it to hear.
    pub async fn close(self) {
        drop(self.inbox);
        self.connection.waits.stalls.trainer_is(Activity::Absent);
        self.presence.leave().await;
    }

    fn take(&mut self, arrival: Arrival) -> Result<Option<Next>, LoaderError> {
        self.connection.waits.stalls.trainer_is(match arrival {
            Arrival::End => Activity::Absent,
            _ => Activity::Training,
        });
        match arrival {
            Arrival::Step(step) => Ok(Some(Next::Step(self.step(*step)))),
            Arrival::Idle => Ok(Some(Next::Idle)),
            Arrival::End => {
                self.presence.trail.lock().is_finished = true;
                Ok(Some(Next::End))
            }
            Arrival::Failed(LoaderError::Erased(cause)) => self.replan(cause).map(|()| None),
            Arrival::Failed(error) => Err(error),
        }
    }

    fn step(&mut self, assembled: Assembled) -> Step {
        let Assembled {
            batch,
            packed,
            handover,
            last,
            planned,
            ..
        } = assembled;
        let stretch = &planned.stretch;
        (self.cursor).advance(&stretch.start, stretch.history.as_deref(), last);
        let needed = planned.stretch.needed_after(last);
        (self.presence.trail.lock()).yield_step(needed, batch.rows, Instant::now());
        self.tally.stats.steps += 1;
        self.tally.stats.rows += batch.rows as u64;
        (self.settled, self.replans) = (self.settled.max(planned.commit_time_at(last)), 0);
        Step {
            batch,
            layout: planned.stretch.job.plan.layout().clone(),
            cursor: self.cursor.clone(),
            packed,
            handover,
        }
    }

    /// An erasure has undone the steps that were cut ahead. A lone rank can cut them afresh, but
    /// among several, another may have taken its share of them already.
    fn replan(&mut self, cause: String) -> Result<(), LoaderError> {
        if self.options.world_size > 1 {
            return Err(LoaderErrorCause::RanksOutOfStep { cause }.into());
        }
        if self.replans == MAX_REPLANS {
            return Err(LoaderErrorCause::TooManyReplans { cause }.into());
        }
        self.replans += 1;
        self.drop_feed();
        Ok(())
    }

    fn drop_feed(&mut self) {
        self.inbox = None;
        self.presence.restart_at(match self.cursor.next_edge() {
            Edge::At(position) => position,
            Edge::After(last) => self.opening.stretches[0].needed_after(last),
            Edge::Since(_) => self.opening.first_position,
        });
    }

    fn job(&self) -> &BoundJob {
        &self.opening.stretches[0].job
    }

    fn start_feed(&self) -> Result<Inbox, LoaderError> {
        let mut stretches =
            self.opening.stretches[self.opening.stretch_of(&self.cursor)?..].to_vec();
        stretches[0].resume_at(self.cursor.next_edge());
        let job = &self.job().job;
        let shape = Shape {
            rank: self.options.rank as usize,
            world_size: self.options.world_size as usize,
            batch_size: job.batch_size,
            max_wait: job.max_wait.map(|wait| wait.0),
            idle_after: self.options.idle_after,
            began: self.settled,
        };
        let spec = FeedSpec {
            reader_id: self.opening.member.reader_id.clone(),
            run: self.opening.run(),
            revision: self.opening.head.revision,
            shape,
            is_for_device: self.options.on_device,
            uncounted: self.tally.uncounted(),
            trail: self.presence.trail.clone(),
        };
        Inbox::start(self.connection.clone(), spec, stretches, &self.tally)
    }
}

/// Ends a wait, however it ends.
struct BackToTraining<'a>(&'a StallMeter);

impl Drop for BackToTraining<'_> {
    fn drop(&mut self) {
        self.0.trainer_is(Activity::Training);
    }
}
