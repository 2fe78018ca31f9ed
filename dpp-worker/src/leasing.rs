//! Takes splits from the master and reports on them, through any number of its restarts.
//!
//! No call is repeated: if a lease or a report is lost, the master offers the split again.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::try_join_all;
use headrace_proto::v1::master_client::MasterClient;
use headrace_proto::v1::report_request::Outcome;
use headrace_proto::v1::{
    HeartbeatRequest, LeaseReply, LeaseRequest, ReportRequest, Split, WorkerInfo,
};
use headrace_proto::{Link, WIRE_VERSION, cause_of, is_retryable};
use headrace_retry::Policy;
use headrace_table::storage::{Demand, LaterRead, ReaderId};
use headrace_table::{ColumnId, TableError};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tonic::Status;

use crate::error::{SplitError, WorkerErrorCause};
use crate::load::most_slots;
use crate::service::unpack;
use crate::{Engine, WorkerError};

const HEARTBEAT: Duration = Duration::from_secs(1);
const RECONNECTS: Policy = Policy::fixed(Duration::from_millis(200));
/// Lets workers with more room take the splits on offer first.
const CROWDED_PAUSE: Duration = Duration::from_millis(20);
/// How long splits in hand may take to finish after `stop`.
const DRAIN_LIMIT: Duration = Duration::from_secs(5);

/// Works for `master` until `stop`, then finishes the splits in hand and takes its leave.
/// Trainers reach this worker at `address`, which is empty if they reach it at the master's.
pub async fn work_for(
    engine: Arc<Engine>,
    master: Link,
    address: String,
    stop: CancellationToken,
) -> Result<(), WorkerError> {
    engine.open_cache().await;
    let session = MasterSession {
        asking: Semaphore::new(engine.threads),
        engine,
        master: MasterClient::new(master)
            .max_decoding_message_size(headrace_proto::MAX_REQUEST_BYTES),
        id: uuid::Uuid::new_v4().to_string(),
        address,
        stop,
    };
    let slots = 0..most_slots(session.engine.threads);
    let slots = try_join_all(slots.map(|slot| session.take_splits(slot)));
    let out_of_time = async {
        session.stop.cancelled().await;
        tokio::time::sleep(DRAIN_LIMIT).await;
    };
    tokio::select! {
        ended = slots => drop(ended?),
        () = session.send_heartbeats() => {}
        () = session.engine.follow_erasures() => {}
        () = out_of_time => {}
    }
    let _ = tokio::time::timeout(HEARTBEAT, session.heartbeat(true)).await;
    Ok(())
}

/// One worker process's dealings with its master.
struct MasterSession {
    engine: Arc<Engine>,
    master: MasterClient<Link>,
    id: String,
    address: String,
    /// The master serves waiting requests in turn. With one for each idle slot, the worker that has
    /// most slots would take most splits, and evict their results while others had room.
    asking: Semaphore,
    stop: CancellationToken,
}

impl MasterSession {
    /// Takes one split after another, whenever the worker wants more than `slot` in hand.
    async fn take_splits(&self, slot: usize) -> Result<(), WorkerError> {
        let mut master = self.master.clone();
        let mut slots = self.engine.load.slots.subscribe();
        let mut backoff = RECONNECTS.backoff();
        loop {
            let lease = async {
                let _ = slots.wait_for(|&slots| slot < slots).await;
                if self.engine.results.is_crowded() {
                    tokio::time::sleep(CROWDED_PAUSE).await;
                }
                let _turn = self.asking.acquire().await;
                let request = LeaseRequest {
                    worker: Some(self.info()),
                    wire_version: WIRE_VERSION,
                };
                master.lease(request).await
            };
            match self.stop.run_until_cancelled(lease).await {
                None => return Ok(()),
                Some(Ok(reply)) => {
                    let demand = demand_in(reply.get_ref());
                    if let Some(split) = reply.into_inner().split {
                        let _ = master.report(self.run(split, demand).await?).await;
                    }
                }
                Some(Err(status)) if is_retryable(&status) => {
                    backoff.wait_unless(&self.stop).await;
                }
                Some(Err(status)) => {
                    let cause = cause_of(&status);
                    return Err(WorkerErrorCause::NotOurMaster { cause }.into());
                }
            }
        }
    }

