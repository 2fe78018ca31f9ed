//! How tensors get here from one remote worker: through shared memory if it is on this machine, and
//! otherwise through a few connections, since one is read by one thread.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use bytes::Bytes;
use headrace_host::shared_memory::{Door, Lent, Reader, neighbourhood};
use headrace_proto::v1::shared_memory_client::SharedMemoryClient;
use headrace_proto::v1::worker_client::WorkerClient;
use headrace_proto::v1::{FetchReply, FetchRequest, Loans, OpenMemoryRequest};
use headrace_proto::{Link, MAX_MESSAGE_BYTES};
use parking_lot::Mutex;
use tonic::{Response, Status};

use super::Transport;

/// Memory that no fetch has used for this long is given up.
const IDLE_AFTER: Duration = Duration::from_secs(5);
/// Memory never shrinks, so it is replaced now and then, and a past peak goes to other trainers.
const RENEWED_AFTER: Duration = Duration::from_secs(60);
const OPENING_PATIENCE: Duration = Duration::from_secs(10);
const RETRY_AFTER: Duration = Duration::from_secs(30);

/// What a loader has received from all its workers.
#[derive(Clone, Copy, Default)]
pub struct Traffic {
    pub bytes: u64,
    pub shared_bytes: u64,
    pub last: Option<Transport>,
}

pub struct Route {
    /// Never empty. Each connects when it is first used.
    lanes: Vec<Lane>,
    memory: Mutex<Memory>,
    most_shared_bytes: u64,
    traffic: Arc<Mutex<Traffic>>,
}

struct Lane {
    link: Link,
    fetches: AtomicUsize,
}

enum Memory {
    Closed,
    /// Or waiting to try again.
    Opening,
    Open(Arc<OpenMemory>),
}

struct OpenMemory {
    reader: Arc<Reader>,
    was_used: AtomicBool,
}

/// A fetch that is under way.
struct Flight<'a> {
    route: &'a Route,
    lane: &'a Lane,
    /// Until a reply shows that both ends agree on which of its ranges are lent.
    in_doubt: Option<Arc<OpenMemory>>,
}

impl Route {
    pub fn new(links: Vec<Link>, most_shared_bytes: u64, traffic: Arc<Mutex<Traffic>>) -> Self {
        let fetches = AtomicUsize::default;
        let lanes = links.into_iter().map(|link| Lane {
            link,
            fetches: fetches(),
        });
        Self {
            lanes: lanes.collect(),
            memory: Mutex::new(Memory::Closed),
            most_shared_bytes,
            traffic,
        }
    }

    pub fn client(&self) -> WorkerClient<Link> {
        self.lanes[0].client()
    }

    /// The reply has its `tensors`, whichever way they came.
    pub async fn fetch(
        self: &Arc<Self>,
        mut request: FetchRequest,
    ) -> Result<Response<FetchReply>, Status> {
        let mut flight = self.take_off();
        request.loans = flight.in_doubt.as_ref().map(|memory| Loans {
            secret: Bytes::copy_from_slice(&memory.reader.secret),
            returned: memory.reader.take_returned(),
        });
        let mut response = flight.lane.client().fetch(request).await?;
        let reply = response.get_mut();
        if let Some(range) = reply.shared {
            let memory = flight.in_doubt.as_ref();
            let (loan, range) = (range.loan, range.start..range.end);
            let loan = memory.and_then(|memory| memory.reader.borrow(Lent { loan, range }));
            let outside = || Status::data_loss("a worker's tensors lie outside the shared memory");
            reply.tensors = Bytes::from_owner(loan.ok_or_else(outside)?);
        }
        flight.in_doubt.take_if(|_| reply.knows_memory);
        drop(flight);
        self.count(reply);
        if neighbourhood() == Some(&*reply.neighbourhood) {
            self.open_memory();
        }
        Ok(response)
    }

