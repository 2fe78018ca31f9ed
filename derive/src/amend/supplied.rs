//! Takes in the rows of an amendment's files, checks them, and sorts them by key.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_buffer::BooleanBuffer;
use arrow_schema::SchemaRef;
use headrace_formats::Decoded;
use headrace_table::{Column, ColumnId, Result, Schema, TableError};
use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::columns::{readable, settable};
use crate::patch::{Cells, Sorter, Tape, append_cell, describe_cell, invalid, take, take_sized};

/// The columns that rows are matched by.
pub(super) struct Key {
    pub columns: Vec<Column>,
    seed: u64,
}

/// The keys of one batch.
pub(super) struct KeyCells {
    cells: Vec<Cells>,
    seed: u64,
    /// The cells of the key that was last hashed.
    bytes: Vec<u8>,
}

impl Key {
    pub fn of(&self, rows: &RecordBatch) -> Result<KeyCells> {
        let cells = (self.columns.iter())
            .map(|column| Cells::of_key(&rows[column.name.as_str()], column.ty));
        Ok(KeyCells {
            cells: cells.collect::<Result<_>>()?,
            seed: self.seed,
            bytes: Vec::new(),
        })
    }

    fn describe(&self, mut cells: &[u8]) -> String {
        let parts = self.columns.iter().map(|column| {
            let value = describe_cell(&mut cells, column.ty.value_type());
            format!("{} = {value}", column.name)
        });
        Vec::from_iter(parts).join(", ")
    }
}

impl KeyCells {
    /// The error is the place of a column in which the row is null.
    pub fn hash(&mut self, row: usize) -> Result<u128, usize> {
        if let Some(null) = self.cells.iter().position(|cells| cells.is_null(row)) {
            return Err(null);
        }
        self.bytes.clear();
        for cells in &self.cells {
            cells.write(row, &mut self.bytes);
        }
        Ok(xxh3_128_with_seed(&self.bytes, self.seed))
    }
}

/// The rows of an amendment's files, as they are read.
pub struct Supplied {
    table: Arc<Schema>,
    key: Key,
    /// The key's columns and all that may be set, in the order that files are decoded to.
    columns: Vec<Column>,
    ignores_others: bool,
    given: BTreeSet<ColumnId>,
    files: Vec<String>,
    sorter: Sorter,
    memory: usize,
}

/// The same rows, once no two have the same key.
pub(super) struct Sorted {
    pub table: Arc<Schema>,
    pub key: Key,
    /// The columns that any row sets.
    pub columns: Vec<ColumnId>,
    /// By the hash of the key. [`Row::parse`] reads the records.
    pub tape: Tape,
    pub keys: u64,
    pub memory: usize,
}

pub(super) struct Row<'a> {
    /// The file's place among the files, and the row's number in it.
    origin: (u32, u64),
    key: &'a [u8],
    /// As [`append_cell`] writes them.
    pub values: &'a [u8],
}

impl<'a> Row<'a> {
    pub fn parse(mut record: &'a [u8]) -> Self {
        let file = u32::from_le_bytes(take(&mut record));
        let number = u64::from_le_bytes(take(&mut record));
        let key = take_sized(&mut record);
        Self {
            origin: (file, number),
            key,
            values: record,
        }
    }
}

impl Supplied {
    /// Rows are matched by the columns `on`. They set the columns `only`, or with none, all their
    /// others. What does not fit in `memory` bytes goes to encrypted temporary files.
    pub fn new(table: Arc<Schema>, on: &[String], only: &[String], memory: usize) -> Result<Self> {
        let flagged = |flag: &str, error: TableError| invalid(format!("{flag}: {error}"));
        let mut key = Vec::<Column>::new();
        for name in on {
            let column = readable(&table, name).map_err(|error| flagged("--on", error))?;
            if column.ty.is_list() || key.contains(column) {
                return Err(invalid(format!(
                    "--on: {name:?} is a list, or is named twice; a key is made of single values"
                )));
            }
            key.push(column.clone());
        }
        for name in only {
            settable(&table, name).map_err(|error| flagged("--only", error))?;
        }
        let is_read = |it: &&Column| only.is_empty() || only.contains(&it.name) || key.contains(it);
        let mut columns = Vec::from_iter(table.columns.iter().filter(is_read).cloned());
        columns.extend(key.iter().filter(|it| !table.columns.contains(it)).cloned());
        Ok(Self {
            key: Key {
                columns: key,
                seed: uuid::Uuid::new_v4().as_u64_pair().1,
            },
            table,
            columns,
            ignores_others: !only.is_empty(),
            given: BTreeSet::new(),
            files: Vec::new(),
            sorter: Sorter::new(memory / 4),
            memory,
        })
    }

    /// What files must be decoded to.
    pub fn schema(&self) -> SchemaRef {
        let fields = Vec::from_iter(self.columns.iter().map(Column::to_arrow));
        Arc::new(arrow_schema::Schema::new(fields))
    }

