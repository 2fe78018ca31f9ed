//! The gRPC methods that trainers call. `proto/worker.proto` says what each means.

use std::sync::Arc;
use std::time::Instant;

use headrace_proto::v1::shared_memory_server::SharedMemoryServer;
use headrace_proto::v1::worker_server::{Worker, WorkerServer};
use headrace_proto::v1::{
    FetchReply, FetchRequest, JobSpec, RecallJobReply, RecallJobRequest, Split,
};
use headrace_proto::{MAX_REQUEST_BYTES, WIRE_VERSION};
use headrace_table::Block;
use headrace_table::wire::Wire;
use tonic::service::Routes;
use tonic::{Request, Response, Status};

use crate::error::{SplitError, WorkerErrorCause};
use crate::job::open_artifact;
use crate::reply::{UnsentTensors, append_tensors};
use crate::sharing::lend;
use crate::{Engine, WorkerError, WorkerJob};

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
        let (job, block) = unpack(request.split.unwrap_or_default())?;
        tracing::Span::current().record("block", block.id.0);
        let slices: Vec<_> = request
            .slices
            .iter()
            .map(|slice| slice.start as usize..slice.end as usize)
            .collect();
        if !slices
            .iter()
            .flat_map(|slice| [slice.start, slice.end])
            .is_sorted()
        {
            return Err(WorkerError::from(WorkerErrorCause::UnsortedSlices).into());
        }
        let rows: u64 = slices.iter().map(|slice| slice.len() as u64).sum();
        let charge = self
            .replies
            .charge(
                block.decoded_bytes.saturating_mul(rows) / u64::from(block.stored_rows().max(1)),
            )
            .await;
        let asked = Instant::now();
        let result = self
            .result_for_fetch(&job, &block, !slices.is_empty())
            .await?;
        let read_seconds = asked.elapsed().as_secs_f64() * result.effort.read_share();
        let positions = result.positions_of(&request.probes)?;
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
        let mut response = Response::new(reply);
        if let Some(parts) = unsent {
            (response.extensions_mut()).insert(UnsentTensors::new(parts, charge));
        }
        Ok(response)
    }
}

pub(crate) fn unpack(split: Split) -> Result<(JobSpec, Block), WorkerError> {
    match (
        split.job,
        Block::from_either(split.block, &split.block_json),
    ) {
        (Some(job), Ok(block)) => Ok((job, block)),
        _ => Err(WorkerErrorCause::UnreadableSplit.into()),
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
