//! Our JSON and CSV readers against `arrow-json`, `serde_json`, `arrow-csv` and the `csv` crate.
//!
//! `parsers` prints one line of JSON for each kind of row and each library. Every reader goes from
//! the same text in memory to Arrow batches of the same size, on one thread, and must give the same
//! rows as ours. Our time includes detecting the encoding and the dialect, which the libraries are
//! told. `serde_json` and `csv` write straight into Arrow's builders, with no tree or row in between.
//! A ratio above 1 means that ours is that many times as fast.

use std::borrow::Cow;
use std::error::Error;
use std::fmt;
use std::hint::black_box;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow_array::builder::{
    ArrayBuilder, BooleanBuilder, Float64Builder, Int64Builder, StringBuilder,
    TimestampMicrosecondBuilder,
};
use arrow_array::types::{Float64Type, Int64Type, TimestampMicrosecondType};
use arrow_array::{ArrayRef, RecordBatch};
use arrow_cast::parse::Parser;
use arrow_schema::{DataType, Field, Schema, SchemaRef, TimeUnit};
use foldhash::HashMap;
use headrace_formats::{Options, TextReader};
use serde::de::{self, Deserializer, MapAccess, Visitor};
use serde_json::{Map, Value, json};
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// The allocator that the binary and the Python package use.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const BATCH_ROWS: usize = 8_192;
const ROUNDS: usize = 5;

type Fallible<T> = Result<T, Box<dyn Error>>;
type Reader = fn(&str, &SchemaRef) -> Fallible<Vec<RecordBatch>>;

fn main() -> Fallible<()> {
    for (name, columns, rows) in [("narrow", narrow(), 500_000), ("wide", wide(), 150_000)] {
        let fields = columns.iter().map(|column| column.field.clone());
        let schema = Arc::new(Schema::new(Vec::from_iter(fields)));
        let (json, csv) = (as_json_lines(&columns, rows), as_csv(&columns, rows)?);
        let libraries: [(&str, Reader, &str); 4] = [
            ("arrow-json", with_arrow_json, &json),
            ("serde_json", with_serde_json, &json),
            ("arrow-csv", with_arrow_csv, &csv),
            ("csv", with_csv, &csv),
        ];
        for (library, reader, text) in libraries {
            // Taking turns, and keeping the best, evens out what else the machine is doing.
            let (mut ours, mut theirs) = (Duration::MAX, Duration::MAX);
            for _ in 0..ROUNDS {
                let our_rows = timed(with_headrace, text, &schema, &mut ours)?;
                let their_rows = timed(reader, text, &schema, &mut theirs)?;
                if our_rows.num_rows() as u64 != rows || our_rows != their_rows {
                    return Err(format!("{library} and ours disagree on the {name} rows").into());
                }
            }
            let report = json!({
                "rows": name,
                "library": library,
                "bytes_per_row": text.len() as u64 / rows,
                "ours_ms": ours.as_millis(),
                "library_ms": theirs.as_millis(),
                "ratio": theirs.div_duration_f64(ours),
            });
            println!("{report}");
        }
    }
    Ok(())
}

/// Returns all the rows, and lowers `best` if this reading was faster.
fn timed(
    reader: Reader,
    text: &str,
    schema: &SchemaRef,
    best: &mut Duration,
) -> Fallible<RecordBatch> {
    let began = Instant::now();
    let batches = reader(black_box(text), schema)?;
    *best = began.elapsed().min(*best);
    Ok(arrow_select::concat::concat_batches(schema, &batches)?)
}

/// A column of made-up data.
struct Column {
    field: Field,
    /// Makes a value from random bits.
    make: fn(u64) -> Value,
}

impl Column {
    fn new(name: &str, data_type: DataType, make: fn(u64) -> Value) -> Self {
        let field = Field::new(name, data_type, true);
        Self { field, make }
    }

    fn value(&self, row: u64) -> Value {
        (self.make)(xxh3_64_with_seed(self.field.name().as_bytes(), row))
    }
}

/// A shop's click log. In CSV, one query in 20 needs quotes.
fn narrow() -> Vec<Column> {
    // Arrow's readers take a zone's name only with a feature that the workspace leaves off.
    let time = DataType::Timestamp(TimeUnit::Microsecond, Some("+00:00".into()));
    vec![
        Column::new("user_id", DataType::Int64, |bits| {
            json!(bits % 10_000_000_000)
        }),
        Column::new("item_id", DataType::Utf8, |bits| {
            json!(format!("B{:09}", bits % 5_000_000))
        }),
        Column::new("ts", time, |bits| {
            let (hour, minute, second) = (bits % 24, (bits >> 8) % 60, (bits >> 16) % 60);
            json!(format!("2026-03-01T{hour:02}:{minute:02}:{second:02}Z"))
        }),
        Column::new("price", DataType::Float64, |bits| {
            json!((bits % 50_000) as f64 / 100.0)
        }),
        Column::new("click", DataType::Boolean, |bits| json!(bits % 25 == 0)),
        Column::new("query", DataType::Utf8, |bits| match bits % 20 {
            0 => json!("27\" monitor, curved"),
            1..5 => json!("café table"),
            5..12 => json!("running shoes"),
            _ => Value::Null,
        }),
    ]
}

