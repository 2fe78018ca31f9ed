//! The same features at serving time, from the rows that `import` takes.

mod columns;
mod meaning;
mod recipe;
mod request;

use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::Schema;

use crate::fit::generation;
use crate::{Batch, Job, JobError, Layout, Plan, Selection, TransformError};
use columns::{Columns, Origin, as_stored};
pub use meaning::Changes;
pub use recipe::{Recipe, RecipeError};
pub use request::{Input, Request};

/// Computes a job's dense and sparse features, bit for bit as workers do.
///
/// Every row is kept, in order: the filter, sampling, shuffle, labels and passthrough are for
/// training, and the columns that only they use may be absent.
///
/// ```
/// use std::sync::Arc;
/// use arrow_array::{ArrayRef, Int64Array, RecordBatch};
/// use headrace_transform::{Ids, Job, Transform};
///
/// let job = Job::from_toml(
///     r#"sparse = [{ columns = ["item"], ops = [{ op = "hash", buckets = 100 }] }]"#,
///     "job.toml",
/// )?;
/// let items: ArrayRef = Arc::new(Int64Array::from(vec![Some(0), None, Some(1)]));
/// let rows = RecordBatch::try_from_iter([("item", items)])?;
///
/// let transform = Transform::new(&job, &rows.schema(), None)?;
/// let batch = transform.apply(&rows)?;
/// assert_eq!(batch.values, Ids::I64(vec![6, 60]));
/// assert_eq!(batch.lengths, [1, 0, 1]);
///
/// let batch = transform.apply_json(br#"[{"item": 0}, {}, {"item": "1"}]"#)?;
/// assert_eq!(batch.values, Ids::I64(vec![6, 60]));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Transform {
    plan: Plan,
    columns: Columns,
    table_id: Option<String>,
    warnings: Vec<String>,
}

impl Transform {
    /// `schema` has the table's columns in the table's order, since globs and SQL depend on both
    /// order and types. `artifact` is what `headrace fit --export` wrote, if the job is fitted. A
    /// schema is refused if the artifact shows that it is not the table's.
    pub fn new(job: &Job, schema: &Schema, artifact: Option<&[u8]>) -> Result<Self, JobError> {
        let mut schema = as_stored(schema);
        let is_marked = (schema.fields().iter()).any(|field| generation(field).is_some());
        let mut plan = Plan::for_serving(job, &schema)?;
        let warnings = match artifact {
            Some(artifact) => plan.load_doubting(&mut schema, artifact)?,
            None if plan.graph.steps.iter().any(|step| step.is_fitted) => {
                let problem = "this job is fitted; pass the artifact that `headrace fit --export FILE` writes";
                return Err(job.error("artifact", problem));
            }
            None => Vec::new(),
        };
        // An artifact marks only the columns that it was fitted on, and says nothing of the others.
        let of_dotted_names = match is_marked {
            true => Origin::Producer,
            false => Origin::Unknown,
        };
        Ok(Self {
            columns: Columns::new(&schema, &plan, of_dotted_names),
            plan,
            table_id: None,
            warnings,
        })
    }

    /// The features that a model was trained with.
    pub fn from_recipe(recipe: &Recipe) -> Result<Self, JobError> {
        let schema = recipe.schema();
        let mut plan = Plan::for_serving(recipe.job(), &schema)?;
        for call in &plan.graph.calls {
            (call.registered()).map_err(|problem| recipe.job().error("ops", problem))?;
        }
        if let Some(artifact) = recipe.artifact() {
            plan = plan.with_artifact(artifact)?;
        }
        Ok(Self {
            columns: Columns::new(&schema, &plan, Origin::Producer),
            plan,
            table_id: Some(recipe.table_id().to_owned()),
            warnings: Vec::new(),
        })
    }

    pub fn layout(&self) -> &Arc<Layout> {
        self.plan.layout()
    }

    /// The table that the model was trained on, if this was made from a recipe.
    pub fn table_id(&self) -> Option<&str> {
        self.table_id.as_deref()
    }

    /// Ways in which the schema may not be the table's.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Columns are found by name, and converted to the schema's types as `import` would convert them.
    /// The batch's `positions` are the rows' numbers.
    pub fn apply(&self, rows: &RecordBatch) -> Result<Batch, TransformError> {
        self.finish(self.read(Input::Arrow(rows))?)
    }

    /// As [`apply`](Self::apply), for JSON Lines or an array of objects. A field left out is null.
    /// To hear of one that may be misspelt or derived, use [`Request::take_warnings`].
    pub fn apply_json(&self, text: &[u8]) -> Result<Batch, TransformError> {
        self.finish(self.read(Input::Json(text))?)
    }

    /// The first half of [`apply`](Self::apply). Derived columns can be added before the second.
    pub fn read<'a>(&'a self, input: Input<'a>) -> Result<Request<'a>, TransformError> {
        Request::read(&self.columns, input)
    }

    pub fn finish(&self, request: Request) -> Result<Batch, TransformError> {
        let block = request.into_block()?;
        let tensors = self.plan.apply(&block, &Selection::all(block.num_rows()))?;
        Batch::assemble(self.layout(), &[(&tensors, 0..tensors.len())])
    }
}
