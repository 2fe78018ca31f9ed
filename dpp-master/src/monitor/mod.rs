//! Watches the whole pipeline from a master, for `/v1/status` and the metrics.
//!
//! It always has an answer: while the store is failing, the status says so, and lags go on rising.

mod backlogs;
mod followers;
mod lakes;
mod landmarks;
mod metrics;
mod patience;
mod probe;
mod register;
mod stages;
mod trends;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use headrace_table::stages::{Fault, Stages};
use headrace_table::{Table, Timestamp, clock};
use parking_lot::Mutex;
use prometheus_client::registry::Registry;
use tokio_util::sync::CancellationToken;

use self::backlogs::Backlogs;
use self::followers::FollowerRegister;
use self::landmarks::Landmarks;
use self::patience::{PATIENCE, patiently};
use self::probe::Probe;
use self::register::Register;
pub use self::register::Removal;
use self::stages::ReadPath;
use self::trends::Trends;
use crate::filling::Filling;
use crate::freshness::Upstream;
use crate::history::{History, Recorder};
use crate::models::Pipeline;
use crate::problems::{Evidence, Onsets};
use crate::service::Shared;
use crate::status::unix_seconds;
use crate::{JobStatus, Master, MasterError, ModelStatus, NodeState, Status, TableStatus};

const TICK: Duration = Duration::from_secs(1);

/// Clones share it.
#[derive(Clone)]
pub struct Monitor(Arc<Watch>);

struct Watch {
    master: Arc<Shared>,
    backlogs: Backlogs,
    landmarks: Landmarks,
    filling: Mutex<Filling>,
    register: Register,
    followers: FollowerRegister,
    is_saving_failing: AtomicBool,
    history: Recorder,
    reports: Mutex<Reports>,
    trends: Mutex<Trends>,
    probe: Probe,
    onsets: Mutex<Onsets>,
    outside_faults: Mutex<Vec<Fault>>,
    /// For the metrics, which cannot wait for the store.
    latest: Mutex<Option<Status>>,
}

/// The write path's reports, as last read.
struct Reports {
    stages: Stages,
    read: Option<Timestamp>,
    fault: Option<String>,
    /// When they and the log could last both be read.
    all_read: Timestamp,
}

impl Monitor {
    /// Checks the object at `path` in `side/watched-jobs`, for `headrace verify`.
    pub fn check_saved_job(path: &str, json: &[u8]) -> Result<(), String> {
        register::check_saved_job(path, json)
    }

    /// The same for `side/watched-models`.
    pub fn check_saved_followers(_path: &str, json: &[u8]) -> Result<(), String> {
        followers::check_saved_followers(json)
    }

    /// `join_window` is zero for a table without a join. It needs [`run`](Self::run) beside it.
    pub fn new(master: &Master, join_window: Duration, registry: &mut Registry) -> Self {
        let table = &master.0.table;
        let watch = Arc::new(Watch {
            master: master.0.clone(),
            backlogs: Backlogs::new(join_window),
            landmarks: Landmarks::default(),
            filling: Mutex::default(),
            register: Register::default(),
            followers: FollowerRegister::default(),
            is_saving_failing: AtomicBool::new(false),
            history: Recorder::new(table),
            reports: Mutex::new(Reports {
                stages: Stages::none(table),
                read: None,
                fault: None,
                all_read: table.now(),
            }),
            trends: Mutex::new(Trends::new(Instant::now())),
            probe: Probe::default(),
            onsets: Mutex::default(),
            outside_faults: Mutex::default(),
            latest: Mutex::default(),
        });
        registry.register_collector(Box::new(metrics::Metrics(watch.clone())));
        Self(watch)
    }

    /// Keeps the metrics current, and the jobs and the history saved, until `stop`.
    pub async fn run(self, stop: CancellationToken) {
        tokio::join!(self.0.history.run(stop.clone()), self.watch(stop));
    }

