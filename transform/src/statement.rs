//! The two halves of an SQL `UPDATE`, for commands that choose or change a table's rows.

use arrow_array::{ArrayRef, RecordBatch};
use arrow_buffer::BooleanBuffer;
use arrow_schema::Schema;

use crate::graph::{Action, Builder, Graph, StepId, VocabularySizes};
use crate::series::Series;
use crate::sql::Expr;
use crate::types::{Shape, Type};
use crate::{Job, JobError, Plan, TransformError};

/// A `WHERE` clause. It chooses rows exactly as a job with that filter would.
#[derive(Clone, Debug)]
pub struct Condition(Plan);

impl Condition {
    /// `schema` is as for [`Plan::bind`]. The error says what is wrong with `text`.
    pub fn parse(text: &str, schema: &Schema) -> Result<Self, String> {
        let job = serde_json::json!({ "filter": text }).to_string();
        let plan = Job::from_json(&job, "").and_then(|job| Plan::bind(&job, schema));
        plan.map(Self).map_err(problem)
    }

    /// As [`parse`](Self::parse), for a change that cannot be undone. It refuses a number as a
    /// condition: SQL allows `id = 1 OR 2`, but that is most often a slip.
    pub fn parse_strictly(text: &str, schema: &Schema) -> Result<Self, String> {
        let condition = Self::parse(text, schema)?;
        if condition.0.filter_tests_a_number() {
            return Err(
                "a number stands where a condition should, and would match nearly every row; \
                 compare it with something, as in `user_id = 42` or `user_id IN (42, 43)`"
                    .into(),
            );
        }
        Ok(condition)
    }

    /// The columns that it reads. `_position` is always among them.
    pub fn columns(&self) -> &[String] {
        self.0.select_columns()
    }

    /// As [`Plan::may_match`].
    pub fn may_hold(&self, column: &str, min: i64, max: i64) -> bool {
        self.0.may_match(column, min, max)
    }

    /// The rows for which it is true.
    pub fn holds(&self, rows: &RecordBatch) -> Result<BooleanBuffer, TransformError> {
        Ok(self.0.select(rows)?.kept)
    }
}

/// `column = expression`, whose result is cast to the column's type as DuckDB would.
#[derive(Clone, Debug)]
pub struct Assignment {
    column: String,
    ty: Type,
    value: Expr,
    graph: Graph,
    inputs: Vec<StepId>,
}

impl Assignment {
    /// The error says what is wrong with `text`.
    pub fn parse(text: &str, schema: &Schema) -> Result<Self, String> {
        let misshapen = || "write it as `column = value`, such as `click = NULL`".to_owned();
        let (left, right) = split_at_equals(text).ok_or_else(misshapen)?;
        let job = Job::from_json("{}", "").map_err(problem)?;
        let mut builder =
            Builder::new(&job, schema, VocabularySizes::Pinned, |_| false).map_err(problem)?;
        let (target, named, _) = builder.sql(left, "").map_err(problem)?;
        // Blanks in place of the left side keep the places that errors give true to `text`.
        let right = " ".repeat(left.chars().count() + 1) + right;
        let (expr, inputs, _) = builder.sql(&right, "").map_err(problem)?;

        let graph = builder.graph;
        let step = named.first().filter(|_| target.is_column());
        let step = &graph.steps[*step.ok_or_else(misshapen)?];
        let (Action::Read(column), ty) = (&step.action, step.ty) else {
            return Err(misshapen());
        };
        let value = expr.into_type_of(&target)?;
        Ok(Self {
            column: column.clone(),
            ty,
            value,
            graph,
            inputs,
        })
    }

    /// The column that it sets.
    pub fn column(&self) -> &str {
        &self.column
    }

    /// The columns that the new value depends on.
    pub fn reads(&self) -> Vec<String> {
        self.graph.columns(&self.inputs)
    }

    /// Each row's new value. Only the `chosen` rows' are meant, and only those can fail.
    pub fn values(
        &self,
        rows: &RecordBatch,
        chosen: &BooleanBuffer,
    ) -> Result<ArrayRef, TransformError> {
        let inputs: Vec<Series> = self.graph.collect(rows, chosen, &self.inputs)?;
        let series = (self.value.evaluate(&inputs, chosen))
            .map_err(|fault| TransformError::Value(format!("`{}`: {fault}", self.column)))?;
        // What was computed for another row need not fit the column.
        let series = match self.ty.shape {
            Shape::Single => series.unpacked().null_unless(chosen.clone()),
            _ => series,
        };
        Ok(series.into_arrow(self.ty)?)
    }
}

/// Splits at the first `=` that is not within a quoted name.
fn split_at_equals(text: &str) -> Option<(&str, &str)> {
    let mut is_quoted = false;
    text.split_once(|character| {
        is_quoted ^= character == '"';
        character == '=' && !is_quoted
    })
}

fn problem(error: JobError) -> String {
    match error {
        JobError::Invalid { problem, .. } => problem,
        other => other.to_string(),
    }
}
