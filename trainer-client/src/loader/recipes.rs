//! Gathers a run's job, schema and fitted artifact, for a checkpoint to carry.

use std::sync::Arc;

use headrace_transform::{BoundJob, Recipe};

use super::artifact::artifact_of;
use super::connection::Connection;
use super::opening::Opening;
use super::{Cursor, LoaderError};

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
        let asking = artifact_of(&self.connection, &stretch.job);
        let artifact = self.connection.waits.limit(asking).await?;
        let schema = stretch.schema.flattened();
        Ok(Recipe::new(&spec.table_id, job.clone(), schema, artifact)?.with_operators_of(plan))
    }
}
