//! What senders must send under one version of the table's schema, and how rows sent under an
//! older one are read today.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int32Type;
use arrow_array::{ArrayRef, new_null_array};
use arrow_schema::SchemaRef;
use headrace_table::{Column, ColumnId, ColumnType, Schema, Table, ValueType};
use parking_lot::Mutex;

use crate::JoinConfig;
use crate::decode::Layout;
use crate::entry::{Kind, Rows};
use crate::error::{PipelineError, Result};

pub(crate) struct Shape {
    pub schema: Arc<Schema>,
    pub whole: SchemaRef,
    /// The table's columns, less the outcomes.
    events: SchemaRef,
    /// The join's key and outcomes, in the table's order.
    outcomes: Option<SchemaRef>,
    /// In the config's order. Both are empty without a join.
    pub key_columns: Vec<Column>,
    pub outcome_columns: Vec<Column>,
}

impl Shape {
    pub fn new(schema: Arc<Schema>, join: Option<&JoinConfig>) -> Result<Self> {
        let (key_columns, outcome_columns) = match join {
            Some(join) => (key_columns(&schema, join)?, outcome_columns(&schema, join)?),
            None => Default::default(),
        };
        let arrow = |wanted: &dyn Fn(&Column) -> bool| {
            let columns = schema.columns.iter().filter(|column| wanted(column));
            let fields: Vec<_> = columns.map(Column::to_arrow).collect();
            Arc::new(arrow_schema::Schema::new(fields))
        };
        Ok(Self {
            whole: schema.to_arrow(),
            events: arrow(&|column| !outcome_columns.contains(column)),
            outcomes: join
                .map(|_| arrow(&|c| key_columns.contains(c) || outcome_columns.contains(c))),
            key_columns,
            outcome_columns,
            schema,
        })
    }

    pub fn of(&self, kind: Kind) -> Result<&SchemaRef> {
        match kind {
            Kind::Events => Ok(&self.events),
            Kind::Outcomes => self.outcomes.as_ref().ok_or_else(|| {
                PipelineError::Invalid(
                    "this table takes no outcomes; add a [join] section to its config, or send \
                     labels with their events"
                        .into(),
                )
            }),
        }
    }
}

fn key_columns(schema: &Schema, join: &JoinConfig) -> Result<Vec<Column>> {
    let invalid = |fault: String| PipelineError::Invalid(format!("[join] key {fault}"));
    if join.key.is_empty() {
        return Err(invalid("is empty; name at least one column".into()));
    }
    let find = |name: &String| {
        let column = schema.columns.iter().find(|column| column.name == *name);
        let column = column.filter(|_| !join.outcomes.contains_key(name));
        let column = column.ok_or_else(|| {
            invalid(format!(
                "names {name:?}, which is not in the table's [columns]; name one that is"
            ))
        })?;
        match column.ty {
            ColumnType::List(_) | ColumnType::Single(ValueType::Float32 | ValueType::Float64) => {
                Err(invalid(format!(
                    "names {name:?}, which is {}; choose strings, integers or timestamps",
                    column.ty
                )))
            }
            ColumnType::Single(_) => Ok(column.clone()),
        }
    };
    join.key.iter().map(find).collect()
}

fn outcome_columns(schema: &Schema, join: &JoinConfig) -> Result<Vec<Column>> {
    let find = |(name, ty): (String, ColumnType)| {
        let fits = |column: &&Column| column.ty == ty || ty.widens_to(column.ty);
        let column = schema.columns.iter().find(|column| column.name == name);
        column.filter(fits).cloned().ok_or_else(|| {
            PipelineError::Invalid(format!(
                "[join] has the outcome {name:?} of type {ty}, but the table has no such column; \
                 see `headrace schema`"
            ))
        })
    };
    join.columns().map(find).collect()
}

/// Follows a table's schema as its handle is refreshed.
pub(crate) struct Shapes {
    table: Table,
    join: Option<JoinConfig>,
    newest: Mutex<Arc<Shape>>,
}

impl Shapes {
    pub fn new(table: &Table, join: Option<&JoinConfig>) -> Result<Self> {
        Ok(Self {
            newest: Mutex::new(Arc::new(Shape::new(table.schema(), join)?)),
            table: table.clone(),
            join: join.cloned(),
        })
    }

    pub fn current(&self) -> Result<Arc<Shape>> {
        let mut newest = self.newest.lock();
        let schema = self.table.schema();
        if newest.schema.version != schema.version {
            *newest = Arc::new(Shape::new(schema, self.join.as_ref())?);
        }
        Ok(Arc::clone(&newest))
    }
}

/// The arrays of some rows by column id, which outlives a name.
pub(crate) struct ColumnsById<'a> {
    arrays: HashMap<ColumnId, &'a ArrayRef, foldhash::fast::RandomState>,
    rows: usize,
}

impl<'a> ColumnsById<'a> {
    pub fn new(rows: &'a Rows, table: &Table) -> Result<Self> {
        let version = rows.schema_version;
        let written_under = table.schema_at(version).ok_or_else(|| {
            PipelineError::Damaged(format!(
                "rows were accepted under schema version {version}, which the table lacks; if it \
                 was restored from a backup, repeat the schema changes made since"
            ))
        })?;
        // A batch's columns are some of the schema's, in the same order.
        let mut columns = written_under.columns.iter();
        let fields = rows.batch.schema_ref().fields().iter();
        let arrays = fields
            .zip(rows.batch.columns())
            .filter_map(|(field, array)| {
                let column = columns.find(|column| column.name == *field.name())?;
                Some((column.id, array))
            });
        Ok(Self {
            arrays: arrays.collect(),
            rows: rows.len(),
        })
    }

    /// Null if the column is newer than the rows, and cast if it has been widened since.
    pub fn get(&self, column: &Column) -> Result<ArrayRef> {
        Ok(match self.arrays.get(&column.id) {
            Some(array) => column.ty.plain(array)?,
            None => new_null_array(&column.ty.to_arrow(), self.rows),
        })
    }

    /// As [`get`](Self::get), but a column that is mostly null may be run-end encoded. For columns
    /// that are only passed on to the table.
    pub fn get_sparse(&self, column: &Column) -> Result<ArrayRef> {
        let Some(array) = self.arrays.get(&column.id) else {
            return Ok(Layout::Sparse.nulls(&column.ty.to_arrow(), self.rows));
        };
        Ok(match array.as_run_opt::<Int32Type>() {
            Some(runs) => Arc::new(runs.with_values(column.ty.plain(runs.values())?)),
            None => column.ty.plain(array)?,
        })
    }

    pub fn get_all(&self, columns: &[Column]) -> Result<Vec<ArrayRef>> {
        columns.iter().map(|column| self.get(column)).collect()
    }
}
