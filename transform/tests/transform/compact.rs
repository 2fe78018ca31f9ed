//! Blocks that are large enough for their features to stay dictionaries until a batch is cut.

use std::sync::Arc;

use arrow_array::{Array, ArrayRef, Int64Array, ListArray, RecordBatch};
use arrow_buffer::OffsetBuffer;
use arrow_schema::{DataType, Field};
use headrace_transform::{Batch, Tensors};

use crate::table;

const ROWS: usize = 6000;

fn draw(index: usize, salt: usize) -> usize {
    (index + salt).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40
}

/// `len` numbers below `distinct`, a fifth of them null if `has_nulls`.
fn numbers(len: usize, distinct: usize, has_nulls: bool, form: &DataType) -> ArrayRef {
    let number = |at| {
        (!has_nulls || draw(at, distinct) % 5 != 1).then_some((draw(at * 3, 1) % distinct) as i64)
    };
    arrow_cast::cast(&Int64Array::from_iter((0..len).map(number)), form).unwrap()
}

fn lists(length: impl Fn(usize) -> usize, has_nulls: bool, form: &DataType) -> ArrayRef {
    let offsets = OffsetBuffer::from_lengths((0..ROWS).map(length));
    let items = numbers(offsets[ROWS] as usize, 200, has_nulls, form);
    let field = Field::new_list_field(items.data_type().clone(), true);
    Arc::new(ListArray::new(field.into(), offsets, items, None))
}

/// The same rows, with `values` behind keys if `are_keyed`.
fn block(are_keyed: bool, values: DataType) -> RecordBatch {
    let form = |key: DataType| match are_keyed {
        true => DataType::Dictionary(key.into(), values.clone().into()),
        false => values.clone(),
    };
    let columns = vec![
        ("few", numbers(ROWS, 9, true, &form(DataType::UInt8))),
        ("full", numbers(ROWS, 256, true, &form(DataType::UInt8))),
        ("some", numbers(ROWS, 400, false, &form(DataType::UInt16))),
        ("many", numbers(ROWS, 5000, true, &form(DataType::Int32))),
        (
            "short",
            lists(|row| draw(row, 2) % 7, true, &form(DataType::Int32)),
        ),
        ("even", lists(|_| 3, false, &form(DataType::UInt8))),
        (
            "long",
            lists(
                |row| if row % 900 == 5 { 300 } else { row % 2 },
                false,
                &form(DataType::UInt16),
            ),
        ),
    ];
    table::with_positions(columns, 0)
}

fn job(options: &str) -> String {
    format!(
        r#"
        {options}
        labels = [{{ columns = ["few", "some"] }}]
        dense = [
            {{ columns = ["few", "full", "some", "many"], ops = [{{ op = "log" }}] }},
            {{ name = "a", columns = ["few"] }},
            {{ columns = ["even"], ops = [{{ op = "fixed_length", n = 3 }}] }},
            {{ name = "b", columns = ["full"], ops = [{{ op = "clamp", max = 70 }}] }},
        ]
        sparse = [
            {{ name = "c", columns = ["few"], ops = [{{ op = "hash", buckets = 1000 }}] }},
            {{ name = "d", columns = ["full"], ops = [{{ op = "modulo", buckets = 77 }}] }},
            {{ name = "e", columns = ["many"], ops = [{{ op = "hash", buckets = 100003 }}] }},
            {{ name = "f", columns = ["full"] }},
            {{ name = "g", columns = ["even"], ops = [{{ op = "weights", from = "some" }}] }},
            {{ columns = ["short", "long"], ops = [{{ op = "hash", buckets = 1000 }}] }},
        ]
        "#
    )
}

