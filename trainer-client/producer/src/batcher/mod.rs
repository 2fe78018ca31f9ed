//! The task that turns a producer's queue into requests, and sends each until it is answered.

#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use headrace_proto::Link;
use headrace_proto::sender::{Refusal, Rules, Sender, Setback};
use headrace_proto::v1::ingest_client::IngestClient;
use headrace_proto::v1::send_request::{Identity, Payload};
use headrace_proto::v1::{ProducerSequence, RowKind, SendReply, SendRequest};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, mpsc, watch};
use tonic::Code;
use uuid::Uuid;

use crate::error::ProducerErrorCause;
use crate::ledger::Ledger;
use crate::rows::{Piece, REQUEST_BYTES, REQUEST_ROWS};

const RULES: Rules = Rules {
    // Pings find a dead node sooner. This is for one that is alive but stuck on its disk.
    attempt_timeout: Duration::from_secs(30),
    // Only the rows' own fault is final. A node that is not an ingest node, or is broken, says
    // nothing about the others or about itself a minute from now.
    is_final: |status| status.code() == Code::InvalidArgument,
};

pub(crate) struct QueuedPiece {
    pub piece: Piece,
    pub kind: RowKind,
    /// Where the caller chose the sequence: which call of `send` the piece is from, and that sequence.
    pub numbered: Option<(u64, u64)>,
    pub first_row: u64,
    /// Its share of the buffer, which is freed when the last piece of its send is answered.
    pub _room: Arc<OwnedSemaphorePermit>,
}

pub(crate) struct Batcher {
    id: String,
    sender: Sender,
    next_event_sequence: u64,
    next_outcome_sequence: u64,
    ledger: Arc<Mutex<Ledger>>,
    answered: watch::Sender<u64>,
}

impl Batcher {
    pub fn new(
        id: String,
        nodes: Vec<(String, IngestClient<Link>)>,
        ledger: &Arc<Mutex<Ledger>>,
        answered: watch::Sender<u64>,
    ) -> Result<Self, ProducerErrorCause> {
        // A restarted producer with a stable id must not reuse its last run's numbers, nor the
        // small ones that a caller may choose. The low half of a UUID has 62 random bits.
        let first = 1 << 63 | Uuid::new_v4().as_u64_pair().1 & (u64::MAX >> 2);
        Ok(Self {
            id,
            sender: Sender::new(nodes, RULES).ok_or(ProducerErrorCause::NoAddress)?,
            next_event_sequence: first,
            next_outcome_sequence: first,
            ledger: Arc::clone(ledger),
            answered,
        })
    }

    pub async fn run(mut self, mut queue: mpsc::UnboundedReceiver<QueuedPiece>) {
        let mut left_over = None;
        loop {
            let first = match left_over.take() {
                None => queue.recv().await,
                some => some,
            };
            let Some(first) = first else { return };
            let pieces;
            (pieces, left_over) = self.gather(first, &mut queue);
            self.send(&pieces).await;
            let count = pieces.len() as u64;
            drop(pieces);
            self.answered.send_modify(|answered| *answered += count);
        }
    }

    /// One bad piece must not lose the others that were batched with it, so the pieces of a refused
    /// request are sent again one by one. They then take new sequences, so that is done only if no
    /// node can have kept the whole request.
    async fn send(&mut self, pieces: &[QueuedPiece]) {
        let answer = self.deliver(pieces).await;
        let is_kept_nowhere = answer.as_ref().is_err_and(|refusal| !refusal.in_doubt);
        if !is_kept_nowhere || pieces.len() == 1 || pieces[0].numbered.is_some() {
            let rows = pieces.iter().map(|queued| queued.piece.rows).sum();
            return self
                .ledger
                .lock()
                .answered(pieces[0].first_row, rows, answer);
        }
        for queued in pieces {
            let answer = self.deliver(std::slice::from_ref(queued)).await;
            self.ledger
                .lock()
                .answered(queued.first_row, queued.piece.rows, answer);
        }
    }

    /// The pieces of one request, and the first piece that could not join them.
    fn gather(
        &self,
        first: QueuedPiece,
        queue: &mut mpsc::UnboundedReceiver<QueuedPiece>,
    ) -> (Vec<QueuedPiece>, Option<QueuedPiece>) {
        // A send is queued under this lock, so once it is free all of `first`'s send is there.
        drop(self.ledger.lock());
        let (mut bytes, mut rows) = (first.piece.byte_size(), first.piece.rows);
        let mut pieces = vec![first];
        while let Ok(next) = queue.try_recv() {
            let first = &pieces[0];
            let alike = (next.kind, next.numbered, &next.piece.schema)
                == (first.kind, first.numbered, &first.piece.schema);
            let fits = bytes + next.piece.data.len() <= REQUEST_BYTES
                && rows + next.piece.rows <= REQUEST_ROWS;
            if !alike || !(fits || next.numbered.is_some()) {
                return (pieces, Some(next));
            }
            (bytes, rows) = (bytes + next.piece.data.len(), rows + next.piece.rows);
            pieces.push(next);
        }
        (pieces, None)
    }

    fn request(&mut self, pieces: &[QueuedPiece]) -> SendRequest {
        let QueuedPiece {
            piece,
            kind,
            numbered,
            ..
        } = &pieces[0];
        let next = match kind {
            RowKind::Events => &mut self.next_event_sequence,
            RowKind::Outcomes => &mut self.next_outcome_sequence,
        };
        let sequence = match numbered {
            Some((_, given)) => *given,
            None => std::mem::replace(next, *next + 1),
        };
        let data = pieces.iter().map(|queued| &queued.piece.data);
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

    /// Fails only if a node refuses the request for good.
    async fn deliver(&mut self, pieces: &[QueuedPiece]) -> Result<SendReply, Box<Refusal>> {
        let request = &self.request(pieces);
        let send = |mut node: IngestClient<Link>| async move { node.send(request.clone()).await };
        self.sender.call(send, |setback| self.note(setback)).await
    }

    fn note(&self, setback: Setback<'_>) {
        match setback {
            Setback::Attempt(failure) => self.ledger.lock().failed(failure.to_string()),
            Setback::Round { denial } => {
                self.ledger.lock().denial = denial.map(ToString::to_string);
                // Waiting callers hear of a denial at once. The rows stay queued, because the
                // node's list of tokens may yet change.
                if denial.is_some() {
                    self.answered.send_modify(|_| {});
                }
            }
        }
    }
}
