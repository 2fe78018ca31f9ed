//! Runs ahead of the trainer: follows the master's plan, cuts steps, and starts their fetches.
//!
//! A *prefetch* is a few consecutive steps, fetched together. Prefetches reach the trainer in order,
//! and each holds part of a budget in bytes until its batches are made. So a stalled trainer stops
//! the feed, which then asks the master for no more blocks, and workers stop computing them.

use std::sync::Arc;
use std::time::Instant;

use headrace_master::bulletin::{BlockNotice, Roster};
use headrace_proto::WIRE_VERSION;
use headrace_proto::v1::{PlanReply, PlanRequest, RevisedBlock};
use headrace_table::{BlockId, Position, Timestamp};
use headrace_worker::{Budget, Charge};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::connection::Connection;
use super::cutter::{Cut, Cutter, Shape};
use super::error::LoaderErrorCause;
use super::fetch::{self, Fetched};
use super::locate::locate_start;
use super::planned::{News, Planned};
use super::presence::SharedTrail;
use super::stalls::{Causes, LoaderPhase};
use super::stretch::Stretch;
use super::trail::Origin;
use super::{Bottleneck, LoaderError};

/// How many prefetches of the largest size fit the budget.
const PREFETCHES_IN_BUDGET: u64 = 4;
/// How far to fetch ahead through shared memory, for each thread and for two at least. A fetch is
/// then quick, so the rest can wait in the worker, and fewer pages are mapped and go cold.
const SHARED_BYTES_A_THREAD: u64 = 12 << 20;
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
    pub is_for_device: bool,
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