    async fn watch(&self, stop: CancellationToken) {
        let watch = &*self.0;
        let reading = async {
            loop {
                tokio::time::sleep(TICK / 2).await;
                watch.read_reports().await;
            }
        };
        let assessing = async {
            loop {
                watch.trends.lock().measure(&watch.master);
                self.status().await;
                tokio::time::sleep(TICK).await;
            }
        };
        let saving = async {
            loop {
                watch.save(false).await;
                tokio::time::sleep(TICK / 4).await;
            }
        };
        let probing = watch.probe.run(watch.table(), || {
            let latest = watch.latest.lock();
            let mut nodes = latest.iter().flat_map(|status| &status.nodes);
            nodes.any(|node| node.state == NodeState::Silent)
        });
        stop.run_until_cancelled(async { tokio::join!(reading, assessing, saving, probing) })
            .await;
        let _ = tokio::time::timeout(PATIENCE, watch.save(true)).await;
    }

    pub async fn status(&self) -> Status {
        let mut status = self.0.status().await;
        self.0.history.record(&mut status).await;
        *self.0.latest.lock() = Some(status.clone());
        status
    }

    /// Replaces the faults that the caller finds outside the master. They become problems.
    pub fn set_outside_faults(&self, faults: Vec<Fault>) {
        *self.0.outside_faults.lock() = faults;
    }

    /// The last `span` of the day, with the series of `job`, or else of the most pressing jobs.
    pub async fn history(&self, span: Duration, job: Option<&str>) -> History {
        self.0.history.history(span, job).await
    }

    /// Stops showing a job whose trainer has gone.
    pub async fn remove_job(&self, name: &str) -> Result<Removal, MasterError> {
        let removal = self.0.register.remove(&self.0.master, name).await?;
        self.status().await;
        Ok(removal)
    }

    /// Stops showing a model's followers that have gone, and the model if that is all of them.
    pub async fn remove_model(&self, name: &str) -> Result<Removal, MasterError> {
        let removal = self.0.followers.remove(&self.0.master, name).await?;
        self.status().await;
        Ok(removal)
    }

    /// Writes off an ingest node, a compactor, a deriver or a lake's follower that will not be back.
    pub async fn remove_node(&self, id: &str) -> Result<Removal, MasterError> {
        let Status { nodes, lakes, .. } = self.status().await;
        let nodes = nodes.iter().map(|node| (&node.id, node.state));
        let mut all = nodes.chain(lakes.iter().map(|lake| (&lake.id, lake.state)));
        if all.any(|(known, state)| known == id && state == NodeState::Up) {
            return Ok(Removal::StillRunning);
        }
        if !Stages::forget(self.0.table(), id).await? {
            return Ok(Removal::Unknown);
        }
        self.0.read_reports().await;
        self.status().await;
        Ok(Removal::Done)
    }
}

impl Watch {
    fn table(&self) -> &Table {
        &self.master.table
    }

    /// Stores the jobs and the followers. With `is_last`, even the smallest change is stored.
    async fn save(&self, is_last: bool) {
        let jobs = self.register.save(&self.master, is_last).await;
        let outcome = jobs.and(self.followers.save(&self.master, is_last).await);
        let was_failing = (self.is_saving_failing).swap(outcome.is_err(), Ordering::Relaxed);
        if let (Err(error), false) = (outcome, was_failing) {
            tracing::warn!(
                "trainers and servers that go will not be shown after a restart: {error}"
            );
        }
    }

    async fn read_reports(&self) {
        let began = self.table().now();
        let outcome = patiently(Stages::read(self.table())).await;
        let mut reports = self.reports.lock();
        match outcome {
            Ok(stages) => {
                (reports.stages, reports.read, reports.fault) = (stages, Some(began), None);
            }
            Err(fault) => reports.fault = Some(fault),
        }
    }

    /// Brings the view of the store up to date, or says why it cannot.
    async fn look(&self) -> Result<(), String> {
        // Old reports would make healthy nodes look dead: this process may be new, or was paused.
        let is_behind = |reports: &Reports| {
            let is_old = |read| self.table().now().since(read) > TICK * 2;
            reports.fault.is_none() && reports.read.is_none_or(is_old)
        };
        if is_behind(&self.reports.lock()) {
            self.read_reports().await;
        }
        let refreshed = patiently(async {
            self.table().refresh().await?;
            self.register.restore(&self.master).await?;
            self.followers.restore(&self.master).await
        });
        refreshed.await?;
        self.reports.lock().fault.clone().map_or(Ok(()), Err)
    }

