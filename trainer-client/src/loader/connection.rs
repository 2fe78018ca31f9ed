//! The way to a master and its workers, remote or in this process. Calls retry until they get a
//! final answer, so restarts and lost workers are invisible above this file.

use std::collections::{HashMap, VecDeque};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use headrace_master::Master;
use headrace_proto::v1::master_client::MasterClient;
use headrace_proto::v1::{OperatorVersion, PickWorkerRequest};
use headrace_proto::{Credentials, Link, MAX_MESSAGE_BYTES, cause_of, is_denial, is_retryable};
use headrace_retry::Policy;
use headrace_settings::{Size, parse_config, read_text};
use headrace_table::{BlockId, Keys, Table, TableConfig};
use headrace_worker::{Depth, Engine, WorkerConfig, work_for};
use parking_lot::Mutex;
use serde::Deserialize;
use tokio_util::sync::{CancellationToken, DropGuard};
use tonic::{Code, Response, Status};

use super::error::LoaderErrorCause;
use super::lent::LentBuffers;
use super::stalls::LoaderPhase;
use super::transport::{Route, Traffic};
use super::waits::{Obstacle, Waits};
use super::worker_link::WorkerLink;
use super::{Bottleneck, LoaderError, LoaderOptions, Source};

const RETRIES: Policy = Policy::fixed(Duration::from_millis(200));
/// Well above the master's longest wait.
const MASTER_PATIENCE: Duration = Duration::from_secs(10);
/// For the first worker asked. It doubles with each that runs out, in case the split is just slow.
const WORKER_PATIENCE: Duration = Duration::from_secs(10);
const SILENCE_REMEMBERED: Duration = Duration::from_secs(10);
const WORKERS_KEPT: usize = 4096;
const ROUND_TRIPS_KEPT: usize = 4;
const REMOTE_MEMORY: u64 = 512 << 20;
const MOST_DEFAULT_REMOTE_THREADS: usize = 16;
/// To a lone worker, from a lone rank.
const MOST_CONNECTIONS: usize = 8;
/// How many ranks are taken to share a machine.
const MOST_LOCAL_RANKS: u32 = 8;

pub struct Connection {
    pub master: MasterClient<Link>,
    /// The worker in this process, whose tensors need no copy.
    pub engine: Option<Arc<Engine>>,
    pub waits: Waits,
    /// The most that may be fetched ahead of the trainer.
    pub prefetch_bytes: u64,
    /// How many threads put batches together.
    pub threads: usize,
    pub traffic: Arc<Mutex<Traffic>>,
    pub lent: Arc<LentBuffers>,
    /// To the first worker. Later ones get fewer.
    connections: usize,
    address: String,
    credentials: Credentials,
    /// Leads to the master, and to a worker that has no address of its own.
    link: Link,
    workers: Mutex<HashMap<String, WorkerLink>>,
    /// When each worker last failed to answer. Splits planned on one need not each wait to find out.
    silent: Mutex<HashMap<String, Instant>>,
    round_trips: Mutex<VecDeque<Duration>>,
    _stop_local_roles: DropGuard,
}

/// The part of the config that reading needs. The `headrace` binary checks the rest.
#[derive(Deserialize)]
struct ReaderConfig {
    table: TableConfig,
    #[serde(default)]
    worker: WorkerConfig,
}

impl Connection {
    pub async fn open(source: Source, options: &LoaderOptions) -> Result<Arc<Self>, LoaderError> {
        let stop = CancellationToken::new();
        let guard = stop.clone().drop_guard();
        let mut credentials = Credentials::default();
        let (address, link, engine, memory, threads) = match source {
            Source::Service(address) => {
                credentials =
                    (options.credentials.clone()).map_or_else(Credentials::from_env, Ok)?;
                let link = credentials.link(&address)?;
                let cores = WorkerConfig::default().threads.get();
                let threads = cores.min(MOST_DEFAULT_REMOTE_THREADS);
                (
                    address,
                    link,
                    None,
                    options.memory.unwrap_or(REMOTE_MEMORY),
                    options.threads.map_or(threads, usize::from),
                )
            }
            Source::Config(path) => {
                let config = read_config(&path, options)?;
                let (link, engine) = start_local_roles(&config, options.world_size, stop).await?;
                (
                    path.display().to_string(),
                    link,
                    Some(engine),
                    config.worker.memory_among(1).0,
                    config.worker.threads.get(),
                )
            }
        };
        let waits = Waits::new(options);
        let mut connections = threads.min(MOST_CONNECTIONS) / options.world_size.max(1) as usize;
        if engine.is_some() {
            // The same cores decode and assemble, so more threads are the cure for either.
            (waits.stalls).blame(LoaderPhase::Assembly, Bottleneck::WorkerCpu.into());
            connections = 1;
        }
        Ok(Arc::new(Self {
            master: MasterClient::new(link.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES),
            engine,
            waits,
            // A message exists twice while it is being received.
            prefetch_bytes: memory / 4,
            threads,
            traffic: Arc::default(),
            lent: Arc::default(),
            connections,
            address,
            credentials,
            link,
            workers: Mutex::default(),
            silent: Mutex::default(),
            round_trips: Mutex::default(),
            _stop_local_roles: guard,
        }))
    }

