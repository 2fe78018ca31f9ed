//! Runs ahead of the trainer: follows the master's plan, cuts steps, and starts their fetches.
//!
//! Parcels reach the trainer in order. Each holds part of a budget in bytes until it is used up, so
//! a stalled trainer stops the feed, and the feed's silence stops the workers.

use std::sync::Arc;

use headrace_master::Edge;
use headrace_proto::v1::locate_request::Target;
use headrace_proto::v1::{
    LocateReply, LocateRequest, PlanReply, PlanRequest, PlannedBlock, RowCounts,
};
use headrace_table::{Block, Position, Timestamp};
use headrace_worker::{Budget, Charge};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::LoaderError;
use super::connection::Connection;
use super::cutter::{Cut, Cutter, Shape};
use super::fetch::{self, Fetched, Planned};
use super::stretch::Stretch;

/// How many parcels of the largest size fit the budget.
const PARCELS_IN_BUDGET: u64 = 4;
/// Small replies are copied within the CPU's cache, and their buffers are reused, not mapped afresh.
const REMOTE_PARCEL_BYTES: u64 = 3 << 20;
/// The least that a parcel and a step count as, which bounds their number.
const PARCEL_BYTES: u64 = 256 << 10;
const STEP_BYTES: u64 = 16 << 10;

pub struct Parcel {
    pub fetching: AbortOnDropHandle<Result<Fetched, LoaderError>>,
    pub news: News,
    pub budget: Charge,
}

/// What the feed learnt since the last parcel.
#[derive(Default)]
pub struct News {
    pub counts: RowCounts,
    /// Once this parcel is used up, no row before here can make a step yet.
    pub passed: Option<Position>,
    /// Rows that were too few for a last step.
    pub left_over: usize,
}

pub struct Feed {
    connection: Arc<Connection>,
    reader_id: String,
    shape: Shape,
    cutter: Cutter<Arc<Planned>>,
    news: News,
    budget: Budget,
    parcels: mpsc::UnboundedSender<Parcel>,
}

impl Feed {
    pub fn new(
        connection: Arc<Connection>,
        reader_id: String,
        shape: Shape,
        parcels: mpsc::UnboundedSender<Parcel>,
    ) -> Self {
        Self {
            budget: Budget::new(connection.prefetch_bytes),
            connection,
            reader_id,
            shape,
            cutter: Cutter::new(shape),
            news: News::default(),
            parcels,
        }
    }

    pub async fn run(mut self, stretches: Vec<Stretch>) -> Result<(), LoaderError> {
        let mut stretches = stretches.into_iter().map(Arc::new).peekable();
        while let Some(stretch) = stretches.next() {
            self.read(&stretch).await?;
            // A step can span stretches only if their batches look alike.
            if stretches
                .peek()
                .is_none_or(|next| next.job.plan.layout() != stretch.job.plan.layout())
            {
                self.cutter.finish();
                self.send_cuts().await;
                self.cutter = Cutter::new(self.shape);
            }
        }
        Ok(())
    }

    async fn read(&mut self, stretch: &Arc<Stretch>) -> Result<(), LoaderError> {
        let first = locate(&self.connection, stretch.from()).await?;
        if let (Edge::After(position), false) = (stretch.from(), first.exists) {
            return Err(LoaderError::Invalid(format!(
                "the cursor is at position {position}, but the table has only {} rows; if it was restored \
                 from a backup, resume from an earlier cursor",
                first.first_position
            )));
        }
        let mut request = PlanRequest {
            reader_id: self.reader_id.clone(),
            job: Some(stretch.job.spec.clone()),
            from_block: first.block,
            end_position: stretch.end_position.map(|position| position.0),
            end_time: stretch.end_time.map(|time| time.0),
            known_time: i64::MIN,
        };
        let mut passed = Position(first.first_position);
        loop {
            let reply = self.plan(&request).await?;
            request.from_block += reply.blocks.len() as u64;
            for planned in reply.blocks {
                passed = self.push(stretch, planned).await?;
            }
            if let Some(time) = reply.complete_through {
                request.known_time = time;
                self.cutter.advance(Timestamp(time));
            }
            self.news.passed = Some(passed);
            if reply.at_end {
                // A rank that was never at the head must still see all the time that passed.
                if let (None, Some(end)) = (stretch.end_position, stretch.end_time) {
                    self.cutter.advance(Timestamp(end.0.saturating_sub(1)));
                }
                return Ok(());
            }
            self.send_cuts().await;
        }
    }

