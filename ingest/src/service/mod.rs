//! The ingest service: a request becomes one batch, is checked, and is synced to the spool.
//!
//! Only then is it answered, and by then its rejected rows are stored too. A request holds a share
//! of the memory budget from its first byte to its answer, so a slow disk slows the senders.
//! The share starts as a guess from the request's length, and grows with what decoding takes.

mod admission;
mod allowance;
#[cfg(test)]
mod charges;
mod grpc;
mod http;
mod metrics;
mod producers;
mod request;

use std::num::NonZero;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;

use headrace_table::{Keys, Table};
use tokio_util::task::TaskTracker;
use tracing::{Instrument, debug_span};

pub use self::admission::{is_grpc, read_body};
pub use self::allowance::{Allowance, Share};
pub(crate) use self::metrics::Metrics;
#[cfg(test)]
pub(crate) use self::request::Payload;
pub(crate) use self::request::{Numbering, Request};
use self::request::{Prepared, Receipt};
use crate::JoinConfig;
use crate::budget::Budget;
use crate::decode::Rejected;
use crate::entry::Body;
use crate::error::{PipelineError, Result};
use crate::files::RejectStore;
use crate::shape::Shapes;
use crate::spool::Spool;

pub(crate) struct Intake {
    table: Table,
    keys: Arc<Keys>,
    spool: Arc<Spool>,
    shapes: Shapes,
    /// `None` without a join.
    shards: Option<NonZero<u8>>,
    rejects: RejectStore,
    bodies: Allowance,
    decoding: Allowance,
    metrics: Metrics,
    in_flight: TaskTracker,
}

impl Intake {
    pub fn new(
        table: &Table,
        keys: &Arc<Keys>,
        spool: &Arc<Spool>,
        join: Option<&JoinConfig>,
        budget: Budget,
        metrics: Metrics,
    ) -> Result<Self> {
        Ok(Self {
            table: table.clone(),
            keys: Arc::clone(keys),
            spool: Arc::clone(spool),
            shapes: Shapes::new(table, join)?,
            shards: join.map(|join| join.shards),
            rejects: RejectStore::new(table.clone(), Arc::clone(keys)).counted_in(&metrics.rejects),
            bodies: Allowance::new(budget.bodies),
            decoding: Allowance::new(budget.decoding),
            metrics,
            in_flight: TaskTracker::new(),
        })
    }

    /// The HTTP and gRPC routes.
    pub fn routes(self: &Arc<Self>) -> axum::Router {
        let admit = axum::middleware::from_fn_with_state(Arc::clone(self), admission::admit);
        http::routes(self)
            .merge(grpc::routes(self))
            .route_layer(admit)
    }

    /// Refuses new requests, and waits for those under way.
    pub async fn close(&self) {
        self.in_flight.close();
        self.in_flight.wait().await;
    }

    /// Appends an entry with no rows to every lane.
    pub async fn append_watermark(&self, ends_run: bool) -> Result<headrace_table::Timestamp> {
        let body = Body {
            ends_run,
            ..Body::default()
        };
        let shards = self.shards.map_or(1, NonZero::get);
        self.spool.append(vec![body; shards.into()]).await
    }

    async fn accept(self: &Arc<Self>, request: Request) -> Result<Receipt> {
        // Taken first, so that `close` either waits for this request or has already shut it out.
        let in_flight = self.in_flight.token();
        if self.in_flight.is_closed() {
            return Err(PipelineError::Unavailable(
                "this ingest node is shutting down; retry, on another if there is one".into(),
            ));
        }
        request.check()?;
        let share = self.decoding.take(request.likely_bytes()).await?;
        // A task of its own keeps the share until the memory is free, even if the sender hangs up.
        let intake = Arc::clone(self);
        let keeping = async move {
            let _held = in_flight;
            intake.keep(request, share).await
        };
        let task = tokio::spawn(keeping.in_current_span());
        task.await.unwrap_or_else(|error| {
            Err(PipelineError::Damaged(format!(
                "the request failed inside Headrace ({error}); please report this"
            )))
        })
    }

    async fn keep(&self, request: Request, share: Share) -> Result<Receipt> {
        let request = Arc::new(request);
        let (mut prepared, mut share) = self.prepare(&request, share).await?;
        // The sender may know of a schema change before this node does.
        if !prepared.as_ref().is_ok_and(Prepared::is_clean) {
            let version = match &prepared {
                Ok(prepared) => prepared.schema_version,
                Err(_) => self.table.head().schema_version,
            };
            if (self.table.refresh().await).is_ok_and(|head| head.schema_version != version) {
                drop(prepared);
                (prepared, share) = self.prepare(&request, share).await?;
            }
        }
        let prepared = prepared?;
        // The room that only decoding needed is not kept from others during the fsync.
        share.shrink_to(prepared.bytes().max(request.likely_bytes()));
        let receipt = Receipt::of(&prepared);
        if !prepared.rejected.is_empty() {
            let span = debug_span!("keep_rejects", rows = prepared.rejected.len());
            let keeping = self.keep_rejects(&request, prepared.rejected);
            keeping.instrument(span).await?;
        }
        if prepared.accepted > 0 {
            let span = debug_span!("spool", rows = prepared.accepted);
            self.spool.append(prepared.bodies).instrument(span).await?;
        }
        drop(share);
        self.metrics.count(&request, &receipt);
        Ok(receipt)
    }

    async fn keep_rejects(&self, request: &Request, rejected: Vec<Rejected>) -> Result<()> {
        let (store, stream, name) = (&self.rejects, request.kind.into(), &*request.producer);
        Ok(match &request.numbering {
            Numbering::None => store.keep_request(stream, None, rejected).await,
            Numbering::Sequence(n) => store.keep_request(stream, Some((name, *n)), rejected).await,
            Numbering::File { hash, rows } => {
                (store.keep_file_rows(stream, *hash, name, rows, rejected)).await
            }
        }?)
    }

    /// Also returns the share that covers the outcome, which may itself be a refusal.
    async fn prepare(
        &self,
        request: &Arc<Request>,
        mut share: Share,
    ) -> Result<(Result<Prepared>, Share)> {
        loop {
            let (shape, shards) = (self.shapes.current()?, self.shards);
            let (request, keys) = (Arc::clone(request), Arc::clone(&self.keys));
            let span = debug_span!("decode", kind = request.kind.name());
            let attempt = on_rayon(move || {
                let _entered = span.entered();
                let room = &mut |bytes| share.grow_to(bytes);
                (request.prepare_within(&shape, shards, &keys, room), share)
            });
            let (outcome, used) = attempt.await;
            match outcome.transpose() {
                Some(prepared) => return Ok((prepared, used)),
                None => share = self.decoding.exchange(used).await?,
            }
        }
    }
}

/// A panic resumes in the caller, since one on Rayon's own thread would end the process.
async fn on_rayon<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let (done, outcome) = tokio::sync::oneshot::channel();
    rayon::spawn(move || _ = done.send(panic::catch_unwind(AssertUnwindSafe(work))));
    let outcome = outcome.await.expect("Rayon runs the work it is given");
    outcome.unwrap_or_else(|panic| panic::resume_unwind(panic))
}