    fn take_off(&self) -> Flight<'_> {
        let in_doubt = match &*self.memory.lock() {
            Memory::Open(memory) => Some(memory.clone()),
            _ => None,
        };
        let mut lane = &self.lanes[0];
        if let Some(memory) = &in_doubt {
            memory.was_used.store(true, Ordering::Relaxed);
        } else {
            let fetches = |lane: &&Lane| lane.fetches.load(Ordering::Relaxed);
            lane = self.lanes.iter().min_by_key(fetches).unwrap_or(lane);
        }
        lane.fetches.fetch_add(1, Ordering::Relaxed);
        Flight {
            route: self,
            lane,
            in_doubt,
        }
    }

    fn count(&self, reply: &FetchReply) {
        let (bytes, mut traffic) = (reply.tensors.len() as u64, self.traffic.lock());
        traffic.bytes += bytes;
        if reply.shared.is_some() {
            traffic.shared_bytes += bytes;
            traffic.last = Some(Transport::SharedMemory);
        } else if bytes > 0 {
            traffic.last = Some(Transport::Socket);
        }
    }

    fn open_memory(self: &Arc<Self>) {
        let mut memory = self.memory.lock();
        if matches!(*memory, Memory::Closed) {
            *memory = Memory::Opening;
            let opening = ask_for_memory(self.lanes[0].link.clone(), self.most_shared_bytes);
            tokio::spawn(keep_memory(Arc::downgrade(self), opening));
        }
    }

    /// Tensors that lie in the memory keep it mapped, and the worker frees it after the last.
    fn give_up(&self, memory: &Arc<OpenMemory>) {
        let mut current = self.memory.lock();
        if matches!(&*current, Memory::Open(open) if Arc::ptr_eq(open, memory)) {
            *current = Memory::Closed;
        }
    }
}

impl Lane {
    fn client(&self) -> WorkerClient<Link> {
        WorkerClient::new(self.link.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES)
    }
}

impl Drop for Flight<'_> {
    fn drop(&mut self) {
        self.lane.fetches.fetch_sub(1, Ordering::Relaxed);
        // A request or reply that was lost would leave ranges lent for good.
        if let Some(memory) = &self.in_doubt {
            self.route.give_up(memory);
        }
    }
}

async fn ask_for_memory(link: Link, most_bytes: u64) -> Result<Arc<Reader>, Status> {
    let door = Door::open()?;
    let request = OpenMemoryRequest {
        door: Bytes::copy_from_slice(&door.name),
        neighbourhood: neighbourhood().unwrap_or_default().into(),
        most_bytes,
    };
    let mut client = SharedMemoryClient::new(link);
    let reply = tokio::time::timeout(OPENING_PATIENCE, client.open(request)).await;
    let reply = reply.map_err(|_| Status::deadline_exceeded("no answer"))??;
    Ok(door.accept(&reply.get_ref().secret)?)
}

/// Holds nothing alive while it waits, so that a loader that closes frees its memory at once.
async fn keep_memory(
    route: Weak<Route>,
    opening: impl Future<Output = Result<Arc<Reader>, Status>>,
) -> Option<()> {
    let memory = match opening.await {
        Ok(reader) => {
            let was_used = AtomicBool::new(false);
            let memory = Arc::new(OpenMemory { reader, was_used });
            *route.upgrade()?.memory.lock() = Memory::Open(memory.clone());
            Arc::downgrade(&memory)
        }
        Err(status) => {
            tracing::debug!("tensors will come through the socket: {}", status.message());
            tokio::time::sleep(RETRY_AFTER).await;
            *route.upgrade()?.memory.lock() = Memory::Closed;
            return None;
        }
    };
    let opened = Instant::now();
    loop {
        tokio::time::sleep(IDLE_AFTER).await;
        let memory = memory.upgrade()?;
        if !memory.was_used.swap(false, Ordering::Relaxed) || opened.elapsed() >= RENEWED_AFTER {
            route.upgrade()?.give_up(&memory);
            return None;
        }
    }
}
