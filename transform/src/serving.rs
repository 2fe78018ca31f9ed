//! The same features at serving time, from ordinary Arrow rows.

use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::{DataType, Field, Schema, SchemaRef, TimeUnit};

use crate::graph::column_named;
use crate::plan::{batch, cast_strictly};
use crate::{Batch, Job, JobError, Layout, Plan, Selection, TransformError};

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
/// let batch = Transform::new(&job, &rows.schema(), None)?.apply(&rows)?;
/// assert_eq!(batch.values, Ids::I64(vec![6, 60]));
/// assert_eq!(batch.lengths, [1, 0, 1]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Transform {
    plan: Plan,
    /// The columns that are read, as a table would hold them.
    columns: SchemaRef,
}

impl Transform {
    /// `schema` has the table's columns in the table's order, since globs and SQL depend on both
    /// order and types. `artifact` is what `headrace fit --export` wrote, if the job is fitted.
    pub fn new(job: &Job, schema: &Schema, artifact: Option<&[u8]>) -> Result<Self, JobError> {
        let stored =
            |field: &Arc<Field>| Field::new(field.name(), stored_type(field.data_type()), true);
        let schema = Schema::new(schema.fields().iter().map(stored).collect::<Vec<_>>());
        let mut plan = Plan::for_serving(job, &schema)?;
        match artifact {
            Some(artifact) => plan = plan.with_artifact(artifact)?,
            None if plan.graph.steps.iter().any(|step| step.is_fitted) => {
                let problem = "this job is fitted; pass the artifact that `headrace fit --export FILE` writes";
                return Err(job.error("artifact", problem));
            }
            None => {}
        }
        let read = schema
            .fields()
            .iter()
            .filter(|field| plan.value_columns().contains(field.name()));
        let columns = Arc::new(Schema::new(read.cloned().collect::<Vec<_>>()));
        Ok(Self { plan, columns })
    }

    pub fn layout(&self) -> &Arc<Layout> {
        self.plan.layout()
    }

    /// Columns are found by name, and converted to the schema's types as ingest would convert them.
    /// The batch's `positions` are the rows' numbers.
    pub fn apply(&self, rows: &RecordBatch) -> Result<Batch, TransformError> {
        let columns = self
            .columns
            .fields()
            .iter()
            .map(|field| convert(rows, field));
        let block = batch(
            self.columns.clone(),
            columns.collect::<Result<_, _>>()?,
            rows.num_rows(),
        )?;
        let tensors = self.plan.apply(&block, &Selection::all(rows.num_rows()))?;
        Batch::assemble(self.layout(), &[(&tensors, 0..tensors.len())])
    }
}

/// The table type that holds every value of `given`, or else `given` itself.
fn stored_type(given: &DataType) -> DataType {
    match given {
        DataType::Int8 | DataType::Int16 | DataType::UInt8 | DataType::UInt16 => DataType::Int32,
        DataType::UInt32 => DataType::Int64,
        DataType::Float16 => DataType::Float32,
        DataType::LargeUtf8 | DataType::Utf8View => DataType::Utf8,
        // With no zone, so that casting never shifts an instant.
        DataType::Timestamp(..) | DataType::Date32 | DataType::Date64 => {
            DataType::Timestamp(TimeUnit::Microsecond, None)
        }
        DataType::Dictionary(_, values) => stored_type(values),
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
            DataType::new_list(stored_type(item.data_type()), true)
        }
        other => other.clone(),
    }
}

/// Whether a cast keeps a value's meaning. One that is out of range fails when it is made.
fn is_convertible(from: &DataType, to: &DataType) -> bool {
    match (from, to) {
        (DataType::List(from), DataType::List(to)) => {
            is_convertible(from.data_type(), to.data_type())
        }
        _ if from.is_integer() => to.is_integer() || to.is_floating(),
        _ if from.is_floating() => to.is_floating(),
        _ => from == to || from.is_null(),
    }
}

fn convert(rows: &RecordBatch, field: &Field) -> Result<ArrayRef, TransformError> {
    let (name, to) = (field.name(), field.data_type());
    let given = column_named(rows, name)?;
    let refuse = |why: &dyn std::fmt::Display| {
        let from = given.data_type();
        TransformError::Input(format!(
            "column `{name}` is {from}, and the schema has {to}: {why}"
        ))
    };
    if !is_convertible(&stored_type(given.data_type()), to) {
        return Err(refuse(&"cast it first"));
    }
    cast_strictly(&given, to).map_err(|error| refuse(&error))
}
