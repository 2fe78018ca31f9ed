//! The gRPC methods that trainers call. `proto/worker.proto` says what each means.

use std::sync::Arc;

use headrace_proto::v1::worker_server::{Worker, WorkerServer};
use headrace_proto::v1::{
    FetchReply, FetchRequest, JobSpec, RecallJobReply, RecallJobRequest, Split,
};
use headrace_table::Block;
use tonic::{Request, Response, Status};

use crate::job::refused;
use crate::{BoundJob, Engine, WorkerError};

impl Engine {
    /// The gRPC service.
    pub fn service(self: &Arc<Self>) -> WorkerServer<Self> {
        WorkerServer::from_arc(self.clone())
    }

    async fn answer(&self, request: FetchRequest) -> Result<FetchReply, WorkerError> {
        let (job, block) = unpack(request.split.unwrap_or_default())?;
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
            return Err(refused("the request's slices must ascend and not overlap"));
        }
        let result = self.result(&job, &block, !slices.is_empty()).await?;
        let positions = result.positions_of(&request.probes)?;
        let Some(last) = slices.last() else {
            return Ok(FetchReply {
                positions,
                ..FetchReply::default()
            });
        };
        // This is a copy at memory speed, which costs less than a hand-over to another thread.
        let tensors = result.tensors(last.end)?.encode(&slices);
        Ok(FetchReply { tensors, positions })
    }
}

pub(crate) fn unpack(split: Split) -> Result<(JobSpec, Block), WorkerError> {
    match (split.job, serde_json::from_str(&split.block_json)) {
        (Some(job), Ok(block)) => Ok((job, block)),
        _ => Err(refused(
            "the split cannot be read; give every role the same version of Headrace",
        )),
    }
}

#[tonic::async_trait]
impl Worker for Engine {
    async fn fetch(&self, request: Request<FetchRequest>) -> Result<Response<FetchReply>, Status> {
        Ok(Response::new(self.answer(request.into_inner()).await?))
    }

    async fn recall_job(
        &self,
        request: Request<RecallJobRequest>,
    ) -> Result<Response<RecallJobReply>, Status> {
        let recalled = BoundJob::recall(&request.get_ref().digest, &self.table, &self.keys).await?;
        Ok(Response::new(recalled))
    }
}
