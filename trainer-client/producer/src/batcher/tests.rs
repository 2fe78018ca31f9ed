//! A batch that one node refuses, after another may have kept it.

use std::sync::Arc;

use headrace_proto::Link;
use headrace_proto::v1::ingest_client::IngestClient;
use headrace_proto::v1::ingest_server::{Ingest, IngestServer};
use headrace_proto::v1::send_request::{Identity, Payload};
use headrace_proto::v1::{
    ArrivedReply, ArrivedRequest, DescribeReply, DescribeRequest, KeepRejectsReply,
    KeepRejectsRequest, SendReply, SendRequest,
};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, mpsc, watch};
use tonic::service::Routes;
use tonic::{Request, Response, Status};

use super::{Batcher, Ledger, QueuedPiece};
use crate::Rows;

/// The rows kept under each sequence. Like the table, it keeps a sequence once.
type Kept = Arc<Mutex<std::collections::BTreeMap<u64, u64>>>;

#[derive(Clone, Copy)]
enum Behaviour {
    /// Keeps the rows, but this many of its replies come too late.
    Slow(u32),
    Busy,
    /// Takes single rows only.
    RefusesBatches,
}

struct Node(Mutex<Behaviour>, Kept);

#[tonic::async_trait]
impl Ingest for Node {
    async fn send(&self, request: Request<SendRequest>) -> Result<Response<SendReply>, Status> {
        let request = request.into_inner();
        let (Some(Payload::Json(json)), Some(Identity::Producer(from))) =
            (request.payload, request.identity)
        else {
            panic!("the test sends numbered JSON");
        };
        let accepted = json.iter().filter(|&&byte| byte == b'\n').count() as u64;
        let keep = || self.1.lock().insert(from.sequence, accepted);
        match &mut *self.0.lock() {
            Behaviour::Busy => return Err(Status::resource_exhausted("the spool is full")),
            Behaviour::RefusesBatches if accepted > 1 => {
                return Err(Status::invalid_argument("too large"));
            }
            Behaviour::Slow(late @ 1..) => {
                *late -= 1;
                keep();
                return Err(Status::deadline_exceeded("too late"));
            }
            _ => keep(),
        };
        let reply = SendReply {
            accepted,
            ..SendReply::default()
        };
        Ok(Response::new(reply))
    }

    async fn describe(
        &self,
        _: Request<DescribeRequest>,
    ) -> Result<Response<DescribeReply>, Status> {
        Err(Status::unimplemented(""))
    }

    async fn keep_rejects(
        &self,
        _: Request<KeepRejectsRequest>,
    ) -> Result<Response<KeepRejectsReply>, Status> {
        Err(Status::unimplemented(""))
    }

    async fn arrived(&self, _: Request<ArrivedRequest>) -> Result<Response<ArrivedReply>, Status> {
        Err(Status::unimplemented(""))
    }
}

/// Sends three rows as one batch, and returns how many the nodes kept.
async fn send_batch(first: impl FnOnce(&Kept) -> Link) -> (u64, Ledger) {
    let (kept, ledger) = (Kept::default(), Arc::<Mutex<Ledger>>::default());
    let links = [first(&kept), node(Behaviour::RefusesBatches, &kept)];
    let nodes = links.map(|link| ("node".to_owned(), IngestClient::new(link)));
    let (queue, pieces) = mpsc::unbounded_channel();
    let room = Arc::new(Arc::new(Semaphore::new(1)).acquire_owned().await.unwrap());
    for _ in 0..3 {
        let mut rows = Rows::json_lines("{}");
        let queued = QueuedPiece {
            piece: rows.pieces.remove(0),
            kind: rows.kind,
            numbered: None,
            first_row: ledger.lock().queued(1),
            _room: Arc::clone(&room),
        };
        queue.send(queued).unwrap();
    }
    drop(queue);
    let batcher = Batcher::new("p".into(), nodes.into(), &ledger, watch::channel(0).0);
    batcher.unwrap().run(pieces).await;
    let rows = kept.lock().values().sum();
    (rows, std::mem::take(&mut *ledger.lock()))
}

fn node(behaviour: Behaviour, kept: &Kept) -> Link {
    let node = Node(Mutex::new(behaviour), Arc::clone(kept));
    Link::Local(Routes::new(IngestServer::new(node)))
}

#[tokio::test]
async fn the_node_that_may_have_kept_a_refused_batch_is_asked_again() {
    let (kept, mut ledger) = send_batch(|kept| node(Behaviour::Slow(1), kept)).await;
    assert_eq!((kept, ledger.stats.accepted), (3, 3));
    assert!(ledger.take_refusal().is_ok());
}

#[tokio::test]
async fn a_batch_that_stays_in_doubt_is_reported_and_never_sent_in_parts() {
    let (kept, mut ledger) = send_batch(|kept| node(Behaviour::Slow(u32::MAX), kept)).await;
    assert_eq!((kept, ledger.stats.refused), (3, 3));
    let error = ledger.take_refusal().unwrap_err().to_string();
    assert!(error.contains("may have been kept"), "{error}");
}

#[tokio::test]
async fn a_refused_batch_that_no_node_kept_is_sent_in_parts() {
    let (kept, ledger) = send_batch(|kept| node(Behaviour::Busy, kept)).await;
    assert_eq!((kept, ledger.stats.accepted), (3, 3));

    // The port is ours, and nothing listens on it.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let address = format!("http://{}", socket.local_addr().unwrap());
    let unreachable = headrace_proto::Credentials::default().link(&address);
    let (kept, ledger) = send_batch(|_| unreachable.unwrap()).await;
    assert_eq!((kept, ledger.stats.accepted), (3, 3));
}
