//! The decoders, through their public interface.

mod arrow;
mod delimited;
mod json;
mod limits;
mod notations;
mod properties;
mod values;

use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_cast::display::{ArrayFormatter, FormatOptions};
use arrow_schema::{DataType, Field, Schema, SchemaRef, TimeUnit};
use headrace_formats::{ColumnType, DecodeError, Decoded, Options, Rejected, TextReader};

/// `"id:int64 tags:list<string>"`.
fn columns(spec: &str) -> Vec<(String, ColumnType)> {
    let columns = spec
        .split_whitespace()
        .map(|column| column.split_once(':').unwrap());
    columns
        .map(|(name, ty)| (name.into(), ty.parse().unwrap()))
        .collect()
}

fn schema(spec: &str) -> SchemaRef {
    let fields = columns(spec)
        .into_iter()
        .map(|(name, ty)| Field::new(name, ty.to_arrow(), true));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

/// Each row as its values with ` | ` between them, and `-` for null.
fn show(batch: &RecordBatch) -> Vec<String> {
    let options = FormatOptions::new().with_null("-");
    let without_zones = batch.columns().iter().map(|array| match array.data_type() {
        DataType::Timestamp(..) => {
            let micros = arrow_cast::cast(array, &DataType::Int64).unwrap();
            arrow_cast::cast(&micros, &DataType::Timestamp(TimeUnit::Microsecond, None)).unwrap()
        }
        _ => array.clone(),
    });
    let arrays: Vec<_> = without_zones.collect();
    let formatters: Vec<_> = arrays
        .iter()
        .map(|a| ArrayFormatter::try_new(a, &options).unwrap())
        .collect();
    let row = |row| {
        formatters
            .iter()
            .map(|f| f.value(row).to_string())
            .collect::<Vec<_>>()
            .join(" | ")
    };
    (0..batch.num_rows()).map(row).collect()
}

/// All that came of some input.
#[derive(Debug, Default, PartialEq)]
struct Outcome {
    rows: Vec<String>,
    numbers: Vec<u64>,
    rejected: Vec<Rejected>,
    unknown: Vec<String>,
}

impl Outcome {
    fn of(decoded: Decoded) -> Self {
        let mut outcome = Self::default();
        outcome.add(decoded);
        outcome
    }

    fn add(&mut self, decoded: Decoded) {
        self.rows.extend(show(&decoded.batch));
        self.numbers.extend(decoded.numbers.into_iter().flatten());
        self.rejected.extend(decoded.rejected);
        self.unknown.extend(decoded.unknown_fields.into_keys());
        self.unknown.sort();
        self.unknown.dedup();
    }

    /// The rows, of an input that must have no bad ones.
    #[track_caller]
    fn clean(self) -> Vec<String> {
        assert_eq!(self.rejected, []);
        self.rows
    }

    fn rejected_lines(&self) -> Vec<u64> {
        self.rejected.iter().map(|row| row.line).collect()
    }
}

fn read_in_batches(
    text: &[u8],
    spec: &str,
    options: &Options,
    rows: usize,
) -> Result<Outcome, DecodeError> {
    let mut reader = TextReader::new(text, &schema(spec), options)?;
    let mut outcome = Outcome::default();
    while let Some(decoded) = reader.next_batch(rows, 1 << 20)? {
        outcome.add(decoded);
    }
    Ok(outcome)
}

fn read_with(
    text: impl AsRef<[u8]>,
    spec: &str,
    options: &Options,
) -> Result<Outcome, DecodeError> {
    read_in_batches(text.as_ref(), spec, options, 10_000)
}

#[track_caller]
fn read(text: impl AsRef<[u8]>, spec: &str) -> Outcome {
    read_with(text, spec, &Options::default()).unwrap()
}

#[track_caller]
fn refusal(text: impl AsRef<[u8]>, spec: &str) -> String {
    read_with(text, spec, &Options::default())
        .unwrap_err()
        .to_string()
}

#[track_caller]
fn assert_says(message: &str, expected: &str) {
    assert!(
        message.contains(expected),
        "{message:?} does not say {expected:?}"
    );
}
