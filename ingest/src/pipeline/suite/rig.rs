//! A pipeline in a temporary folder, driven through its gRPC service.

use std::sync::Arc;
use std::time::Duration;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_schema::DataType;
use headrace_proto::v1::ingest_client::IngestClient;
use headrace_proto::v1::{ProducerSequence, SendReply, SendRequest, send_request};
use headrace_settings::parse_toml;
use headrace_table::{BlockId, BlockReader, Keys, Schema, Table, TableConfig};
use prometheus_client::registry::Registry;
use tempfile::TempDir;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tonic::transport::Channel;

use crate::error::Result;
use crate::{IngestConfig, Pipeline};

#[derive(Clone, Copy, PartialEq)]
pub enum Backend {
    Embedded,
    Kafka,
}

pub struct Rig {
    pub pipeline: Pipeline,
    pub folder: TempDir,
}

pub fn schema(columns: &[(&str, &str)]) -> Schema {
    Schema::from_columns((columns.iter()).map(|&(name, ty)| (name.into(), ty.parse().unwrap())))
}

impl Rig {
    pub async fn new(backend: Backend) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut config = TableConfig::new("suite");
        config.resolve(folder.path());
        let keys = Arc::new(Keys::create(&config.keys).unwrap());
        let columns = schema(&[("id", "int64"), ("text", "string"), ("click", "int32")]);
        let table = Table::create(&config, columns, &keys).await.unwrap();
        let kafka = (backend == Backend::Kafka).then(|| {
            let brokers = std::env::var("HEADRACE_TEST_KAFKA");
            let brokers = brokers.expect("HEADRACE_TEST_KAFKA names a broker; `make test` sets it");
            let section = format!("brokers = {brokers:?}\ntopic = \"suite-{}\"", table.id());
            parse_toml(&section, "[kafka]").unwrap()
        });
        let mut ingest = IngestConfig::default();
        ingest.resolve(folder.path());
        let pipeline = Pipeline {
            table,
            keys,
            commit_interval: Some(Duration::from_millis(50)),
            ingest,
            kafka,
            join: None,
        };
        Self { pipeline, folder }
    }

    pub fn with_join(mut self, window: &str) -> Self {
        let outcomes = "outcomes.click = { type = 'int32', default = 0 }";
        let section = format!("key = 'id'\nwindow = {window:?}\n{outcomes}");
        let join = self
            .pipeline
            .join
            .insert(parse_toml(&section, "[join]").unwrap());
        join.resolve(self.folder.path());
        self
    }

    /// An ingest node, and a compactor if Kafka calls for one.
    pub async fn start(&self) -> Running {
        let mut running = self.start_node().await;
        if self.pipeline.kafka.is_some() {
            self.add_compactor(&mut running.roles).await;
        }
        running
    }

    pub async fn start_compactor(&self) -> Roles {
        let mut roles = Roles::default();
        self.add_compactor(&mut roles).await;
        roles
    }

    async fn add_compactor(&self, roles: &mut Roles) {
        let started = (self.pipeline).start_compactor(&mut roles.registry, roles.stop.clone());
        roles.tasks.spawn(started.await.unwrap());
    }

    pub async fn start_node(&self) -> Running {
        self.try_start_node().await.unwrap()
    }

    /// The tasks of a node that crashed let go of its spool in their own time.
    pub async fn start_node_when_free(&self) -> Running {
        for _ in 0..1_200 {
            if let Ok(running) = self.try_start_node().await {
                return running;
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        self.start_node().await
    }

    async fn try_start_node(&self) -> Result<Running> {
        let mut roles = Roles::default();
        let Roles {
            registry,
            stop,
            tasks,
        } = &mut roles;
        let (routes, task) = self.pipeline.start_ingest(registry, stop.clone()).await?;
        tasks.spawn(task);
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let server = axum::serve(listener, routes);
        let server = server.with_graceful_shutdown(stop.clone().cancelled_owned());
        tasks.spawn(async move {
            server.await.unwrap();
            Ok(())
        });
        let client = IngestClient::connect(url).await.unwrap();
        Ok(Running { client, roles })
    }

    /// Waits for `rows` rows, and returns a column of all that the table then holds.
    pub async fn numbers(&self, column: &str, rows: u64) -> Vec<Option<i64>> {
        let Pipeline { table, keys, .. } = &self.pipeline;
        let mut head = table.watch();
        let arrived = head.wait_for(|head| head.next_position.0 >= rows);
        let arrived = tokio::time::timeout(Duration::from_secs(60), arrived).await;
        drop(arrived.expect("the rows never reached the table"));

        let (reader, schema) = (
            BlockReader::new(table.clone(), Arc::clone(keys)),
            table.schema(),
        );
        let columns = [schema.column_id(column).unwrap()];
        let mut numbers = Vec::new();
        for block in table.blocks(BlockId(0), 100_000).await.unwrap() {
            let fetched = reader.fetch(&block, &schema, &columns).await.unwrap();
            let plain = arrow_cast::cast(
                fetched.decode(&columns).unwrap().column(0),
                &DataType::Int64,
            );
            numbers.extend(plain.unwrap().as_primitive::<Int64Type>());
        }
        numbers
    }

    pub async fn ids(&self, rows: u64) -> Vec<i64> {
        self.numbers("id", rows)
            .await
            .into_iter()
            .flatten()
            .collect()
    }
}

pub struct Running {
    pub client: IngestClient<Channel>,
    roles: Roles,
}

#[derive(Default)]
pub struct Roles {
    registry: Registry,
    stop: CancellationToken,
    tasks: JoinSet<Result<()>>,
}

impl Running {
    pub async fn send(&self, request: SendRequest) -> SendReply {
        let reply = self.client.clone().send(request).await;
        reply.unwrap().into_inner()
    }

    pub fn metric(&self, name: &str) -> u64 {
        self.roles.metric(name)
    }

    pub async fn stop(self) {
        drop(self.client);
        self.roles.stop().await;
    }

    /// Ends the roles with no last report.
    pub async fn crash(mut self) {
        self.roles.tasks.shutdown().await;
        self.roles.stop.cancel();
    }
}

impl Roles {
    pub fn metric(&self, name: &str) -> u64 {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry).unwrap();
        let mut lines = text.lines();
        let value = lines.find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
        value.unwrap().parse().unwrap()
    }

    pub async fn stop(self) {
        self.stop.cancel();
        for outcome in self.tasks.join_all().await {
            outcome.unwrap();
        }
    }
}

pub fn json(lines: impl Into<String>) -> SendRequest {
    SendRequest {
        payload: Some(send_request::Payload::Json(lines.into().into())),
        ..SendRequest::default()
    }
}

pub fn rows(ids: impl IntoIterator<Item = i64>) -> SendRequest {
    json(String::from_iter(
        ids.into_iter().map(|id| format!("{{\"id\":{id}}}\n")),
    ))
}

pub fn numbered(request: SendRequest, producer: &str, sequence: u64) -> SendRequest {
    let id = producer.into();
    SendRequest {
        identity: Some(send_request::Identity::Producer(ProducerSequence {
            id,
            sequence,
        })),
        ..request
    }
}
