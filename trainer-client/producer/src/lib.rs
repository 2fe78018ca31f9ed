//! Sends rows to ingest nodes: in order, in batches, and once each however often it retries.
//!
//! One request is in flight at a time, and whatever is queued meanwhile goes in the next one. A
//! request keeps its sequence through every retry and failover. Queued rows are never given up
//! on: a timeout ends only the caller's wait.

mod batcher;
mod error;
mod ledger;
mod rows;

use std::sync::Arc;
use std::time::Duration;

use headrace_proto::v1::ingest_client::IngestClient;
pub use headrace_proto::{ConnectError, Credentials};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, watch};
use tokio_util::task::AbortOnDropHandle;
use uuid::Uuid;

use self::batcher::{Batcher, QueuedPiece};
pub use self::error::ProducerError;
use self::error::ProducerErrorCause;
use self::ledger::Ledger;
pub use self::ledger::{ProducerStats, Receipt, RejectedRow};
pub use self::rows::Rows;

const MAX_ID_BYTES: usize = 256;
const MAX_REQUEST_BYTES: usize = 64 << 20;
/// What a queued piece costs beside its bytes.
const PIECE_OVERHEAD: usize = 128;

#[derive(Clone, Debug)]
pub struct ProducerOptions {
    /// Becomes the rows' `_producer`. Random if absent.
    pub id: Option<String>,
    /// How long a call waits with no node answering.
    pub timeout: Duration,
    /// The most bytes queued. One send that is larger waits for an empty queue.
    pub buffer_bytes: u32,
    /// By default from `HEADRACE_TOKEN` and `HEADRACE_CA_FILE`.
    pub credentials: Option<Credentials>,
}

impl Default for ProducerOptions {
    fn default() -> Self {
        Self {
            id: None,
            timeout: Duration::from_secs(60),
            buffer_bytes: 64 << 20,
            credentials: None,
        }
    }
}

/// ```no_run
/// # use headrace_producer::{Producer, ProducerError, ProducerOptions, Rows};
/// # async fn example() -> Result<(), ProducerError> {
/// let producer = Producer::new(&["http://127.0.0.1:7400"], ProducerOptions::default())?;
/// producer.send(Rows::json_lines(r#"{"request_id": "r1", "price": 9.5}"#)).await?;
/// assert!(producer.flush().await?.rejected.is_empty());
/// # Ok(())
/// # }
/// ```
///
/// Dropping it abandons what has not been flushed.
pub struct Producer {
    id: String,
    options: ProducerOptions,
    /// Unbounded, because each send holds its share of `room` until it is answered.
    queue: mpsc::UnboundedSender<QueuedPiece>,
    room: Arc<Semaphore>,
    ledger: Arc<Mutex<Ledger>>,
    /// Counts the pieces that have been answered. It also wakes waiters when the credentials are refused.
    answered: watch::Receiver<u64>,
    _batcher: AbortOnDropHandle<()>,
}

impl Producer {
    /// Starts with the first of `addresses`, and moves to the next whenever one fails. It connects
    /// on first use. Call it inside a Tokio runtime.
    pub fn new(
        addresses: &[impl AsRef<str>],
        options: ProducerOptions,
    ) -> Result<Self, ProducerError> {
        Ok(Self::start(addresses, options)?)
    }

