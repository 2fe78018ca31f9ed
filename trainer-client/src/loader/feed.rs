//! Runs ahead of the trainer: follows the master's plan, cuts steps, and starts their fetches.
//!
//! A *prefetch* is a few consecutive steps, fetched together. Prefetches reach the trainer in order,
//! and each holds part of a budget in bytes until its batches are made. So a stalled trainer stops
//! the feed, which then asks the master for no more blocks, and workers stop computing them.

use std::sync::Arc;
use std::time::Instant;

use headrace_proto::WIRE_VERSION;
use headrace_proto::v1::{PlanReply, PlanRequest, PlannedBlock};
use headrace_table::wire::Wire;
use headrace_table::{Block, BlockId, Position, Timestamp};
use headrace_worker::{Budget, Charge};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::connection::Connection;
use super::cutter::{Cut, Cutter, Shape};
use super::error::LoaderErrorCause;
use super::fetch::{self, Fetched, Planned};
use super::locate::locate_start;
use super::presence::SharedTrail;
use super::stalls::{Causes, LoaderPhase};
use super::stretch::Stretch;
use super::trail::Origin;
use super::{Bottleneck, LoaderError};

/// How many prefetches of the largest size fit the budget.
const PREFETCHES_IN_BUDGET: u64 = 4;
/// The least that a prefetch and a step count as, which bounds their number.
const PREFETCH_BYTES: u64 = 256 << 10;
const STEP_BYTES: u64 = 16 << 10;

/// What a feed is to read, and for whom.
pub struct FeedSpec {
    pub reader_id: String,
    /// The name that the run's ranks share. Empty for a lone rank.
    pub run: String,
    /// The table's revision when the run began.
    pub revision: u64,
    pub shape: Shape,
    /// Earlier blocks are in the loader's counts already.
    pub uncounted: BlockId,
    pub trail: SharedTrail,
}

pub struct Prefetch {
    pub fetching: AbortOnDropHandle<Result<Fetched, LoaderError>>,
    pub left_out: LeftOut,
    pub hold: Hold,
}

/// Rows that are in no step, since the last prefetch.
#[derive(Default, PartialEq)]
pub struct LeftOut {
    pub filtered: u64,
    pub unlabelled: u64,
    pub sampled_out: u64,
    pub erased: u64,
    /// Rows that were too few for a last step.
    pub left_over: u64,
    /// The last block that gave any of them.
    pub last_block: Option<BlockId>,
}

/// A prefetch's part of the budget.
pub struct Hold {
    /// What it adds to the trail's `buffered_bytes` once it is fetched.
    pub bytes: u64,
    _charge: Charge,
}

pub struct Feed {
    connection: Arc<Connection>,
    spec: FeedSpec,
    cutter: Cutter<Arc<Planned>>,
    left_out: LeftOut,
    /// The position that follows the last block planned.
    planned_to: Position,
    is_at_head: bool,
    budget: Budget,
    prefetches: mpsc::UnboundedSender<Prefetch>,
}

impl Feed {
    pub fn new(
        connection: Arc<Connection>,
        spec: FeedSpec,
        prefetches: mpsc::UnboundedSender<Prefetch>,
    ) -> Self {
        Self {
            budget: Budget::new(connection.prefetch_bytes),
            connection,
            cutter: Cutter::new(spec.shape),
            spec,
            left_out: LeftOut::default(),
            planned_to: Position(0),
            is_at_head: false,
            prefetches,
        }
    }

    pub async fn run(mut self, stretches: Vec<Stretch>) -> Result<(), LoaderError> {
        let mut stretches = stretches.into_iter().map(Arc::new).peekable();
        while let Some(stretch) = stretches.next() {
            if let Err(error) = self.read(&stretch).await {
                // Where a run stops must not depend on how the plan was split into replies.
                self.is_at_head = false;
                self.send_cuts().await;
                return Err(error);
            }
            // A step can span stretches only if their batches look alike.
            if stretches
                .peek()
                .is_none_or(|next| next.job.plan.layout() != stretch.job.plan.layout())
            {
                self.cutter.finish();
                self.is_at_head = stretches.peek().is_none();
                self.send_cuts().await;
                self.cutter = Cutter::new(self.spec.shape);
            }
        }
        Ok(())
    }

