//! Takes splits from the master and reports on them, through any number of its restarts.
//!
//! No call is repeated: if a lease or a report is lost, the master offers the split again.

use std::sync::Arc;
use std::time::{Duration, Instant};

use headrace_proto::v1::master_client::MasterClient;
use headrace_proto::v1::report_request::Outcome;
use headrace_proto::v1::{
    HeartbeatRequest, LeaseReply, LeaseRequest, OperatorVersion, ReportRequest, Split, WorkerInfo,
};
use headrace_proto::{LeaseLine, Link, WIRE_VERSION, cause_of, is_retryable};
use headrace_retry::Policy;
use headrace_table::storage::{Demand, LaterRead, ReaderId};
use headrace_table::{ColumnId, TableError};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tonic::Status;

use crate::error::{SplitError, WorkerErrorCause};
use crate::load::most_slots;
use crate::spans::Subject;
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
    let session = Arc::new(MasterSession {
        asking: Semaphore::new(engine.threads),
        engine,
        master: MasterClient::new(master)
            .max_decoding_message_size(headrace_proto::MAX_REQUEST_BYTES),
        id: uuid::Uuid::new_v4().to_string(),
        address,
        operators: headrace_transform::registered_operators(),
        heard: Mutex::default(),
        stop,
    });
    // A task each, so that their reads and reports can use several threads.
    let slots = 0..most_slots(session.engine.threads);
    let mut slots = JoinSet::from_iter(slots.map(|slot| session.clone().take_splits(slot)));
    let all_slots = async {
        while let Some(ended) = slots.join_next().await {
            match ended.map_err(|error| error.try_into_panic()) {
                Ok(outcome) => outcome?,
                Err(Ok(panic)) => std::panic::resume_unwind(panic),
                // The runtime is shutting down.
                Err(Err(_)) => {}
            }
        }
        Ok::<_, WorkerError>(())
    };
    let out_of_time = async {
        session.stop.cancelled().await;
        tokio::time::sleep(DRAIN_LIMIT).await;
    };
    tokio::select! {
        ended = all_slots => ended?,
        () = session.send_heartbeats() => {}
        () = session.engine.follow_erasures() => {}
        () = out_of_time => {}
    }
    drop(slots);
    let _ = tokio::time::timeout(HEARTBEAT, session.heartbeat(true)).await;
    Ok(())
}

/// One worker process's dealings with its master.
struct MasterSession {
    engine: Arc<Engine>,
    master: MasterClient<Link>,
    id: String,
    address: String,
    /// As they were at the start. A job stays bound to one that a notebook has since replaced.
    operators: Vec<OperatorVersion>,
    /// The master serves waiting requests in turn. With one for each idle slot, the worker that has
    /// most slots would take most splits, and evict their results while others had room.
    asking: Semaphore,
    /// When the last request for a lease that was answered had been sent.
    heard: Mutex<Option<Instant>>,
    stop: CancellationToken,
}

impl MasterSession {
    /// Takes one split after another, whenever the worker wants more than `slot` in hand.
    async fn take_splits(self: Arc<Self>, slot: usize) -> Result<(), WorkerError> {
        let mut line = LeaseLine::new(self.master.clone());
        let (mut backoff, mut report) = (RECONNECTS.backoff(), None);
        loop {
            let is_wanted = slot < self.engine.load.slots() && !self.stop.is_cancelled();
            let may_ask = is_wanted && !self.engine.results.is_crowded();
            let turn = self.asking.try_acquire().ok().filter(|_| may_ask);
            // A report goes with the next request, but must not wait for it.
            if let Some(report) = report.take_if(|_| turn.is_none() || !line.carries_reports()) {
                let _ = line.report(report).await;
            }
            let lease = async {
                let _turn = match turn {
                    Some(turn) => Ok(turn),
                    None => {
                        self.engine.load.wants(slot).await;
                        if self.engine.results.is_crowded() {
                            tokio::time::sleep(CROWDED_PAUSE).await;
                        }
                        self.asking.acquire().await
                    }
                };
                let request = LeaseRequest {
                    worker: Some(self.info()),
                    wire_version: WIRE_VERSION,
                    report: report.take(),
                };
                let sent = Some(Instant::now());
                let reply = line.lease(request).await?;
                let mut heard = self.heard.lock();
                *heard = sent.max(*heard);
                Ok::<_, Status>(reply)
            };
            match self.stop.run_until_cancelled(lease).await {
                None => return Ok(()),
                Some(Ok(reply)) => {
                    let demand = demand_in(&reply);
                    if let Some(split) = reply.split {
                        report = Some(self.run(split, demand).await?);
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
        let (engine, (job, subject)) = (&self.engine, Subject::unpack(split)?);
        let blocks = subject.blocks();
        tracing::Span::current().record("block", blocks.start.0);
        let began = Instant::now();
        let result = engine.result_under(Some(demand), &job, &subject, engine.depth);
        let mut report = ReportRequest::default();
        let outcome = match result.await {
            Ok(result) => {
                // A result that was held already took no time.
                let took = began.elapsed();
                report.read_seconds = result.effort.read.min(took).as_secs_f64();
                report.compute_seconds = result.effort.compute.min(took).as_secs_f64();
                report.result_bytes = result.bytes();
                let cache = engine.cache.get().zip(result.cached_as);
                report.cached = cache.is_some_and(|(cache, key)| cache.holds(key));
                report.further_counts = result.counts[1..].to_vec();
                Outcome::Done(result.counts[0])
            }
            // The master will offer the new revision once it has seen the erasure.
            Err(SplitError::Failed(WorkerError::Table(error @ TableError::Erased { .. }))) => {
                Outcome::Interrupted(error.to_string())
            }
            Err(error) => {
                tracing::warn!("block {}: {error}", blocks.start);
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
            block: blocks.start.0,
            further_blocks: (blocks.end.0 - blocks.start.0).saturating_sub(1) as u32,
            revision: subject.revision(),
            outcome: Some(outcome),
            ..report
        })
    }

    fn info(&self) -> WorkerInfo {
        let (engine, time) = (&self.engine, self.engine.load.thread_time());
        let cache = engine.cache.get().and(engine.config.cache.as_ref());
        let slots = engine.load.slots();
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
            wire_version: WIRE_VERSION,
            operators: self.operators.clone(),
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
            while let Some(wait) = self.time_to_heartbeat().filter(|_| was_heard) {
                tokio::time::sleep(wait).await;
            }
        }
    }

    /// None if one is due. A request for a lease says all that a heartbeat does.
    fn time_to_heartbeat(&self) -> Option<Duration> {
        let heard = *self.heard.lock();
        HEARTBEAT.checked_sub(heard?.elapsed())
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