/// Like Criteo's ad logs: a label, 13 counts and 26 hashed ids, many of them missing.
fn wide() -> Vec<Column> {
    let label = Column::new("label", DataType::Int64, |bits| {
        json!(u8::from(bits % 30 == 0))
    });
    let counts = (1..=13).map(|n| {
        Column::new(&format!("count_{n}"), DataType::Int64, |bits| {
            match bits % 5 {
                0 => Value::Null,
                digits => json!((bits >> 8) % 10u64.pow(digits as u32)),
            }
        })
    });
    let ids = (1..=26).map(|n| {
        Column::new(&format!("id_{n}"), DataType::Utf8, |bits| match bits % 10 {
            0 => Value::Null,
            _ => json!(format!("{:08x}", bits >> 32)),
        })
    });
    [label].into_iter().chain(counts).chain(ids).collect()
}

/// Null fields are left out, as producers usually do.
fn as_json_lines(columns: &[Column], rows: u64) -> String {
    let line = |row| {
        let fields = columns
            .iter()
            .map(|column| (column.field.name().clone(), column.value(row)));
        let object = Map::from_iter(fields.filter(|(_, value)| !value.is_null()));
        Value::Object(object).to_string() + "\n"
    };
    (0..rows).map(line).collect()
}

fn as_csv(columns: &[Column], rows: u64) -> Fallible<String> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(columns.iter().map(|column| column.field.name()))?;
    for row in 0..rows {
        writer.write_record(columns.iter().map(|column| match column.value(row) {
            Value::Null => String::new(),
            Value::String(text) => text,
            other => other.to_string(),
        }))?;
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}

fn with_headrace(text: &str, schema: &SchemaRef) -> Fallible<Vec<RecordBatch>> {
    let mut reader = TextReader::new(text.as_bytes(), schema, &Options::default())?;
    let mut batches = Vec::new();
    while let Some(decoded) = reader.next_batch(BATCH_ROWS, usize::MAX)? {
        batches.push(decoded.batch);
    }
    Ok(batches)
}

fn with_arrow_json(text: &str, schema: &SchemaRef) -> Fallible<Vec<RecordBatch>> {
    let builder = arrow_json::ReaderBuilder::new(schema.clone()).with_batch_size(BATCH_ROWS);
    Ok(builder.build(text.as_bytes())?.collect::<Result<_, _>>()?)
}

fn with_arrow_csv(text: &str, schema: &SchemaRef) -> Fallible<Vec<RecordBatch>> {
    let builder = arrow_csv::ReaderBuilder::new(schema.clone()).with_batch_size(BATCH_ROWS);
    let reader = builder.with_header(true).build_buffered(text.as_bytes())?;
    Ok(reader.collect::<Result<_, _>>()?)
}

fn with_serde_json(text: &str, schema: &SchemaRef) -> Fallible<Vec<RecordBatch>> {
    let mut batches = Batches::new(schema);
    // The other readers start from bytes, so this one checks the UTF-8 too.
    let text = simdutf8::basic::from_utf8(text.as_bytes())?;
    let mut start = 0;
    for end in memchr::memchr_iter(b'\n', text.as_bytes()) {
        let mut line = serde_json::Deserializer::from_str(&text[start..end]);
        line.deserialize_map(&mut batches)?;
        line.end()?;
        batches.end_row()?;
        start = end + 1;
    }
    batches.finish()
}

fn with_csv(text: &str, schema: &SchemaRef) -> Fallible<Vec<RecordBatch>> {
    let mut batches = Batches::new(schema);
    let mut reader = csv::Reader::from_reader(text.as_bytes());
    let mut record = csv::StringRecord::new();
    while reader.read_record(&mut record)? {
        for (builder, cell) in batches.builders.iter_mut().zip(&record) {
            builder.push_text((!cell.is_empty()).then_some(cell))?;
        }
        batches.end_row()?;
    }
    batches.finish()
}

/// Gathers rows into batches, for the two libraries that only parse.
struct Batches {
    schema: SchemaRef,
    by_name: HashMap<String, usize>,
    builders: Vec<Builder>,
    rows: usize,
    done: Vec<RecordBatch>,
}

