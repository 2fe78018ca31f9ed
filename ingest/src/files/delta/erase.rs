//! Erases the rows that a change took out of a Delta table, by their keys.

use std::fmt;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_schema::ArrowError;
use futures::future::BoxFuture;
use headrace_table::{ColumnId, Erasure, Position, Schema, TableError};

use super::changes::{Gone, prints};
use super::cursor::Ledger;
use crate::files::FileError;

/// Carries out an erasure, with all that it means for derived columns, and counts the rows.
pub type Erase = Arc<dyn Fn(Erasure) -> BoxFuture<'static, Result<u64, FileError>> + Send + Sync>;

#[derive(Clone)]
pub struct EraseBy {
    pub columns: Vec<String>,
    pub erase: Erase,
}

impl fmt::Debug for EraseBy {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.columns.fmt(formatter)
    }
}

impl EraseBy {
    /// Erases those of the rows before `end` that have one of `gone`'s keys, which are in the
    /// `key` columns of `schema`. `change` says what took them out, for an error.
    pub(super) async fn run(
        &self,
        ledger: &Ledger,
        (schema, key): (&Arc<Schema>, &[usize]),
        end: Position,
        gone: Gone,
        change: &str,
    ) -> Result<u64, FileError> {
        let key = key.iter().map(|&at| &schema.columns[at]);
        let types = Vec::from_iter(key.clone().map(|column| column.ty.to_arrow()));
        let ids = Vec::from_iter(key.map(|column| column.id).chain([ColumnId::POSITION]));
        let gone_rows = gone.rows;
        let choose = move |rows: &RecordBatch| -> Result<Vec<Position>, ArrowError> {
            let columns = rows.columns().iter().zip(&types);
            let plain = columns.map(|(column, ty)| arrow_cast::cast(column, ty));
            let keys = prints(&plain.collect::<Result<Vec<_>, _>>()?)?;
            let positions = rows
                .column(types.len())
                .as_primitive::<Int64Type>()
                .values();
            let chosen = (keys.iter().zip(positions)).filter(|(key, _)| gone.keys.contains(*key));
            let chosen = chosen.map(|(_, &position)| Position(position as u64));
            Ok(chosen.filter(|&position| position < end).collect())
        };
        let erasure = Erasure::new(schema.clone(), &ids, move |rows| {
            choose(rows).map_err(|error| TableError::Invalid(error.to_string()))
        });
        // An erasure cannot be undone, and a key that many rows share would take them all.
        let (found, _) = erasure.count(&ledger.table, &ledger.keys).await?;
        if found > gone_rows {
            return Err(FileError::Input(format!(
                "{change} took out {gone_rows} of its rows, but {found} of this table's have the \
                 same {}, so they were not erased. Give --erase-by columns that identify one row, \
                 or first erase them all with `headrace erase`",
                self.columns.join(", ")
            )));
        }
        // Even with none found, this finishes an erasure that was interrupted.
        (self.erase)(erasure).await
    }
}
