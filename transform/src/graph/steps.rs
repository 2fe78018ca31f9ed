//! The graph itself, and how it runs on a block.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int32Type;
use arrow_array::{Array, ArrayRef, RecordBatch};
use arrow_buffer::BooleanBuffer;
use arrow_schema::{ArrowError, DataType};
use arrow_select::take::take;

use crate::TransformError;
use crate::ops::{Kernel, Op, Signature};
use crate::series::Series;
use crate::sql::Expr;
use crate::types::Type;

/// A step's place in the graph.
pub(crate) type StepId = usize;

/// A hash of what a step computes and of all that leads to it. A column's type is part of it only
/// where widening the column would change the result.
pub(crate) type Fingerprint = [u8; 32];

/// Gives a block's column by name.
pub(crate) type Columns<'a> = dyn FnMut(&str) -> Result<ArrayRef, TransformError> + 'a;

#[derive(Clone, Debug, Default)]
pub(crate) struct Graph {
    pub steps: Vec<Step>,
    /// The user's own operators, once for each list of types that they are called on.
    pub calls: Vec<Signature>,
}

#[derive(Clone, Debug)]
pub(crate) struct Step {
    pub action: Action,
    pub inputs: Vec<StepId>,
    pub ty: Type,
    pub fingerprint: Fingerprint,
    /// Whether the result depends on the job's artifact.
    pub is_fitted: bool,
    /// The job key that first asked for the step, for errors.
    pub key: String,
}

#[derive(Clone, Debug)]
pub(crate) enum Action {
    Read(String),
    Evaluate(Arc<Expr>),
    /// `op` says what the kernel computes, for code that looks across steps.
    Apply {
        op: Op,
        kernel: Kernel,
    },
    /// Becomes `Apply` when the artifact is loaded. Steps that name one vocabulary share it.
    AwaitFit {
        op: Op,
        vocabulary: Option<String>,
    },
}

impl Graph {
    /// How many times each step's series is used in computing `outputs`.
    pub fn uses(&self, outputs: &[StepId]) -> Vec<usize> {
        let mut uses = vec![0; self.steps.len()];
        for &output in outputs {
            uses[output] += 1;
        }
        for (id, step) in self.steps.iter().enumerate().rev() {
            if uses[id] > 0 {
                step.inputs.iter().for_each(|&input| uses[input] += 1);
            }
        }
        uses
    }

    /// The steps that `outputs` need.
    pub fn needed(&self, outputs: &[StepId]) -> impl Iterator<Item = &Step> {
        let steps = self.steps.iter().zip(self.uses(outputs));
        steps.filter_map(|(step, uses)| (uses > 0).then_some(step))
    }

    /// The columns that `outputs` need.
    pub fn columns(&self, outputs: &[StepId]) -> Vec<String> {
        let column = |step: &Step| match &step.action {
            Action::Read(name) => Some(name.clone()),
            _ => None,
        };
        self.needed(outputs).filter_map(column).collect()
    }

    /// Computes `outputs`, and hands each to `take` with its index as soon as it is ready, while it
    /// is still in cache. Rows that are not among `matters` cannot cause an error.
    pub fn run(
        &self,
        columns: &mut Columns,
        matters: &BooleanBuffer,
        outputs: &[StepId],
        mut take: impl FnMut(usize, Series),
    ) -> Result<(), TransformError> {
        let mut waiting: Vec<usize> = (0..outputs.len()).collect();
        waiting.sort_by_key(|&index| std::cmp::Reverse(outputs[index]));
        let mut live = LiveSeries {
            series: vec![None; self.steps.len()],
            uses: self.uses(outputs),
        };
        for (id, step) in self.steps.iter().enumerate() {
            if live.uses[id] == 0 {
                continue;
            }
            let inputs = step.inputs.iter().map(|&input| live.take(input)).collect();
            live.series[id] = Some(step.run(inputs, columns, matters)?);
            while let Some(index) = waiting.pop_if(|index| outputs[*index] == id) {
                take(index, live.take(id));
            }
        }
        Ok(())
    }

    /// Computes `outputs`, and returns them in order.
    pub fn collect(
        &self,
        batch: &RecordBatch,
        matters: &BooleanBuffer,
        outputs: &[StepId],
    ) -> Result<Vec<Series>, TransformError> {
        let mut results = vec![None; outputs.len()];
        self.run(
            &mut |name| column_named(batch, name),
            matters,
            outputs,
            |index, series| results[index] = Some(series),
        )?;
        Ok(results.into_iter().flatten().collect())
    }
}

/// The results that a later step has yet to use.
struct LiveSeries {
    series: Vec<Option<Series>>,
    uses: Vec<usize>,
}

impl LiveSeries {
    fn take(&mut self, id: StepId) -> Series {
        self.uses[id] -= 1;
        let series = if self.uses[id] == 0 {
            self.series[id].take()
        } else {
            self.series[id].clone()
        };
        series.expect("a step runs before its uses")
    }
}

impl Step {
    fn run(
        &self,
        mut inputs: Vec<Series>,
        columns: &mut Columns,
        matters: &BooleanBuffer,
    ) -> Result<Series, TransformError> {
        let failed = |problem: String| TransformError::Value(format!("{}: {problem}", self.key));
        match &self.action {
            Action::Read(name) => read(columns(name)?, name, self.ty),
            Action::Evaluate(expr) => expr
                .evaluate(&inputs, matters)
                .map_err(|e| failed(e.to_string())),
            Action::Apply { kernel, .. } => kernel
                .run(inputs.remove(0), inputs, matters)
                .map_err(failed),
            Action::AwaitFit { .. } => Err(TransformError::Input(format!(
                "{}: this needs the job's fitted artifact, which was not loaded",
                self.key
            ))),
        }
    }
}

/// Reads the column `name`, if it has the type that the job was bound to.
pub(crate) fn read(array: ArrayRef, name: &str, ty: Type) -> Result<Series, TransformError> {
    let array = plain_lists(array)?;
    let found = array.data_type();
    if !Type::of(found).is_some_and(|found| ty.admits(found)) && !ty.admits_narrowed(found) {
        return Err(TransformError::Input(format!(
            "column `{name}` is {found}, but the job was bound to {ty}"
        )));
    }
    Ok(Series::from_arrow(array))
}

/// Unpacks a dictionary of lists, and leaves any other column as it is.
fn plain_lists(column: ArrayRef) -> Result<ArrayRef, ArrowError> {
    let dictionary = column.as_dictionary_opt::<Int32Type>();
    let dictionary = dictionary.filter(|d| matches!(d.values().data_type(), DataType::List(_)));
    let Some((keys, lists)) = dictionary.map(|lists| (lists.keys(), lists.values())) else {
        return Ok(column);
    };
    let is_each_once = keys.values().iter().copied().eq(0..lists.len() as i32);
    match is_each_once && keys.null_count() == 0 {
        true => Ok(lists.clone()),
        false => take(lists, keys, None),
    }
}

pub(crate) fn column_named(batch: &RecordBatch, name: &str) -> Result<ArrayRef, TransformError> {
    let missing = || {
        TransformError::Input(format!(
            "the rows have no column `{name}`, which the job reads"
        ))
    };
    batch.column_by_name(name).cloned().ok_or_else(missing)
}
