//! The task that turns a producer's queue into requests, and sends each until it is answered.

#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use headrace_proto::v1::ingest_client::IngestClient;
use headrace_proto::v1::send_request::{Identity, Payload};
use headrace_proto::v1::{ProducerSequence, RowKind, SendReply, SendRequest};
use headrace_proto::{Link, cause_of, never_connected};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, mpsc, watch};
use tonic::{Code, Status};
use uuid::Uuid;

use super::ledger::{Ledger, Refusal};
use super::rows::{Piece, REQUEST_BYTES, REQUEST_ROWS};
use crate::access::is_denial;

/// Pings find a dead node sooner. This is for one that is alive but stuck on its disk.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(30);
const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

pub(super) struct Parcel {
    pub piece: Piece,
    pub kind: RowKind,
    /// Which send it belongs to, and the sequence that the caller gave that send.
    pub numbered: Option<(u64, u64)>,
    pub first_row: u64,
    pub _room: Arc<OwnedSemaphorePermit>,
}

pub(super) struct Courier {
    id: String,
    nodes: Vec<(String, IngestClient<Link>)>,
    next_event_sequence: u64,
    next_outcome_sequence: u64,
    ledger: Arc<Mutex<Ledger>>,
    answered: watch::Sender<u64>,
}

impl Courier {
    pub fn new(
        id: String,
        nodes: Vec<(String, IngestClient<Link>)>,
        ledger: &Arc<Mutex<Ledger>>,
        answered: watch::Sender<u64>,
    ) -> Self {
        // A restarted producer with a stable id must not reuse its last run's numbers, nor the
        // small ones that a caller may choose. The low half of a UUID has 62 random bits.
        let first = 1 << 63 | Uuid::new_v4().as_u64_pair().1 & (u64::MAX >> 2);
        Self {
            id,
            nodes,
            next_event_sequence: first,
            next_outcome_sequence: first,
            ledger: Arc::clone(ledger),
            answered,
        }
    }

    pub async fn run(mut self, mut queue: mpsc::UnboundedReceiver<Parcel>) {
        let mut left_over = None;
        loop {
            let first = match left_over.take() {
                None => queue.recv().await,
                some => some,
            };
            let Some(first) = first else { return };
            let parcels;
            (parcels, left_over) = self.gather(first, &mut queue);
            self.send(&parcels).await;
            let count = parcels.len() as u64;
            drop(parcels);
            self.answered.send_modify(|answered| *answered += count);
        }
    }

    /// Rows must not be lost for the company that batching gave them, so if a batch is refused,
    /// its parcels are tried one by one. They take new sequences, so that is safe only if no node
    /// can have kept the batch.
    async fn send(&mut self, parcels: &[Parcel]) {
        let answer = self.deliver(parcels).await;
        let is_kept_nowhere = answer.as_ref().is_err_and(|refusal| !refusal.in_doubt);
        if !is_kept_nowhere || parcels.len() == 1 || parcels[0].numbered.is_some() {
            let rows = parcels.iter().map(|parcel| parcel.piece.rows).sum();
            return self
                .ledger
                .lock()
                .answered(parcels[0].first_row, rows, answer);
        }
        for parcel in parcels {
            let answer = self.deliver(std::slice::from_ref(parcel)).await;
            self.ledger
                .lock()
                .answered(parcel.first_row, parcel.piece.rows, answer);
        }
    }

    /// The parcels of one request, and the first parcel that could not join them.
    fn gather(
        &self,
        first: Parcel,
        queue: &mut mpsc::UnboundedReceiver<Parcel>,
    ) -> (Vec<Parcel>, Option<Parcel>) {
        // A send is queued under this lock, so once it is free all of `first`'s send is there.
        drop(self.ledger.lock());
        let (mut bytes, mut rows) = (first.piece.byte_size(), first.piece.rows);
        let mut parcels = vec![first];
        while let Ok(next) = queue.try_recv() {
            let first = &parcels[0];
            let alike = (next.kind, next.numbered, &next.piece.schema)
                == (first.kind, first.numbered, &first.piece.schema);
            let fits = bytes + next.piece.data.len() <= REQUEST_BYTES
                && rows + next.piece.rows <= REQUEST_ROWS;
            if !alike || !(fits || next.numbered.is_some()) {
                return (parcels, Some(next));
            }
            (bytes, rows) = (bytes + next.piece.data.len(), rows + next.piece.rows);
            parcels.push(next);
        }
        (parcels, None)
    }

