//! A job bound to a table, and the digest that names it.

use std::collections::BTreeSet;

use bytes::Bytes;
use headrace_proto::MAX_JOB_BYTES;
use headrace_proto::v1::{JobSpec, OperatorVersion};
use headrace_table::Schema;

use crate::{Job, JobError, Plan};

/// Trainers and workers each bind the job, and must arrive at the same digest.
#[derive(Debug)]
pub struct BoundJob {
    pub job: Job,
    pub plan: Plan,
    /// What a trainer sends to the master and to workers.
    pub spec: JobSpec,
}

impl BoundJob {
    pub fn bind(job: Job, table_id: &str, schema: &Schema) -> Result<Self, JobError> {
        let job_json = job.to_json();
        if job_json.len() > MAX_JOB_BYTES {
            let bytes = job_json.len();
            return Err(JobError::Invalid {
                origin: job.origin().to_owned(),
                key: "the whole job".into(),
                problem: format!(
                    "it is {bytes} bytes as JSON, and the limit is {} MiB; shorten its lists of \
                     values, or have `headrace fit` learn them as a vocabulary",
                    MAX_JOB_BYTES >> 20
                ),
            });
        }
        let plan = Plan::bind(&job, &schema.to_arrow_with_system())?;
        let names = plan.select_columns().iter().chain(plan.value_columns());
        let columns: BTreeSet<_> = names.filter_map(|name| schema.column_id(name)).collect();
        // A column that is retired and added again, or rebuilt, has the same name but other values.
        let mut digest = blake3::Hasher::new();
        digest.update(&plan.digest());
        for column in &columns {
            digest.update(&column.0.to_le_bytes());
            if let Some(rebuilds @ 1..) = schema.column(*column).and_then(|known| known.generation)
            {
                digest.update(&rebuilds.to_le_bytes());
            }
        }
        let calls = plan.graph.calls.iter();
        let calls = BTreeSet::from_iter(calls.map(|call| (&call.name, &call.version)));
        let operators = calls.into_iter().map(|(name, version)| OperatorVersion {
            name: name.clone(),
            version: version.clone(),
        });
        let spec = JobSpec {
            table_id: table_id.to_owned(),
            job_json,
            schema_version: schema.version,
            digest: Bytes::copy_from_slice(digest.finalize().as_bytes()),
            columns: columns.iter().map(|column| column.0).collect(),
            operators: operators.collect(),
            for_device: false,
        };
        Ok(Self { job, plan, spec })
    }
}