impl Batches {
    fn new(schema: &SchemaRef) -> Self {
        let names = schema.fields().iter().map(|field| field.name().clone());
        let types = schema.fields().iter().map(|field| field.data_type());
        Self {
            schema: schema.clone(),
            by_name: names.zip(0..).collect(),
            builders: types.map(Builder::new).collect(),
            rows: 0,
            done: Vec::new(),
        }
    }

    fn end_row(&mut self) -> Fallible<()> {
        self.rows += 1;
        if self.rows == BATCH_ROWS {
            self.end_batch()?;
        }
        Ok(())
    }

    fn end_batch(&mut self) -> Fallible<()> {
        let arrays = self.builders.iter_mut().zip(self.schema.fields());
        let arrays = arrays.map(|(builder, field)| {
            std::mem::replace(builder, Builder::new(field.data_type())).finish()
        });
        self.done
            .push(RecordBatch::try_new(self.schema.clone(), arrays.collect())?);
        self.rows = 0;
        Ok(())
    }

    fn finish(mut self) -> Fallible<Vec<RecordBatch>> {
        self.end_batch()?;
        Ok(self.done)
    }
}

/// Reads one JSON object as a row.
impl<'de> Visitor<'de> for &mut Batches {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<(), A::Error> {
        while let Some(name) = object.next_key::<&str>()? {
            let column = self
                .by_name
                .get(name)
                .ok_or_else(|| de::Error::custom("unknown field"))?;
            match &mut self.builders[*column] {
                Builder::Bool(builder) => builder.append_option(object.next_value()?),
                Builder::Int(builder) => builder.append_option(object.next_value()?),
                Builder::Float(builder) => builder.append_option(object.next_value()?),
                builder => {
                    let Text(text) = object.next_value()?;
                    builder.push_text(Some(&text)).map_err(de::Error::custom)?;
                }
            }
        }
        for builder in self
            .builders
            .iter_mut()
            .filter(|builder| builder.len() == self.rows)
        {
            builder.push_text(None).map_err(de::Error::custom)?;
        }
        Ok(())
    }
}

/// A JSON string, which is copied only if it has escapes.
#[derive(serde::Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

enum Builder {
    Bool(BooleanBuilder),
    Int(Int64Builder),
    Float(Float64Builder),
    Time(TimestampMicrosecondBuilder),
    String(StringBuilder),
}

impl Builder {
    fn new(data_type: &DataType) -> Self {
        match data_type {
            DataType::Boolean => Self::Bool(BooleanBuilder::with_capacity(BATCH_ROWS)),
            DataType::Int64 => Self::Int(Int64Builder::with_capacity(BATCH_ROWS)),
            DataType::Float64 => Self::Float(Float64Builder::with_capacity(BATCH_ROWS)),
            DataType::Timestamp(..) => {
                let builder = TimestampMicrosecondBuilder::with_capacity(BATCH_ROWS);
                Self::Time(builder.with_data_type(data_type.clone()))
            }
            _ => Self::String(StringBuilder::with_capacity(BATCH_ROWS, 16 * BATCH_ROWS)),
        }
    }

    /// Numbers and times are read by the parsers that `arrow-csv` uses.
    fn push_text(&mut self, text: Option<&str>) -> Result<(), &'static str> {
        fn parse<T>(
            text: Option<&str>,
            parser: impl Fn(&str) -> Option<T>,
        ) -> Result<Option<T>, &'static str> {
            text.map(|text| parser(text).ok_or("a value does not fit its column"))
                .transpose()
        }
        match self {
            Self::Bool(builder) => builder.append_option(parse(text, |text| text.parse().ok())?),
            Self::Int(builder) => builder.append_option(parse(text, Int64Type::parse)?),
            Self::Float(builder) => builder.append_option(parse(text, Float64Type::parse)?),
            Self::Time(builder) => {
                builder.append_option(parse(text, TimestampMicrosecondType::parse)?)
            }
            Self::String(builder) => builder.append_option(text),
        }
        Ok(())
    }

    fn len(&self) -> usize {
        match self {
            Self::Bool(builder) => builder.len(),
            Self::Int(builder) => builder.len(),
            Self::Float(builder) => builder.len(),
            Self::Time(builder) => builder.len(),
            Self::String(builder) => builder.len(),
        }
    }

    fn finish(self) -> ArrayRef {
        match self {
            Self::Bool(mut builder) => Arc::new(builder.finish()),
            Self::Int(mut builder) => Arc::new(builder.finish()),
            Self::Float(mut builder) => Arc::new(builder.finish()),
            Self::Time(mut builder) => Arc::new(builder.finish()),
            Self::String(mut builder) => Arc::new(builder.finish()),
        }
    }
}
