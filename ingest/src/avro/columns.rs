//! Decodes Avro rows into Arrow batches, so that they meet the same rules as Parquet's.

use apache_avro::Schema;
use arrow_array::{RecordBatch, RecordBatchOptions};
use arrow_schema::{ArrowError, Field, Fields};

use super::column::{Column, finish_all};
use super::datum::{Datum, Fault};
use super::schema::AvroSchema;
use crate::decode::{MAX_COLUMNS, MAX_DEPTH};

/// A file's top-level fields.
pub(super) struct Columns {
    names: Vec<String>,
    columns: Vec<Column>,
    /// Those that the batches have.
    wanted: Vec<usize>,
}

impl Columns {
    pub fn of(schema: &AvroSchema) -> Result<Self, String> {
        let Schema::Record(root) = schema.root() else {
            return Err("its rows are not records".into());
        };
        let mut planner = Planner {
            schema,
            open: vec![schema.root()],
            count: 0,
        };
        let columns = root
            .fields
            .iter()
            .map(|field| planner.column(&field.schema));
        Ok(Self {
            columns: columns.collect::<Result<_, _>>()?,
            names: root.fields.iter().map(|field| field.name.clone()).collect(),
            wanted: (0..root.fields.len()).collect(),
        })
    }

    pub fn fields(&self) -> Fields {
        let columns = self.names.iter().zip(&self.columns);
        columns.map(|(name, column)| column.field(name)).collect()
    }

    pub fn project(&mut self, schema: &AvroSchema, roots: &[usize]) {
        if let Schema::Record(root) = schema.root() {
            for at in (0..self.columns.len()).filter(|at| roots.binary_search(at).is_err()) {
                self.columns[at] = Column::skipped(&root.fields[at].schema);
            }
        }
        self.wanted = roots.to_vec();
    }

    pub fn read(&mut self, datum: &mut Datum) -> Result<(), Fault> {
        datum.weigh()?;
        self.columns
            .iter_mut()
            .try_for_each(|column| column.read(datum))
    }

    /// The `rows` rows that were read since the last call.
    pub fn finish(&mut self, rows: usize) -> Result<RecordBatch, ArrowError> {
        let arrays = finish_all(&mut self.columns)?;
        let wanted = self.wanted.iter().map(|&at| (&self.names[at], &arrays[at]));
        let (fields, arrays): (Vec<_>, _) = wanted
            .map(|(name, array)| {
                (
                    Field::new(name, array.data_type().clone(), true),
                    array.clone(),
                )
            })
            .unzip();
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        RecordBatch::try_new_with_options(
            arrow_schema::Schema::new(fields).into(),
            arrays,
            &options,
        )
    }
}

/// Expands a schema into columns. A named type counts each time that it is used.
struct Planner<'a> {
    schema: &'a AvroSchema,
    /// The types that the one in hand lies within.
    open: Vec<&'a Schema>,
    count: usize,
}

impl<'a> Planner<'a> {
    fn column(&mut self, written: &'a Schema) -> Result<Column, String> {
        let schema = self.schema.resolve(written);
        self.count += 1;
        if self.count > 4 * MAX_COLUMNS {
            return Err(format!(
                "it has more than the limit of {MAX_COLUMNS} columns"
            ));
        }
        let is_within_itself =
            schema.name().is_some() && self.open.iter().any(|open| open.name() == schema.name());
        if is_within_itself || self.open.len() > MAX_DEPTH {
            return Ok(Column::skipped(written));
        }
        self.open.push(schema);
        let column = self.nested(schema);
        self.open.pop();
        column
    }

    fn nested(&mut self, schema: &'a Schema) -> Result<Column, String> {
        Ok(match schema {
            Schema::Record(record) => {
                let columns = record.fields.iter().map(|field| self.column(&field.schema));
                let columns = columns.collect::<Result<Vec<_>, _>>()?;
                Column::record(
                    record.fields.iter().map(|field| field.name.as_str()),
                    columns,
                )
            }
            Schema::Array(array) => Column::list(self.column(&array.items)?),
            Schema::Map(map) => Column::map(self.column(&map.types)?),
            Schema::Union(union) => match union.variants() {
                [Schema::Null, other] => self.column(other)?.or_null(0),
                [other, Schema::Null] => self.column(other)?.or_null(1),
                branches => {
                    let branches = branches.iter().map(|branch| self.column(branch));
                    Column::union(branches.collect::<Result<_, _>>()?, schema)
                }
            },
            single => Column::single(single),
        })
    }
}
