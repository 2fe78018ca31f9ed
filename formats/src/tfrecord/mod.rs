//! Reads TFRecord files of `tf.train.Example` or `tf.train.SequenceExample`.
//!
//! A record is a row, and a feature goes to the column of its name. Every feature is a list, so a
//! column of single values takes a list of one, and a list of none as null. A sequence with one
//! value at each step is a list too. Rejected rows are kept as JSON.

mod example;
mod frames;

use std::collections::BTreeMap;
use std::io::Read;

use arrow_buffer::{BooleanBuffer, BooleanBufferBuilder};
use arrow_schema::{DataType, Field, Fields, SchemaRef};
use indexmap::IndexMap;

use crate::error::TooLarge;
use crate::fault::{Cause, Fault};
use crate::names::Names;
use crate::rows::Rows;
use crate::value::{Cell, Misfit, Spelling, json_string};
use crate::{DecodeError, Decoded, MAX_COLUMNS, MAX_DECODED_BYTES, MAX_ROW_BYTES, ReadOptions};
use example::{Example, Named, Values};
use frames::Frames;

/// How much of a file shows which features it has.
const SAMPLE_BYTES: u64 = 32 << 20;
const MAX_UNKNOWN_FEATURES: usize = 1_000;

pub(crate) fn starts_a_record(head: &[u8]) -> bool {
    frames::length_of(head).is_some()
}

/// Reads a file of any length in bounded memory. Every source must already be decompressed.
pub struct TfRecordReader<R> {
    frames: Frames<R>,
    names: Names,
    rows: Rows,
    unknown: BTreeMap<String, u64>,
}

impl<R: Read> TfRecordReader<R> {
    pub fn new(source: R, schema: &SchemaRef, options: &ReadOptions) -> Result<Self, DecodeError> {
        Ok(Self {
            frames: Frames::new(source),
            names: Names::of(schema),
            rows: Rows::new(schema, Spelling::default().given(options))?,
            unknown: BTreeMap::new(),
        })
    }

    /// Checks that the file is whole, and that every checksum holds.
    pub fn check(source: R) -> Result<(), DecodeError> {
        let (mut frames, mut record) = (Frames::new(source), Vec::new());
        while frames.next(&mut record)?.is_some() {}
        Ok(())
    }

    /// The features of the first records. One that never has two values is not a list.
    pub fn fields(source: R) -> Result<Fields, DecodeError> {
        let (mut frames, mut record) = (Frames::new(source), Vec::new());
        let (mut features, mut read) = (IndexMap::<String, Shape>::new(), 0);
        while read < SAMPLE_BYTES
            && let Some(length) = frames.next(&mut record)?
        {
            read += length + 1;
            let example = parse(&mut record, frames.count)?;
            for feature in example.iter().flat_map(Example::features) {
                (features.entry(feature.name.into()).or_default()).see(&feature);
            }
            let count = features.len();
            if count > MAX_COLUMNS {
                return Err(TooLarge::Columns { count }.into());
            }
        }
        // TensorFlow writes features in another order each time.
        features.sort_keys();
        let fields = features
            .iter()
            .map(|(name, shape)| Field::new(name, shape.data_type(), true));
        Ok(fields.collect())
    }

    /// As [`TextReader::next_batch_with_fields`](crate::TextReader::next_batch_with_fields).
    pub fn next_batch(
        &mut self,
        count: usize,
        bytes: usize,
    ) -> Result<Option<(Decoded, Vec<BooleanBuffer>)>, DecodeError> {
        let mut given =
            Vec::from_iter((self.rows.columns.iter()).map(|_| BooleanBufferBuilder::new(0)));
        let mut record = Vec::new();
        while self.rows.kept() < count.max(1)
            && self.rows.weight() < bytes.clamp(1, MAX_DECODED_BYTES)
            && let Some(length) = self.frames.next(&mut record)?
        {
            let (before, line) = (self.rows.kept(), self.frames.count);
            let example = parse(&mut record, line)?;
            let outcome = match &example {
                _ if length > MAX_ROW_BYTES as u64 => Err(Fault::of_row(Cause::TooLong)),
                Some(example) => self.fill(example),
                None => Err(Fault::of_row(Cause::NotAnExample)),
            };
            if outcome.is_err() {
                let example = example.filter(|_| length <= MAX_ROW_BYTES as u64);
                let raw = example.map(|example| self.as_json(&example));
                self.rows.end(outcome, line, &raw.unwrap_or_default());
                continue;
            }
            self.rows.keep(1, length as usize);
            // A column that the row leaves out stays short until it is padded.
            for (given, column) in given.iter_mut().zip(&self.rows.columns) {
                given.append(column.len() > before);
            }
        }
        let given = given.iter_mut().map(BooleanBufferBuilder::finish).collect();
        let unknown = std::mem::take(&mut self.unknown);
        Ok((self.rows.weight() > 0).then(|| (self.rows.finish(unknown), given)))
    }

    fn fill(&mut self, example: &Example) -> Result<(), Box<Fault>> {
        let (mut known, mut unknown) = (0, 0);
        for feature in example.features() {
            match self.names.find(feature.name) {
                Some(column) => known += self.push(column, &feature).map(|()| 1)?,
                None => {
                    unknown += 1;
                    self.count_unknown(feature.name);
                }
            }
        }
        if known == 0 && unknown > 0 {
            let table = self.rows.schema.clone();
            return Err(Fault::of_row(Cause::NoKnownField { table }));
        }
        Ok(())
    }