    async fn status(&self) -> Status {
        let (table, looked) = (self.table(), self.look().await);
        // The write path comes first, so that a row committed meanwhile is seen twice, not never.
        let (write_path, as_of, unreadable) = {
            let (mut reports, now) = (self.reports.lock(), table.now());
            if looked.is_ok() {
                reports.all_read = now;
            }
            let as_of = reports.all_read.min(match looked {
                Ok(()) => now,
                Err(_) => reports.read.unwrap_or(now),
            });
            (reports.stages.summary(as_of), as_of, now.since(as_of))
        };
        let updated = patiently(async {
            self.backlogs.update(&self.master).await?;
            self.landmarks.update(&self.master, &self.backlogs).await
        });
        let updated = updated.await;
        let (fault, now) = (looked.and(updated).err(), table.now());

        let last_event = write_path.last_event.max(self.backlogs.last_event());
        let upstream = Upstream {
            spool: write_path.spool.lag,
            kafka: write_path.kafka.unwrap_or_default().lag,
            join: write_path.join.unwrap_or_default().lag,
            unreadable,
            last_event,
        };
        let (jobs, signs): (Vec<_>, _) = {
            let mut jobs = self.master.jobs.lock();
            jobs.review(now);
            let named = jobs.by_name.iter_mut();
            let assessed = named.map(|(name, job)| {
                let status = job.assess(name, upstream, now);
                (status, (name.clone(), job.signs(upstream, now)))
            });
            assessed.unzip()
        };
        let frontiers = self.landmarks.frontiers.lock().clone();
        let derive = (self.filling.lock()).assess(&frontiers, &write_path.derivers, now);
        let models = self.models(&jobs, upstream, now);
        let rows = table.usage().rows;
        let trends = self.trends.lock();
        let scheduler = self.master.scheduler.lock();
        let read_path = ReadPath {
            is_table_down: fault.is_some(),
            committed_per_second: trends.committed.per_second(),
            computed_per_second: trends.computed.per_second(),
            has_workers: !scheduler.fleet.is_empty(),
            pending_splits: scheduler.backlog(),
            jobs: &jobs,
            derive: derive.as_ref(),
            models: &models,
        };
        let mut status = Status {
            time: unix_seconds(now),
            headline: String::new(),
            problems: Vec::new(),
            past_problems: Vec::new(),
            last_event: last_event.map(unix_seconds),
            table: TableStatus {
                name: table.name().to_owned(),
                format: table.format().number(),
                advice: table.format().advice(),
                rows,
                error: fault,
            },
            stages: stages::stages(&write_path, upstream, &read_path),
            nodes: stages::nodes(&write_path),
            jobs,
            workers: scheduler.fleet.statuses(),
            workers_wanted: trends.scaler.wanted(),
            rejects: stages::rejects(&write_path),
            labels: stages::labels(&write_path),
            derive,
            models,
            lakes: (write_path.lakes.iter().map(|lake| lakes::lake(lake, as_of))).collect(),
        };
        drop((scheduler, trends));
        let evidence = Evidence {
            faults: write_path
                .faults
                .into_iter()
                .chain(clock::fault())
                .collect(),
            outside_faults: self.outside_faults.lock().clone(),
            departure: write_path.departure,
            write_error: self.probe.error(),
            signs,
            operator_shortages: self.master.jobs_without_workers(),
        };
        self.onsets.lock().conclude(&mut status, &evidence);
        status
    }

    fn models(
        &self,
        statuses: &[JobStatus],
        upstream: Upstream,
        now: Timestamp,
    ) -> Vec<ModelStatus> {
        let (rows, jobs) = (self.landmarks.served.lock(), self.master.jobs.lock());
        let pipeline = Pipeline {
            rows: &rows,
            jobs: &jobs,
            statuses,
            head: self.table().head().next_position,
            last_event: upstream.last_event,
            upstream: upstream.spool.max(upstream.kafka).max(upstream.join) + upstream.unreadable,
        };
        let mut models = self.master.models.lock();
        models.review(now);
        models.assess(&pipeline, now)
    }
}
