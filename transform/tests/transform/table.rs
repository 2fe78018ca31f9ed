//! Seeded blocks with a column of every type, each encoded in any of the ways that a reader may use.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_array::types::{UInt8Type, UInt16Type};
use arrow_array::{
    Array, ArrayRef, BooleanArray, DictionaryArray, Float64Array, Int32Array, Int64Array,
    ListArray, RecordBatch, StringArray, UInt64Array,
};
use arrow_buffer::{NullBuffer, OffsetBuffer};
use arrow_schema::{DataType, Field, Schema, TimeUnit};
use headrace_transform::{Batch, Ids, Job, Plan, Tensors};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Int(i128),
    Float(f64),
    Text(String),
}

/// A null list, or its items. A single value is a list of one.
pub type Cell = Option<Vec<Option<Value>>>;
pub type Row = BTreeMap<&'static str, Cell>;

pub const FIRST_POSITION: i64 = 1000;

pub fn seeded(cases: u32) -> Config {
    Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 500,
        ..Config::default()
    }
}

fn columns() -> Vec<(&'static str, DataType)> {
    let list = |item| DataType::new_list(item, true);
    vec![
        ("keep", DataType::Boolean),
        ("flag", DataType::Boolean),
        ("i32", DataType::Int32),
        ("i64", DataType::Int64),
        ("u64", DataType::UInt64),
        ("f32", DataType::Float32),
        ("f64", DataType::Float64),
        ("text", DataType::Utf8),
        (
            "time",
            DataType::Timestamp(TimeUnit::Microsecond, Some("+00:00".into())),
        ),
        ("ids", list(DataType::Int64)),
        ("more_ids", list(DataType::Int32)),
        ("tags", list(DataType::Utf8)),
        ("more_tags", list(DataType::Utf8)),
        ("scores", list(DataType::Float32)),
    ]
}

pub fn schema() -> Schema {
    let fields = columns()
        .into_iter()
        .chain([("_position", DataType::Int64)]);
    Schema::new(
        fields
            .map(|(name, ty)| Field::new(name, ty, true))
            .collect::<Vec<_>>(),
    )
}

fn value(ty: &DataType) -> BoxedStrategy<Value> {
    let integers = |min: i128, max: i128| {
        prop_oneof![6 => min.max(-3)..8, 2 => min..=max, 1 => select(vec![min, max])]
            .prop_map(Value::Int)
            .boxed()
    };
    let special = vec![
        0.0,
        -0.0,
        -1.0,
        1e-30,
        5e-324,
        1e30,
        f64::MAX,
        f64::INFINITY,
        f64::NEG_INFINITY,
        f64::NAN,
    ];
    let floats = prop_oneof![
        (-3..8).prop_map(f64::from),
        0.0..1.0,
        -10.0..1e4,
        select(special)
    ];
    match ty {
        DataType::Boolean => (0..2i128).prop_map(Value::Int).boxed(),
        DataType::Int32 => integers(i32::MIN.into(), i32::MAX.into()),
        DataType::Int64 => integers(i64::MIN.into(), i64::MAX.into()),
        DataType::UInt64 => integers(0, u64::MAX.into()),
        DataType::Float32 => floats
            .prop_map(|x| Value::Float(f64::from(x as f32)))
            .boxed(),
        DataType::Float64 => floats.prop_map(Value::Float).boxed(),
        DataType::Utf8 => prop_oneof![
            select(vec!["", "a", "b", "é"]).prop_map(String::from),
            "[a-f]{0,20}"
        ]
        .prop_map(Value::Text)
        .boxed(),
        _ => (-4_000_000_000_000_000..4_000_000_000_000_000i128)
            .prop_map(Value::Int)
            .boxed(),
    }
}

fn cell(ty: &DataType, present: f64) -> BoxedStrategy<Cell> {
    let maybe =
        |ty| (0.0..1.0, value(ty)).prop_map(move |(draw, value)| (draw < present).then_some(value));
    match ty {
        DataType::List(item) => {
            proptest::option::weighted(0.9, vec(maybe(item.data_type()), 0..6)).boxed()
        }
        _ => maybe(ty).prop_map(|value| Some(vec![value])).boxed(),
    }
}

/// Up to 150 rows. From none to all of their values are null, and from none to all have `keep` set.
pub fn rows() -> impl Strategy<Value = Vec<Row>> {
    (
        select(vec![0.0, 0.8, 0.8, 0.8, 1.0]),
        select(vec![0.0, 0.2, 0.7, 0.7, 1.0, 1.0]),
    )
        .prop_flat_map(|(present, kept)| {
            let cells: Vec<_> = columns().iter().map(|(_, ty)| cell(ty, present)).collect();
            let row = (cells, 0.0..1.0).prop_map(move |(cells, draw)| {
                let mut row: Row = columns()
                    .into_iter()
                    .map(|(name, _)| name)
                    .zip(cells)
                    .collect();
                row.insert("keep", Some(vec![Some(Value::Int((draw < kept).into()))]));
                row
            });
            vec(row, 0..150)
        })
}

fn plain(values: &[Option<Value>], ty: &DataType) -> ArrayRef {
    let integers = values.iter().map(|value| value.as_ref().map(Value::int));
    let array: ArrayRef = match ty {
        DataType::Boolean => Arc::new(BooleanArray::from_iter(integers.map(|v| v.map(|v| v == 1)))),
        DataType::UInt64 => Arc::new(UInt64Array::from_iter(
            integers.map(|v| v.map(|v| v as u64)),
        )),
        DataType::Utf8 => Arc::new(StringArray::from_iter(
            values.iter().map(|v| v.as_ref().map(Value::text)),
        )),
        _ if ty.is_floating() => Arc::new(Float64Array::from_iter(
            values.iter().map(|v| v.as_ref().map(Value::float)),
        )),
        _ => Arc::new(Int64Array::from_iter(integers.map(|v| v.map(|v| v as i64)))),
    };
    arrow_cast::cast(&array, ty).unwrap()
}