    fn start(
        addresses: &[impl AsRef<str>],
        options: ProducerOptions,
    ) -> Result<Self, ProducerErrorCause> {
        let id = (options.id.clone()).unwrap_or_else(|| Uuid::new_v4().to_string());
        if !(1..=MAX_ID_BYTES).contains(&id.len()) {
            return Err(ProducerErrorCause::IdLength {
                limit: MAX_ID_BYTES,
            });
        } else if options.buffer_bytes == 0 {
            return Err(ProducerErrorCause::NoBuffer);
        }
        let credentials = (options.credentials.clone()).map_or_else(Credentials::from_env, Ok)?;
        let mut nodes = Vec::new();
        for address in addresses.iter().map(AsRef::as_ref) {
            let client = IngestClient::new(credentials.link(address)?);
            nodes.push((address.to_owned(), client));
        }
        let (queue, pieces) = mpsc::unbounded_channel();
        let (answers, answered) = watch::channel(0);
        let ledger = Arc::default();
        let batcher = Batcher::new(id.clone(), nodes, &ledger, answers)?;
        Ok(Self {
            id,
            queue,
            room: Arc::new(Semaphore::new(options.buffer_bytes as usize)),
            options,
            ledger,
            answered,
            _batcher: AbortOnDropHandle::new(tokio::spawn(batcher.run(pieces))),
        })
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    /// Queues all of `rows`, once there is room, or none. It also fails, queueing nothing, to
    /// report that a node has refused an earlier request as a whole, or the credentials.
    pub async fn send(&self, rows: Rows) -> Result<(), ProducerError> {
        let share = self.share_of(&rows)?;
        self.ledger.lock().take_refusal()?;
        let room = Arc::clone(&self.room).acquire_many_owned(share);
        let room = self.while_answered(room).await?;
        self.enqueue(rows, room.expect("the semaphore is never closed"));
        Ok(())
    }

    /// Never waits. With no room it drops the rows, counts them and returns false.
    pub fn try_send(&self, rows: Rows) -> Result<bool, ProducerError> {
        let share = self.share_of(&rows)?;
        let Ok(room) = Arc::clone(&self.room).try_acquire_many_owned(share) else {
            self.ledger.lock().overflowed(rows.count());
            return Ok(false);
        };
        self.enqueue(rows, room);
        Ok(true)
    }

    /// Waits until all that was sent before this call is acknowledged. The receipt covers the time
    /// since the last one.
    pub async fn flush(&self) -> Result<Receipt, ProducerError> {
        let (sent, mut answered) = (self.ledger.lock().pieces, self.answered.clone());
        let all_answered = async { drop(answered.wait_for(|&count| count >= sent).await) };
        self.while_answered(all_answered).await?;
        let mut ledger = self.ledger.lock();
        ledger.take_refusal()?;
        Ok(std::mem::take(&mut ledger.receipt))
    }

    pub fn stats(&self) -> ProducerStats {
        self.ledger.lock().stats
    }

    fn share_of(&self, rows: &Rows) -> Result<u32, ProducerError> {
        let bytes: usize = rows.pieces.iter().map(|piece| piece.byte_size()).sum();
        let is_one_request = bytes <= MAX_REQUEST_BYTES
            && (rows.pieces.windows(2)).all(|pair| pair[0].schema == pair[1].schema);
        if rows.sequence.is_some() && !is_one_request {
            let limit = MAX_REQUEST_BYTES;
            return Err(ProducerErrorCause::NotOneRequest { limit }.into());
        }
        let bytes = bytes + PIECE_OVERHEAD * rows.pieces.len();
        Ok(bytes.min(self.options.buffer_bytes as usize) as u32)
    }

    fn enqueue(&self, rows: Rows, room: OwnedSemaphorePermit) {
        let (room, mut ledger) = (Arc::new(room), self.ledger.lock());
        let (kind, sequence, send) = (rows.kind, rows.sequence, ledger.pieces);
        for piece in rows.pieces {
            let queued = QueuedPiece {
                first_row: ledger.queued(piece.rows),
                kind,
                numbered: sequence.map(|sequence| (send, sequence)),
                piece,
                _room: Arc::clone(&room),
            };
            // The batcher lives as long as this producer, unless its runtime is gone.
            _ = self.queue.send(queued);
        }
    }

    /// Waits for as long as some node keeps answering.
    async fn while_answered<T>(&self, wait: impl Future<Output = T>) -> Result<T, ProducerError> {
        let (mut wait, mut answered) = (std::pin::pin!(wait), self.answered.clone());
        answered.mark_unchanged();
        loop {
            self.ledger.lock().check_access()?;
            tokio::select! {
                biased;
                done = &mut wait => return Ok(done),
                Ok(()) = answered.changed() => {}
                () = tokio::time::sleep(self.options.timeout) => {
                    return Err(self.ledger.lock().timed_out(self.options.timeout).into());
                }
            }
        }
    }
}
