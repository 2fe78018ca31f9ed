//! The running master: its state, its clock, and its view of the table.

mod grpc;
mod plan;

use std::sync::Arc;
use std::time::{Duration, Instant};

use headrace_proto::v1::master_server::MasterServer;
use headrace_table::Table;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;

use crate::jobs::Jobs;
use crate::pins::Pins;
use crate::scheduler::Scheduler;
use crate::{JobStatus, MasterError, Status, TableStatus, WorkerStatus};

/// How long a request may wait for something to say.
const LONG_POLL: Duration = Duration::from_secs(1);
/// How often the log is read while a reader waits at the head. This adds to its lag.
const HEAD_POLL: Duration = Duration::from_millis(20);
const HOUSEKEEPING: Duration = Duration::from_millis(500);

/// A master for one table. Clones share it.
#[derive(Clone)]
pub struct Master(Arc<Shared>);

struct Shared {
    table: Table,
    started: Instant,
    scheduler: Mutex<Scheduler>,
    pins: Mutex<Pins>,
    jobs: Mutex<Jobs>,
    /// Why the log could not be read, the last time that it was tried.
    log_fault: Mutex<Option<tonic::Status>>,
    head_wanted: Notify,
    work_offered: Notify,
    splits_changed: Notify,
}

impl Master {
    pub fn new(table: Table) -> Self {
        Self(Arc::new(Shared {
            table,
            started: Instant::now(),
            scheduler: Mutex::default(),
            pins: Mutex::default(),
            jobs: Mutex::default(),
            log_fault: Mutex::default(),
            head_wanted: Notify::new(),
            work_offered: Notify::new(),
            splits_changed: Notify::new(),
        }))
    }

    /// The gRPC service. It needs [`run`](Self::run) beside it.
    pub fn routes(&self) -> Routes {
        Routes::new(MasterServer::new(self.clone()))
    }

    /// Follows the log, and expires what has gone quiet, until `stop`.
    pub async fn run(self, stop: CancellationToken) {
        stop.run_until_cancelled(async { tokio::join!(self.0.follow_log(), self.0.keep_house()) })
            .await;
    }

    pub async fn status(&self) -> Result<Status, MasterError> {
        let table = &self.0.table;
        let rows = table.refresh().await?.next_position.0;
        let slowest = self.0.jobs.lock().slowest();
        let mut jobs = Vec::new();
        for rank in slowest {
            jobs.push(JobStatus::of(rank, table).await?);
        }
        let scheduler = self.0.scheduler.lock();
        let workers = scheduler.workers().map(|info| WorkerStatus {
            address: Some(info.address.clone()).filter(|address| !address.is_empty()),
            threads: info.threads,
        });
        Ok(Status {
            table: TableStatus {
                name: table.name().to_owned(),
                rows,
            },
            jobs,
            workers: workers.collect(),
        })
    }
}

impl Shared {
    async fn follow_log(&self) {
        loop {
            let _ = tokio::time::timeout(LONG_POLL, self.head_wanted.notified()).await;
            let fault = self.table.refresh().await.err();
            *self.log_fault.lock() = fault.map(|error| MasterError::from(error).into());
            tokio::time::sleep(HEAD_POLL).await;
        }
    }

    async fn keep_house(&self) {
        loop {
            tokio::time::sleep(HOUSEKEEPING).await;
            let now = Instant::now();
            self.scheduler.lock().expire(now);
            self.pins.lock().expire(now);
            self.jobs.lock().expire(now);
            // Time alone can put a split back on offer.
            self.work_offered.notify_waiters();
        }
    }

    fn check_table(&self, id: &str, whose: &str) -> Result<(), MasterError> {
        let own = self.table.id();
        if id == own.to_string() {
            return Ok(());
        }
        Err(MasterError::Refused(format!(
            "this master serves the table `{}` ({own}), but the {whose} is for another ({id}); \
             check the address and the config",
            self.table.name()
        )))
    }
}

fn to_json(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("the table's types are valid JSON")
}
