//! The spool: sealed entries in a local RocksDB, from their acknowledgement until Kafka or the
//! table has them.
//!
//! Neither the sender nor a reader hears of an entry before it is synced. Offsets are dense, and
//! entries leave from the front only. A spool that lacks an entry which it acknowledged stops its
//! node, and stays as it is until it is salvaged.

mod alarms;
mod epochs;
mod errors;
mod folder;
mod high_water;
mod inspection;
mod layout;
mod raw_files;
mod salvage;
mod source;
mod state;
mod store;
#[cfg(test)]
mod tests;
mod writer;

use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use bytes::Bytes;
use headrace_table::stages::{Stretch, Timeline};
use headrace_table::{Keys, TableId, Timestamp};
use parking_lot::RwLock;
use prometheus_client::metrics::gauge::Gauge;
use tokio::sync::{oneshot, watch};
use tokio_util::sync::CancellationToken;

use self::alarms::Damage;
pub(crate) use self::epochs::Epoch;
pub(crate) use self::inspection::verify;
pub(crate) use self::salvage::Salvage;
pub(crate) use self::source::SpoolSource;
use self::state::State;
use self::store::Store;
use self::writer::{Append, Chores, Command, Writer};
use crate::entry::{Body, NodeRunId, SpoolId};
use crate::error::{PipelineError, Result};
use crate::faults::Faults;
use crate::purger::{Occasion, Purger};

/// `None` while a failed store waits to be opened again.
type Shared = Arc<RwLock<Option<Store>>>;

pub(crate) struct SpoolOptions {
    pub folder: PathBuf,
    pub table: TableId,
    pub limit: u64,
    pub memory: usize,
    pub purge_interval: Duration,
    pub held_bytes: Gauge,
    pub faults: Faults,
}

impl SpoolOptions {
    fn open_store(&self, known: Option<&State>) -> Result<(Store, State)> {
        Store::open(&self.folder, self.table, self.memory, known)
    }
}

struct Contents {
    offsets: Range<u64>,
    partitions: Option<u32>,
}

impl From<&State> for Contents {
    fn from(state: &State) -> Self {
        Self {
            offsets: state.first..state.next,
            partitions: state.partitions,
        }
    }
}

pub(crate) struct Survey {
    /// The events accepted since the last survey.
    pub accepted: Vec<Stretch>,
    pub epochs: Vec<Epoch>,
    /// The accept time of the oldest entry held.
    pub front: Option<Timestamp>,
    pub bytes: u64,
}

pub(crate) struct Spool {
    pub id: SpoolId,
    pub run: NodeRunId,
    store: Shared,
    contents: watch::Receiver<Contents>,
    finished: CancellationToken,
    damage: Damage,
    /// Unbounded, because every append holds a share of the memory budget until it is answered.
    commands: mpsc::Sender<Command>,
    /// Dropped after `commands`, which is what ends the thread.
    _writer: JoinOnDrop,
    /// Dropped after the writer, whose last releases it purges.
    _purger: Purger,
}

impl Spool {
    pub fn open(options: SpoolOptions, keys: Arc<Keys>) -> Result<Self> {
        let (store, state) = options.open_store(None)?;
        options.held_bytes.set(state.bytes_held() as i64);
        let (id, run) = (state.stamper.spool, NodeRunId::random());
        let store = Arc::new(RwLock::new(Some(store)));
        let (publisher, contents) = watch::channel(Contents::from(&state));
        let (commands, inbox) = mpsc::channel();
        let (damage, interval) = (Damage::default(), options.purge_interval);
        let purger = start_purger(
            interval,
            Arc::clone(&store),
            contents.clone(),
            damage.clone(),
        )?;
        let writer = Writer {
            options,
            keys,
            run,
            store: Arc::clone(&store),
            state,
            contents: publisher,
            failure: None,
            release_below: 0,
            accepted: Timeline::default(),
            front: None,
            damage: damage.clone(),
            chores: Chores::default(),
        };
        let thread = std::thread::Builder::new().name("spool".into());
        let thread = thread.spawn(move || writer.run(&inbox)).map_err(|error| {
            PipelineError::Unavailable(format!("cannot start the spool's thread: {error}"))
        })?;
        Ok(Self {
            id,
            run,
            store,
            contents,
            finished: CancellationToken::new(),
            damage,
            commands,
            _writer: JoinOnDrop(Some(thread)),
            _purger: purger,
        })
    }

