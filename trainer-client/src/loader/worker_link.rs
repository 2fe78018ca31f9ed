//! One remote worker, and which form of a block it reads. `proto/master.proto` lists the versions.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use headrace_proto::v1::master_client::MasterClient;
use headrace_proto::v1::worker_client::WorkerClient;
use headrace_proto::v1::{FetchReply, FetchRequest};
use headrace_proto::{Link, reads_typed};
use headrace_table::Block;
use headrace_table::wire::Wire;
use tonic::{Response, Status};

use super::older_workers::describe;
use super::planned::Planned;
use super::transport::Route;

/// How an older worker begins its refusal of a split in a form that it does not know.
const UNREADABLE_SPLIT: &str = "the split cannot be read";

/// Clones share the connection, and what is known of the worker.
#[derive(Clone)]
pub struct WorkerLink {
    pub client: WorkerClient<Link>,
    route: Arc<Route>,
    /// As the worker's last reply said.
    reads_typed: Arc<AtomicBool>,
}

impl WorkerLink {
    pub fn new(route: Route) -> Self {
        Self {
            client: route.client(),
            route: Arc::new(route),
            reads_typed: Arc::default(),
        }
    }

    /// Sends `request` with the span put into its split: by name, unless the master described it.
    pub async fn fetch(
        self,
        request: &FetchRequest,
        planned: &Planned,
        master: &MasterClient<Link>,
    ) -> Result<Response<FetchReply>, Status> {
        if !planned.description.initialized() {
            let mut named = request.clone();
            named.split.get_or_insert_default().span = Some(planned.name);
            match self.route.fetch(named).await {
                // An older worker has come since the plan. It can read no table with longer spans.
                Err(status)
                    if status.message().starts_with(UNREADABLE_SPLIT)
                        && planned.name.blocks == 1 => {}
                outcome => return outcome,
            }
        }
        let block = (planned.description).get_or_try_init(|| describe(master.clone(), planned));
        self.fetch_described(request, block.await?).await
    }

    /// Sends `block` as JSON, which every worker reads, until this one has said that it reads the
    /// message.
    async fn fetch_described(
        self,
        request: &FetchRequest,
        block: &Block,
    ) -> Result<Response<FetchReply>, Status> {
        if self.reads_typed.load(Ordering::Relaxed) {
            let mut typed = request.clone();
            typed.split.get_or_insert_default().block = Some(block.to_message());
            match self.route.fetch(typed).await {
                // An older worker has taken over the address, as in a rollback.
                Err(status) if status.message().starts_with(UNREADABLE_SPLIT) => {}
                outcome => return outcome,
            }
        }
        let mut as_json = request.clone();
        as_json.split.get_or_insert_default().block_json = block.to_json();
        let reply = self.route.fetch(as_json).await?;
        (self.reads_typed).store(reads_typed(reply.get_ref().wire_version), Ordering::Relaxed);
        Ok(reply)
    }
}