    /// Says that the next rows are from the file `name`. `header` has the names of its columns, each
    /// with its place in the [`schema`](Self::schema), unless each row names its own.
    pub fn begin(&mut self, name: &str, header: Option<&[(String, Option<usize>)]>) -> Result<()> {
        self.files.push(name.to_owned());
        let Some(header) = header else {
            return Ok(());
        };
        let found = || header.iter().filter_map(|(_, at)| self.columns.get((*at)?));
        if let Some(key) = (self.key.columns.iter()).find(|key| !found().any(|it| it == *key)) {
            return Err(invalid(format!(
                "it has no column {:?}, which --on names",
                key.name
            )));
        }
        for (place, (name, target)) in header.iter().enumerate() {
            match target.map(|at| &self.columns[at]) {
                // Names are matched loosely, but `_position` never means a column called `position`.
                Some(column) if column.name != *name && self.table.column_id(name).is_some() => {
                    return Err(invalid(format!(
                        "its column {name:?} would be taken for {:?}; remove or rename it",
                        column.name
                    )));
                }
                // A spreadsheet's empty columns have no names. One with values is refused later.
                None if *name != format!("column_{}", place + 1) => self.refuse_other(name)?,
                _ => {}
            }
        }
        Ok(())
    }

    /// Adds the good rows of `decoded`. `given` says for each column which of them give it.
    pub fn add(&mut self, decoded: &Decoded, given: &[BooleanBuffer]) -> Result<()> {
        (decoded.unknown_fields.keys()).try_for_each(|name| self.refuse_other(name))?;
        let mut values = Vec::new();
        for ((column, array), given) in self.columns.iter().zip(decoded.batch.columns()).zip(given)
        {
            if given.count_set_bits() > 0 && !self.key.columns.contains(column) {
                self.given.insert(column.id);
                values.push((column.id, Cells::of(array, column.ty)?, given));
            }
        }
        let (mut keys, mut record) = (self.key.of(&decoded.batch)?, Vec::new());
        let file = self.files.len().saturating_sub(1) as u32;
        for (row, number) in decoded.numbers.iter().cloned().flatten().enumerate() {
            let hash = keys.hash(row).map_err(|null| {
                invalid(format!(
                    "row {} (counting any header) has no {:?}, which --on names; give it one, or \
                     remove the row",
                    number + 1,
                    self.key.columns[null].name
                ))
            })?;
            record.clear();
            record.extend(file.to_le_bytes());
            record.extend(number.to_le_bytes());
            record.extend((keys.bytes.len() as u32).to_le_bytes());
            record.extend_from_slice(&keys.bytes);
            for (id, cells, _) in values.iter().filter(|(.., given)| given.value(row)) {
                append_cell(&mut record, *id, cells, row);
            }
            self.sorter.push(hash, &record)?;
        }
        Ok(())
    }

    /// For a column of a file that is not one of those to set.
    fn refuse_other(&self, name: &str) -> Result<()> {
        if self.ignores_others {
            return Ok(());
        }
        let cause = match settable(&self.table, name) {
            Ok(_) => format!("its field {name:?} cannot be read"),
            Err(error) => error.to_string(),
        };
        Err(invalid(format!(
            "{cause} (to leave it out, name the columns to set with --only)"
        )))
    }

    pub(super) fn finish(self) -> Result<Sorted> {
        let tape = self.sorter.finish()?;
        let (mut cursor, mut previous, mut keys) = (tape.read_from(0)?, None, 0);
        while let Some((hash, record)) = cursor.current() {
            let row = Row::parse(record);
            if let Some((_, other)) = previous.filter(|(earlier, _)| *earlier == hash) {
                let place = |(file, number): (u32, u64)| {
                    let file = self.files.get(file as usize).map_or("", String::as_str);
                    format!("row {} of {file}", number + 1)
                };
                return Err(invalid(format!(
                    "two rows have the key {}: {} and {} (counting any header); keep one, or \
                     name more columns in --on",
                    self.key.describe(row.key),
                    place(row.origin.min(other)),
                    place(row.origin.max(other)),
                )));
            }
            (previous, keys) = (Some((hash, row.origin)), keys + 1);
            cursor.advance()?;
        }
        drop(cursor);
        let unset = |it: &&Column| !self.given.contains(&it.id) && !self.key.columns.contains(it);
        if let Some(column) = self.columns.iter().find(unset)
            && self.ignores_others
            && keys > 0
        {
            return Err(invalid(format!("--only: no row has {:?}", column.name)));
        }
        if self.given.is_empty() && keys > 0 {
            return Err(invalid(
                "there is nothing to set: the rows have no column besides those that --on names",
            ));
        }
        Ok(Sorted {
            table: self.table,
            key: self.key,
            columns: Vec::from_iter(self.given),
            tape,
            keys,
            memory: self.memory,
        })
    }
}