    fn request(&mut self, parcels: &[Parcel]) -> SendRequest {
        let Parcel {
            piece,
            kind,
            numbered,
            ..
        } = &parcels[0];
        let next = match kind {
            RowKind::Events => &mut self.next_event_sequence,
            RowKind::Outcomes => &mut self.next_outcome_sequence,
        };
        let sequence = match numbered {
            Some((_, given)) => *given,
            None => std::mem::replace(next, *next + 1),
        };
        let data = parcels.iter().map(|parcel| &parcel.piece.data);
        let parts: Vec<&[u8]> = piece.schema.iter().chain(data).map(AsRef::as_ref).collect();
        let id = self.id.clone();
        SendRequest {
            kind: (*kind).into(),
            payload: Some(match piece.schema {
                Some(_) => Payload::ArrowIpc(parts.concat().into()),
                None => Payload::Json(parts.concat().into()),
            }),
            identity: Some(Identity::Producer(ProducerSequence { id, sequence })),
        }
    }

    /// Fails only if a node refuses the request for good. The node that answers stays first.
    async fn deliver(&mut self, parcels: &[Parcel]) -> Result<SendReply, Refusal> {
        let (request, mut pause) = (self.request(parcels), FIRST_PAUSE);
        let mut in_doubt = false;
        loop {
            let mut denial = None;
            for _ in 0..self.nodes.len() {
                let status = match self.attempt(&request).await {
                    Ok(reply) => return Ok(reply),
                    Err(status) => status,
                };
                let cause = format!("{}: {}", self.nodes[0].0, cause_of(&status));
                // Only the rows' own fault is final. A node that is not an ingest node, or is
                // broken, says nothing about the others or about itself a minute from now.
                if status.code() == Code::InvalidArgument {
                    let reply = match in_doubt {
                        true => self.ask_the_others(&request).await,
                        false => None,
                    };
                    return reply.ok_or(Refusal { cause, in_doubt });
                }
                in_doubt |= may_have_been_kept(&status);
                if is_denial(&status) {
                    denial = Some(cause.clone());
                }
                self.ledger.lock().failed(cause);
                self.nodes.rotate_left(1);
            }
            // Callers hear at once, but the rows stay: the node's list of tokens may yet change.
            let is_denied = denial.is_some();
            self.ledger.lock().denial = denial;
            if is_denied {
                self.answered.send_modify(|_| {});
                pause = LONGEST_PAUSE;
            }
            tokio::time::sleep(pause).await;
            pause = LONGEST_PAUSE.min(2 * pause);
        }
    }

    /// A node that kept the request before will take it again, and that settles the doubt.
    async fn ask_the_others(&mut self, request: &SendRequest) -> Option<SendReply> {
        for _ in 1..self.nodes.len() {
            self.nodes.rotate_left(1);
            if let Ok(reply) = self.attempt(request).await {
                return Some(reply);
            }
        }
        self.nodes.rotate_left(1);
        None
    }

    async fn attempt(&mut self, request: &SendRequest) -> Result<SendReply, Status> {
        let (_, client) = &mut self.nodes[0];
        match tokio::time::timeout(ATTEMPT_TIMEOUT, client.send(request.clone())).await {
            Ok(answer) => answer.map(tonic::Response::into_inner),
            Err(_) => Err(Status::deadline_exceeded("it did not answer in time")),
        }
    }
}

/// False only if the attempt failed before the node could write to its spool.
fn may_have_been_kept(failure: &Status) -> bool {
    // HTTP/2 reports some broken connections as exhaustion too, and those have a source.
    let is_busy =
        failure.code() == Code::ResourceExhausted && std::error::Error::source(failure).is_none();
    let is_no_ingest_node = failure.code() == Code::Unimplemented;
    !(is_busy || is_no_ingest_node || is_denial(failure) || never_connected(failure))
}
