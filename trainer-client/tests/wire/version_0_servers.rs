//! Today's loader and worker, with a master and a worker of wire version 0.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures::stream::BoxStream;
use headrace_client::{
    Agreement, Credentials, Job, Loader, LoaderError, LoaderOptions, Next, Source,
};
use headrace_proto::Link;
use headrace_proto::v1::master_server::{Master, MasterServer};
use headrace_proto::v1::worker_client::WorkerClient;
use headrace_proto::v1::worker_server::{Worker, WorkerServer};
use headrace_proto::v1::*;
use headrace_worker::work_for;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;
use tonic::{Request, Response, Status, Streaming};

use crate::rig::{PATIENCE, ROWS, Rig, open_loader, serve};

type Reply<T> = Result<Response<T>, Status>;

/// A master that knows none of the fields of later versions.
struct OlderMaster(headrace_master::Master);

#[tonic::async_trait]
impl Master for OlderMaster {
    async fn attach(&self, mut request: Request<AttachRequest>) -> Reply<AttachReply> {
        request.get_mut().wire_version = 0;
        request.get_mut().head = None;
        self.0.attach(request).await
    }

    async fn plan(&self, mut request: Request<PlanRequest>) -> Reply<PlanReply> {
        request.get_mut().wire_version = 0;
        self.0.plan(request).await
    }

    async fn progress(&self, mut request: Request<ProgressRequest>) -> Reply<ProgressReply> {
        request.get_mut().head = None;
        self.0.progress(request).await
    }

    async fn lease(&self, mut request: Request<LeaseRequest>) -> Reply<LeaseReply> {
        request.get_mut().wire_version = 0;
        request.get_mut().report = None;
        let mut reply = self.0.lease(request).await?;
        reply.get_mut().wire_version = 0;
        Ok(reply)
    }

    type LeasesStream = BoxStream<'static, Result<LeaseReply, Status>>;

    async fn leases(&self, _: Request<Streaming<LeaseRequest>>) -> Reply<Self::LeasesStream> {
        Err(Status::unimplemented(""))
    }

    async fn locate(&self, request: Request<LocateRequest>) -> Reply<LocateReply> {
        self.0.locate(request).await
    }

    async fn pick_worker(&self, request: Request<PickWorkerRequest>) -> Reply<PickWorkerReply> {
        self.0.pick_worker(request).await
    }

    async fn put_mark(&self, request: Request<PutMarkRequest>) -> Reply<PutMarkReply> {
        self.0.put_mark(request).await
    }

    async fn get_mark(&self, request: Request<GetMarkRequest>) -> Reply<GetMarkReply> {
        self.0.get_mark(request).await
    }

    async fn report_model(&self, _: Request<ReportModelRequest>) -> Reply<ReportModelReply> {
        Err(Status::unimplemented(""))
    }

    async fn report(&self, request: Request<ReportRequest>) -> Reply<ReportReply> {
        self.0.report(request).await
    }

    async fn heartbeat(&self, request: Request<HeartbeatRequest>) -> Reply<HeartbeatReply> {
        self.0.heartbeat(request).await
    }
}

/// A worker that can be rolled back to version 0, and notes the form of each block that it is sent.
struct ChangingWorker {
    inner: WorkerClient<Link>,
    is_older: AtomicBool,
    forms: Mutex<Vec<&'static str>>,
}

#[tonic::async_trait]
impl Worker for ChangingWorker {
    async fn fetch(&self, request: Request<FetchRequest>) -> Reply<FetchReply> {
        let mut request = request.into_inner();
        let split = request.split.as_mut().unwrap();
        let form = match (split.block.is_some(), split.block_json.is_empty()) {
            (true, true) => "typed",
            (false, false) => "json",
            (false, true) if split.span.is_some() => "name",
            _ => "both or neither",
        };
        self.forms.lock().push(form);
        if !self.is_older.load(Ordering::Relaxed) {
            let reply = self.inner.clone().fetch(request).await?;
            return Ok(Response::new(reply.into_inner()));
        }
        if split.block_json.is_empty() {
            return Err(Status::failed_precondition(
                "the split cannot be read; give every role the same version of Headrace",
            ));
        }
        split.job.as_mut().unwrap().for_device = false;
        let reply = self.inner.clone().fetch(request).await?.into_inner();
        Ok(Response::new(FetchReply {
            wire_version: 0,
            ..reply
        }))
    }

    async fn recall_job(&self, request: Request<RecallJobRequest>) -> Reply<RecallJobReply> {
        let mut request = request.into_inner();
        if self.is_older.load(Ordering::Relaxed) {
            request.artifact_hash.clear();
        }
        self.inner.clone().recall_job(request).await
    }
}

fn serve_older(rig: &Rig) -> (String, Arc<ChangingWorker>) {
    serve_with(rig, OlderMaster(rig.master.clone()))
}

