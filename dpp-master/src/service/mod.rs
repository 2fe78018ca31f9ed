//! The running master: its state, its clock, and its view of the table.

mod demand;
mod derived;
mod grpc;
mod hold;
mod keyed_notify;
mod leases;
mod older_peers;
mod plan;
mod retention;
mod want;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use headrace_proto::v1::JobSpec;
use headrace_proto::v1::master_server::MasterServer;
use headrace_table::{ColumnId, LogWatch, Table};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;

use self::derived::DeriverWatch;
use self::hold::Hold;
use self::keyed_notify::KeyedNotify;
use crate::error::{MasterError, MasterErrorCause};
use crate::freshness::Jobs;
use crate::models::Models;
use crate::pins::Pins;
use crate::revisions::Revisions;
use crate::scheduler::Scheduler;

/// How long a request may wait for something to say.
const LONG_POLL: Duration = Duration::from_secs(1);
const HOUSEKEEPING: Duration = Duration::from_millis(250);
/// After a restart, new runs wait this long, so that the ranks of running ones can reconnect and say
/// which head they share and how far they have read.
const RECOVERY: Duration = Duration::from_millis(1500);

/// A master for one table. Clones share it.
#[derive(Clone)]
pub struct Master(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub table: Table,
    pub scheduler: Mutex<Scheduler>,
    pub jobs: Mutex<Jobs>,
    pub models: Mutex<Models>,
    started: Instant,
    pins: Mutex<Pins>,
    revisions: Mutex<Revisions>,
    hold: Hold,
    deriver_watch: DeriverWatch,
    /// Why the log could not be read, the last time that it was tried.
    log_fault: Mutex<Option<tonic::Status>>,
    /// Each reader that waits at the head holds a receiver.
    at_head: watch::Sender<()>,
    head_wanted: Notify,
    work_offered: Notify,
    /// By the operators that a pool's workers have.
    pool_work_offered: KeyedNotify,
    /// By worker.
    work_reserved: KeyedNotify,
    /// By digest and first block.
    split_changed: KeyedNotify,
}

impl Master {
    pub fn new(table: Table) -> Self {
        Self(Arc::new(Shared {
            table,
            scheduler: Mutex::default(),
            jobs: Mutex::default(),
            models: Mutex::default(),
            started: Instant::now(),
            pins: Mutex::default(),
            revisions: Mutex::default(),
            hold: Hold::new(),
            deriver_watch: DeriverWatch::default(),
            log_fault: Mutex::default(),
            at_head: watch::Sender::new(()),
            head_wanted: Notify::new(),
            work_offered: Notify::new(),
            pool_work_offered: KeyedNotify::new(),
            work_reserved: KeyedNotify::new(),
            split_changed: KeyedNotify::new(),
        }))
    }

    /// The gRPC service. It needs [`run`](Self::run) beside it.
    pub fn routes(&self) -> Routes {
        let server = MasterServer::new(self.clone());
        Routes::new(server.max_decoding_message_size(headrace_proto::MAX_REQUEST_BYTES))
    }

    /// Follows the log, holds running jobs' rows, and expires what has gone quiet, until `stop`.
    pub async fn run(self, stop: CancellationToken) {
        let Self(master) = &self;
        let chores = async {
            tokio::join!(
                master.follow_log(),
                master.keep_house(),
                master.keep_rows(),
                master.keep_demand()
            )
        };
        stop.run_until_cancelled(chores).await;
        master.hold_after_leaving().await;
    }
}

impl Shared {
    async fn follow_log(&self) {
        let mut log = LogWatch::new(&self.table);
        loop {
            if self.at_head.receiver_count() == 0 {
                let _ = tokio::time::timeout(LONG_POLL, self.head_wanted.notified()).await;
            } else {
                log.wait().await;
            }
            let fault = self.table.refresh().await.err();
            *self.log_fault.lock() = fault.map(|error| MasterError::from(error).into());
            self.follow_revisions(&mut self.scheduler.lock(), self.table.head().revision);
        }
    }

    fn follow_revisions(&self, scheduler: &mut Scheduler, revision: u64) {
        let columns = |job: &JobSpec| job.columns.clone().into_iter().map(ColumnId);
        if scheduler.follow_revisions(revision, |job| self.table.revision_for(columns(job))) {
            self.split_changed.notify_all();
        }
    }

    async fn keep_house(&self) {
        loop {
            tokio::time::sleep(HOUSEKEEPING).await;
            let now = Instant::now();
            self.pins.lock().expire(now);
            self.revisions.lock().expire(now);
            self.jobs.lock().review(self.table.now());
            let mut scheduler = self.scheduler.lock();
            scheduler.review(now);
            // An offer may suit only some workers, so waking one is not enough.
            if scheduler.has_offers(&[]) {
                self.work_offered.notify_waiters();
            }
            (self.pools_with_offers(&scheduler)).for_each(Notify::notify_waiters);
        }
    }

    async fn keep_rows(&self) {
        loop {
            tokio::time::sleep(HOUSEKEEPING).await;
            self.update_hold().await;
        }
    }

    /// The jobs that call an operator which no worker has, with a sentence that says so.
    pub fn jobs_without_workers(&self) -> BTreeMap<String, String> {
        let mut needs = HashSet::new();
        for (name, job) in &self.jobs.lock().by_name {
            let called = job.operators(self.table.now()).filter(|it| !it.is_empty());
            needs.extend(called.map(|operators| (name.clone(), operators.to_vec())));
        }
        let scheduler = self.scheduler.lock();
        let shortages = needs.into_iter().filter_map(|(name, operators)| {
            Some((name, scheduler.fleet.pools.shortage_of(&operators)?))
        });
        shortages.collect()
    }

    fn is_recovering(&self) -> bool {
        self.started.elapsed() < RECOVERY
    }

    async fn recovery(&self) {
        tokio::time::sleep(RECOVERY.saturating_sub(self.started.elapsed())).await;
    }

    fn check_table(&self, id: &str, whose: &'static str) -> Result<(), MasterError> {
        let own = self.table.id();
        if id == own.to_string() {
            return Ok(());
        }
        let refusal = MasterErrorCause::OtherTable {
            name: self.table.name().to_owned(),
            own,
            whose,
            given: id.to_owned(),
        };
        Err(refusal.into())
    }
}
