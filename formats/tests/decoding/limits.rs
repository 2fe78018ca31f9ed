//! Input at each limit is taken, and input past it is refused by name.

use std::io::Write;
use std::sync::Arc;

use arrow_array::types::Int32Type;
use arrow_array::{
    ArrayRef, BooleanArray, DictionaryArray, FixedSizeBinaryArray, Int32Array, ListArray,
    NullArray, RecordBatch, StringArray,
};
use arrow_buffer::{BooleanBuffer, OffsetBuffer};
use arrow_schema::{DataType, Field};
use headrace_formats::{
    self as formats, MAX_COLUMNS, MAX_DEPTH, MAX_LIST_ITEMS, MAX_REQUEST_BYTES, MAX_ROW_BYTES,
    Options,
};

use crate::arrow::stream;
use crate::{Outcome, assert_says, read, refusal, schema};

fn one_column(array: ArrayRef) -> RecordBatch {
    RecordBatch::try_from_iter([("a", array)]).unwrap()
}

#[test]
fn a_row_may_be_one_mebibyte() {
    let json = |bytes: usize| format!("{{\"a\":\"{}\"}}", "x".repeat(bytes - 8));
    let lengths = [9, MAX_ROW_BYTES, MAX_ROW_BYTES + 1, 5 * MAX_ROW_BYTES, 9];
    let texts = [
        lengths.map(json).join("\r\n"),
        format!("[{}]", lengths.map(json).join(",\n")),
        lengths.map(|bytes| "1".repeat(bytes)).join("\r\n"),
    ];
    for text in texts {
        let outcome = read(text, "a:string");
        assert_eq!(
            (outcome.rejected_lines(), outcome.numbers),
            (vec![3, 4], vec![0, 1, 4])
        );
        assert_says(&outcome.rejected[0].reason, "limit of 1 MiB");
    }
    let strings = StringArray::from(vec!["x".repeat(MAX_ROW_BYTES + 1), "x".into()]);
    let decoded = formats::conform(&one_column(Arc::new(strings)), &schema("a:string")).unwrap();
    assert_eq!((decoded.rejected[0].line, decoded.batch.num_rows()), (1, 1));
}

#[test]
fn a_list_may_have_65536_items() {
    let lengths = [MAX_LIST_ITEMS + 1, MAX_LIST_ITEMS];
    let items = lengths.map(|items| vec!["1"; items].join(","));
    for row in ["{\"a\":[ITEMS]}\n", "{\"a\":\"ITEMS\"}\n"] {
        let outcome = read(
            items
                .each_ref()
                .map(|items| row.replace("ITEMS", items))
                .concat(),
            "a:list<int32>",
        );
        assert_eq!(outcome.numbers, [1]);
        assert_says(&outcome.rejected[0].reason, "limit of 65536 items");
    }
    let lists =
        ListArray::from_iter_primitive::<Int32Type, _, _>(lengths.map(|n| Some(vec![Some(1); n])));
    let decoded = formats::conform(&one_column(Arc::new(lists)), &schema("a:list<int32>")).unwrap();
    assert_eq!((decoded.rejected[0].line, decoded.batch.num_rows()), (1, 1));
}

#[test]
fn json_may_nest_64_levels() {
    let row = |depth: usize| {
        format!(
            "{{\"a\":1,\"b\":{}{}}}\n",
            "[".repeat(depth - 1),
            "]".repeat(depth - 1)
        )
    };
    let outcome = read(
        [MAX_DEPTH, MAX_DEPTH + 1, 100_000].map(row).concat(),
        "a:int32",
    );
    assert_eq!(outcome.rejected_lines(), [2, 3]);
    assert_says(&outcome.rejected[1].reason, "limit of 64 levels");
}

#[test]
fn a_header_may_have_10000_columns() {
    let header = |columns: usize| {
        (0..columns)
            .map(|n| format!("c{n}"))
            .collect::<Vec<_>>()
            .join(",")
    };
    assert_eq!(read(header(MAX_COLUMNS), "c1:int32 c2:int32").rejected, []);
    assert_says(
        &refusal(header(MAX_COLUMNS + 1), "c1:int32 c2:int32"),
        "limit is 10000",
    );
}

#[test]
fn a_request_is_measured_after_decompression() {
    let mebibyte = vec![b' '; 1 << 20];
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(&mebibyte).unwrap();
    for member in [
        gzip.finish().unwrap(),
        zstd::encode_all(&mebibyte[..], 1).unwrap(),
    ] {
        let bomb = member.repeat(16 * (MAX_REQUEST_BYTES >> 20));
        let error = formats::json(&bomb, &schema("a:int32"), &Options::default()).unwrap_err();
        assert!(error.is_too_large(), "{error}");
    }
    let small = zstd::encode_all(&b"{\"a\":1}"[..], 1).unwrap();
    assert_eq!(
        formats::json(&small, &schema("a:int32"), &Options::default())
            .unwrap()
            .batch
            .num_rows(),
        1
    );
}