    pub fn note_round_trip(&self, time: Duration) {
        let mut round_trips = self.round_trips.lock();
        round_trips.truncate(ROUND_TRIPS_KEPT - 1);
        round_trips.push_front(time);
    }

    /// The network's part in a call to the master: the least that a recent quick one took.
    pub fn round_trip(&self) -> Duration {
        let least = self.round_trips.lock().iter().min().copied();
        least.filter(|_| self.engine.is_none()).unwrap_or_default()
    }

    pub async fn ask_master<T, F>(
        &self,
        call: impl Fn(MasterClient<Link>) -> F,
    ) -> Result<T, LoaderError>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        self.ask_master_who_needs(Bottleneck::Storage, call).await
    }

    /// `need` is what the master lacks if it says that it cannot answer yet.
    async fn ask_master_who_needs<T, F>(
        &self,
        need: Bottleneck,
        call: impl Fn(MasterClient<Link>) -> F,
    ) -> Result<T, LoaderError>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let (obstacle, mut backoff) = (self.waits.obstacle(), RETRIES.backoff());
        loop {
            let address = &self.address;
            match within(MASTER_PATIENCE, call(self.master.clone())).await {
                Ok(reply) => return Ok(reply),
                Err(status) if is_denial(&status) => return Err(denied(address, &status)),
                Err(status) if is_retryable(&status) => {
                    let cause = cause_of(&status);
                    let text = match is_answer(&status) {
                        true => format!("{address}: {cause}"),
                        false => format!(
                            "no master answers at {address} ({cause}); start `headrace serve` or \
                             `headrace master`"
                        ),
                    };
                    obstacle.set(bottleneck_of(&status, need), text);
                }
                Err(status) if status.code() == Code::Unimplemented => {
                    let address = address.clone();
                    return Err(LoaderErrorCause::NotAMaster { address }.into());
                }
                Err(status) => return Err(status.into()),
            }
            backoff.wait().await;
        }
    }

    /// Asks `first`, then whichever workers the master suggests among those that have `operators`.
    /// It fails once they all have.
    pub async fn ask_worker<T, F>(
        &self,
        block: BlockId,
        operators: &[OperatorVersion],
        mut first: Option<String>,
        call: impl Fn(WorkerLink) -> F,
    ) -> Result<T, LoaderError>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let obstacle = self.waits.obstacle();
        let (mut avoid, mut refusals) = (Vec::new(), HashMap::new());
        let mut patience = WORKER_PATIENCE;
        avoid.extend(first.take_if(|address| self.was_silent(address)));
        loop {
            let address = match first.take() {
                Some(address) => address,
                None => {
                    self.pick_worker(block, operators, &mut avoid, &refusals, &obstacle)
                        .await?
                }
            };
            let worker = match address.is_empty() {
                true => &self.address,
                false => &address,
            };
            match within(patience, call(self.worker_at(&address)?)).await {
                Ok(reply) => {
                    self.silent.lock().remove(&address);
                    return Ok(reply);
                }
                Err(status) if is_denial(&status) => {
                    refusals.insert(address.clone(), denied(worker, &status));
                }
                // These are facts about the table, which any other worker would repeat.
                Err(status) if matches!(status.code(), Code::Aborted | Code::OutOfRange) => {
                    return Err(status.into());
                }
                Err(status) if is_retryable(&status) || status.code() == Code::Unimplemented => {
                    let cause = cause_of(&status);
                    let text = format!("the worker at {worker} gives no rows: {cause}");
                    obstacle.set(bottleneck_of(&status, Bottleneck::Storage), text);
                    self.silent.lock().insert(address.clone(), Instant::now());
                    if status.code() == Code::DeadlineExceeded {
                        patience = patience.saturating_mul(2);
                    }
                }
                Err(status) => _ = refusals.insert(address.clone(), status.into()),
            }
            avoid.push(address);
        }
    }

    async fn pick_worker(
        &self,
        block: BlockId,
        operators: &[OperatorVersion],
        avoid: &mut Vec<String>,
        refusals: &HashMap<String, LoaderError>,
        obstacle: &Obstacle<'_>,
    ) -> Result<String, LoaderError> {
        let mut backoff = RETRIES.backoff();
        loop {
            let request = &PickWorkerRequest {
                block: block.0,
                avoid: avoid.clone(),
                operators: operators.to_vec(),
            };
            let picked = self
                .ask_master_who_needs(Bottleneck::WorkerCpu, |mut master| async move {
                    master.pick_worker(request.clone()).await
                });
            let address = picked.await?.worker;
            if !avoid.contains(&address) {
                return Ok(address);
            }
            if avoid.len() == refusals.len() {
                obstacle.clear();
                return Err(refusals[&address].clone());
            }
            // Every worker has been tried. Start again with those that may yet answer.
            avoid.retain(|address| refusals.contains_key(address));
            backoff.wait().await;
        }
    }

    fn was_silent(&self, address: &str) -> bool {
        let mut silent = self.silent.lock();
        silent.retain(|_, since| since.elapsed() < SILENCE_REMEMBERED);
        silent.contains_key(address)
    }

    fn worker_at(&self, address: &str) -> Result<WorkerLink, LoaderError> {
        let mut workers = self.workers.lock();
        if workers.len() >= WORKERS_KEPT {
            workers.clear();
        }
        if let Some(worker) = workers.get(address) {
            return Ok(worker.clone());
        }
        let (mut links, url) = match address.is_empty() {
            true => (vec![self.link.clone()], &*self.address),
            false => (vec![self.credentials.link(address)?], address),
        };
        for _ in 1..self.connections / (workers.len() + 1) {
            links.push(self.credentials.link(url)?);
        }
        let route = Route::new(links, 2 * self.prefetch_bytes, self.traffic.clone());
        let worker = WorkerLink::new(route);
        workers.insert(address.to_owned(), worker.clone());
        Ok(worker)
    }
}

