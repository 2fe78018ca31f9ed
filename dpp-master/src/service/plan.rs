//! Answers a rank's question, "what comes next?", and sets workers to work ahead of it.

use std::time::Instant;

use headrace_proto::v1::{JobSpec, PlanReply, PlanRequest, PlannedBlock};
use headrace_table::{Block, BlockId, Head};
use tonic::{Code, Status};

use super::{HEAD_POLL, LONG_POLL, Shared, to_json};
use crate::MasterError;
use crate::scheduler::{SplitState, Wanted};

/// The most blocks that are worked on ahead of one reader, however small they are.
const MAX_LOOKAHEAD_BLOCKS: usize = 256;

/// The next blocks of a reader's stream.
struct Window {
    blocks: Vec<Wanted>,
    /// What follows them.
    beyond: Beyond,
}

#[derive(Clone, Copy, PartialEq)]
enum Beyond {
    MoreBlocks,
    /// Nothing yet, as of this commit time.
    Head(i64),
    End,
}

impl Shared {
    pub(super) async fn plan(
        &self,
        request: &PlanRequest,
        job: &JobSpec,
    ) -> Result<PlanReply, Status> {
        let deadline = tokio::time::Instant::now() + LONG_POLL;
        let from = BlockId(request.from_block);
        let mut head = self.table.watch();
        let mut window = self.want(request, job, from).await?;
        while window.blocks.is_empty() && window.beyond != Beyond::End {
            let has_news = matches!(window.beyond, Beyond::Head(time) if time > request.known_time);
            if has_news || tokio::time::Instant::now() >= deadline {
                break;
            }
            self.head_wanted.notify_one();
            if tokio::time::timeout(HEAD_POLL, head.changed())
                .await
                .is_ok()
            {
                window = self.want(request, job, from).await?;
            }
        }
        loop {
            let changed = self.splits_changed.notified();
            let leave = |_: &Status| self.scheduler.lock().remove_reader(&request.reader_id);
            let reply = self.reply(&window, job).inspect_err(leave)?;
            if !reply.blocks.is_empty() {
                // Work on what follows while the reader fetches these.
                self.want(request, job, BlockId(from.0 + reply.blocks.len() as u64))
                    .await?;
                return Ok(reply);
            }
            if window.blocks.is_empty() || tokio::time::timeout_at(deadline, changed).await.is_err()
            {
                return Ok(reply);
            }
        }
    }

    async fn want(
        &self,
        request: &PlanRequest,
        job: &JobSpec,
        from: BlockId,
    ) -> Result<Window, MasterError> {
        let head = self.table.head();
        let blocks = self.table.blocks(from, MAX_LOOKAHEAD_BLOCKS).await?;
        let mut scheduler = self.scheduler.lock();
        let window = Window::cut(&blocks, from, head, request, scheduler.lookahead_bytes());
        scheduler.want(&request.reader_id, job, &window.blocks, Instant::now());
        if !window.blocks.is_empty() {
            self.work_offered.notify_waiters();
        }
        Ok(window)
    }

    /// As much of the window as is ready.
    fn reply(&self, window: &Window, job: &JobSpec) -> Result<PlanReply, Status> {
        let (scheduler, now) = (self.scheduler.lock(), Instant::now());
        let mut reply = PlanReply::default();
        for block in &window.blocks {
            match scheduler.state_of(&job.digest, block.id, now) {
                SplitState::Done { counts, address } => reply.blocks.push(PlannedBlock {
                    block_json: block.block_json.clone(),
                    counts: Some(counts),
                    worker: address,
                    ..PlannedBlock::default()
                }),
                _ if !reply.blocks.is_empty() => return Ok(reply),
                SplitState::Waiting(obstacle) => {
                    reply.obstacle = obstacle.unwrap_or_default();
                    return Ok(reply);
                }
                SplitState::Failed(cause) => {
                    let message = format!("block {} failed on every worker: {cause}", block.id);
                    return Err(Status::failed_precondition(message));
                }
            }
        }
        match window.beyond {
            Beyond::MoreBlocks => {}
            Beyond::End => reply.at_end = true,
            Beyond::Head(time) => reply.complete_through = Some(time),
        }
        if reply.blocks.is_empty() && !reply.at_end {
            match self.log_fault.lock().clone() {
                Some(fault) if fault.code() == Code::Unavailable => {
                    reply.obstacle = fault.message().to_owned()
                }
                Some(fault) => return Err(fault),
                None => {}
            }
        }
        Ok(reply)
    }
}

impl Window {
    /// `blocks` follow on from `from`, and were listed after `head` was read.
    fn cut(
        blocks: &[Block],
        from: BlockId,
        head: Head,
        request: &PlanRequest,
        lookahead: u64,
    ) -> Self {
        let is_past_end = |position: u64, time: i64| {
            request.end_position.is_some_and(|end| position >= end)
                || request.end_time.is_some_and(|end| time >= end)
        };
        let (mut wanted, mut bytes) = (Vec::new(), 0);
        for block in blocks.iter().take_while(|block| block.id < head.next_block) {
            if is_past_end(block.first.0, block.commit_time.0) {
                return Self {
                    blocks: wanted,
                    beyond: Beyond::End,
                };
            }
            bytes += block.decoded_bytes;
            if bytes > lookahead && !wanted.is_empty() {
                break;
            }
            wanted.push(Wanted {
                id: block.id,
                bytes: block.decoded_bytes,
                block_json: to_json(block),
            });
        }
        let beyond = match from
            .0
            .saturating_add(wanted.len() as u64)
            .cmp(&head.next_block.0)
        {
            std::cmp::Ordering::Equal if is_past_end(head.next_position.0, head.time.0) => {
                Beyond::End
            }
            std::cmp::Ordering::Equal => Beyond::Head(head.time.0),
            // Greater: the reader has seen commits that this master has yet to read.
            _ => Beyond::MoreBlocks,
        };
        Self {
            blocks: wanted,
            beyond,
        }
    }
}
