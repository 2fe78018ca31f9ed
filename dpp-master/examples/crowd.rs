//! Simulated workers and ranks, to load a real master. Each has its own connection.
//!
//! ```text
//! crowd fill CONFIG BLOCKS                        lists full blocks in an empty table's log
//! crowd run URL WORKERS SPLIT_MS JOBS RANKS       runs until it is killed; RANKS is for each job
//! ```
//!
//! A master never opens data files, so the blocks have none, and workers only sleep and report.
//! Both make the calls that real ones do, with the same code for leases and for reading bulletins.
//! Times and counts vary from block to block, since steady ones would make bulletins smaller.

use std::error::Error;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use headrace_master::bulletin::{Notices, Roster};
use headrace_proto::v1::master_client::MasterClient;
use headrace_proto::v1::report_request::Outcome;
use headrace_proto::v1::*;
use headrace_proto::{Credentials, LeaseLine, Link, WIRE_VERSION, is_retryable};
use headrace_table::{BlockId, MAX_BLOCK_BYTES, MAX_BLOCK_ROWS, Progress, Table, TableConfig};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::sleep;
use tonic::{Response, Status};

type Result<T = ()> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

const USAGE: &str = "usage: crowd fill CONFIG BLOCKS | crowd run URL WORKERS SPLIT_MS JOBS RANKS";
const BLOCKS_PER_FILE: u64 = 32;
const FILES_PER_COMMIT: u64 = 32;
const SLOTS: u32 = 2;
const RESULT_BYTES: u64 = 8 << 20;
const HEARTBEAT: Duration = Duration::from_secs(1);
const RECONNECT_PAUSE: Duration = Duration::from_millis(200);
const PROGRESS: Duration = Duration::from_millis(500);

// One queue serves everyone in turn. Saturated, the usual runtime would leave new tasks unstarted.
#[tokio::main(flavor = "current_thread")]
async fn main() -> Result {
    let args: Vec<String> = std::env::args().skip(1).collect();
    match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["fill", config, blocks] => fill(Path::new(config), blocks.parse()?).await,
        ["run", url, workers, split_ms, jobs, ranks] => {
            let split = Duration::from_millis(split_ms.parse()?);
            run(url, workers.parse()?, split, jobs.parse()?, ranks.parse()?).await
        }
        _ => Err(USAGE.into()),
    }
}

async fn fill(config: &Path, blocks: u64) -> Result {
    #[derive(Deserialize)]
    struct Config {
        table: TableConfig,
    }
    let Config {
        table: mut settings,
    } = toml::from_str(&std::fs::read_to_string(config)?)?;
    settings.resolve(config.parent().ok_or("CONFIG is not a file")?);
    let table = Table::open(&settings).await?;
    if table.head().next_block.0 > 0 {
        return Err("the table has rows already, and blocks without files would damage it".into());
    }
    while table.head().next_block.0 < blocks {
        let (now, first) = (table.now(), table.head().next_block);
        let block = |_| {
            let times = || [now.0 - rand::random_range(0..1_000_000), now.0];
            json!({
                "rows": MAX_BLOCK_ROWS, "decoded_bytes": MAX_BLOCK_BYTES - rand::random_range(0..1 << 20),
                "accept_times": times(), "event_times": times(),
            })
        };
        let file = |number: u64| {
            let file = json!({
                "path": format!("data/2026-01-31T12/{:032x}-{number}.parquet", first.0),
                "bytes": 1 << 28, "checksum": u64::MAX, "footer_bytes": 1 << 16,
                "footer_checksum": u64::MAX, "blocks": BLOCKS_PER_FILE, "schema_version": 0,
                "master_key": "0123456789abcdef",
            });
            let blocks = Vec::from_iter((0..BLOCKS_PER_FILE).map(block));
            serde_json::from_value(json!({"file": file, "begun": now, "blocks": blocks}))
        };
        let files: serde_json::Result<_> = (0..FILES_PER_COMMIT).map(file).collect();
        table.commit(files?, Progress::default()).await?;
    }
    Ok(())
}

async fn run(url: &str, workers: u32, split: Duration, jobs: u32, ranks: u32) -> Result {
    let credentials = Credentials::default();
    // One at a time, so as not to overflow the listener's queue, and all before the load begins.
    let (mut connections, mut table_id) = (Vec::new(), String::new());
    for _ in 0..workers + jobs * ranks {
        let mut master = MasterClient::new(credentials.link(url)?);
        let attached = master.attach(AttachRequest::default()).await?;
        table_id = attached.into_inner().table_id;
        connections.push(master);
    }
    let mut connect = || connections.pop().expect("there is one for each");
    let mut crowd = JoinSet::new();
    for number in 0..workers {
        let info = WorkerInfo {
            id: uuid::Uuid::new_v4().to_string(),
            address: format!("http://worker-{number}.invalid:7400"),
            threads: 1,
            slots: SLOTS,
            result_bytes: 256 << 20,
            table_id: table_id.clone(),
            wire_version: WIRE_VERSION,
            ..WorkerInfo::default()
        };
        let (master, heard) = (connect(), Arc::new(Mutex::new(Instant::now())));
        let asking = Arc::new(Semaphore::new(info.threads as usize));
        for _ in 0..SLOTS {
            let shared = (asking.clone(), heard.clone());
            crowd.spawn(take_splits(master.clone(), info.clone(), split, shared));
        }
        crowd.spawn(send_heartbeats(master, info, heard));
    }
    for (job, rank) in (0..jobs).flat_map(|job| (0..ranks).map(move |rank| (job, rank))) {
        let spec = JobSpec {
            table_id: table_id.clone(),
            job_json: " ".repeat(1000),
            digest: blake3::hash(&job.to_le_bytes()).as_bytes().to_vec().into(),
            columns: (0..40).collect(),
            ..JobSpec::default()
        };
        let member = RunMember {
            run_key: format!("job {job}"),
            rank,
            world_size: ranks,
            reader_id: uuid::Uuid::new_v4().to_string(),
        };
        let (master, planned_to) = (connect(), Arc::new(AtomicU64::new(0)));
        let reporting = report_progress(master.clone(), member.clone(), planned_to.clone());
        crowd.spawn(reporting);
        crowd.spawn(follow_plan(master, member, spec, planned_to));
    }
    crowd.join_next().await.ok_or("nobody is in the crowd")??
}

