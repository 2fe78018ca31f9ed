//! The columns that a section reads from one table, and how they become the engine's rows.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{ArrayRef, RecordBatch};
use headrace_table::{ColumnId, Position, Result, Schema, Table, TableError};

use super::filter::Filter;
use crate::engine::Rows;

const POSITION: &str = "_position";
const ACCEPT_TIME: &str = "_accept_time";

#[derive(Clone, Debug)]
pub struct Inputs {
    schema: Arc<Schema>,
    columns: Vec<ColumnId>,
    time: String,
    keys: Vec<String>,
    values: Vec<String>,
    filter: Option<Filter>,
}

/// The column that holds a row's time, in a table with this `event_time`.
pub(super) fn time_column(event_time: Option<&str>) -> &str {
    event_time.unwrap_or(ACCEPT_TIME)
}

impl Inputs {
    pub(super) fn new(
        table: &Table,
        schema: Arc<Schema>,
        keys: &[String],
        values: &[&str],
        filter: Option<Filter>,
    ) -> Result<Self> {
        let time = time_column(table.event_time_column());
        let filtered = filter.iter().flat_map(Filter::columns);
        let names = keys.iter().chain(filtered).map(String::as_str);
        let mut columns = Vec::new();
        for name in names.chain([POSITION, time]).chain(values.iter().copied()) {
            columns.push(schema.column_id(name).ok_or_else(|| lacking(name))?);
        }
        columns.sort_unstable();
        columns.dedup();
        Ok(Self {
            schema,
            columns,
            time: time.to_owned(),
            keys: keys.to_vec(),
            values: values.iter().map(|&name| name.to_owned()).collect(),
            filter,
        })
    }

    /// The schema to read [`Self::columns`] with.
    pub fn schema(&self) -> &Arc<Schema> {
        &self.schema
    }

    /// All that [`Self::rows`] needs, `_position` included.
    pub fn columns(&self) -> &[ColumnId] {
        &self.columns
    }

    pub fn key_names(&self) -> &[String] {
        &self.keys
    }

    /// In the order of [`Rows::values`].
    pub fn value_names(&self) -> &[String] {
        &self.values
    }

    /// The columns that the `where` reads, and `_position`. Empty if there is none.
    pub fn where_names(&self) -> &[String] {
        self.filter.as_ref().map_or(&[], Filter::columns)
    }

    /// Finds its columns in `batch` by name. The rows must be in order of position.
    pub fn rows(&self, batch: &RecordBatch) -> Result<Rows> {
        let column = |name: &str| -> Result<ArrayRef> {
            (batch.column_by_name(name).cloned()).ok_or_else(|| lacking(name))
        };
        let all = |names: &[String]| -> Result<Vec<ArrayRef>> {
            names.iter().map(|name| column(name)).collect()
        };
        let positions = column(POSITION)?;
        let positions = positions.as_primitive_opt::<Int64Type>();
        let positions = positions.ok_or_else(|| lacking(POSITION))?.values().iter();
        let positions = Vec::from_iter(positions.map(|&at| Position(at as u64)));
        let passes = (self.filter.as_ref()).map(|filter| filter.passes(batch, &positions));
        Ok(Rows {
            passes_where: passes.transpose()?,
            times: column(&self.time)?,
            keys: all(&self.keys)?,
            values: all(&self.values)?,
            positions,
        })
    }
}

pub(super) fn lacking(name: &str) -> TableError {
    TableError::Invalid(format!("there is no column `{name}` to derive from"))
}
