//! Erases the rows that a change took out of a Delta table, by their keys.

use std::collections::HashSet;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_schema::ArrowError;
use futures::future::BoxFuture;
use headrace_table::{ColumnId, Erasure, Keys, Position, Schema, Table, TableError};

use super::changes::{Print, prints};
use crate::files::FileError;

/// Carries out an erasure, with all that it means for derived columns, and counts the rows.
pub type Erase = Arc<
    dyn Fn(&Table, &Arc<Keys>, Erasure) -> BoxFuture<'static, Result<u64, FileError>> + Send + Sync,
>;

/// Chooses those of the rows before `end` that have one of `keys` in the columns `key` of `schema`.
pub(super) fn by_keys(
    schema: &Arc<Schema>,
    key: &[usize],
    keys: HashSet<Print>,
    end: Position,
) -> Erasure {
    let key = key.iter().map(|&at| &schema.columns[at]);
    let types = Vec::from_iter(key.clone().map(|column| column.ty.to_arrow()));
    let ids = Vec::from_iter(key.map(|column| column.id).chain([ColumnId::POSITION]));
    let choose = move |rows: &RecordBatch| -> Result<Vec<Position>, ArrowError> {
        let columns = rows.columns().iter().zip(&types);
        let plain = columns.map(|(column, ty)| arrow_cast::cast(column, ty));
        let found = prints(&plain.collect::<Result<Vec<_>, _>>()?)?;
        let positions = rows.column(types.len()).as_primitive::<Int64Type>();
        let chosen = (found.iter().zip(positions.values())).filter(|(key, _)| keys.contains(*key));
        let chosen = chosen.map(|(_, &position)| Position(position as u64));
        Ok(chosen.filter(|&position| position < end).collect())
    };
    Erasure::new(schema.clone(), &ids, move |rows| {
        choose(rows).map_err(|error| TableError::Invalid(error.to_string()))
    })
}