    fn count_unknown(&mut self, name: &str) {
        if let Some(count) = self.unknown.get_mut(name) {
            return *count += 1;
        }
        let has_room = self.unknown.len() < MAX_UNKNOWN_FEATURES && name.len() <= 256;
        let name = if has_room { name } else { "(other fields)" };
        *self.unknown.entry(name.into()).or_default() += 1;
    }

    fn push(&mut self, column: usize, feature: &Named) -> Result<(), Box<Fault>> {
        let rows = &mut self.rows;
        let steps = (feature.steps()).ok_or_else(|| Fault::of_row(Cause::NotAnExample))?;
        if !rows.reach(column) {
            return Err(Fault::of_column(column, Cause::GivenTwice));
        }
        let is_list = rows.columns[column].is_list();
        let cells = cells(&steps, feature.is_sequence)
            .ok_or_else(|| rows.misfit(column, Misfit::WrongKind, "a list of lists"))?;
        if cells.len() > 1 && !is_list {
            let list = format!("a list of {} values", cells.len());
            return Err(rows.misfit(column, Misfit::WrongKind, &list));
        }
        for &cell in &cells {
            let pushed = match is_list {
                true => rows.columns[column].push_item(cell, &rows.spelling),
                false => rows.columns[column].push(cell, &rows.spelling),
            };
            pushed.map_err(|misfit| rows.misfit(column, misfit, &cell.show()))?;
        }
        match (is_list, &steps[..]) {
            (true, [None]) if !feature.is_sequence => rows.columns[column].push_null(),
            (true, _) => rows.columns[column].end_list(true),
            (false, _) if cells.is_empty() => rows.columns[column].push_null(),
            (false, _) => {}
        }
        Ok(())
    }

    /// Text that decodes to the same values, or fails the same way. Empty if it is too long to keep.
    fn as_json(&self, example: &Example) -> Vec<u8> {
        let members = example.features().filter_map(|feature| {
            let column = self.names.find(feature.name);
            let target = column.map(|column| self.rows.schema.field(column).data_type());
            let steps = feature.steps()?;
            let Some(cells) = cells(&steps, feature.is_sequence) else {
                return Some(format!("{}:[[]]", json_string(feature.name)));
            };
            let items = Vec::from_iter(cells.iter().map(|cell| cell.json(target)));
            let value = match (&items[..], target) {
                ([], _) if matches!(steps[..], [None]) => "null".into(),
                (_, Some(DataType::List(_))) | ([_, _, ..], _) => format!("[{}]", items.join(",")),
                ([], _) => "null".into(),
                ([item], _) => item.clone(),
            };
            // An image that the table lacks must not cost the row its place among the rejects.
            (column.is_some() || value.len() < 4096)
                .then(|| format!("{}:{value}", json_string(feature.name)))
        });
        let json = format!("{{{}}}", Vec::from_iter(members).join(","));
        Some(json)
            .filter(|json| json.len() <= MAX_ROW_BYTES)
            .unwrap_or_default()
            .into_bytes()
    }
}

/// A file whose first record is no example holds something else, and is refused.
fn parse(record: &mut Vec<u8>, number: u64) -> Result<Option<Example>, DecodeError> {
    match Example::parse(std::mem::take(record).into()) {
        None if number == 1 => Err(DecodeError::Malformed(
            "it is a TFRecord file, but its records are not tf.train.Example or SequenceExample; \
             convert it to those, or to Parquet"
                .into(),
        )),
        example => Ok(example),
    }
}

/// A feature's values as one list. `None` for a sequence with several values at a step.
fn cells(steps: &[Option<Values>], is_sequence: bool) -> Option<Vec<Cell<'_>>> {
    if !is_sequence {
        return Some(steps.iter().flatten().flat_map(Values::cells).collect());
    }
    let cells = steps.iter().map(|step| match step {
        Some(values) if values.len() > 1 => None,
        _ => Some(
            step.iter()
                .flat_map(Values::cells)
                .next()
                .unwrap_or(Cell::Null),
        ),
    });
    cells.collect()
}

/// What a feature has held.
#[derive(Default)]
struct Shape {
    has_bytes: bool,
    has_floats: bool,
    has_integers: bool,
    is_sequence: bool,
    has_several: bool,
}

impl Shape {
    fn see(&mut self, feature: &Named) {
        self.is_sequence |= feature.is_sequence;
        for values in feature.steps().iter().flatten().flatten() {
            self.has_several |= values.len() > 1;
            match values {
                Values::Bytes(_) => self.has_bytes = true,
                Values::Floats(_) => self.has_floats = true,
                Values::Integers(_) => self.has_integers = true,
            }
        }
    }

    fn data_type(&self) -> DataType {
        let value = match (self.has_bytes, self.has_floats, self.has_integers) {
            (true, _, _) => DataType::Binary,
            (_, true, true) => DataType::Float64,
            (_, true, _) => DataType::Float32,
            (_, _, true) => DataType::Int64,
            _ => DataType::Null,
        };
        let levels = usize::from(self.is_sequence) + usize::from(self.has_several);
        (0..levels).fold(value, |item, _| DataType::new_list(item, true))
    }
}
