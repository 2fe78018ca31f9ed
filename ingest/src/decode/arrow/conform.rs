//! Converts a batch, column by column, to exactly the table's schema.
//!
//! A column that already has the right type is passed on without a copy. A type that no column can
//! hold refuses the whole batch by the column's name; a value that does not fit rejects its row.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{
    Array, ArrayRef, BooleanArray, ListArray, RecordBatch, RecordBatchOptions, new_null_array,
};
use arrow_schema::{ArrowError, DataType, Field, Fields, SchemaRef};

use super::cells::{Cells, Family, row_as_json};
use super::flatten::{Leaf, describe, item_type, leaves};
use super::size::row_sizes;
use crate::decode::column::Column;
use crate::decode::names::{Names, some_of};
use crate::decode::rows::Fault;
use crate::decode::value::{Cell, Misfit, Spelling};
use crate::decode::{
    DecodeError, Decoded, MAX_COLUMNS, MAX_DECODED_BYTES, MAX_LIST_ITEMS, MAX_REQUEST_REJECTS,
    MAX_ROW_BYTES, Options, Rejected, push_number,
};

/// Matches `batch`'s columns to `schema` by name and converts them. Missing columns become null.
pub fn conform(batch: &RecordBatch, schema: &SchemaRef) -> Result<Decoded, DecodeError> {
    Conformer::new(batch.schema_ref().fields(), schema, &Options::default())?.conform(batch)
}

/// The plan for batches of one input schema.
pub(crate) struct Conformer {
    schema: SchemaRef,
    /// Where each of the table's columns comes from.
    sources: Vec<Option<Leaf>>,
    unknown: Vec<String>,
    spelling: Spelling,
}

/// The first fault of each bad row.
type Faults = BTreeMap<usize, Fault>;

impl Conformer {
    pub(crate) fn new(
        input: &Fields,
        schema: &SchemaRef,
        options: &Options,
    ) -> Result<Self, DecodeError> {
        let leaves = leaves(input);
        if leaves.len() > MAX_COLUMNS {
            return Err(DecodeError::too_many_columns(leaves.len()));
        }
        let table_names = Names::of(schema);
        let names: Vec<_> = leaves.iter().map(|leaf| leaf.name.clone()).collect();
        let mut sources = vec![None; schema.fields().len()];
        let mut unknown = Vec::new();
        for (leaf, target) in leaves.into_iter().zip(table_names.assign(&names)?) {
            match target {
                Some(column) => {
                    check_types(&leaf.data_type, schema.field(column))?;
                    sources[column] = Some(leaf);
                }
                None => unknown.push(leaf.name),
            }
        }
        // A column that is named like a struct must not just stay null.
        for field in input {
            if let Some(column) = table_names
                .find(field.name())
                .filter(|&c| sources[c].is_none())
            {
                check_types(field.data_type(), schema.field(column))?;
            }
        }
        if !unknown.is_empty() && sources.iter().all(Option::is_none) {
            return Err(DecodeError::Malformed(format!(
                "none of its columns ({}) is in the table; name them as the table does: {}",
                some_of(unknown.iter().map(String::as_str)),
                some_of(schema.fields().iter().map(|field| field.name().as_str())),
            )));
        }
        let spelling = Spelling::default().overridden_by(options);
        Ok(Self {
            schema: schema.clone(),
            sources,
            unknown,
            spelling,
        })
    }

    /// The input's top-level columns that hold any of the table's, ascending.
    pub(crate) fn roots(&self) -> Vec<usize> {
        let mut roots: Vec<_> = self
            .sources
            .iter()
            .flatten()
            .map(|leaf| leaf.root)
            .collect();
        roots.sort_unstable();
        roots.dedup();
        roots
    }

    /// Expects batches that hold only the [`roots`](Self::roots) from now on.
    pub(crate) fn project(&mut self) {
        let roots = self.roots();
        for leaf in self.sources.iter_mut().flatten() {
            leaf.root = roots.partition_point(|&root| root < leaf.root);
        }
    }

    pub(crate) fn absent_columns(&self) -> Vec<usize> {
        (0..self.sources.len())
            .filter(|&column| self.sources[column].is_none())
            .collect()
    }

    pub(crate) fn conform(&self, batch: &RecordBatch) -> Result<Decoded, DecodeError> {
        self.conform_within(batch, &mut { MAX_DECODED_BYTES })
    }

