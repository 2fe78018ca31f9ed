//! Arrow batches and IPC streams from producers.

use std::sync::Arc;

use arrow_array::builder::{Int32Builder, MapBuilder, StringBuilder};
use arrow_array::types::{Int8Type, Int64Type};
use arrow_array::*;
use arrow_schema::{DataType, Field};
use bytes::Bytes;
use headrace_formats::{self as formats, Form, Options};

use crate::{Outcome, assert_says, schema};

fn batch<const N: usize>(columns: [(&str, ArrayRef); N]) -> RecordBatch {
    RecordBatch::try_from_iter(columns).unwrap()
}

pub fn stream(batches: &[RecordBatch]) -> Bytes {
    let mut writer =
        arrow_ipc::writer::StreamWriter::try_new(Vec::new(), batches[0].schema_ref()).unwrap();
    batches
        .iter()
        .for_each(|batch| writer.write(batch).unwrap());
    writer.into_inner().unwrap().into()
}

pub fn mixed() -> RecordBatch {
    let lists = [
        Some(vec![Some(1), None]),
        Some(vec![Some(1 << 40)]),
        None,
        Some(vec![Some(4)]),
    ];
    let ages: ArrayRef = Arc::new(Float64Array::from(vec![30.0, 31.0, 32.0, f64::NAN]));
    let fields = vec![Field::new("age", DataType::Float64, false)].into();
    batch([
        ("N", Arc::new(Int64Array::from(vec![1, 2, 3, 4]))),
        (
            "country",
            Arc::new(DictionaryArray::<Int8Type>::from_iter([
                "de", "fr", "de", "de",
            ])),
        ),
        (
            "history",
            Arc::new(LargeListArray::from_iter_primitive::<Int64Type, _, _>(
                lists,
            )),
        ),
        (
            "user",
            Arc::new(StructArray::new(
                fields,
                vec![ages],
                Some(vec![true, true, false, true].into()),
            )),
        ),
        ("ts", Arc::new(TimestampSecondArray::from(vec![0, 1, 2, 3]))),
        ("extra", Arc::new(NullArray::new(4))),
    ])
}

pub const MIXED: &str =
    "ts:timestamp n:string country:string history:list<int32> user.age:int32 absent:bool";

#[test]
fn columns_are_matched_by_name_and_converted_without_loss() {
    let outcome = Outcome::of(formats::conform(&mixed(), &schema(MIXED)).unwrap());
    let expected = [
        "1970-01-01T00:00:00 | 1 | de | [1, -] | 30 | -",
        "1970-01-01T00:00:02 | 3 | de | - | - | -",
        "1970-01-01T00:00:03 | 4 | de | [4] | - | -",
    ];
    assert_eq!(
        (outcome.rejected_lines(), &outcome.unknown),
        (vec![2], &vec!["extra".into()])
    );
    assert_eq!(outcome.rows, expected);
    assert_says(
        &outcome.rejected[0].reason,
        "1099511627776 is out of range for list<int32>",
    );
}

#[test]
fn a_rejected_row_can_be_read_again_once_its_column_is_wider() {
    let rejected = formats::conform(&mixed(), &schema(MIXED))
        .unwrap()
        .rejected
        .remove(0);
    let wider = schema(&MIXED.replace("list<int32>", "list<int64>"));
    let again = Form::default().reread([(1, 2, &rejected.raw[..])], &wider, &Options::default());
    assert_eq!(
        Outcome::of(again.unwrap()).clean(),
        ["1970-01-01T00:00:01 | 2 | fr | [1099511627776] | 31 | -"]
    );
}

#[test]
fn a_streams_rows_are_numbered_across_its_batches() {
    let parts = [
        mixed().slice(2, 2),
        mixed().slice(0, 0),
        mixed().slice(1, 2),
    ];
    let outcome = Outcome::of(formats::arrow_ipc(stream(&parts), &schema(MIXED)).unwrap());
    assert_eq!(
        (outcome.rejected_lines(), outcome.numbers),
        (vec![3], vec![0, 1, 3])
    );
}

#[test]
fn a_type_that_cannot_be_stored_is_refused_by_column() {
    let mut maps = MapBuilder::new(None, StringBuilder::new(), Int32Builder::new());
    maps.append(true).unwrap();
    let cases: [(ArrayRef, _); 3] = [
        (Arc::new(maps.finish()), "maps cannot be stored as string"),
        (
            Arc::new(Time32SecondArray::from(vec![123])),
            "Time32(s) values cannot be stored as string",
        ),
        (mixed().column(3).slice(0, 1), "structs cannot"),
    ];
    for (array, reason) in cases {
        let error = formats::conform(&batch([("id", array)]), &schema("id:string")).unwrap_err();
        assert_says(&error.to_string(), &format!("column \"id\": {reason}"));
    }
}

#[test]
fn binary_values_must_be_text_even_on_replay() {
    let input = batch([("id", Arc::new(BinaryArray::from(vec![&b"ok"[..], b"\xff"])))]);
    let outcome = Outcome::of(formats::conform(&input, &schema("id:string")).unwrap());
    assert_eq!(outcome.rows, ["ok"]);
    let again = Form::default().reread(
        [(1, 2, &outcome.rejected[0].raw[..])],
        &schema("id:string"),
        &Options::default(),
    );
    assert_eq!(again.unwrap().batch.num_rows(), 0);
}
