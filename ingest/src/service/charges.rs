//! Tests of what a request is charged, and of the sparse rows that keep the charge small.

use std::sync::Arc;

use arrow_array::{ArrayRef, BooleanArray, RecordBatch, StringArray};
use arrow_ipc::writer::StreamWriter;
use headrace_table::{Keys, Schema};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::request::{Numbering, Payload, Prepared, Request};
use crate::decode::{self, Options};
use crate::entry::Kind;
use crate::shape::Shape;

const MIB: usize = 1 << 20;

fn shape<'a>(types: impl IntoIterator<Item = &'a str>) -> Shape {
    let columns = types.into_iter().enumerate();
    let columns = columns.map(|(index, ty)| (format!("c{index}"), ty.parse().unwrap()));
    Shape::new(Arc::new(Schema::from_columns(columns)), None).unwrap()
}

fn request(payload: Payload) -> Request {
    Request {
        kind: Kind::Events,
        payload,
        producer: String::new(),
        numbering: Numbering::None,
    }
}

fn json(text: String) -> Request {
    request(Payload::Json(text.into()))
}

fn arrow(columns: usize, array: ArrayRef) -> Request {
    let columns = (0..columns).map(|index| (format!("c{index}"), Arc::clone(&array)));
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    let mut writer = StreamWriter::try_new(Vec::new(), batch.schema_ref()).unwrap();
    writer.write(&batch).unwrap();
    request(Payload::Arrow(writer.into_inner().unwrap().into()))
}

/// The most that the request asks for, and its result if that is within `limit`.
fn charge(request: &Request, shape: &Shape, limit: usize) -> (usize, Option<Prepared>) {
    let mut most = 0;
    let prepared = request.prepare_within(shape, None, &Keys::generate(), &mut |bytes| {
        most = most.max(bytes);
        bytes <= limit
    });
    (most, prepared.unwrap())
}

fn unpacked_bytes(prepared: &Prepared) -> usize {
    let packed = prepared.bodies[0].rows.as_ref().unwrap();
    packed.unpack().unwrap().byte_size()
}

#[test]
fn absent_columns_cost_nothing_in_the_node_or_the_entry() {
    let wide = shape(["int64"; 500]);
    let bits = Arc::new(BooleanArray::from(vec![true; 60_000]));
    for request in [json("{\"c0\":1}\n".repeat(60_000)), arrow(1, bits)] {
        let prepared = charge(&request, &wide, 4 * MIB).1.unwrap();
        assert_eq!(prepared.accepted, 60_000);
        assert!(unpacked_bytes(&prepared) < MIB);
    }
}

#[test]
fn a_request_that_grows_is_charged_for_it_and_stops_where_it_is_refused() {
    let wide = shape(["int64"; 100]);
    let full = Vec::from_iter((0..100).map(|index| format!("\"c{index}\":1")));
    let padded = format!("{{{}}}\n{}", full.join(","), "{}\n".repeat(11));
    let bits = Arc::new(BooleanArray::from(vec![true; 6_000]));
    for request in [json(padded.repeat(500)), arrow(100, bits)] {
        let (most, prepared) = charge(&request, &wide, usize::MAX);
        let decoded = unpacked_bytes(&prepared.unwrap());
        assert!(request.likely_bytes() < decoded && decoded < most / 2);
        assert!(charge(&request, &wide, most / 2).1.is_none());
    }
}

#[test]
fn lists_written_as_text_are_charged_for_their_items() {
    let wide = shape(["list<int64>"; 50]);
    let cells = StringArray::from(vec![vec!["1"; 100].join(","); 100]);
    let (most, prepared) = charge(&arrow(50, Arc::new(cells)), &wide, usize::MAX);
    let decoded = unpacked_bytes(&prepared.unwrap());
    assert!(decoded > 4_000_000 && decoded < most / 2);
}

#[test]
fn a_large_request_saves_on_short_gaps_too() {
    let full = Vec::from_iter((0..100).map(|index| format!("\"c{index}\":1")));
    let padded = format!("{{{}}}\n{}", full.join(","), "{}\n".repeat(14));
    let (wide, request) = (shape(["int64"; 100]), json(padded.repeat(4_000)));
    let prepared = charge(&request, &wide, usize::MAX).1.unwrap();
    // As plain arrays the rows take 48 MB.
    assert!(unpacked_bytes(&prepared) < 24 * MIB);
    let rows = prepared.bodies[0].rows.as_ref().unwrap().unpack().unwrap();
    let last = wide.schema.columns[99]
        .ty
        .plain(rows.batch.column(99))
        .unwrap();
    assert!((0..60_000).all(|row| last.is_valid(row) == (row % 15 == 0)));
}

#[test]
fn bad_rows_are_charged() {
    let request = json("x\n".repeat(50_000));
    assert!(charge(&request, &shape(["int64"]), 8 * MIB).1.is_none());
}

#[test]
fn an_ordinary_request_fits_its_first_share() {
    let request = json("{\"c0\":123456,\"c1\":\"68fd1e64\",\"c2\":0.5}\n".repeat(20_000));
    let table = shape(["int64", "string", "float32"]);
    assert!(charge(&request, &table, request.likely_bytes()).1.is_some());
}

#[test]
fn sparse_entries_hold_the_same_values_as_plain_rows() {
    let spellings = [
        ("int32", "7"),
        ("float64", "-0.0"),
        ("bool", "true"),
        ("string", "\"a\""),
        ("timestamp", "\"2024-01-31\""),
        ("list<int64>", "[1,null,2]"),
        ("list<string>", "[\"a\"]"),
        ("list<float32>", "[]"),
    ];
    let table = shape(spellings.map(|(ty, _)| ty));
    for seed in 0..60 {
        let mut dice = StdRng::seed_from_u64(seed);
        let rarities = spellings.map(|_| [1, 3, 12, 60, 10_000][dice.random_range(0..5)]);
        let mut text = String::new();
        for _ in 0..dice.random_range(1..400) {
            let mut fields = Vec::new();
            for (index, (_, value)) in spellings.into_iter().enumerate() {
                // An object rejects its row, after the fields before it were written.
                let value = [value, value, value, value, "null", "{}"][dice.random_range(0..6)];
                if dice.random_ratio(1, rarities[index]) {
                    fields.push(format!("\"c{index}\":{value}"));
                }
            }
            text += &format!("{{{}}}\n", fields.join(","));
        }
        let plain = decode::json(text.as_bytes(), &table.whole, &Options::default()).unwrap();
        let prepared = json(text).prepare(&table, None, &Keys::generate()).unwrap();
        assert_eq!(prepared.rejected, plain.rejected, "seed {seed}");
        let packed = prepared.bodies[0].rows.as_ref().unwrap();
        let sparse = packed.unpack().unwrap().batch;
        for (index, column) in table.schema.columns.iter().enumerate() {
            let (array, expected) = (sparse.column(index), plain.batch.column(index));
            assert_eq!(&column.ty.plain(array).unwrap(), expected, "seed {seed}");
            // This is how the first release reads an entry's columns.
            let cast = arrow_cast::cast(array, expected.data_type()).unwrap();
            assert_eq!(&cast, expected, "seed {seed}");
        }
    }
}
