//! The gRPC methods that trainers call. `proto/worker.proto` says what each means.

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use futures::FutureExt;
use headrace_proto::v1::shared_memory_server::SharedMemoryServer;
use headrace_proto::v1::worker_server::{Worker, WorkerServer};
use headrace_proto::v1::{FetchReply, FetchRequest, JobSpec, RecallJobReply, RecallJobRequest};
use headrace_proto::{MAX_REQUEST_BYTES, WIRE_VERSION};
use tonic::service::Routes;
use tonic::{Request, Response, Status};

use crate::error::{SplitError, WorkerErrorCause};
use crate::job::open_artifact;
use crate::older_loaders::share_of;
use crate::reply::{UnsentTensors, append_tensors};
use crate::results::no_such_rows;
use crate::sharing::lend;
use crate::spans::Subject;
use crate::{Engine, SplitResult, WorkerError, WorkerJob};

impl Engine {
    /// The gRPC service.
    pub fn router(self: &Arc<Self>) -> axum::Router {
        let server = WorkerServer::from_arc(self.clone());
        let router = Routes::new(server.max_decoding_message_size(MAX_REQUEST_BYTES))
            .add_service(SharedMemoryServer::from_arc(self.sharing.clone()))
            .into_axum_router()
            .reset_fallback();
        router.route_layer(axum::middleware::map_response(append_tensors))
    }

    #[tracing::instrument(level = "debug", name = "fetch", skip_all, fields(block))]
    async fn answer(&self, request: FetchRequest) -> Result<Response<FetchReply>, SplitError> {
        let arrived = Instant::now();
        let (job, subject) = Subject::unpack(request.split.unwrap_or_default())?;
        tracing::Span::current().record("block", subject.blocks().start.0);
        let bounds = (request.slices.iter()).flat_map(|slice| [slice.start, slice.end]);
        if !bounds.is_sorted() {
            return Err(WorkerError::from(WorkerErrorCause::UnsortedSlices).into());
        }
        let needs_tensors = !request.slices.is_empty();
        let (mut result, mut own) = self.rows_of(&job, &subject, needs_tensors).await?;
        let read_seconds = arrived.elapsed().as_secs_f64() * result.effort.read_share();
        let rows = (request.slices.iter()).map(|slice| (slice.end - slice.start) as usize);
        let bytes = result.bytes_of(rows.sum::<usize>().min(own.len()));
        let charge = match self.replies.charge(bytes).now_or_never() {
            Some(charge) => charge,
            None => {
                // A request that waits must not keep a result alive outside the cache's budget.
                drop(result);
                let charge = self.replies.charge(bytes).await;
                (result, own) = self.rows_of(&job, &subject, needs_tensors).await?;
                charge
            }
        };
        let is_beyond = |end: u64| end > own.len() as u64;
        if (request.slices.last()).is_some_and(|last| is_beyond(last.end.into()))
            || (request.probes.iter()).any(|&row| is_beyond(u64::from(row) + 1))
        {
            return Err(no_such_rows().into());
        }
        let at = |row: u32| own.start + row as usize;
        let slices =
            Vec::from_iter((request.slices.iter()).map(|rows| at(rows.start)..at(rows.end)));
        let probes = Vec::from_iter(request.probes.iter().map(|&row| at(row) as u32));
        let positions = result.positions_of(&probes)?;
        let tensors = slices
            .last()
            .map(|last| result.tensors(last.end))
            .transpose()?;
        let mut reply = FetchReply {
            positions,
            read_seconds,
            wire_version: WIRE_VERSION,
            ..FetchReply::default()
        };
        let writer = self.sharing.writer_for(request.loans, &mut reply);
        if let Some((writer, tensors)) = writer.zip(tensors) {
            reply.shared = lend(writer, tensors.clone(), slices.clone()).await;
        }
        // This is at most a copy at memory speed, which costs less than a hand-over to another thread.
        let unsent = tensors.filter(|_| reply.shared.is_none());
        let unsent = unsent.map(|tensors| tensors.encode_for(&slices, request.wire_version));
        reply.compute_seconds = arrived.elapsed().as_secs_f64() - read_seconds;
        let shared = reply.shared.map_or(0, |range| range.end - range.start);
        self.metrics.shared_bytes.inc_by(shared);
        let mut response = Response::new(reply);
        if let Some(parts) = unsent {
            let sent = parts.iter().map(|part| part.len() as u64);
            self.metrics.sent_bytes.inc_by(sent.sum());
            (response.extensions_mut()).insert(UnsentTensors::new(parts, charge));
        }
        Ok(response)
    }

    /// A result that has the split's rows, and where they are in it.
    async fn rows_of(
        &self,
        job: &JobSpec,
        subject: &Subject,
        needs_tensors: bool,
    ) -> Result<(Arc<SplitResult>, Range<usize>), SplitError> {
        if let Subject::Described(lone) = subject
            && let Some(span) = (self.recent_spans.around(lone.first(), job, &self.table)).await
        {
            let whole = Subject::Described(span.clone());
            // If this fails, the fault may be another block's.
            let result = self.result_for_fetch(job, &whole, needs_tensors).await;
            if let Some(share) = result
                .ok()
                .and_then(|all| share_of(lone.first(), &span, all))
            {
                return Ok(share);
            }
        }
        let result = self.result_for_fetch(job, subject, needs_tensors).await?;
        let rows = 0..result.kept();
        Ok((result, rows))
    }
}

#[tonic::async_trait]
impl Worker for Engine {
    async fn fetch(&self, request: Request<FetchRequest>) -> Result<Response<FetchReply>, Status> {
        let wire_version = request.get_ref().wire_version;
        let answer = self.answer(request.into_inner()).await;
        answer.map_err(|error| error.into_status(wire_version))
    }

    async fn recall_job(
        &self,
        request: Request<RecallJobRequest>,
    ) -> Result<Response<RecallJobReply>, Status> {
        let RecallJobRequest {
            digest,
            table_id,
            artifact_hash,
        } = request.into_inner();
        if !table_id.is_empty() {
            self.check_table(&table_id)?;
        }
        if !artifact_hash.is_empty() {
            let artifact = open_artifact(&artifact_hash, &self.table, &self.keys).await?;
            return Ok(Response::new(RecallJobReply {
                artifact: artifact.into(),
                ..RecallJobReply::default()
            }));
        }
        let recalled = WorkerJob::recall(&digest, &self.table, &self.keys).await?;
        Ok(Response::new(recalled))
    }
}
