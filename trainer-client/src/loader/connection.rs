//! The way to a master and its workers, remote or in this process. Calls retry until they get a
//! final answer, so restarts and lost workers are invisible above this file.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use headrace_master::Master;
use headrace_proto::v1::PickWorkerRequest;
use headrace_proto::v1::master_client::MasterClient;
use headrace_proto::v1::worker_client::WorkerClient;
use headrace_proto::{Link, MAX_MESSAGE_BYTES, cause_of, channel, is_retryable};
use headrace_settings::{Size, parse_toml, read_text};
use headrace_table::{BlockId, Keys, Table, TableConfig};
use headrace_worker::{Depth, Engine, WorkerConfig, work_for};
use parking_lot::Mutex;
use serde::Deserialize;
use tokio_util::sync::{CancellationToken, DropGuard};
use tonic::{Code, Response, Status};

use super::waits::{Obstacle, Waits};
use super::{LoaderError, LoaderOptions, Source};

const RETRY_PAUSE: Duration = Duration::from_millis(200);
/// Well above the master's longest wait.
const MASTER_PATIENCE: Duration = Duration::from_secs(10);
/// For the first worker asked. It doubles with each that runs out, in case the split is just slow.
const WORKER_PATIENCE: Duration = Duration::from_secs(10);
const SILENCE_REMEMBERED: Duration = Duration::from_secs(10);
const WORKERS_KEPT: usize = 4096;

pub struct Connection {
    pub master: MasterClient<Link>,
    /// The worker in this process, whose tensors need no copy.
    pub engine: Option<Arc<Engine>>,
    pub waits: Waits,
    /// The most that may be fetched ahead of the trainer.
    pub prefetch_bytes: u64,
    address: String,
    /// Leads to the master, and to a worker that has no address of its own.
    link: Link,
    workers: Mutex<HashMap<String, Link>>,
    /// When each worker last failed to answer. Splits planned on one need not each wait to find out.
    silent: Mutex<HashMap<String, Instant>>,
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
        let (address, link, engine, memory) = match source {
            Source::Service(address) => {
                let link = Link::Remote(channel(&address)?);
                (
                    address,
                    link,
                    None,
                    options.memory.unwrap_or(WorkerConfig::default().memory.0),
                )
            }
            Source::Config(path) => {
                let config = read_config(&path, options)?;
                let (link, engine) = start_local_roles(&config, options.world_size, stop).await?;
                (
                    path.display().to_string(),
                    link,
                    Some(engine),
                    config.worker.memory.0,
                )
            }
        };
        Ok(Arc::new(Self {
            master: MasterClient::new(link.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES),
            engine,
            waits: Waits::new(options),
            // A message exists twice while it is being received.
            prefetch_bytes: memory / 4,
            address,
            link,
            workers: Mutex::default(),
            silent: Mutex::default(),
            _stop_local_roles: guard,
        }))
    }

    pub async fn ask_master<T, F>(
        &self,
        call: impl Fn(MasterClient<Link>) -> F,
    ) -> Result<T, LoaderError>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let obstacle = self.waits.obstacle();
        loop {
            let address = &self.address;
            match within(MASTER_PATIENCE, call(self.master.clone())).await {
                Ok(reply) => return Ok(reply),
                Err(status) if is_retryable(&status) => obstacle.set(match std::error::Error::source(&status) {
                    None => format!("{address}: {}", cause_of(&status)),
                    Some(_) => format!(
                        "no master answers at {address} ({}); start `headrace serve` or `headrace master`",
                        cause_of(&status)
                    ),
                }),
                Err(status) if status.code() == Code::Unimplemented => {
                    return Err(LoaderError::Invalid(format!(
                        "{address} is not a master; give the address of `headrace serve` or `headrace master`"
                    )));
                }
                Err(status) => return Err(status.into()),
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }

    /// Asks `first`, then whichever workers the master suggests. It fails once they all have.
    pub async fn ask_worker<T, F>(
        &self,
        block: BlockId,
        mut first: Option<String>,
        call: impl Fn(WorkerClient<Link>) -> F,
    ) -> Result<T, LoaderError>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let obstacle = self.waits.obstacle();
        let (mut avoid, mut refusals) = (Vec::new(), HashMap::<String, Status>::new());
        let mut patience = WORKER_PATIENCE;
        avoid.extend(first.take_if(|address| self.was_silent(address)));
        loop {
            let address = match first.take() {
                Some(address) => address,
                None => {
                    self.pick_worker(block, &mut avoid, &refusals, &obstacle)
                        .await?
                }
            };
            match within(patience, call(self.worker_at(&address)?)).await {
                Ok(reply) => {
                    self.silent.lock().remove(&address);
                    return Ok(reply);
                }
                Err(status) if is_retryable(&status) || status.code() == Code::Unimplemented => {
                    let worker = if address.is_empty() {
                        &self.address
                    } else {
                        &address
                    };
                    obstacle.set(format!(
                        "the worker at {worker} gives no rows: {}",
                        cause_of(&status)
                    ));
                    self.silent.lock().insert(address.clone(), Instant::now());
                    if status.code() == Code::DeadlineExceeded {
                        patience = patience.saturating_mul(2);
                    }
                }
                Err(status) => _ = refusals.insert(address.clone(), status),
            }
            avoid.push(address);
        }
    }

    async fn pick_worker(
        &self,
        block: BlockId,
        avoid: &mut Vec<String>,
        refusals: &HashMap<String, Status>,
        obstacle: &Obstacle<'_>,
    ) -> Result<String, LoaderError> {
        loop {
            let request = &PickWorkerRequest {
                block: block.0,
                avoid: avoid.clone(),
            };
            let picked = self
                .ask_master(|mut master| async move { master.pick_worker(request.clone()).await });
            let address = picked.await?.worker;
            if !avoid.contains(&address) {
                return Ok(address);
            }
            if avoid.len() == refusals.len() {
                obstacle.clear();
                return Err(refusals[&address].clone().into());
            }
            // Every worker has been tried. Start again with those that may yet answer.
            avoid.retain(|address| refusals.contains_key(address));
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }

    fn was_silent(&self, address: &str) -> bool {
        let mut silent = self.silent.lock();
        silent.retain(|_, since| since.elapsed() < SILENCE_REMEMBERED);
        silent.contains_key(address)
    }

    fn worker_at(&self, address: &str) -> Result<WorkerClient<Link>, LoaderError> {
        let mut workers = self.workers.lock();
        if workers.len() >= WORKERS_KEPT {
            workers.clear();
        }
        let link = match workers.get(address) {
            _ if address.is_empty() => self.link.clone(),
            Some(link) => link.clone(),
            None => {
                let link = Link::Remote(channel(address)?);
                workers.entry(address.to_owned()).or_insert(link).clone()
            }
        };
        Ok(WorkerClient::new(link).max_decoding_message_size(MAX_MESSAGE_BYTES))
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
    let mut config: ReaderConfig = parse_toml(&read_text(path)?, &path.display().to_string())?;
    config.table.resolve(path.parent().unwrap_or(Path::new("")));
    config.worker.threads = options.threads.unwrap_or(config.worker.threads);
    config.worker.memory = options.memory.map_or(config.worker.memory, Size);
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
    let link = Link::Local(master.routes().add_service(engine.service()));
    tokio::spawn(master.run(stop.clone()));
    tokio::spawn(work_for(engine.clone(), link.clone(), String::new(), stop));
    Ok((link, engine))
}
