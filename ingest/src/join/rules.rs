//! Checks a `[join]` section against its table, and works out each outcome column's rule.

use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_schema::{Field, Schema};
use headrace_table::{ColumnId, ColumnType, Table, ValueType};
use serde::{Deserialize, Serialize};

use crate::error::{PipelineError, Result};
use crate::shape::Shape;
use crate::value::Value;
use crate::{Combine, JoinConfig, OutcomeConfig, decode};

const LAYOUT_PATH: &str = "join/layout.json";
const LAYOUT_FORMAT: u8 = 1;

pub(super) struct Rule {
    pub combine: Combine,
    default: Value,
}

impl Rule {
    pub fn all(join: &JoinConfig) -> Result<Vec<Self>> {
        let rule = |(name, outcome): (&String, _)| {
            Self::new(outcome).map_err(|fault| {
                PipelineError::Invalid(format!("[join] outcome {name:?}: {fault}"))
            })
        };
        join.outcomes.iter().map(rule).collect()
    }

    fn new(outcome: &OutcomeConfig) -> Result<Self, String> {
        let ty = outcome.column_type;
        let fits = match (outcome.combine, ty) {
            (Combine::First, _) | (Combine::Max, ColumnType::Single(_)) => true,
            (Combine::Sum, ColumnType::Single(single)) => {
                ![ValueType::Bool, ValueType::String, ValueType::Timestamp].contains(&single)
            }
            (_, ColumnType::List(_)) => false,
        };
        if !fits {
            return Err(format!("{ty} cannot be combined that way; use \"first\""));
        }
        // A default is read exactly as a value in a request would be.
        let schema = Arc::new(Schema::new(vec![Field::new(
            "default",
            ty.to_arrow(),
            true,
        )]));
        let row = serde_json::json!({ "default": outcome.default }).to_string();
        let decoded = decode::json(row.as_bytes(), &schema, &decode::Options::default());
        let decoded = decoded.map_err(|error| error.to_string())?;
        match decoded.rejected.first() {
            Some(rejected) => Err(format!("its default does not fit: {}", rejected.reason)),
            None => Ok(Self {
                combine: outcome.combine,
                default: Value::at(decoded.batch.column(0), 0),
            }),
        }
    }

    /// How many of `values` say more than the default does.
    pub fn count_labelled(&self, values: &[Value]) -> u64 {
        let is_label = |value: &&Value| **value != Value::Null && **value != self.default;
        values.iter().filter(is_label).count() as u64
    }

    pub fn finish(&self, values: &mut [Value], ty: ColumnType) -> ArrayRef {
        let unset = values.iter_mut().filter(|value| **value == Value::Null);
        unset.for_each(|value| value.clone_from(&self.default));
        Value::to_array(values, ty)
    }
}

/// What decides a row's shard. Every node must agree on it, and so must a resent request.
#[derive(Serialize, Deserialize, PartialEq)]
struct Layout {
    format: u8,
    #[serde(default)]
    shards: u8,
    #[serde(default)]
    key: Vec<ColumnId>,
}

impl JoinConfig {
    /// Refuses a section that cannot work on a table of this schema.
    pub fn check(&self, schema: &headrace_table::Schema) -> Result<()> {
        if self.outcomes.is_empty() {
            return invalid("has no outcomes; name at least one column");
        }
        if self.window.0.is_zero() {
            return invalid("window is zero; set it to how late a label may come");
        }
        Rule::all(self)?;
        Shape::new(Arc::new(schema.clone()), Some(self)).map(drop)
    }
}

fn invalid(fault: &str) -> Result<()> {
    Err(PipelineError::Invalid(format!("[join] {fault}")))
}

/// Checks the stored layout, for `headrace verify`.
pub(crate) fn check_layout(_path: &str, json: &[u8]) -> Result<(), String> {
    let layout: Layout = serde_json::from_slice(json).map_err(|error| error.to_string())?;
    PipelineError::check_format("it", layout.format, LAYOUT_FORMAT).map_err(|e| e.to_string())?;
    match layout.shards == 0 || layout.key.is_empty() {
        true => Err("it has no shards or no key".into()),
        false => Ok(()),
    }
}

/// Refuses a join that cannot work. The first call for a table fixes its key and shards.
pub(crate) async fn check(table: &Table, join: &JoinConfig) -> Result<()> {
    join.check(&table.schema())?;
    let shape = Shape::new(table.schema(), Some(join))?;
    let layout = Layout {
        format: LAYOUT_FORMAT,
        shards: join.shards.get(),
        key: shape.key_columns.iter().map(|column| column.id).collect(),
    };
    let json = serde_json::to_vec(&layout).expect("a layout is plain data");
    table.create_side(LAYOUT_PATH, json.into()).await?;
    let fixed = table.get_side(LAYOUT_PATH).await?.unwrap_or_default();
    let fixed: Layout = serde_json::from_slice(&fixed).map_err(|error| {
        PipelineError::Damaged(format!("{LAYOUT_PATH} in the table's store: {error}"))
    })?;
    PipelineError::check_format("the join's layout", fixed.format, LAYOUT_FORMAT)?;
    if fixed == layout {
        return Ok(());
    }
    let columns = fixed.key.iter().filter_map(|&id| shape.schema.column(id));
    let key: Vec<&str> = columns.map(|column| column.name.as_str()).collect();
    invalid(&format!(
        "key and shards are fixed for the life of a table; set key = {key:?} and shards = {}, or \
         start a new table",
        fixed.shards
    ))
}
