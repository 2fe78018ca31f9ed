//! A section's `where`. It can hold values from rows, so it is stored sealed, beside the log.

use arrow_array::RecordBatch;
use arrow_buffer::BooleanBuffer;
use headrace_table::{Keys, Position, Result, Schema, Table, TableError};
use headrace_transform::{Job, JobError, Plan, TransformError};

use super::invalid;

const FOLDER: &str = "derive/filters";
const PURPOSE: &str = "derive-filter";

/// Chooses rows exactly as a job with this filter would.
#[derive(Clone, Debug)]
pub(super) struct Filter(Plan);

impl Filter {
    pub fn bind(text: &str, schema: &Schema) -> Result<Self, String> {
        let job = serde_json::json!({ "filter": text }).to_string();
        let plan = Job::from_json(&job, "`where`")
            .and_then(|job| Plan::bind(&job, &schema.to_arrow_with_system()))
            .map_err(|error| match error {
                JobError::Invalid { problem, .. } => format!("`where`: {problem}"),
                other => other.to_string(),
            })?;
        Ok(Self(plan))
    }

    /// The columns that it reads, and `_position`.
    pub fn columns(&self) -> &[String] {
        self.0.select_columns()
    }

    /// `positions` are those of `rows`, which rise.
    pub fn passes(&self, rows: &RecordBatch, positions: &[Position]) -> Result<BooleanBuffer> {
        let selection = self.0.select(rows).map_err(|error| match error {
            // The cause may quote a value, and this text reaches logs and reports.
            TransformError::Value(_) => TableError::Invalid(format!(
                "its `where` overflows in one of the rows from position {} on",
                positions.first().copied().unwrap_or_default()
            )),
            other => TableError::Invalid(format!("`where`: {other}")),
        })?;
        let mut kept = selection.positions().iter().peekable();
        Ok(BooleanBuffer::collect_bool(positions.len(), |row| {
            kept.next_if_eq(&&(positions[row].0 as i64)).is_some()
        }))
    }
}

/// The name by which a definition refers to `text`.
pub(super) fn name_of(keys: &Keys, text: &str) -> String {
    hex::encode(keys.keyed_hash(PURPOSE, text.as_bytes()))
}

pub(super) async fn store(table: &Table, keys: &Keys, text: &str) -> Result<()> {
    let path = format!("{FOLDER}/{}", name_of(keys, text));
    let sealed = keys.seal(PURPOSE, path.as_bytes(), text.as_bytes());
    table.put_side(&path, sealed.into()).await
}

pub(super) async fn load(table: &Table, keys: &Keys, name: &str) -> Result<String> {
    let path = format!("{FOLDER}/{name}");
    let cause = match table.get_side(&path).await? {
        None => "it is missing".to_owned(),
        Some(sealed) => match keys.open(PURPOSE, path.as_bytes(), &sealed) {
            Ok(plain) => return Ok(String::from_utf8_lossy(&plain).into_owned()),
            Err(TableError::Damaged { reason, .. }) => reason,
            Err(error) => return Err(error),
        },
    };
    invalid(format!(
        "cannot read a section's `where` from side/{path}: {cause}; `headrace schema --apply` \
         stores it again"
    ))
}