    /// Takes the memory that the rows need out of `budget`, before using it.
    pub(crate) fn conform_within(
        &self,
        batch: &RecordBatch,
        budget: &mut usize,
    ) -> Result<Decoded, DecodeError> {
        let rows = batch.num_rows();
        let mut spend = |bytes: usize| {
            *budget = budget
                .checked_sub(bytes)
                .ok_or_else(DecodeError::too_many_values)?;
            Ok::<_, DecodeError>(())
        };
        spend(rows.saturating_mul(4 * self.sources.len().max(4)))?;
        let mut inputs = Vec::new();
        let mut sizes = vec![0; rows];
        for (source, field) in self.sources.iter().zip(self.schema.fields()) {
            let input = source
                .as_ref()
                .map(|leaf| leaf.extract(batch.column(leaf.root)));
            let input = input
                .transpose()
                .map_err(|error| unreadable(field, &error))?;
            if let Some(input) = &input {
                spend(row_sizes(input, &mut sizes).ok_or_else(DecodeError::too_many_values)?)?;
            }
            inputs.push(input);
        }

        let mut faults = Faults::new();
        let mut columns = Vec::new();
        for (column, (input, field)) in inputs.iter().zip(self.schema.fields()).enumerate() {
            columns.push(match input {
                Some(input) => self.convert(input, column, &mut faults)?,
                None => new_null_array(field.data_type(), rows),
            });
        }
        for row in (0..rows).filter(|&row| sizes[row] > MAX_ROW_BYTES) {
            faults.entry(row).or_insert_with(|| *Fault::too_long());
        }

        let mut numbers = Vec::new();
        let keep: BooleanArray = (0..rows)
            .map(|row| !faults.contains_key(&row))
            .collect::<Vec<_>>()
            .into();
        keep.values()
            .set_indices()
            .for_each(|row| push_number(&mut numbers, row as u64));
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        let batch = RecordBatch::try_new_with_options(self.schema.clone(), columns, &options)
            .and_then(|all| arrow_select::filter::filter_record_batch(&all, &keep))
            .map_err(|error| DecodeError::Malformed(format!("invalid Arrow data: {error}")))?;
        let mut rejected = Vec::new();
        for (row, fault) in faults {
            let reject = self.rejected(&inputs, row, fault, sizes[row]);
            spend(reject.raw.len())?;
            rejected.push(reject);
        }
        if rejected.len() > MAX_REQUEST_REJECTS {
            return Err(DecodeError::too_many_rejects(&rejected[0]));
        }
        let unknown = self.unknown.iter().filter(|_| rows > 0);
        let unknown_fields = unknown.map(|name| (name.clone(), rows as u64)).collect();
        Ok(Decoded {
            batch,
            numbers,
            rejected,
            unknown_fields,
        })
    }

    fn rejected(
        &self,
        inputs: &[Option<ArrayRef>],
        row: usize,
        fault: Fault,
        size: usize,
    ) -> Rejected {
        let named = self.schema.fields().iter().zip(inputs);
        let named =
            named.filter_map(|(field, input)| Some((field.name().as_str(), input.as_ref()?)));
        Rejected {
            row: row as u64,
            line: row as u64 + 1,
            column: fault
                .column
                .map(|column| self.schema.field(column).name().clone()),
            reason: fault.reason,
            raw: if size > MAX_ROW_BYTES {
                Vec::new()
            } else {
                row_as_json(named, row)
            },
        }
    }

    /// Converts one column. A value that does not fit becomes null, and its row gets a fault.
    fn convert(
        &self,
        input: &ArrayRef,
        column: usize,
        faults: &mut Faults,
    ) -> Result<ArrayRef, DecodeError> {
        let field = self.schema.field(column);
        let kind = Column::new(field)?.type_name();
        let mut blame = |row: usize, misfit: Misfit, value: &str| {
            if faults.len() <= MAX_REQUEST_REJECTS {
                let fault = || Fault {
                    column: Some(column),
                    reason: misfit.explain(value, &kind),
                };
                faults.entry(row).or_insert_with(fault);
            }
        };
        let (Some(lists), DataType::List(item)) = (input.as_list_opt::<i32>(), field.data_type())
        else {
            return self.convert_cells(input, field, blame);
        };
        for (row, length) in lists.offsets().lengths().enumerate() {
            if length > MAX_LIST_ITEMS && lists.is_valid(row) {
                blame(row, Misfit::TooManyItems, "");
            }
        }
        let items = self.convert_cells(lists.values(), item, |item, misfit, value| {
            let row = lists
                .offsets()
                .partition_point(|&offset| offset as usize <= item)
                - 1;
            if lists.is_valid(row) {
                blame(row, misfit, value);
            }
        })?;
        let lists = ListArray::try_new(
            item.clone(),
            lists.offsets().clone(),
            items,
            lists.nulls().cloned(),
        );
        Ok(Arc::new(lists.map_err(|error| unreadable(field, &error))?))
    }

    fn convert_cells(
        &self,
        input: &ArrayRef,
        field: &Field,
        mut blame: impl FnMut(usize, Misfit, &str),
    ) -> Result<ArrayRef, DecodeError> {
        if input.data_type() == field.data_type() {
            return Ok(input.clone());
        }
        let cells = Cells::of(input).map_err(|error| unreadable(field, &error))?;
        if let (Cells::Text(strings), DataType::Utf8) = (&cells, field.data_type()) {
            return Ok(Arc::new(strings.clone()));
        }
        let mut column = Column::new(field)?;
        for row in 0..input.len() {
            let push = |cell: Cell| {
                column
                    .push(cell, &self.spelling)
                    .map_err(|misfit| (misfit, cell.show()))
            };
            if let Err((misfit, value)) = cells.get(row).and_then(push) {
                blame(row, misfit, &value.chars().take(80).collect::<String>());
                column.truncate(row);
                column.push_null();
            }
        }
        Ok(column.finish())
    }
}

/// Refuses a type none of whose values the column could take.
fn check_types(input: &DataType, field: &Field) -> Result<(), DecodeError> {
    let family = match (item_type(input), item_type(field.data_type())) {
        (Some(_), None) => None,
        (input_item, _) => Family::of(input_item.unwrap_or(input)),
    };
    let fits = match (
        family,
        item_type(field.data_type()).unwrap_or(field.data_type()),
    ) {
        (None, _) | (Some(Family::Float), DataType::Utf8) => false,
        (Some(Family::Time), target) => matches!(target, DataType::Timestamp(..)),
        (Some(Family::Bool), DataType::Timestamp(..)) => false,
        _ => true,
    };
    if fits {
        return Ok(());
    }
    Err(DecodeError::Column {
        column: field.name().clone(),
        reason: format!(
            "{} cannot be stored as {}; convert the column, or leave it out",
            describe(input),
            Column::new(field)?.type_name()
        ),
    })
}

fn unreadable(field: &Field, error: &ArrowError) -> DecodeError {
    DecodeError::Column {
        column: field.name().clone(),
        reason: format!("cannot be read: {error}"),
    }
}
