//! Gathers a run's job, schema and fitted artifact, for a checkpoint to carry.

use std::sync::Arc;

use bytes::Bytes;
use headrace_proto::v1::RecallJobRequest;
use headrace_table::BlockId;
use headrace_transform::{BoundJob, Recipe};
use tonic::{Response, Status};

use super::connection::Connection;
use super::opening::Opening;
use super::{Cursor, LoaderError};

const OLD_WORKERS: &str =
    "the workers are of a release that does not give out fitted artifacts; upgrade one of them";

/// From [`Loader::recipes`](super::Loader::recipes).
#[derive(Clone)]
pub struct Recipes {
    pub(super) connection: Arc<Connection>,
    pub(super) opening: Arc<Opening>,
}

impl Recipes {
    /// The recipe of the rows at `cursor`. Only a replay can have more than one.
    pub async fn at(&self, cursor: &Cursor) -> Result<Recipe, LoaderError> {
        let stretch = &self.opening.stretches[self.opening.stretch_of(cursor)?];
        let BoundJob { job, plan, spec } = &*stretch.job;
        let artifact = match job.artifact() {
            Some(hash) => {
                let asking = self.artifact(&stretch.job, hash);
                Some(self.connection.waits.limit(asking).await?)
            }
            None => None,
        };
        let schema = stretch.schema.flattened();
        Ok(Recipe::new(&spec.table_id, job.clone(), schema, artifact)?.with_operators_of(plan))
    }

    /// Only workers have the keys that open it.
    async fn artifact(&self, job: &BoundJob, hash: &str) -> Result<Bytes, LoaderError> {
        let request = &RecallJobRequest {
            digest: job.spec.digest.clone(),
            table_id: job.spec.table_id.clone(),
            artifact_hash: hash.to_owned(),
        };
        // An older worker ignores the hash, and answers with the stored job or misses it by name.
        let stored_job = &format!("jobs/{}", hex::encode(&job.spec.digest));
        let asking = (self.connection).ask_worker(BlockId(0), &[], None, |mut worker| async move {
            let reply = worker.client.recall_job(request.clone()).await;
            match reply.map(|reply| reply.into_inner().artifact) {
                Ok(artifact) if !artifact.is_empty() => Ok(Response::new(artifact)),
                Err(status) if !status.message().starts_with(stored_job) => Err(status),
                _ => Err(Status::failed_precondition(OLD_WORKERS)),
            }
        });
        asking.await.map_err(|error| match error {
            LoaderError::Failed(text) if text == OLD_WORKERS => LoaderError::OldWorkers(text),
            other => other,
        })
    }
}