    #[tracing::instrument(level = "debug", name = "split", skip_all, fields(block))]
    async fn run(&self, split: Split, demand: Demand) -> Result<ReportRequest, WorkerError> {
        let (engine, (job, block)) = (&self.engine, unpack(split)?);
        tracing::Span::current().record("block", block.id.0);
        let began = Instant::now();
        let result = engine.result_under(Some(demand), &job, &block, engine.depth);
        let mut report = ReportRequest::default();
        let outcome = match result.await {
            Ok(result) => {
                // A result that was held already took no time.
                let took = began.elapsed();
                report.read_seconds = result.effort.read.min(took).as_secs_f64();
                report.compute_seconds = result.effort.compute.min(took).as_secs_f64();
                report.result_bytes = result.bytes();
                Outcome::Done(result.counts)
            }
            // The master will offer the new revision once it has seen the erasure.
            Err(SplitError::Failed(WorkerError::Table(error @ TableError::Erased { .. }))) => {
                Outcome::Interrupted(error.to_string())
            }
            Err(error) => {
                tracing::warn!("block {}: {error}", block.id);
                report.panicked = matches!(error, SplitError::Panicked { .. });
                match matches!(&error, SplitError::Failed(cause) if cause.is_retryable()) {
                    true => Outcome::Interrupted(error.to_string()),
                    false => Outcome::Failed(error.to_string()),
                }
            }
        };
        Ok(ReportRequest {
            worker_id: self.id.clone(),
            digest: job.digest,
            block: block.id.0,
            revision: block.revision,
            cached: (engine.cache.get()).is_some_and(|cache| cache.holds(block.id)),
            outcome: Some(outcome),
            ..report
        })
    }

    fn info(&self) -> WorkerInfo {
        let (engine, time) = (&self.engine, self.engine.load.thread_time());
        let cache = engine.cache.get().and(engine.config.cache.as_ref());
        let slots = *engine.load.slots.borrow();
        WorkerInfo {
            id: self.id.clone(),
            address: self.address.clone(),
            threads: u32::try_from(engine.threads).unwrap_or(u32::MAX),
            result_bytes: engine.results.limit,
            table_id: engine.table_id.clone(),
            slots: u32::try_from(slots).unwrap_or(u32::MAX),
            cache_bytes: cache.map_or(0, |cache| cache.size.0),
            busy_seconds: time.busy.get(),
            starved_seconds: time.starved.get(),
        }
    }

    /// Keeps the worker listed while every slot is busy.
    async fn send_heartbeats(&self) {
        let mut was_heard = true;
        loop {
            match (self.heartbeat(false).await, was_heard) {
                (Err(status), true) => {
                    tracing::warn!("waiting for the master: {}", cause_of(&status));
                    was_heard = false;
                }
                (Ok(()), false) => {
                    tracing::info!("the master is answering");
                    was_heard = true;
                }
                _ => {}
            }
            tokio::time::sleep(HEARTBEAT).await;
        }
    }

    async fn heartbeat(&self, leaving: bool) -> Result<(), Status> {
        let request = HeartbeatRequest {
            worker: Some(self.info()),
            leaving,
        };
        self.master.clone().heartbeat(request).await.map(drop)
    }
}

fn demand_in(lease: &LeaseReply) -> Demand {
    let later = lease.later_reads.iter().map(|later| LaterRead {
        reader: ReaderId(later.reader),
        blocks_behind: later.blocks_behind,
        columns: later.columns.iter().copied().map(ColumnId).collect(),
    });
    Demand {
        readers: lease.readers.iter().copied().map(ReaderId).collect(),
        later: later.collect(),
    }
}