/// A broken connection counts as an empty answer, so that the caller asks again as real ones do.
async fn answer<T: Default>(reply: std::result::Result<Response<T>, Status>) -> Result<T> {
    match reply {
        Err(status) if is_retryable(&status) => {
            sleep(RECONNECT_PAUSE).await;
            Ok(T::default())
        }
        reply => Ok(reply?.into_inner()),
    }
}

/// As in a real worker, only one slot a thread is `asking` at a time, and a report does not wait for
/// that. `heard` is when the worker last sent a request that was answered.
async fn take_splits(
    master: MasterClient<Link>,
    info: WorkerInfo,
    usual: Duration,
    (asking, heard): (Arc<Semaphore>, Arc<Mutex<Instant>>),
) -> Result {
    let (mut line, mut report) = (LeaseLine::new(master), None);
    loop {
        let turn = asking.try_acquire().ok();
        if let Some(report) = report.take_if(|_| turn.is_none() || !line.carries_reports()) {
            answer(line.report(report).await.map(Response::new)).await?;
        }
        let turn = match turn {
            Some(turn) => turn,
            None => asking.acquire().await?,
        };
        let request = LeaseRequest {
            worker: Some(info.clone()),
            wire_version: WIRE_VERSION,
            report: report.take(),
        };
        let sent = Instant::now();
        let lease = answer(line.lease(request).await.map(Response::new)).await?;
        drop(turn);
        let Some(split) = lease.split else {
            continue;
        };
        let latest = sent.max(*heard.lock());
        *heard.lock() = latest;
        let took = usual.mul_f64(rand::random_range(0.75..1.25));
        sleep(took).await;
        let filtered = rand::random_range(0..MAX_BLOCK_ROWS as u64 / 8);
        let counts = RowCounts {
            kept: MAX_BLOCK_ROWS as u64 - filtered,
            filtered,
            ..RowCounts::default()
        };
        report = Some(ReportRequest {
            worker_id: info.id.clone(),
            digest: split.job.ok_or("a split has no job")?.digest,
            block: split.block.ok_or("a split has no block")?.id,
            outcome: Some(Outcome::Done(counts)),
            compute_seconds: took.as_secs_f64() / f64::from(SLOTS),
            result_bytes: RESULT_BYTES,
            ..ReportRequest::default()
        });
    }
}

async fn send_heartbeats(
    mut master: MasterClient<Link>,
    info: WorkerInfo,
    heard: Arc<Mutex<Instant>>,
) -> Result {
    let request = HeartbeatRequest {
        worker: Some(info),
        leaving: false,
    };
    let time_to_next = || HEARTBEAT.checked_sub(heard.lock().elapsed());
    loop {
        sleep(HEARTBEAT).await;
        while let Some(wait) = time_to_next() {
            sleep(wait).await;
        }
        answer(master.heartbeat(request.clone()).await).await?;
    }
}

/// A rank whose trainer takes every step at once.
async fn follow_plan(
    mut master: MasterClient<Link>,
    member: RunMember,
    job: JobSpec,
    planned_to: Arc<AtomicU64>,
) -> Result {
    let mut request = PlanRequest {
        reader_id: member.reader_id,
        run: member.run_key,
        job: Some(job),
        wire_version: WIRE_VERSION,
        ..PlanRequest::default()
    };
    let mut roster = Roster::default();
    loop {
        roster.declare(&mut request);
        let mut reply = answer(master.plan(request.clone()).await).await?;
        if reply.complete_through.is_some() {
            return Err("the ranks have read the whole table; fill it with more blocks".into());
        }
        if !reply.bulletins.is_empty() {
            roster.update(&mut reply);
        }
        for bulletin in &reply.bulletins {
            let notices = Notices::read(bulletin, BlockId(request.from_block))?;
            for split in notices.splits() {
                roster.address(split.worker)?;
                request.from_block += split.blocks.len() as u64;
            }
        }
        planned_to.store(request.from_block, Ordering::Relaxed);
    }
}

async fn report_progress(
    mut master: MasterClient<Link>,
    member: RunMember,
    planned_to: Arc<AtomicU64>,
) -> Result {
    let began = Instant::now();
    let delay = Delay {
        since_accept_seconds: 1.0,
        since_event_seconds: Some(2.0),
    };
    loop {
        let planned_to = planned_to.load(Ordering::Relaxed);
        let position = planned_to * MAX_BLOCK_ROWS as u64;
        let request = ProgressRequest {
            member: Some(member.clone()),
            job_name: member.run_key.clone(),
            run: member.run_key.clone(),
            planned_to,
            position,
            rows: position / u64::from(member.world_size),
            time_spent: Some(TimeSpent {
                worker_cpu: began.elapsed().as_secs_f64(),
                ..TimeSpent::default()
            }),
            delays: vec![delay; 16],
            ..ProgressRequest::default()
        };
        answer(master.progress(request).await).await?;
        sleep(PROGRESS).await;
    }
}
