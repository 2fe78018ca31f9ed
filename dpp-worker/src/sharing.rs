//! Gives trainers on this machine their tensors through shared memory. `headrace_host::shared_memory`
//! says how that is kept safe. Whatever goes wrong here, the tensors go through the socket.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use headrace_host::shared_memory::{Allowance, Lent, Secret, Writer, neighbourhood};
use headrace_proto::v1::shared_memory_server::SharedMemory;
use headrace_proto::v1::{FetchReply, Loans, OpenMemoryReply, OpenMemoryRequest, SharedRange};
use headrace_transform::Tensors;
use parking_lot::Mutex;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use tonic::{Request, Response, Status};

/// Each takes two file descriptors.
const MOST_TRAINERS: usize = 128;

pub(crate) struct Sharing {
    limit: u64,
    allowance: Allowance,
    trainers: Gauge,
    writers: Arc<Mutex<HashMap<Secret, Arc<Writer>>>>,
}

impl Sharing {
    pub fn new(limit: u64) -> Self {
        Self {
            limit,
            allowance: Allowance::new(limit),
            trainers: Gauge::default(),
            writers: Arc::default(),
        }
    }

    pub fn register_metrics(&self, registry: &mut Registry) {
        registry.register(
            "headrace_worker_sharing_trainers",
            "Trainers that get their tensors through shared memory",
            self.trainers.clone(),
        );
    }

    /// The memory that a fetch names, with the ranges that it returns made free. If there is none,
    /// `reply` says who may ask for some.
    pub fn writer_for(&self, loans: Option<Loans>, reply: &mut FetchReply) -> Option<Arc<Writer>> {
        let writer = loans.and_then(|loans| {
            let writer = self.writers.lock().get(&*loans.secret)?.clone();
            writer.take_back(&loans.returned);
            Some(writer)
        });
        reply.knows_memory = writer.is_some();
        if writer.is_none() && self.limit > 0 {
            reply.neighbourhood = neighbourhood().unwrap_or_default().into();
        }
        writer
    }
}

/// Copies `rows` into the writer's memory, on a thread where that holds up no other request.
pub(crate) async fn lend(
    writer: Arc<Writer>,
    tensors: Tensors,
    rows: Vec<Range<usize>>,
) -> Option<SharedRange> {
    let copy = move || {
        let parts = tensors.encode_lending(&rows);
        writer.lend(&Vec::from_iter(parts.iter().map(|part| &**part)))
    };
    let Lent { loan, range } = tokio::task::spawn_blocking(copy).await.ok()??;
    Some(SharedRange {
        start: range.start,
        end: range.end,
        loan,
    })
}

#[tonic::async_trait]
impl SharedMemory for Sharing {
    async fn open(
        &self,
        request: Request<OpenMemoryRequest>,
    ) -> Result<Response<OpenMemoryReply>, Status> {
        let request = request.into_inner();
        let door = Secret::try_from(&*request.door)
            .map_err(|_| Status::invalid_argument("a door's name is 16 bytes"))?;
        if self.limit == 0 || neighbourhood() != Some(&*request.neighbourhood) {
            return Err(Status::failed_precondition(
                "this worker shares no memory with the caller",
            ));
        }
        let most_bytes = usize::try_from(request.most_bytes.min(self.limit)).unwrap_or(usize::MAX);
        let writer = Writer::offer(&door, most_bytes, self.allowance.clone()).await;
        let writer = Arc::new(writer.map_err(|error| {
            Status::failed_precondition(format!("cannot share memory: {error}"))
        })?);
        let (secret, writers) = (writer.secret, self.writers.clone());
        match &mut *writers.lock() {
            writers if writers.len() < MOST_TRAINERS => writers.insert(secret, writer.clone()),
            _ => return Err(Status::resource_exhausted("too many trainers share memory")),
        };
        let trainers = self.trainers.clone();
        trainers.inc();
        tokio::spawn(async move {
            writer.reader_gone().await;
            writers.lock().remove(&secret);
            trainers.dec();
        });
        let secret = Bytes::copy_from_slice(&secret);
        Ok(Response::new(OpenMemoryReply { secret }))
    }
}