/// Serves `master` and an older worker on one port, with the rig's engine taking the leases.
fn serve_with(rig: &Rig, master: impl Master) -> (String, Arc<ChangingWorker>) {
    let worker = Arc::new(ChangingWorker {
        inner: rig.worker_client(),
        is_older: AtomicBool::new(true),
        forms: Mutex::default(),
    });
    let routes =
        Routes::new(MasterServer::new(master)).add_service(WorkerServer::from_arc(worker.clone()));
    let (link, never) = (Link::Local(routes.clone()), CancellationToken::new());
    tokio::spawn(rig.master.clone().run(never.clone()));
    tokio::spawn(work_for(rig.engine.clone(), link, String::new(), never));
    (serve(routes), worker)
}

async fn read_a_new_block(rig: &Rig, loader: &mut Loader) {
    let first = rig.add_block().await.first.0 as i64;
    let next = tokio::time::timeout(PATIENCE, loader.next()).await;
    let Next::Step(step) = next.unwrap().unwrap() else {
        panic!("a job that follows the table gives only steps");
    };
    assert_eq!(step.batch.positions, Vec::from_iter((first..).take(ROWS)));
    assert_eq!(step.batch.dense, [7.0; ROWS]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_loader_follows_a_worker_through_an_upgrade_and_a_rollback() {
    let rig = Rig::new().await;
    let (address, worker) = serve_older(&rig);
    let mut loader = open_loader(&address, LoaderOptions::default()).await;
    for (is_older, expected) in [
        (true, &["json"][..]),
        (false, &["json", "typed"]),
        (true, &["typed", "json"]),
    ] {
        worker.is_older.store(is_older, Ordering::Relaxed);
        read_a_new_block(&rig, &mut loader).await;
        read_a_new_block(&rig, &mut loader).await;
        let mut forms = std::mem::take(&mut *worker.forms.lock());
        forms.dedup();
        assert_eq!(forms, expected);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_block_that_was_planned_by_name_is_described_to_a_worker_that_was_rolled_back() {
    let rig = Rig::new().await;
    let (address, worker) = serve_with(&rig, rig.master.clone());
    let mut loader = open_loader(&address, LoaderOptions::default()).await;
    for (is_older, expected) in [(false, &["name"][..]), (true, &["name", "json"])] {
        worker.is_older.store(is_older, Ordering::Relaxed);
        read_a_new_block(&rig, &mut loader).await;
        assert_eq!(std::mem::take(&mut *worker.forms.lock()), expected);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn what_an_older_worker_has_finished_is_handed_to_a_device_as_it_is() {
    let rig = Rig::new().await;
    let (address, worker) = serve_with(&rig, rig.master.clone());
    let mut options = LoaderOptions::default();
    options.on_device = true;
    let mut loader = open_loader(&address, options).await;
    for is_older in [false, true, false] {
        worker.is_older.store(is_older, Ordering::Relaxed);
        rig.add_block().await;
        let next = tokio::time::timeout(PATIENCE, loader.next()).await;
        let Next::Step(step) = next.unwrap().unwrap() else {
            panic!("a job that follows the table gives only steps");
        };
        let (handover, _) = step.handover.unwrap();
        let finished = 7f32.to_le_bytes().repeat(ROWS);
        let mut buffer = handover.buffer.lock();
        let mut arrays = buffer.as_mut().chunks(finished.len());
        assert_eq!(arrays.any(|array| array == finished), is_older);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_older_master_is_told_the_head_that_ranks_agreed() {
    let rig = Rig::new().await;
    let (address, _) = serve_older(&rig);
    let start = (open_loader(&address, LoaderOptions::default()).await).run_start();
    rig.add_block().await;

    let mut options = LoaderOptions::default();
    options.agreement = Agreement::Follow(start);
    let followed = open_loader(&address, options).await.run_start();
    assert_eq!(format!("{followed:?}"), format!("{start:?}"));
}

#[tokio::test(flavor = "multi_thread")]
async fn only_a_fitted_jobs_recipe_needs_a_newer_worker() {
    let rig = Rig::new().await;
    let (address, worker) = serve_older(&rig);
    let unfitted = open_loader(&address, LoaderOptions::default()).await;
    assert!(unfitted.recipe().await.unwrap().artifact().is_none());

    let hash = "a".repeat(64);
    let job = format!(
        "dense = [{{ columns = ['user'], ops = [{{ op = 'normalize' }}] }}]\nartifact.hash = '{hash}'"
    );
    let job = Job::from_toml(&job, "job.toml").unwrap();
    let mut options = LoaderOptions::default();
    options.credentials = Some(Credentials::default());
    let fitted = Loader::open(Source::Service(address), job, options);
    let fitted = fitted.await.unwrap();
    let error = fitted.recipe().await.unwrap_err();
    assert!(matches!(error, LoaderError::OldWorkers(_)), "{error}");

    worker.is_older.store(false, Ordering::Relaxed);
    let error = fitted.recipe().await.unwrap_err().to_string();
    assert!(error.contains("has no artifact aaaa"), "{error}");
}