#[test]
fn a_small_request_cannot_stand_for_a_huge_batch() {
    let wide = schema(&(0..1000).map(|n| format!("c{n}:bool ")).collect::<String>());
    let empty_rows = formats::json(&b"{}\n".repeat(40_000), &wide, &Options::default());
    assert!(empty_rows.unwrap_err().is_too_large());

    let long_value = Arc::new(StringArray::from(vec!["x".repeat(500_000)]));
    let repeats = DictionaryArray::<Int32Type>::new(vec![0; 100_000].into(), long_value);
    for array in [
        Arc::new(repeats) as ArrayRef,
        Arc::new(NullArray::new(60_000_000)),
    ] {
        let error =
            formats::arrow_ipc(stream(&[one_column(array)]), &schema("a:string")).unwrap_err();
        assert!(error.is_too_large(), "{error}");
    }
}

#[test]
fn a_request_of_nothing_but_bad_rows_is_refused_whole() {
    let error = formats::json(
        &b"x\n".repeat(100_001),
        &schema("a:int32"),
        &Options::default(),
    );
    assert_says(
        &error.unwrap_err().to_string(),
        "more than 100000 rows are bad",
    );
}

#[test]
fn endless_unknown_names_are_counted_together() {
    let rows: String = (0..3000)
        .map(|n| format!("{{\"a\":1,\"k{n}\":1}}\n"))
        .collect();
    let decoded = formats::json(rows.as_bytes(), &schema("a:int32"), &Options::default()).unwrap();
    assert_eq!(
        (decoded.batch.num_rows(), decoded.unknown_fields.len()),
        (3000, 1001)
    );
    assert_eq!(decoded.unknown_fields["(other fields)"], 2000);
}

#[test]
fn the_nulls_that_align_lists_of_objects_count_as_decoded() {
    let columns = (0..500).map(|n| format!("events.c{n}:list<bool> "));
    let row = format!("{{\"events\":[{}]}}\n", vec!["{}"; 2_000].join(","));
    let (wide, options) = (schema(&String::from_iter(columns)), Options::default());
    let error = formats::json(row.repeat(40).as_bytes(), &wide, &options).unwrap_err();
    assert_says(&error.to_string(), "256 MiB once decoded");
}

#[test]
fn widened_arrow_values_count_at_the_size_of_their_column() {
    let bits: ArrayRef = Arc::new(BooleanArray::new(BooleanBuffer::new_unset(400_000), None));
    let names = Vec::from_iter((0..100).map(|n| format!("c{n}")));
    let batch = RecordBatch::try_from_iter(names.iter().map(|name| (name, bits.clone())));
    let wide = schema(&String::from_iter(
        names.iter().map(|n| format!("{n}:int64 ")),
    ));
    let error = formats::arrow_ipc(stream(&[batch.unwrap()]), &wide).unwrap_err();
    assert_says(&error.to_string(), "256 MiB once decoded");
}

#[test]
fn oversized_arrow_rows_are_rejected_without_being_expanded() {
    // Expanded, the first would take 200 GB and the second 480 MB.
    let values = StringArray::from(vec!["x".repeat(2 * MAX_ROW_BYTES), "1".into(), "x".into()]);
    let keys = [vec![0; 99_000], vec![1, 2, 1]].concat();
    let repeats = DictionaryArray::<Int32Type>::new(keys.into(), Arc::new(values));
    let decoded = formats::arrow_ipc(stream(&[one_column(Arc::new(repeats))]), &schema("a:int32"));
    let outcome = Outcome::of(decoded.unwrap());
    assert_eq!(outcome.numbers, [99_000, 99_002]);
    assert_says(&outcome.rejected[0].reason, "limit of 1 MiB");
    assert_eq!(outcome.rejected[99_000].raw, br#"{"a":"x"}"#);

    let item = Arc::new(Field::new_list_field(DataType::Null, true));
    let offsets = OffsetBuffer::from_lengths([1, 60_000_000, 2]);
    let nulls = ListArray::new(item, offsets, Arc::new(NullArray::new(60_000_003)), None);
    let decoded = formats::arrow_ipc(
        stream(&[one_column(Arc::new(nulls))]),
        &schema("a:list<int64>"),
    );
    let outcome = Outcome::of(decoded.unwrap());
    assert_eq!(outcome.rows, ["[-]", "[-, -]"]);
    assert_eq!(outcome.rejected[0].column.as_deref(), Some("a"));
    assert_says(&outcome.rejected[0].reason, "limit of 65536 items");
}

#[test]
fn null_rows_of_a_fixed_size_dictionary_take_no_width() {
    let wide = FixedSizeBinaryArray::try_from_iter([vec![b'x'; MAX_ROW_BYTES]].into_iter());
    let keys = Int32Array::new_null(500_000);
    let nulls = DictionaryArray::<Int32Type>::new(keys, Arc::new(wide.unwrap()));
    let decoded = formats::arrow_ipc(stream(&[one_column(Arc::new(nulls))]), &schema("a:string"));
    assert_eq!(decoded.unwrap().batch.column(0).null_count(), 500_000);
}