    async fn read(&mut self, stretch: &Arc<Stretch>) -> Result<(), LoaderError> {
        let first = locate_start(&self.connection, stretch).await?;
        let mut request = PlanRequest {
            reader_id: self.spec.reader_id.clone(),
            job: Some(stretch.job.spec.clone()),
            from_block: first.block,
            end_position: stretch.end_position.map(|position| position.0),
            end_time: stretch.end_time.map(|time| time.0),
            known_time: i64::MIN,
            run: self.spec.run.clone(),
            wire_version: WIRE_VERSION,
        };
        self.planned_to = Position(first.first_position);
        loop {
            let reply = self.plan(&request).await?;
            request.from_block += reply.blocks.len() as u64;
            self.spec.trail.lock().plan_to(BlockId(request.from_block));
            for planned in reply.blocks {
                self.planned_to = self.push(stretch, planned, reply.storage_share).await?;
            }
            if let Some(time) = reply.complete_through {
                request.known_time = time;
                self.cutter.advance(Timestamp(time));
            }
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
    #[tracing::instrument(level = "debug", skip_all, fields(from_block = request.from_block))]
    async fn plan(&mut self, request: &PlanRequest) -> Result<PlanReply, LoaderError> {
        let (connection, waits) = (&self.connection, &self.connection.waits);
        let obstacle = waits.obstacle();
        loop {
            let began = Instant::now();
            let reply = connection
                .ask_master(|mut master| async move { master.plan(request.clone()).await })
                .await?;
            let at_workers = Causes::of_workers(
                began.elapsed().as_secs_f64(),
                connection.round_trip().as_secs_f64(),
                reply.storage_share,
            );
            let causes = |is_at_head| match is_at_head {
                true => Bottleneck::NoNewData.into(),
                false => at_workers,
            };
            let is_at_head = reply.complete_through.is_some();
            // With no blocks the reply says what was waited for. With blocks, the last one did.
            let had_nothing_to_read = match reply.blocks.is_empty() {
                true => is_at_head,
                false => self.is_at_head,
            };
            self.is_at_head = is_at_head;
            if reply.obstacle.is_empty() {
                waits
                    .stalls
                    .blame(LoaderPhase::Plan, causes(had_nothing_to_read));
                waits.stalls.blame(LoaderPhase::Plan, causes(is_at_head));
                return Ok(reply);
            }
            let bottleneck = match reply.storage_share > 0.5 {
                true => Bottleneck::Storage,
                false => Bottleneck::WorkerCpu,
            };
            obstacle.set(bottleneck, reply.obstacle);
        }
    }

    /// Gives the cutter a block's rows, and returns the position that follows the block.
    async fn push(
        &mut self,
        stretch: &Arc<Stretch>,
        planned: PlannedBlock,
        storage_share: f64,
    ) -> Result<Position, LoaderError> {
        let block = Block::from_either(planned.block, &planned.block_json)?;
        let (counts, is_contested) = (planned.counts.unwrap_or_default(), planned.is_contested);
        stretch.check_boundaries(block.first..block.end())?;
        let planned = Arc::new(Planned {
            stretch: stretch.clone(),
            block,
            worker: planned.worker,
            storage_share,
        });
        let (block, kept) = (&planned.block, counts.kept as usize);
        if stretch.skips(block) {
            self.cutter.push(planned.clone(), 0..0, block.commit_time);
            return Ok(block.end());
        }
        self.check_ranks_agree(block, is_contested)?;
        let rows = match kept > 0 && stretch.cuts(block) {
            true => stretch.trim(
                block,
                &fetch::positions(&self.connection, planned.clone(), kept).await?,
            ),
            false => 0..kept,
        };
        let erased = u64::from(block.rows - block.stored_rows());
        let left_out = counts.filtered + counts.unlabelled + counts.sampled_out + erased;
        if left_out > 0 && block.id >= self.spec.uncounted {
            self.left_out.filtered += counts.filtered;
            self.left_out.unlabelled += counts.unlabelled;
            self.left_out.sampled_out += counts.sampled_out;
            self.left_out.erased += erased;
            self.left_out.last_block = Some(block.id);
        }
        self.cutter.push(planned.clone(), rows, block.commit_time);
        Ok(block.end())
    }

    /// An erasure changes a block's row count, and with it every later step. If it came during the
    /// run, only a master that all ranks share can tell that none of them had the old count.
    fn check_ranks_agree(&self, block: &Block, is_contested: bool) -> Result<(), LoaderError> {
        let is_erased_in_run = !self.spec.run.is_empty() && block.revision > self.spec.revision;
        match is_erased_in_run && (is_contested || self.connection.engine.is_some()) {
            true => Err(LoaderErrorCause::BlockContested { block: block.id }.into()),
            false => Ok(()),
        }
    }

    /// Sends every cut that can be made, and what was left out.
    async fn send_cuts(&mut self) {
        let (mut cuts, mut bytes) = (Vec::new(), 0);
        while let Some(cut) = self.next_cut() {
            if bytes >= self.prefetch_limit() {
                self.send(std::mem::take(&mut cuts), std::mem::take(&mut bytes))
                    .await;
            }
            bytes += self.size_of(&cut);
            cuts.push(cut);
        }
        let waiting = self.cutter.first_waiting().filter(|_| !self.is_at_head);
        let passed = waiting.map_or(self.planned_to, |planned| planned.block.first);
        let awaiting = self.cutter.first_waiting().filter(|_| self.is_at_head);
        let rows = self.cutter.rows_waiting() as u64;
        {
            let mut trail = self.spec.trail.lock();
            trail.pass(passed, self.is_at_head);
            trail.awaiting_step = awaiting.map(|planned| (rows, planned.block.commit_time));
        }
        self.left_out.left_over = self.cutter.rows_left_over() as u64;
        // Heartbeats alone must not fill the budget while the trainer is busy.
        if !cuts.is_empty() || self.left_out != LeftOut::default() {
            self.send(cuts, bytes).await;
        }
    }

    fn next_cut(&mut self) -> Option<Cut<Arc<Planned>>> {
        let first = self.cutter.first_waiting();
        let origin = first.map(|planned| Origin::from(&planned.block));
        let cut = self.cutter.next_cut()?;
        if let (Cut::Step { .. }, Some(origin)) = (&cut, origin) {
            self.spec.trail.lock().cut_step(origin, Instant::now());
        }
        Some(cut)
    }

    async fn send(&mut self, cuts: Vec<Cut<Arc<Planned>>>, bytes: u64) {
        let charged = bytes.max(PREFETCH_BYTES);
        let bytes = if cuts.is_empty() { 0 } else { charged };
        let hold = Hold {
            bytes,
            _charge: self.budget.charge(charged).await,
        };
        let (connection, trail) = (self.connection.clone(), self.spec.trail.clone());
        let fetching = tokio::spawn(async move {
            let fetched = fetch::fetch(connection, cuts).await?;
            trail.lock().buffered_bytes += bytes;
            Ok(fetched)
        });
        // The loader ends this task when it drops the receiver.
        let _ = self.prefetches.send(Prefetch {
            fetching: AbortOnDropHandle::new(fetching),
            left_out: std::mem::take(&mut self.left_out),
            hold,
        });
    }

    fn prefetch_limit(&self) -> u64 {
        (self.connection.prefetch_bytes / PREFETCHES_IN_BUDGET).max(1)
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
            self.spec.shape.world_size
        } else {
            1
        };
        (own.sum::<u64>() * ranks as u64).max(STEP_BYTES)
    }
}