    /// Stores one body for each shard, all or none, and returns their accept time once synced.
    pub async fn append(&self, bodies: Vec<Body>) -> Result<Timestamp> {
        let (done, reply) = oneshot::channel();
        _ = self.commands.send(Command::Append(Append { bodies, done }));
        reply.await.map_err(|_| closed())?
    }

    /// Answers only while the spool's thread works. The spool may now forget the epochs `over`.
    pub async fn survey(&self, over: Vec<Epoch>) -> Result<Survey> {
        let (done, reply) = oneshot::channel();
        _ = self.commands.send(Command::Survey { over, done });
        reply.await.map_err(|_| closed())
    }

    /// Lets the spool delete its entries below `offset`.
    pub fn release(&self, offset: u64) {
        _ = self.commands.send(Command::Release(offset));
    }

    pub fn offsets(&self) -> Range<u64> {
        self.contents.borrow().offsets.clone()
    }

    /// Waits until the spool is found to be damaged, after which it takes no more entries.
    pub async fn damaged(&self) -> PipelineError {
        self.damage.wait().await
    }

    /// Promises readers that nothing more will be appended.
    pub fn finish(&self) {
        self.finished.cancel();
    }

    /// How many of a topic's partitions to spread over. The first answer is kept while it is
    /// possible, since entries that moved to a new partition could overtake older ones.
    pub fn partitions(&self, available: u32) -> u32 {
        let kept = self.contents.borrow().partitions;
        let count = kept.unwrap_or(available).min(available);
        _ = self.commands.send(Command::SetPartitions(count));
        count
    }

    /// Waits for entries at `from` or later, and returns some `max_bytes` of them with their
    /// offsets. Returns none only after [`Self::finish`].
    pub async fn read(&self, from: u64, max_bytes: usize) -> Result<Vec<(u64, Bytes)>> {
        let mut contents = self.contents.clone();
        let unread = |held: &Range<u64>| held.start.max(from)..held.end;
        loop {
            tokio::select! {
                biased;
                ready = contents.wait_for(|now| !unread(&now.offsets).is_empty()) => {
                    ready.map_err(|_| closed())?;
                }
                () = self.finished.cancelled() => return Ok(Vec::new()),
            }
            let (store, offsets) = (Arc::clone(&self.store), unread(&self.offsets()));
            let reading = tokio::task::spawn_blocking(move || {
                Some(read_entries(store.read().as_ref()?, offsets, max_bytes))
            });
            let entries = reading.await.ok().flatten().ok_or_else(closed)?;
            let entries = entries.inspect_err(|error| {
                self.damage.note(error);
                _ = self.commands.send(Command::ReadFailed(error.to_string()));
            })?;
            if !entries.is_empty() {
                return Ok(entries);
            }
            contents.changed().await.map_err(|_| closed())?;
        }
    }
}

fn start_purger(
    interval: Duration,
    store: Shared,
    contents: watch::Receiver<Contents>,
    damage: Damage,
) -> Result<Purger> {
    let mut purged_below = 0;
    Purger::start(interval, move |occasion| {
        let held = contents.borrow().offsets.clone();
        // Rewriting a backlog could keep the node from stopping.
        let is_welcome = occasion == Occasion::Routine || held.is_empty();
        if is_welcome && held.start > purged_below && !damage.is_found() {
            let purged = store.read().as_ref().ok_or_else(closed)?.purge(held.start);
            purged.inspect_err(|error| damage.note(error))?;
            purged_below = held.start;
        }
        Ok(())
    })
}

fn read_entries(store: &Store, offsets: Range<u64>, max_bytes: usize) -> Result<Vec<(u64, Bytes)>> {
    let (mut entries, mut bytes) = (Vec::new(), 0);
    for offset in offsets {
        if let Some(entry) = store.read(offset)? {
            bytes += entry.len();
            entries.push((offset, entry));
        }
        if bytes >= max_bytes {
            break;
        }
    }
    Ok(entries)
}

fn closed() -> PipelineError {
    PipelineError::Unavailable("the spool is closed after a failure of its disk".into())
}

struct JoinOnDrop(Option<std::thread::JoinHandle<()>>);

impl Drop for JoinOnDrop {
    fn drop(&mut self) {
        _ = self.0.take().map(std::thread::JoinHandle::join);
    }
}
