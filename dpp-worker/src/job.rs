//! A job bound to a table, and the sealed copy of it that lineage relies on.

use std::collections::HashMap;
use std::sync::Arc;

use headrace_proto::v1::{JobSpec, RecallJobReply};
use headrace_table::wire::Wire;
use headrace_table::{ColumnId, Keys, Schema, Table};
use headrace_transform::{BoundJob, Job, JobError, Plan};
use serde::{Deserialize, Serialize};

use crate::error::WorkerErrorCause;
use crate::{Depth, WorkerError};

const STORED_FORMAT: u32 = 1;
const JOB_PURPOSE: &str = "job";
const ARTIFACT_PURPOSE: &str = "artifact";

/// The parts of a [`BoundJob`], with the ids of the columns that a worker must read for it.
#[derive(Debug)]
pub struct WorkerJob {
    pub job: Job,
    pub plan: Plan,
    pub spec: JobSpec,
    pub(crate) schema: Arc<Schema>,
    /// The columns that the plan reads, by name.
    pub(crate) column_ids: HashMap<String, ColumnId>,
    pub(crate) select_columns: Vec<ColumnId>,
    pub(crate) all_columns: Vec<ColumnId>,
}

#[derive(Serialize, Deserialize)]
struct StoredJob {
    format: u32,
    job_json: String,
    schema_json: String,
}

impl WorkerJob {
    pub fn bind(job: Job, table_id: &str, schema: Arc<Schema>) -> Result<Self, JobError> {
        let BoundJob { job, plan, spec } = BoundJob::bind(job, table_id, &schema)?;
        let names = plan.select_columns().iter().chain(plan.value_columns());
        let column_ids: HashMap<_, _> = names
            .filter_map(|name| Some((name.clone(), schema.column_id(name)?)))
            .collect();
        let select_columns = plan.select_columns().iter();
        let select_columns = select_columns
            .filter_map(|name| column_ids.get(name).copied())
            .collect();
        let all_columns = spec.columns.iter().copied().map(ColumnId).collect();
        Ok(Self {
            job,
            plan,
            spec,
            schema,
            column_ids,
            select_columns,
            all_columns,
        })
    }

    /// The columns that computing to `depth` reads.
    pub(crate) fn columns(&self, depth: Depth) -> &[ColumnId] {
        match depth {
            Depth::Rows => &self.select_columns,
            Depth::Tensors | Depth::ForDevice => &self.all_columns,
        }
    }

    /// Binds a trainer's job again, with the artifact that only workers can open.
    pub(crate) async fn for_worker(
        spec: &JobSpec,
        table: &Table,
        keys: &Keys,
    ) -> Result<Self, WorkerError> {
        if table.schema_at(spec.schema_version).is_none() {
            table.refresh().await?;
        }
        let schema = table.schema_at(spec.schema_version);
        let schema = schema.ok_or(WorkerErrorCause::NoSuchSchema)?;
        let mut bound = Self::bind(
            Job::from_json(&spec.job_json, "job")?,
            &spec.table_id,
            schema,
        )?;
        if bound.spec.digest != spec.digest {
            return Err(WorkerErrorCause::OtherDigest.into());
        }
        if let Some(hash) = bound.job.artifact() {
            let artifact = open_artifact(hash, table, keys).await?;
            bound.plan = bound.plan.with_artifact(&artifact)?;
        }
        Ok(bound)
    }

    /// Stores the job under its digest. It is sealed, because a filter holds values.
    pub(crate) async fn store(&self, table: &Table, keys: &Keys) -> Result<(), WorkerError> {
        let path = path_of(&self.spec.digest);
        if table.get_side(&path).await?.is_some() {
            return Ok(());
        }
        let stored = StoredJob {
            format: STORED_FORMAT,
            job_json: self.spec.job_json.clone(),
            schema_json: self.schema.to_json(),
        };
        let text = serde_json::to_vec(&stored).expect("a number and two strings are valid JSON");
        table
            .create_side(&path, keys.seal(JOB_PURPOSE, path.as_bytes(), &text).into())
            .await?;
        Ok(())
    }

    /// The job and schema that were stored under `digest`.
    pub async fn recall(
        digest: &[u8],
        table: &Table,
        keys: &Keys,
    ) -> Result<RecallJobReply, WorkerError> {
        let path = path_of(digest);
        let Some(text) = open_side(table, keys, JOB_PURPOSE, &path).await? else {
            return Err(WorkerErrorCause::JobNotStored { path }.into());
        };
        match serde_json::from_slice(&text) {
            Ok(StoredJob {
                format: STORED_FORMAT,
                job_json,
                schema_json,
            }) => Ok(RecallJobReply {
                job_json,
                schema_json,
                ..RecallJobReply::default()
            }),
            _ => Err(WorkerErrorCause::StoredJobTooNew { path }.into()),
        }
    }
}

pub(crate) async fn open_artifact(
    hash: &str,
    table: &Table,
    keys: &Keys,
) -> Result<Vec<u8>, WorkerError> {
    // It comes from a caller, and becomes part of a path.
    if hash.len() != 64 || !hash.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return Err(WorkerErrorCause::NotAnArtifactHash.into());
    }
    let artifact = open_side(table, keys, ARTIFACT_PURPOSE, &format!("artifacts/{hash}")).await?;
    let hash = hash.to_owned();
    Ok(artifact.ok_or(WorkerErrorCause::NoSuchArtifact { hash })?)
}

async fn open_side(
    table: &Table,
    keys: &Keys,
    purpose: &str,
    path: &str,
) -> Result<Option<Vec<u8>>, WorkerError> {
    let sealed = table.get_side(path).await?;
    Ok(sealed
        .map(|sealed| keys.open(purpose, path.as_bytes(), &sealed))
        .transpose()?)
}

fn path_of(digest: &[u8]) -> String {
    format!("jobs/{}", hex::encode(digest))
}
