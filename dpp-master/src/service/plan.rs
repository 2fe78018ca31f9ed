//! Answers a rank's question, "what comes next?", and sets workers to work ahead of it.

use std::time::Instant;

use headrace_proto::panic_status;
use headrace_proto::v1::{JobSpec, PlanReply, PlanRequest};
use headrace_table::wire::Wire;
use headrace_table::{Block, BlockId, ColumnId, Head};
use tonic::{Code, Status};
use xxhash_rust::xxh3::xxh3_64;

use super::derived::check_sections;
use super::{LONG_POLL, Shared};
use crate::scheduler::{Obstacle, Reading, Ready, Wanted};
use crate::{MasterError, RunEnd};

const BLOCKS_PER_LISTING: u64 = 256;

/// What follows a reader's window.
#[derive(Clone, Copy, PartialEq)]
enum Beyond {
    MoreBlocks,
    /// Nothing yet, as of this commit time.
    Head(i64),
    /// A block that lacks a derived column of the job. It was committed just after this time.
    Underived(i64),
    End,
}

impl Shared {
    #[tracing::instrument(level = "debug", skip_all, fields(reader = %request.reader_id, from_block = request.from_block))]
    pub(super) async fn plan(
        &self,
        request: &PlanRequest,
        job: &JobSpec,
    ) -> Result<PlanReply, Status> {
        let deadline = tokio::time::Instant::now() + LONG_POLL;
        let run = Some(&request.run).filter(|run| !run.is_empty());
        let reading = Reading {
            id: &request.reader_id,
            run: xxh3_64(run.unwrap_or(&request.reader_id).as_bytes()),
            job,
            end: RunEnd::new(request.end_position, request.end_time),
            is_urgent: self.jobs.lock().is_urgent(&request.reader_id),
        };
        let from = BlockId(request.from_block);
        let columns = &Vec::from_iter(job.columns.iter().copied().map(ColumnId));
        let mut head = self.table.watch();
        let mut has_gathered = false;
        loop {
            let split_changed = self.split_changed.of((&job.digest, from.0)).notified();
            head.mark_unchanged();
            let leave = |_: &Status| self.scheduler.lock().remove_reader(reading.id);
            check_sections(&self.table, job, columns).inspect_err(leave)?;
            let (until, beyond) = self.want(&reading, columns, from).await?;
            let gathering = self.scheduler.lock().gathering(&reading);
            if let Some(gathering) = gathering.filter(|_| !has_gathered) {
                tokio::time::sleep(gathering).await;
                has_gathered = true;
                continue;
            }
            let ready = self
                .scheduler
                .lock()
                .ready(&reading, from..until, Instant::now());
            let Some(ready) = ready else { continue };
            let has_erased = || ready.blocks.iter().any(|&(_, revision)| revision > 0);
            if run.is_some() && self.is_recovering() && has_erased() {
                self.recovery().await;
                continue;
            }
            let is_at_head = ready.is_whole;
            let mut reply = self.reply(request, ready, beyond).inspect_err(leave)?;
            if !reply.blocks.is_empty() {
                // Work on what follows while the reader fetches these. If that fails, it will ask.
                let next = BlockId(from.0 + reply.blocks.len() as u64);
                let _ = self.want(&reading, columns, next).await;
                return Ok(reply);
            }
            if let Beyond::Underived(committed) = beyond
                && let Some(cause) = self
                    .deriver_watch
                    .obstacle(&self.table, columns, committed)
                    .await
            {
                (reply.obstacle, reply.storage_share, reply.complete_through) = (cause, 0.0, None);
            }
            if reply.at_end || reply.complete_through > Some(request.known_time) {
                return Ok(reply);
            }
            let news = async {
                if is_at_head {
                    let _waiting = self.at_head.subscribe();
                    self.head_wanted.notify_one();
                    let _ = head.changed().await;
                } else {
                    split_changed.await;
                }
            };
            if tokio::time::timeout_at(deadline, news).await.is_err() {
                return Ok(reply);
            }
        }
    }