#[test]
fn a_batch_is_the_same_however_its_columns_were_held_and_sent() {
    let plain = block(false, DataType::Int64);
    for options in [
        "",
        "filter = 'some > 40'\nid_type = 'int32'",
        "filter = 'some > 40'\nshuffle_seed = 1",
    ] {
        let plan = table::plan(&job(options), &plain.schema());
        let layout = plan.layout();
        let expected = table::tensors(&plan, &plain);
        let keyed = table::tensors(&plan, &block(true, DataType::UInt32));
        let narrowed = table::tensors(&plan, &block(false, DataType::UInt32));
        assert!(keyed.byte_size() * 3 < expected.byte_size() * 2);
        assert!(!expected.replaced().is_empty());
        for ranges in [
            [0..0, 0..keyed.len()],
            [3..70, 129..4001],
            [64..65, 4000..4020],
        ] {
            let cut =
                |tensors| Batch::assemble(layout, &ranges.clone().map(|rows| (tensors, rows)));
            let wanted = table::exactly(&cut(&expected).unwrap());
            for tensors in [&keyed, &narrowed] {
                assert!(
                    table::exactly(&cut(tensors).unwrap()) == wanted,
                    "{options}"
                );
                assert_eq!(tensors.replaced(), expected.replaced());
            }
            for wire_version in [1, 2] {
                let message = keyed.encode_for(&ranges, wire_version).concat();
                let sent = Tensors::decode(layout, message.into()).unwrap();
                let batch = Batch::assemble(layout, &[(&sent, 0..sent.len())]).unwrap();
                assert!(table::exactly(&batch) == wanted, "{options}");
            }
        }
    }
}

/// A reader hands 64-bit integers over in 32 bits when they fit, and operators have other code for those.
#[test]
fn narrowed_integers_give_what_their_column_type_does() {
    let job = r#"
        filter = "few IS NULL OR some > 40"
        passthrough = ["few", "short"]
        dense = [{ name = "a", columns = ["few"], ops = [{ op = "fill_null", value = 2.5 }] }, { name = "b", expr = "some + 1" }]
        sparse = [
            { name = "c", columns = ["few"], ops = [{ op = "clamp", min = 3 }, { op = "modulo", buckets = 5 }] },
            { name = "d", columns = ["full"], ops = [{ op = "clamp", min = -3, max = 99 }] },
            { name = "e", columns = ["many"], ops = [{ op = "fill_null", value = 5000000000 }, { op = "hash", buckets = 999 }] },
            { name = "f", columns = ["short"], ops = [{ op = "modulo", buckets = 5000000000 }] },
            { name = "g", columns = ["even"], ops = [{ op = "modulo", buckets = 7 }, { op = "cross", with = ["few"] }] },
        ]
    "#;
    for stored in [DataType::Int64, DataType::UInt64] {
        let plain = block(false, stored);
        let plan = table::plan(job, &plain.schema());
        let expected = table::run(&plan, &plain);
        for are_keyed in [false, true] {
            assert!(table::run(&plan, &block(are_keyed, DataType::UInt32)) == expected);
        }
    }
}

#[test]
fn a_table_is_sent_only_with_enough_rows_to_pay_for_it() {
    let block = block(true, DataType::Int64);
    let plan = table::plan(r#"dense = [{ columns = ["some"] }]"#, &block.schema());
    let tensors = table::tensors(&plan, &block);
    let size = |rows| tensors.encode(&[0..1, 1..rows]).concat().len();
    let (positions, table, framing) = (2, 400 * 4, 8 * 64);
    assert!(size(ROWS) <= ROWS * (positions + 2) + table + framing);
    assert!(size(50) <= 50 * (positions + 4) + framing);
}

#[test]
fn a_key_past_its_table_is_refused() {
    let block = block(true, DataType::Int64);
    let plan = table::plan(r#"dense = [{ columns = ["few"] }]"#, &block.schema());
    let mut message = table::tensors(&plan, &block)
        .encode(&[0..1, 1..ROWS])
        .concat();
    let among_keys = message.len() - ROWS / 2;
    message[among_keys] = 10;
    let error = Tensors::decode(plan.layout(), message.into()).unwrap_err();
    assert!(error.to_string().contains("past its table"), "{error}");
}
