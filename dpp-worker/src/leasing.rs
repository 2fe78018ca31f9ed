//! Takes splits from the master and reports on them, through any number of its restarts.
//!
//! No call is repeated: if a lease or a report is lost, the master offers the split again.

use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use headrace_proto::v1::master_client::MasterClient;
use headrace_proto::v1::report_request::Outcome;
use headrace_proto::v1::{HeartbeatRequest, LeaseRequest, ReportRequest, Split, WorkerInfo};
use headrace_proto::{Link, cause_of, is_retryable};
use tokio_util::sync::CancellationToken;
use tonic::Status;

use crate::job::refused;
use crate::service::unpack;
use crate::{Engine, WorkerError};

const HEARTBEAT: Duration = Duration::from_secs(1);
const RECONNECT_PAUSE: Duration = Duration::from_millis(200);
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
    let info = WorkerInfo {
        id: uuid::Uuid::new_v4().to_string(),
        address,
        threads: u32::try_from(engine.threads).unwrap_or(u32::MAX),
        result_bytes: engine.results.limit,
        table_id: engine.table.id().to_string(),
        ..WorkerInfo::default()
    };
    let hand = Hand {
        engine,
        master: MasterClient::new(master),
        info,
        stop,
    };
    // One more than there are threads, so that a read overlaps their work.
    let slots = try_join_all((0..=hand.engine.threads).map(|_| hand.take_splits()));
    let out_of_time = async {
        hand.stop.cancelled().await;
        tokio::time::sleep(DRAIN_LIMIT).await;
    };
    tokio::select! {
        ended = slots => drop(ended?),
        () = hand.send_heartbeats() => {}
        () = out_of_time => {}
    }
    let _ = tokio::time::timeout(HEARTBEAT, hand.heartbeat(true)).await;
    Ok(())
}

struct Hand {
    engine: Arc<Engine>,
    master: MasterClient<Link>,
    info: WorkerInfo,
    stop: CancellationToken,
}

impl Hand {
    async fn take_splits(&self) -> Result<(), WorkerError> {
        let mut master = self.master.clone();
        loop {
            let lease = master.lease(LeaseRequest {
                worker: Some(self.info.clone()),
            });
            match self.stop.run_until_cancelled(lease).await {
                None => return Ok(()),
                Some(Ok(reply)) => {
                    if let Some(split) = reply.into_inner().split {
                        let _ = master.report(self.run(split).await?).await;
                    }
                }
                Some(Err(status)) if is_retryable(&status) => {
                    tokio::time::sleep(RECONNECT_PAUSE).await
                }
                Some(Err(status)) => {
                    let cause = cause_of(&status);
                    return Err(refused(format!(
                        "--master must name this table's master: {cause}"
                    )));
                }
            }
        }
    }

    async fn run(&self, split: Split) -> Result<ReportRequest, WorkerError> {
        let (job, block) = unpack(split)?;
        let outcome = match self.engine.result(&job, &block, false).await {
            Ok(result) => Outcome::Done(result.counts),
            Err(error) => {
                tracing::warn!("block {}: {error}", block.id);
                match error.is_retryable() {
                    true => Outcome::Interrupted(error.to_string()),
                    false => Outcome::Failed(error.to_string()),
                }
            }
        };
        Ok(ReportRequest {
            worker_id: self.info.id.clone(),
            digest: job.digest,
            block: block.id.0,
            outcome: Some(outcome),
            ..ReportRequest::default()
        })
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
            worker: Some(self.info.clone()),
            leaving,
        };
        self.master.clone().heartbeat(request).await.map(drop)
    }
}
