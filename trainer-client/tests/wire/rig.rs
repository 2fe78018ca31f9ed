//! A table in memory, and ways to serve and read it.

use std::sync::Arc;
use std::time::Duration;

use arrow_array::{Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray};
use bytes::Bytes;
use headrace_client::{Credentials, Job, Loader, LoaderOptions, Source};
use headrace_master::Master;
use headrace_proto::Link;
use headrace_proto::v1::master_client::MasterClient;
use headrace_proto::v1::worker_client::WorkerClient;
use headrace_proto::v1::{FetchRequest, JobSpec, PlanReply, PlanRequest, Slice, Split};
use headrace_table::{
    Block, Environment, Keys, Progress, Schema, Table, TableConfig, Upkeep, UpkeepConfig,
};
use headrace_transform::Tensors;
use headrace_worker::{BoundJob, Depth, Engine, WorkerConfig, work_for};
use object_store::ObjectStore;
use object_store::memory::InMemory;
use tokio_util::sync::CancellationToken;
use tonic::Status;
use tonic::service::Routes;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;

/// In a block, and in a step.
pub const ROWS: usize = 4;
/// Turns a wait that would never end into a failure.
pub const PATIENCE: Duration = Duration::from_secs(120);

pub struct Rig {
    pub table: Table,
    pub master: Master,
    pub engine: Arc<Engine>,
    keys: Arc<Keys>,
}

impl Rig {
    pub async fn new() -> Self {
        Self::over(Arc::new(InMemory::new())).await
    }

    pub async fn over(store: Arc<dyn ObjectStore>) -> Self {
        let keys = Arc::new(Keys::generate());
        let schema = Schema::from_columns([("user".into(), "int64".parse().unwrap())]);
        let (env, config) = (Environment::new(store), TableConfig::new("clicks"));
        let table = Table::create_in(env, &config, schema, &keys).await.unwrap();
        let config = WorkerConfig::default();
        Self {
            engine: Engine::new(table.clone(), keys.clone(), &config, Depth::Tensors).unwrap(),
            master: Master::new(table.clone()),
            table,
            keys,
        }
    }

    pub async fn add_block(&self) -> Block {
        let (table, schema) = (&self.table, self.table.schema());
        let accepted = TimestampMicrosecondArray::from(vec![table.now().0; ROWS]);
        let rows = RecordBatch::try_new(
            schema.to_arrow_stored(),
            vec![
                Arc::new(Int64Array::from(vec![7; ROWS])),
                Arc::new(accepted.with_timezone("UTC")),
                Arc::new(StringArray::from(vec!["web"; ROWS])),
            ],
        );
        let first = table.head().next_position;
        let file = table.write_file(&self.keys, &schema, vec![rows.unwrap()]);
        let files = vec![file.await.unwrap()];
        table.commit(files, Progress::default()).await.unwrap();
        table.block_at(first).await.unwrap().unwrap()
    }

    /// Joins all blocks into one row group.
    pub async fn merge(&self) {
        let mut config = UpkeepConfig::default();
        config.interval.0 = Duration::from_nanos(1);
        let upkeep = Upkeep::new(self.table.clone(), self.keys.clone(), config);
        assert!(upkeep.unwrap().eager().finish().await.failures.is_empty());
    }

    /// Runs the master, and has the worker take its leases, until the test ends.
    pub fn start_roles(&self) {
        let (link, never) = (self.master_link(), CancellationToken::new());
        tokio::spawn(self.master.clone().run(never.clone()));
        tokio::spawn(work_for(self.engine.clone(), link, String::new(), never));
    }

    pub fn positions_in(&self, tensors: Bytes) -> Vec<u64> {
        let bound = BoundJob::bind(job(), "", self.table.schema()).unwrap();
        let tensors = Tensors::decode(bound.plan.layout(), tensors).unwrap();
        tensors.positions().iter().map(|&at| at as u64).collect()
    }

    pub fn spec(&self) -> JobSpec {
        let bound = BoundJob::bind(job(), &self.table.id().to_string(), self.table.schema());
        bound.unwrap().spec
    }

    pub fn master_link(&self) -> Link {
        Link::Local(self.master.routes())
    }

    pub fn worker_client(&self) -> WorkerClient<Link> {
        WorkerClient::new(Link::Local(self.engine.router().into()))
    }

    /// Asks for the plan until it has the first block, or fails.
    pub async fn plan(&self, wire_version: u32) -> Result<PlanReply, Status> {
        let request = PlanRequest {
            reader_id: format!("a reader of version {wire_version}"),
            job: Some(self.spec()),
            wire_version,
            ..PlanRequest::default()
        };
        let mut master = MasterClient::new(self.master_link());
        let planning = async {
            loop {
                let reply = master.plan(request.clone()).await?.into_inner();
                if !reply.blocks.is_empty() || !reply.bulletins.is_empty() {
                    return Ok(reply);
                }
            }
        };
        tokio::time::timeout(PATIENCE, planning).await.unwrap()
    }

    /// For all of a block's rows and the position of its last, with only the fields of version 0.
    pub fn fetch_request(&self, block: &Block) -> FetchRequest {
        let end = ROWS as u32;
        FetchRequest {
            split: Some(Split {
                job: Some(self.spec()),
                block_json: serde_json::to_string(block).unwrap(),
                ..Split::default()
            }),
            slices: vec![Slice { start: 0, end }],
            probes: vec![end - 1],
            wire_version: 0,
            loans: None,
        }
    }
}

pub fn job() -> Job {
    let text = format!("batch_size = {ROWS}\nfollow = true\ndense = [{{ columns = ['user'] }}]");
    Job::from_toml(&text, "job.toml").unwrap()
}

/// Serves on a free port of loopback until the test ends, and returns the address.
pub fn serve(routes: Routes) -> String {
    let incoming = TcpIncoming::bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let address = format!("http://{}", incoming.local_addr().unwrap());
    let server = Server::builder().add_routes(routes);
    tokio::spawn(server.serve_with_incoming(incoming));
    address
}

pub async fn open_loader(address: &str, mut options: LoaderOptions) -> Loader {
    options.credentials = Some(Credentials::default());
    let loader = Loader::open(Source::Service(address.into()), job(), options);
    loader.await.unwrap()
}