    /// Waits for the master to have something to say.
    async fn plan(&self, request: &PlanRequest) -> Result<PlanReply, LoaderError> {
        let obstacle = self.connection.waits.obstacle();
        loop {
            let reply = self
                .connection
                .ask_master(|mut master| async move { master.plan(request.clone()).await });
            let reply = reply.await?;
            if reply.obstacle.is_empty() {
                return Ok(reply);
            }
            obstacle.set(reply.obstacle);
        }
    }

    /// Gives the cutter a block's rows, and returns the position that follows the block.
    async fn push(
        &mut self,
        stretch: &Arc<Stretch>,
        planned: PlannedBlock,
    ) -> Result<Position, LoaderError> {
        let PlannedBlock {
            block_json,
            counts,
            worker,
        } = planned;
        let (block, counts) = (
            serde_json::from_str::<Block>(&block_json)?,
            counts.unwrap_or_default(),
        );
        stretch.check_boundaries(block.first..block.end())?;
        let planned = Arc::new(Planned {
            stretch: stretch.clone(),
            block,
            block_json,
            worker,
        });
        let (block, kept) = (&planned.block, counts.kept as usize);
        if stretch.skips(block) {
            self.cutter.push(planned.clone(), 0..0, block.commit_time);
            return Ok(block.end());
        }
        let rows = match kept > 0 && stretch.cuts(block) {
            true => stretch.trim(
                block,
                &fetch::positions(&self.connection, planned.clone(), kept).await?,
            ),
            false => 0..kept,
        };
        self.news.counts.filtered += counts.filtered;
        self.news.counts.unlabelled += counts.unlabelled;
        self.news.counts.sampled_out += counts.sampled_out;
        self.cutter.push(planned.clone(), rows, block.commit_time);
        Ok(block.end())
    }

    /// Sends every cut that can be made, then the news.
    async fn send_cuts(&mut self) {
        let (mut cuts, mut bytes) = (Vec::new(), 0);
        while let Some(cut) = self.cutter.next_cut() {
            if bytes >= self.parcel_limit() {
                let news = News {
                    counts: std::mem::take(&mut self.news.counts),
                    ..News::default()
                };
                self.send(std::mem::take(&mut cuts), std::mem::take(&mut bytes), news)
                    .await;
            }
            bytes += self.size_of(&cut);
            cuts.push(cut);
        }
        let news = News {
            left_over: self.cutter.rows_left_over(),
            ..std::mem::take(&mut self.news)
        };
        self.send(cuts, bytes, news).await;
    }

    async fn send(&self, cuts: Vec<Cut<Arc<Planned>>>, bytes: u64, news: News) {
        let budget = self.budget.charge(bytes.max(PARCEL_BYTES)).await;
        let fetching =
            AbortOnDropHandle::new(tokio::spawn(fetch::fetch(self.connection.clone(), cuts)));
        // The loader ends this task when it drops the receiver.
        let _ = self.parcels.send(Parcel {
            fetching,
            news,
            budget,
        });
    }

    fn parcel_limit(&self) -> u64 {
        let share = self.connection.prefetch_bytes / PARCELS_IN_BUDGET;
        match self.connection.engine {
            Some(_) => share.max(1),
            None => share.clamp(1, REMOTE_PARCEL_BYTES),
        }
    }

    /// A generous guess: the rows' size in the table, with all their columns.
    fn size_of(&self, cut: &Cut<Arc<Planned>>) -> u64 {
        let Cut::Step { pieces, .. } = cut else {
            return STEP_BYTES;
        };
        let own = pieces.iter().map(|(planned, rows)| {
            planned.block.decoded_bytes * rows.len() as u64 / u64::from(planned.block.rows.max(1))
        });
        // In process, a piece keeps the other ranks' rows of its block alive too.
        let ranks = if self.connection.engine.is_some() {
            self.shape.world_size
        } else {
            1
        };
        (own.sum::<u64>() * ranks as u64).max(STEP_BYTES)
    }
}

/// The block in which a stretch from `edge` begins.
pub async fn locate(connection: &Connection, edge: Edge) -> Result<LocateReply, LoaderError> {
    let target = Some(match edge {
        Edge::At(position) | Edge::After(position) => Target::Position(position.0),
        Edge::Since(time) => Target::Time(time.0),
    });
    connection
        .ask_master(|mut master| async move { master.locate(LocateRequest { target }).await })
        .await
}