    /// Makes the reader's window begin at `from`, and fills it. Returns where it stops, and why.
    async fn want(
        &self,
        reading: &Reading<'_>,
        columns: &[ColumnId],
        from: BlockId,
    ) -> Result<(BlockId, Beyond), MasterError> {
        loop {
            let head = self.table.head();
            if from < head.oldest_block {
                self.table.blocks(from, 1).await?;
            }
            let (mut next, room) = {
                let mut scheduler = self.scheduler.lock();
                self.follow_revisions(&mut scheduler, head.revision);
                scheduler.move_reader(reading, from, Instant::now())
            };
            if next >= head.next_block {
                return Ok((next, Beyond::of_head(next, head, reading.end)));
            }
            // One more than fits, to see whether the run ends there.
            let limit = room.min(BLOCKS_PER_LISTING) + 1;
            let limit = limit.min(head.next_block.0 - next.0);
            // Before the blocks, which then name files that are at least this far filled.
            let underived = self.table.underived_from(columns).map(|(_, block)| block);
            let blocks = self.table.blocks(next, limit as usize).await?;

            let (mut scheduler, now) = (self.scheduler.lock(), Instant::now());
            if scheduler.revision() != head.revision {
                continue;
            }
            let mut stopped = blocks.is_empty().then_some(Beyond::MoreBlocks);
            for block in blocks {
                if reading.end.excludes(block.first, block.commit_time) {
                    stopped = Some(Beyond::End);
                    break;
                }
                if underived.is_some_and(|first| block.id >= first) {
                    stopped = Some(Beyond::Underived(block.commit_time.0 - 1));
                    break;
                }
                let block = block.as_read_by(columns);
                if !scheduler.extend(reading, wanted(&block), || block.to_message(), now) {
                    stopped = Some(Beyond::MoreBlocks);
                    break;
                }
                next = BlockId(block.id.0 + 1);
            }
            self.call_workers(scheduler);
            match stopped {
                Some(beyond) => return Ok((next, beyond)),
                None if next == head.next_block => {
                    return Ok((next, Beyond::of_head(next, head, reading.end)));
                }
                None => {}
            }
        }
    }

    fn reply(
        &self,
        request: &PlanRequest,
        ready: Ready,
        beyond: Beyond,
    ) -> Result<PlanReply, Status> {
        let mut reply = PlanReply {
            storage_share: ready.storage_share,
            ..PlanReply::default()
        };
        match ready.obstacle {
            Some(Obstacle::Final(cause)) => return Err(Status::failed_precondition(cause)),
            Some(Obstacle::Panicked(cause)) => {
                return Err(panic_status(cause, request.wire_version));
            }
            Some(Obstacle::Store(cause)) => (reply.obstacle, reply.storage_share) = (cause, 1.0),
            Some(Obstacle::Workers(cause)) => (reply.obstacle, reply.storage_share) = (cause, 0.0),
            None => {}
        }
        let (mut revisions, now) = (self.revisions.lock(), Instant::now());
        for (id, (mut planned, revision)) in (request.from_block..=u64::MAX).zip(ready.blocks) {
            planned.is_contested = revisions.give(&request.run, BlockId(id), revision, now);
            reply.blocks.push(planned);
        }
        drop(revisions);
        if !ready.is_whole {
            return Ok(reply);
        }
        match beyond {
            Beyond::MoreBlocks => {}
            Beyond::End => reply.at_end = true,
            Beyond::Head(time) | Beyond::Underived(time) => reply.complete_through = Some(time),
        }
        if reply.blocks.is_empty() && !reply.at_end {
            match self.log_fault.lock().clone() {
                Some(fault) if fault.code() == Code::Unavailable => {
                    (reply.obstacle, reply.storage_share) = (fault.message().to_owned(), 1.0);
                }
                Some(fault) => return Err(fault),
                None => {}
            }
        }
        Ok(reply)
    }
}

impl Beyond {
    /// For a window that stops at `next`, which the table does not have as of `head`.
    fn of_head(next: BlockId, head: Head, end: RunEnd) -> Self {
        if next > head.next_block {
            // The reader has seen commits that this master has yet to read.
            Self::MoreBlocks
        } else if end.excludes(head.next_position, head.time) {
            Self::End
        } else {
            Self::Head(head.time.0)
        }
    }
}

fn wanted(block: &Block) -> Wanted {
    Wanted {
        id: block.id,
        first: block.first,
        rows: block.rows,
        commit_time: block.commit_time,
        bytes: block.decoded_bytes,
        revision: block.revision,
    }
}
