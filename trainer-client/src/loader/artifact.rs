//! Gets a job's fitted artifact from a worker.

use bytes::Bytes;
use headrace_proto::v1::RecallJobRequest;
use headrace_table::BlockId;
use headrace_transform::BoundJob;
use tonic::{Response, Status};

use super::LoaderError;
use super::connection::Connection;

const OLD_WORKERS: &str =
    "the workers are of a release that does not give out fitted artifacts; upgrade one of them";

/// The fitted artifact, if the job pins one. Only workers have the keys that open it.
pub async fn artifact_of(
    connection: &Connection,
    job: &BoundJob,
) -> Result<Option<Bytes>, LoaderError> {
    let Some(hash) = job.job.artifact() else {
        return Ok(None);
    };
    let request = &RecallJobRequest {
        digest: job.spec.digest.clone(),
        table_id: job.spec.table_id.clone(),
        artifact_hash: hash.to_owned(),
    };
    // An older worker ignores the hash, and answers with the stored job or misses it by name.
    let stored_job = &format!("jobs/{}", hex::encode(&job.spec.digest));
    let asking = connection.ask_worker(BlockId(0), &[], None, |mut worker| async move {
        let reply = worker.client.recall_job(request.clone()).await;
        match reply.map(|reply| reply.into_inner().artifact) {
            Ok(artifact) if !artifact.is_empty() => Ok(Response::new(artifact)),
            Err(status) if !status.message().starts_with(stored_job) => Err(status),
            _ => Err(Status::failed_precondition(OLD_WORKERS)),
        }
    });
    asking.await.map(Some).map_err(|error| match error {
        LoaderError::Failed(text) if text == OLD_WORKERS => LoaderError::OldWorkers(text),
        other => other,
    })
}