impl LeftOut {
    fn add(&mut self, block: &BlockNotice) {
        if block.counts.kept < u64::from(block.rows) {
            self.filtered += block.counts.filtered;
            self.unlabelled += block.counts.unlabelled;
            self.sampled_out += block.counts.sampled_out;
            self.erased += block.erased().unwrap_or(0);
            self.last_block = Some(block.id);
        }
    }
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
    roster: Roster,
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
            roster: Roster::default(),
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
            revision: self.spec.revision,
            ..PlanRequest::default()
        };
        self.planned_to = Position(first.first_position);
        loop {
            self.roster.declare(&mut request);
            let mut reply = self.plan(&request).await?;
            let asked = (BlockId(request.from_block), request.revision);
            let news = News::read(&mut reply, asked, stretch, &mut self.roster)?;
            if let Some(last) = news.spans.last() {
                request.from_block = last.ids().end.0;
            }
            self.spec.trail.lock().plan_to(BlockId(request.from_block));
            for planned in &news.spans {
                self.push(planned, &news.revised).await?;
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
            let had_nothing_to_read = match reply.blocks.is_empty() && reply.bulletins.is_empty() {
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

    /// Gives the cutter a span's rows, block by block.
    async fn push(
        &mut self,
        planned: &Arc<Planned>,
        revised: &[RevisedBlock],
    ) -> Result<(), LoaderError> {
        let stretch = &planned.stretch;
        for (block, mut rows) in planned.blocks() {
            stretch.check_boundaries(block.first..block.end())?;
            if stretch.skips(block) {
                rows = 0..0;
            } else {
                self.check_ranks_agree(block.id, revised)?;
                if !rows.is_empty() && stretch.cuts(block) {
                    let positions =
                        fetch::positions(&self.connection, planned.clone(), rows.clone());
                    let read = stretch.trim(block, &positions.await?);
                    rows = rows.start + read.start..rows.start + read.end;
                }
                if block.id >= self.spec.uncounted {
                    self.left_out.add(block);
                }
            }
            self.cutter.push(planned.clone(), rows, block.commit_time);
            self.planned_to = block.end();
        }
        Ok(())
    }

    /// An erasure changes a block's row count, and with it every later step. If it came during the
    /// run, only a master that all ranks share can tell that none of them had the old count.
    fn check_ranks_agree(
        &self,
        block: BlockId,
        revised: &[RevisedBlock],
    ) -> Result<(), LoaderError> {
        let found = revised.binary_search_by_key(&block.0, |revised| revised.block);
        let may_differ = |at: usize| revised[at].is_contested || self.connection.engine.is_some();
        match !self.spec.run.is_empty() && found.is_ok_and(may_differ) {
            true => Err(LoaderErrorCause::BlockContested { block }.into()),
            false => Ok(()),
        }
    }

    /// The block of the first row that is in no step yet.
    fn first_waiting(&self) -> Option<&BlockNotice> {
        let (planned, row) = self.cutter.first_waiting()?;
        Some(planned.block_of(row))
    }

    /// Sends every cut that can be made, and what was left out.
    async fn send_cuts(&mut self) {
        let (mut cuts, mut bytes) = (Vec::new(), 0);
        while let Some(cut) = self.next_cut() {
            if self.is_full(&cuts, bytes, &cut) {
                self.send(std::mem::take(&mut cuts), std::mem::take(&mut bytes))
                    .await;
            }
            bytes += self.size_of(&cut);
            cuts.push(cut);
        }
        let waiting = self.first_waiting().filter(|_| !self.is_at_head);
        let passed = waiting.map_or(self.planned_to, |block| block.first);
        let awaiting = self.first_waiting().filter(|_| self.is_at_head);
        let rows = self.cutter.rows_waiting() as u64;
        {
            let mut trail = self.spec.trail.lock();
            trail.pass(passed, self.is_at_head);
            trail.awaiting_step = awaiting.map(|block| (rows, block.commit_time));
        }
        self.left_out.left_over = self.cutter.rows_left_over() as u64;
        // Heartbeats alone must not fill the budget while the trainer is busy.
        if !cuts.is_empty() || self.left_out != LeftOut::default() {
            self.send(cuts, bytes).await;
        }
    }

    /// Whether a prefetch of `cuts`, which take `bytes`, should end before `next`.
    fn is_full(&self, cuts: &[Cut<Arc<Planned>>], bytes: u64, next: &Cut<Arc<Planned>>) -> bool {
        match (cuts.last(), next) {
            // A device gets a span's dictionaries with each prefetch that has many of its rows.
            (Some(Cut::Step { last: before, .. }), Cut::Step { last, .. })
                if self.spec.is_for_device && Arc::ptr_eq(&before.0, &last.0) =>
            {
                bytes >= self.connection.prefetch_bytes / 2
            }
            _ => bytes >= self.prefetch_limit(),
        }
    }

    fn next_cut(&mut self) -> Option<Cut<Arc<Planned>>> {
        let origin = self.first_waiting().map(Origin::from);
        let cut = self.cutter.next_cut()?;
        if let (Cut::Step { .. }, Some(origin)) = (&cut, origin) {
            self.spec.trail.lock().cut_step(origin, Instant::now());
        }
        Some(cut)
    }

    async fn send(&mut self, cuts: Vec<Cut<Arc<Planned>>>, bytes: u64) {
        let budget = self.connection.prefetch_bytes;
        let weighted = bytes.saturating_mul(budget / self.reach().max(1));
        let charged = weighted.min(budget / 2).max(bytes).max(PREFETCH_BYTES);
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
        let share = self.connection.prefetch_bytes / PREFETCHES_IN_BUDGET;
        share.min(self.reach() / 2).max(1)
    }

    /// How many bytes to have fetched ahead. If that is less than the budget, each counts for more.
    fn reach(&self) -> u64 {
        let (connection, traffic) = (&self.connection, *self.connection.traffic.lock());
        let shared = SHARED_BYTES_A_THREAD.saturating_mul(connection.threads.max(2) as u64);
        match traffic.shared_bytes > 0 && traffic.shared_bytes >= traffic.bytes / 3 {
            true => connection.prefetch_bytes.min(shared),
            false => connection.prefetch_bytes,
        }
    }

    /// A generous guess: the rows' size in the table, with all their columns.
    fn size_of(&self, cut: &Cut<Arc<Planned>>) -> u64 {
        let Cut::Step { pieces, .. } = cut else {
            return STEP_BYTES;
        };
        let own = pieces
            .iter()
            .map(|(planned, rows)| planned.bytes_of(rows.len()));
        // In process, a piece keeps the other ranks' rows of its span alive too.
        let ranks = if self.connection.engine.is_some() {
            self.spec.shape.world_size
        } else {
            1
        };
        (own.sum::<u64>() * ranks as u64).max(STEP_BYTES)
    }
}
