//! The columns that identify a row, and the keyed hash that stands for their values.

use std::hash::Hasher;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float64Type, Int64Type, UInt64Type};
use arrow_array::{ArrayRef, RecordBatch, StringArray};
use arrow_buffer::{NullBuffer, ScalarBuffer};
use arrow_cast::cast;
use arrow_schema::DataType;
use headrace_table::{Column, ColumnId, ColumnType, Keys, Schema, ValueType};
use siphasher::sip128::{Hasher128, SipHasher24};

use crate::files::FileError;
use crate::files::columns::single_columns;

/// Among a million million keys, two share one by chance less than once in 10^14.
pub(super) type KeyHash = u128;

pub(super) struct KeyColumns {
    /// Sorted by name, so that the order on the command line makes no other key.
    columns: Vec<Column>,
    hasher: SipHasher24,
}

/// A column in a form that widening its type does not change.
enum Cells {
    Words(ScalarBuffer<u64>),
    Texts(StringArray),
}

impl KeyColumns {
    pub fn new(names: &[String], schema: &Schema, keys: &Keys) -> Result<Self, FileError> {
        let places = single_columns("--dedupe-on", names, schema)?;
        let mut columns = Vec::from_iter(places.into_iter().map(|at| schema.columns[at].clone()));
        columns.sort_by(|a, b| a.name.cmp(&b.name));
        columns.dedup_by_key(|column| column.id);
        let secret = keys.keyed_hash("dedupe", &[]);
        let hasher = SipHasher24::new_with_key(&std::array::from_fn(|i| secret[i]));
        Ok(Self { columns, hasher })
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.columns.iter().map(|column| column.name.as_str())
    }

    pub fn ids(&self) -> Vec<ColumnId> {
        self.columns.iter().map(|column| column.id).collect()
    }

    pub fn of<'a>(&self, rows: &'a RecordBatch) -> impl Iterator<Item = (&Column, &'a ArrayRef)> {
        self.columns.iter().map(|column| {
            let array = rows.column_by_name(&column.name);
            (column, array.expect("the rows have the table's columns"))
        })
    }

    /// The rows whose key is whole. `None` if all are.
    pub fn whole(&self, rows: &RecordBatch) -> Option<NullBuffer> {
        let union = |all: Option<NullBuffer>, (_, array): (_, &ArrayRef)| {
            NullBuffer::union(all.as_ref(), array.logical_nulls().as_ref())
        };
        (self.of(rows).fold(None, union)).filter(|nulls| nulls.null_count() > 0)
    }

    /// Appends the hash of each whole key. Stored hashes depend on every detail of this.
    pub fn hash(&self, rows: &RecordBatch, hashes: &mut Vec<KeyHash>) {
        let cells = self
            .of(rows)
            .map(|(column, array)| Cells::new(column, array));
        let (cells, whole) = (Vec::from_iter(cells), self.whole(rows));
        let is_whole = |&row: &usize| whole.as_ref().is_none_or(|whole| whole.is_valid(row));
        hashes.reserve(rows.num_rows());
        hashes.extend((0..rows.num_rows()).filter(is_whole).map(|row| {
            let mut hasher = self.hasher;
            for column in &cells {
                match column {
                    Cells::Words(words) => hasher.write_u64(words[row]),
                    Cells::Texts(texts) => {
                        let text = texts.value(row);
                        hasher.write_u64(text.len() as u64);
                        hasher.write(text.as_bytes());
                    }
                }
            }
            hasher.finish128().as_u128()
        }));
    }
}

impl Cells {
    fn new(column: &Column, array: &ArrayRef) -> Self {
        let (ColumnType::Single(ty) | ColumnType::List(ty)) = column.ty;
        let widened = |to| cast(array, &to).expect("every value fits its widest type");
        Self::Words(match ty {
            ValueType::String => return Self::Texts(widened(DataType::Utf8).as_string().clone()),
            ValueType::Float32 | ValueType::Float64 => {
                let floats = widened(DataType::Float64);
                // As in SQL, -0 equals 0 and every NaN equals the others.
                let bits = |x: &f64| match x.is_nan() {
                    true => u64::MAX,
                    false => (x + 0.0).to_bits(),
                };
                let floats = floats.as_primitive::<Float64Type>().values();
                floats.iter().map(bits).collect()
            }
            ValueType::UInt64 => (widened(DataType::UInt64)
                .as_primitive::<UInt64Type>()
                .values())
            .clone(),
            ValueType::Bool | ValueType::Int32 | ValueType::Int64 | ValueType::Timestamp => {
                let integers = widened(DataType::Int64);
                (integers
                    .as_primitive::<Int64Type>()
                    .values()
                    .inner()
                    .clone())
                .into()
            }
        })
    }
}