fn denied(address: &str, status: &Status) -> LoaderError {
    let (address, cause) = (address.to_owned(), cause_of(status));
    LoaderErrorCause::Denied { address, cause }.into()
}

/// Whether the peer itself spoke, rather than the transport.
fn is_answer(status: &Status) -> bool {
    std::error::Error::source(status).is_none()
}

fn bottleneck_of(status: &Status, need: Bottleneck) -> Bottleneck {
    match status.code() == Code::Unavailable && is_answer(status) {
        true => need,
        false => Bottleneck::Network,
    }
}

async fn within<T>(
    patience: Duration,
    call: impl Future<Output = Result<Response<T>, Status>>,
) -> Result<T, Status> {
    match tokio::time::timeout(patience, call).await {
        Ok(outcome) => outcome.map(Response::into_inner),
        Err(_) => Err(Status::deadline_exceeded(format!(
            "no answer in {patience:?}"
        ))),
    }
}

fn read_config(path: &Path, options: &LoaderOptions) -> Result<ReaderConfig, LoaderError> {
    let mut config: ReaderConfig = parse_config(&read_text(path)?, &path.display().to_string())?;
    config.table.resolve(path.parent().unwrap_or(Path::new("")));
    // The cache is for jobs that share a master, and its folder belongs to one process.
    config.worker.cache = None;
    config.worker.threads = options.threads.unwrap_or(config.worker.threads);
    let default = (config.worker).memory_among(options.world_size.min(MOST_LOCAL_RANKS).into());
    config.worker.memory = Some(options.memory.map_or(default, Size));
    Ok(config)
}

async fn start_local_roles(
    config: &ReaderConfig,
    world_size: u32,
    stop: CancellationToken,
) -> Result<(Link, Arc<Engine>), LoaderError> {
    let table = Table::open(&config.table).await?;
    let keys = Keys::load(&config.table.keys)?;
    table.check_keys(&keys)?;
    // Among several ranks, a block may hold none of this one's rows, and then a count is enough.
    let depth = if world_size == 1 {
        Depth::Tensors
    } else {
        Depth::Rows
    };
    let engine = Engine::new(table.clone(), Arc::new(keys), &config.worker, depth)?;
    let master = Master::new(table);
    let routes = master.routes().into_axum_router().merge(engine.router());
    let link = Link::Local(routes.into());
    tokio::spawn(master.run(stop.clone()));
    tokio::spawn(work_for(engine.clone(), link.clone(), String::new(), stop));
    Ok((link, engine))
}
