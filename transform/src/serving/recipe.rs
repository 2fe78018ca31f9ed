//! All that turns rows into a model's inputs, in one piece for a checkpoint to carry.
//!
//! ```text
//! magic "HRRECIPE", format (u32), header's length (u64), header (JSON), artifact, BLAKE3 of all that
//! ```
//!
//! Numbers are little-endian. It is not encrypted, and reveals the job's filter and the fitted ids.

use std::fmt;
use std::sync::Arc;

use arrow_schema::SchemaRef;
use bytes::Bytes;
use headrace_table::Schema;
use serde::{Deserialize, Serialize};

use crate::fit::check_pin;
use crate::ops::Signature;
use crate::{Job, JobError, Layout, Plan};

const MAGIC: &[u8; 8] = b"HRRECIPE";
/// Format 2 adds `calls` to the header. A recipe with none is still written as format 1, so that
/// older servers can read it.
const FORMAT: u32 = 2;
const ORIGIN: &str = "the recipe's job";

/// A job, the schema that it was bound to, and its fitted artifact.
#[derive(Clone)]
pub struct Recipe {
    table_id: String,
    job: Job,
    schema: Schema,
    artifact: Option<Bytes>,
}

#[derive(Serialize, Deserialize)]
struct Header {
    table_id: String,
    /// Text, since only the job's own parser checks it.
    job_json: String,
    schema: Schema,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    calls: Vec<Signature>,
}

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RecipeError {
    #[error("this is not a recipe; pass what `loader.recipe()` gave, unchanged")]
    Foreign,
    #[error("the recipe has format {0}, but this Headrace reads up to {FORMAT}; upgrade it")]
    TooNew(u32),
    #[error("the recipe is damaged or cut short; copy it again")]
    Damaged,
    #[error(transparent)]
    Job(#[from] JobError),
}

impl Recipe {
    /// `artifact` must be the one that `job` pins, if it pins one.
    pub fn new(
        table_id: &str,
        job: Job,
        schema: Schema,
        artifact: Option<Bytes>,
    ) -> Result<Self, JobError> {
        match &artifact {
            Some(artifact) => check_pin(&job, artifact)?,
            None if job.artifact().is_some() => {
                return Err(job.error("artifact", "the job pins one, and none was given"));
            }
            None => {}
        }
        Ok(Self {
            table_id: table_id.to_owned(),
            job,
            schema,
            artifact,
        })
    }

    /// Records the versions of the user's own operators that `plan`, the job's, was bound with.
    /// [`Transform::from_recipe`](crate::Transform::from_recipe) then refuses any other.
    #[must_use]
    pub fn with_operators_of(mut self, plan: &Plan) -> Self {
        self.job.calls.clone_from(&plan.graph.calls);
        self
    }

    /// Equal recipes give equal bytes.
    pub fn to_bytes(&self) -> Vec<u8> {
        let header = Header {
            table_id: self.table_id.clone(),
            job_json: self.job.to_json(),
            schema: self.schema.clone(),
            calls: self.job.calls.clone(),
        };
        let format = if header.calls.is_empty() { 1 } else { FORMAT };
        let header = serde_json::to_vec(&header).expect("a schema has only string keys");
        let parts: [&[u8]; 5] = [
            MAGIC,
            &format.to_le_bytes(),
            &(header.len() as u64).to_le_bytes(),
            &header,
            self.artifact().unwrap_or_default(),
        ];
        let mut bytes = parts.concat();
        let checksum = blake3::hash(&bytes);
        bytes.extend(checksum.as_bytes());
        bytes
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self, RecipeError> {
        let rest = bytes.strip_prefix(MAGIC).ok_or(RecipeError::Foreign)?;
        let (format, _) = rest.split_first_chunk().ok_or(RecipeError::Damaged)?;
        let format = u32::from_le_bytes(*format);
        if format > FORMAT {
            return Err(RecipeError::TooNew(format));
        }
        let (header, artifact) = split(bytes).ok_or(RecipeError::Damaged)?;
        let mut job = Job::from_json(&header.job_json, ORIGIN)?;
        job.calls = header.calls;
        let artifact = (!artifact.is_empty()).then(|| Bytes::copy_from_slice(artifact));
        Ok(Self::new(&header.table_id, job, header.schema, artifact)?)
    }

    pub fn table_id(&self) -> &str {
        &self.table_id
    }

    pub fn job(&self) -> &Job {
        &self.job
    }

    /// All the columns that the job could name.
    pub fn schema(&self) -> SchemaRef {
        self.schema.to_arrow_with_system()
    }

    pub fn artifact(&self) -> Option<&[u8]> {
        self.artifact.as_deref()
    }

    /// What the trainer's batches looked like, labels included.
    pub fn layout(&self) -> Result<Arc<Layout>, JobError> {
        Ok(Plan::bind(&self.job, &self.schema())?.layout().clone())
    }
}

/// The header and the artifact, if the checksum holds.
fn split(bytes: &[u8]) -> Option<(Header, &[u8])> {
    let (body, checksum) = bytes.split_last_chunk::<{ blake3::OUT_LEN }>()?;
    let body = Some(body).filter(|body| blake3::hash(body) == *checksum)?;
    let (length, rest) = (body.get(MAGIC.len() + size_of::<u32>()..)?).split_first_chunk()?;
    let length = usize::try_from(u64::from_le_bytes(*length)).ok()?;
    let (header, artifact) = rest.split_at_checked(length)?;
    Some((serde_json::from_slice(header).ok()?, artifact))
}

/// The job and the artifact hold values, which must not reach a log.
impl fmt::Debug for Recipe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Recipe")
            .field("table_id", &self.table_id)
            .field("job", &self.job.name)
            .finish_non_exhaustive()
    }
}