/// Encoding 0 is plain; 1 is a dictionary with null keys; 2 has its null among the values.
fn encode(values: &[Option<Value>], ty: &DataType, encoding: u64) -> ArrayRef {
    if encoding == 0 {
        return plain(values, ty);
    }
    let (mut distinct, mut places) = (Vec::new(), BTreeMap::new());
    let keys = values.iter().map(|value| {
        (value.is_some() || encoding == 2).then(|| {
            *places.entry(format!("{value:?}")).or_insert_with(|| {
                distinct.push(value.clone());
                distinct.len() as i32 - 1
            })
        })
    });
    let keys = Int32Array::from_iter(keys);
    let entries = narrowed(plain(&distinct, ty), values.len());
    match values.len() % 3 {
        0 if distinct.len() <= 256 => Arc::new(DictionaryArray::<UInt8Type>::new(
            keys.unary(|key| key as u8),
            entries,
        )),
        1 => Arc::new(DictionaryArray::<UInt16Type>::new(
            keys.unary(|key| key as u16),
            entries,
        )),
        _ => Arc::new(DictionaryArray::new(keys, entries)),
    }
}

/// Half of the time, 64-bit integers that fit 32 bits come as those.
fn narrowed(array: ArrayRef, draw: usize) -> ArrayRef {
    let is_wide = matches!(array.data_type(), DataType::Int64 | DataType::UInt64);
    let narrow = (is_wide && draw.is_multiple_of(2))
        .then(|| arrow_cast::cast(&array, &DataType::UInt32).unwrap());
    narrow
        .filter(|narrow| narrow.null_count() == array.null_count())
        .unwrap_or(array)
}

/// `encodings` picks each column's encoding; 0 makes all plain. Arrays are slices of longer ones.
pub fn block(rows: &[Row], mut encodings: u64) -> RecordBatch {
    let skipped = rows.len().min(3);
    let mut arrays: Vec<(&str, ArrayRef)> = Vec::new();
    for (name, ty) in columns() {
        let cells: Vec<&Cell> = rows[..skipped]
            .iter()
            .chain(rows)
            .map(|row| &row[name])
            .collect();
        let encoding = encodings % 3;
        encodings /= 3;
        // Arrow allows items under a null list.
        let lists: Vec<_> = cells
            .iter()
            .map(|cell| (*cell).clone().unwrap_or(vec![None; encoding as usize]))
            .collect();
        let array: ArrayRef = match &ty {
            DataType::List(item) => {
                let items = encode(&lists.concat(), item.data_type(), encoding);
                Arc::new(ListArray::new(
                    Arc::new(Field::new_list_field(items.data_type().clone(), true)),
                    OffsetBuffer::from_lengths(lists.iter().map(Vec::len)),
                    items,
                    Some(NullBuffer::from_iter(
                        cells.iter().map(|cell| cell.is_some()),
                    )),
                ))
            }
            _ => encode(&lists.concat(), &ty, encoding),
        };
        arrays.push((name, array.slice(skipped, rows.len())));
    }
    with_positions(arrays, FIRST_POSITION)
}

pub fn with_positions(mut columns: Vec<(&str, ArrayRef)>, first: i64) -> RecordBatch {
    let positions = first..first + columns[0].1.len() as i64;
    columns.push((
        "_position",
        Arc::new(Int64Array::from_iter_values(positions)),
    ));
    RecordBatch::try_from_iter_with_nullable(
        columns.into_iter().map(|(name, array)| (name, array, true)),
    )
    .unwrap()
}

pub fn job(toml: &str) -> Job {
    Job::from_toml(toml, "job.toml").unwrap_or_else(|error| panic!("{error}"))
}

pub fn plan(toml: &str, schema: &Schema) -> Plan {
    Plan::bind(&job(toml), schema).unwrap_or_else(|error| panic!("{error}"))
}

/// Gives each call only the columns that the plan asks for, as a worker does.
pub fn tensors(plan: &Plan, block: &RecordBatch) -> Tensors {
    let only = |names: &[String]| {
        let indices: Vec<_> = names
            .iter()
            .map(|name| block.schema().index_of(name).unwrap())
            .collect();
        block.project(&indices).unwrap()
    };
    let selection = plan.select(&only(plan.select_columns())).unwrap();
    plan.apply(&only(plan.value_columns()), &selection).unwrap()
}

pub fn run(plan: &Plan, block: &RecordBatch) -> Batch {
    let tensors = tensors(plan, block);
    Batch::assemble(plan.layout(), &[(&tensors, 0..tensors.len())]).unwrap()
}

pub fn ids(batch: &Batch) -> Vec<i64> {
    match &batch.values {
        Ids::I32(ids) => ids.iter().map(|&id| id.into()).collect(),
        Ids::I64(ids) => ids.clone(),
    }
}

/// Everything in a batch, in a form in which NaN equals itself and -0 is not 0.
pub fn exactly(batch: &Batch) -> String {
    format!(
        "{batch:?} {:?}",
        batch
            .labels
            .iter()
            .map(|label| label.to_bits())
            .collect::<Vec<_>>()
    )
}

impl Value {
    pub fn int(&self) -> i128 {
        let Self::Int(value) = self else {
            panic!("{self:?} is not an integer")
        };
        *value
    }

    pub fn float(&self) -> f64 {
        if let Self::Float(value) = self {
            *value
        } else {
            self.int() as f64
        }
    }

    pub fn text(&self) -> &str {
        let Self::Text(text) = self else {
            panic!("{self:?} is not a string")
        };
        text
    }
}
