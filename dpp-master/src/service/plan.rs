//! Answers a rank's question, "what comes next?".

use std::sync::Arc;
use std::time::Instant;

use headrace_proto::v1::{JobSpec, PlanReply, PlanRequest, RevisedBlock};
use headrace_proto::{panic_status, reads_spans};
use headrace_table::{BlockId, ColumnId};
use tonic::{Code, Status};
use xxhash_rust::xxh3::xxh3_64;

use super::derived::check_sections;
use super::want::Beyond;
use super::{LONG_POLL, Shared};
use crate::RunEnd;
use crate::scheduler::{Obstacle, Posted, Reading};

/// One request for a plan.
struct Asking<'a> {
    request: &'a PlanRequest,
    reading: Reading<'a>,
    columns: Vec<ColumnId>,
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
        let asking = Asking {
            request,
            reading: Reading {
                id: &request.reader_id,
                run: xxh3_64(run.unwrap_or(&request.reader_id).as_bytes()),
                job,
                end: RunEnd::new(request.end_position, request.end_time),
                is_urgent: self.jobs.lock().is_urgent(&request.reader_id),
                is_older: !reads_spans(request.wire_version),
            },
            columns: job.columns.iter().copied().map(ColumnId).collect(),
        };
        let (reading, columns) = (&asking.reading, &asking.columns);
        let from = BlockId(request.from_block);
        let mut head = self.table.watch();
        loop {
            let split_changed = self.split_changed.of((&job.digest, from.0)).notified();
            head.mark_unchanged();
            let leave = |_: &Status| self.scheduler.lock().remove_reader(reading.id);
            check_sections(&self.table, job, columns).inspect_err(leave)?;
            let window = self.want(reading, columns, from).await?;
            let gathering = (self.scheduler.lock()).gathering(reading, from, Instant::now());
            if let Some(gathering) = gathering {
                tokio::time::sleep(gathering).await;
                continue;
            }
            let obstacle = self.post(reading, from);
            match (self.tell(&asking).await?, window) {
                (Told::Reply(reply), _) => return Ok(reply),
                (Told::Nothing, Some((until, beyond))) => {
                    let beyond = Some(beyond).filter(|_| until == from);
                    let reply = self.excuse(&asking, obstacle, beyond).await;
                    let reply = reply.inspect_err(leave)?;
                    if reply.at_end || reply.complete_through > Some(request.known_time) {
                        return Ok(reply);
                    }
                    let news = async {
                        if beyond.is_some() {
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
                (Told::Nothing, None) | (Told::TryAgain, _) => {}
            }
        }
    }

    fn post(&self, reading: &Reading, from: BlockId) -> Option<Obstacle> {
        let mut scheduler = self.scheduler.lock();
        let obstacle = scheduler.post(reading, from, Instant::now());
        // A split that failed may have been halved.
        self.call_workers(scheduler);
        obstacle
    }

    /// Makes a reply of the bulletins that are there for a rank.
    async fn tell(&self, asking: &Asking<'_>) -> Result<Told, Status> {
        let (request, reading) = (asking.request, &asking.reading);
        let mut reply = PlanReply::default();
        let (bulletins, roster_for_blocks) = {
            let scheduler = self.scheduler.lock();
            let bulletins = scheduler.bulletins(reading, BlockId(request.from_block));
            if bulletins.is_empty() {
                return Ok(Told::Nothing);
            }
            reply.storage_share = scheduler.storage_share(reading);
            if scheduler.spells_out(reading) {
                (bulletins, Some(scheduler.fleet.roster.clone()))
            } else {
                scheduler.fleet.roster.complete(request, &mut reply);
                (bulletins, None)
            }
        };
        let revised = bulletins.iter();
        let revised = Vec::from_iter(revised.flat_map(|each| each.revised_since(request.revision)));
        if !request.run.is_empty() && !revised.is_empty() && self.is_recovering() {
            self.recovery().await;
            return Ok(Told::TryAgain);
        }
        if let Some(roster) = &roster_for_blocks {
            match self.spell_out(&bulletins, roster, &asking.columns).await? {
                Some(blocks) => reply.blocks = blocks,
                None => return Ok(Told::TryAgain),
            }
        }
        let next = bulletins[bulletins.len() - 1].blocks.end;
        let revised = self.note_given(request, &bulletins, revised, next);
        if roster_for_blocks.is_some() {
            for revised in revised {
                let index = (revised.block - request.from_block) as usize;
                reply.blocks[index].is_contested = revised.is_contested;
            }
        } else {
            reply.bulletins = bulletins.iter().map(|each| each.encoded.clone()).collect();
            reply.revised = revised;
        }
        // Work on what follows while the reader fetches these. If that fails, it will ask.
        if let Ok(Some((until, beyond))) = self.want(reading, &asking.columns, next).await
            && until == next
        {
            beyond.tell(&mut reply);
        }
        Ok(Told::Reply(reply))
    }

    /// Notes that a rank is given `bulletins`, which end at `next`. Judges their `revised` blocks.
    fn note_given(
        &self,
        request: &PlanRequest,
        bulletins: &[Arc<Posted>],
        revised: Vec<(BlockId, u64)>,
        next: BlockId,
    ) -> Vec<RevisedBlock> {
        let counts = bulletins.iter().flat_map(|each| &each.counts);
        (self.jobs.lock()).plan(&request.reader_id, counts, self.table.now());
        let (mut revisions, now) = (self.revisions.lock(), Instant::now());
        let judge = |(block, revision): (BlockId, u64)| RevisedBlock {
            block: block.0,
            is_contested: revisions.give(&request.run, block, revision, now),
        };
        let revised = revised.into_iter().map(judge).collect();
        revisions.hear(&request.run, next, now);
        revised
    }

    /// A reply with no blocks, which says why. `beyond` is None if the next split is under way.
    async fn excuse(
        &self,
        asking: &Asking<'_>,
        obstacle: Option<Obstacle>,
        beyond: Option<Beyond>,
    ) -> Result<PlanReply, Status> {
        let mut reply = PlanReply {
            storage_share: self.scheduler.lock().storage_share(&asking.reading),
            ..PlanReply::default()
        };
        match obstacle {
            Some(Obstacle::Final(cause)) => return Err(Status::failed_precondition(cause)),
            Some(Obstacle::Panicked(cause)) => {
                return Err(panic_status(cause, asking.request.wire_version));
            }
            Some(Obstacle::Store(cause)) => (reply.obstacle, reply.storage_share) = (cause, 1.0),
            Some(Obstacle::Workers(cause)) => (reply.obstacle, reply.storage_share) = (cause, 0.0),
            None => {}
        }
        let Some(beyond) = beyond else {
            return Ok(reply);
        };
        beyond.tell(&mut reply);
        match self.log_fault.lock().clone().filter(|_| !reply.at_end) {
            Some(fault) if fault.code() == Code::Unavailable => {
                (reply.obstacle, reply.storage_share) = (fault.message().to_owned(), 1.0);
            }
            Some(fault) => return Err(fault),
            None => {}
        }
        if let Beyond::Underived(committed) = beyond
            && let Some(cause) = self
                .deriver_watch
                .obstacle(&self.table, &asking.columns, committed)
                .await
        {
            (reply.obstacle, reply.storage_share, reply.complete_through) = (cause, 0.0, None);
        }
        Ok(reply)
    }
}

enum Told {
    Reply(PlanReply),
    /// There is no bulletin for the rank yet.
    Nothing,
    /// There were some, but they may be out of date.
    TryAgain,
}

impl Beyond {
    /// For a reply that takes its reader to the end of the window.
    fn tell(self, reply: &mut PlanReply) {
        match self {
            Self::MoreBlocks => {}
            Self::End => reply.at_end = true,
            Self::Head(time) | Self::Underived(time) => reply.complete_through = Some(time),
        }
    }
}
