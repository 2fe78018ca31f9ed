//! Samples a file that declares its types, such as Parquet: first its fields, then its rows.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use arrow_schema::{DataType, Field, Fields, Schema, SchemaRef};

use super::form::Reading;
use super::sample::{Column, Sample};
use crate::arrow::{Cells, Family, describe, item_type, leaves};
use crate::error::Malformed;
use crate::types::{ColumnType, ValueType};
use crate::value::Cell;
use crate::{DecodeError, Decoded};

impl Sample {
    /// Notes a part's fields. Returns a schema in which its rows can be read unaltered, for
    /// [`see_rows`](Self::see_rows). It lacks the columns that have been left out.
    pub fn see_fields(&mut self, fields: &Fields) -> Result<SchemaRef, DecodeError> {
        let leaves = leaves(fields);
        let names = Vec::from_iter(leaves.iter().map(|leaf| leaf.name.as_str()));
        let mut readable = Vec::new();
        for (leaf, place) in leaves.iter().zip(self.places_of(&names)?) {
            let (name, column) = self
                .columns
                .get_index_mut(place)
                .expect("it was just placed");
            let item = item_type(&leaf.data_type);
            let values = item.unwrap_or(&leaf.data_type);
            let Some((family, ty)) = Family::of(values).map(|f| (f, value_type(f, values))) else {
                column.refusal = Some(format!(
                    "no column type holds {}",
                    describe(&leaf.data_type)
                ));
                continue;
            };
            column.evidence.is_list |= item.is_some();
            column.is_decimal = family == Family::Decimal;
            if family == Family::Null || column.refusal.is_some() {
                continue;
            }
            column.evidence.declare(Some(ty));
            // A float would round a long id before it was seen.
            let read_as = if column.is_decimal {
                ValueType::String
            } else {
                ty
            };
            let read_as = match item {
                Some(_) => ColumnType::List(read_as),
                None => ColumnType::Single(read_as),
            };
            readable.push(Field::new(name, read_as.to_arrow(), true));
        }
        Ok(Arc::new(Schema::new(readable)))
    }

    /// Messages call the file `part`, which is empty if the sample is one file. `splits_strings`
    /// says whether the file's reader takes `a|b` for two items in a list column.
    pub fn see_rows(
        &mut self,
        rows: &Decoded,
        part: &str,
        splits_strings: bool,
    ) -> Result<(), DecodeError> {
        let mut reading = Reading::new(&self.options, ",", "row", part);
        reading.splits_strings = splits_strings;
        let numbers = Vec::from_iter(rows.numbers.iter().cloned().flatten());
        self.rows += numbers.len() as u64;
        for (field, array) in rows
            .batch
            .schema_ref()
            .fields()
            .iter()
            .zip(rows.batch.columns())
        {
            if let Some(column) = self.columns.get_mut(field.name()) {
                column.see_array(array, &numbers, &mut reading)?;
            }
        }
        Ok(())
    }
}

impl Column {
    fn see_array(
        &mut self,
        array: &ArrayRef,
        numbers: &[u64],
        reading: &mut Reading,
    ) -> Result<(), DecodeError> {
        let lists = array.as_list_opt::<i32>();
        let values = lists.map_or(array, |lists| lists.values());
        let is_quoted = values.data_type() == &DataType::Utf8 && !self.is_decimal;
        let cells = Cells::of(values).map_err(Malformed::ArrowData)?;
        let cell = |at| match cells.get(at).unwrap_or(Cell::Null) {
            Cell::Text(digits) if !is_quoted => Cell::Number(digits),
            cell => cell,
        };
        for (row, number) in numbers
            .iter()
            .enumerate()
            .filter(|(row, _)| array.is_valid(*row))
        {
            reading.number = number + 1;
            let Some(offsets) = lists.map(|lists| lists.value_offsets()) else {
                self.evidence.see(cell(row), is_quoted, reading);
                continue;
            };
            let items = offsets[row] as usize..offsets[row + 1] as usize;
            self.evidence.end_list(items.len());
            items.for_each(|item| self.evidence.see_item(cell(item), is_quoted, reading));
        }
        Ok(())
    }
}

fn value_type(family: Family, data_type: &DataType) -> ValueType {
    match (family, data_type) {
        (_, DataType::Dictionary(_, values)) => value_type(family, values),
        (Family::Bool, _) => ValueType::Bool,
        (Family::Signed, DataType::Int64 | DataType::UInt32) => ValueType::Int64,
        (Family::Signed, _) => ValueType::Int32,
        (Family::Unsigned, _) => ValueType::UInt64,
        (Family::Float, DataType::Float16 | DataType::Float32) => ValueType::Float32,
        (_, DataType::Decimal32(_, 0) | DataType::Decimal64(_, 0)) => ValueType::Int64,
        (_, DataType::Decimal128(..=18, 0)) => ValueType::Int64,
        (_, DataType::Decimal128(_, 0) | DataType::Decimal256(_, 0)) => ValueType::String,
        (Family::Float | Family::Decimal, _) => ValueType::Float64,
        (Family::Time, _) => ValueType::Timestamp,
        (Family::Null | Family::Text | Family::Binary, _) => ValueType::String,
    }
}
