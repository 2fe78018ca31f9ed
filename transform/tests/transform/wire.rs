//! Tensors across the wire, and batches cut from several blocks.

use std::sync::Arc;

use arrow_array::types::Int64Type;
use arrow_array::{ArrayRef, Int64Array, ListArray, RecordBatch};
use arrow_buffer::ToByteSlice;
use arrow_schema::{DataType, Field, Schema};
use bytes::Bytes;
use headrace_transform::{Batch, Plan, Tensors};
use proptest::prelude::*;
use proptest::sample::Index;

use crate::table;

fn plan() -> Plan {
    let job = r#"
        passthrough = ["text", "ids", "_position"]
        sample = { rate = 0.9 }
        id_type = "int32"
        labels = [{ columns = ["keep", "f32"] }]
        dense = [{ columns = ["f64", "i32"] }]
        sparse = [
            { columns = ["i32", "more_ids"] },
            { columns = ["text", "tags"], ops = [{ op = "hash", buckets = 50 }] },
            { columns = ["ids"], ops = [{ op = "weights", from = "f32" }, { op = "modulo", buckets = 9 }] },
        ]
    "#;
    table::plan(job, &table::schema())
}

proptest! {
    #![proptest_config(table::seeded(64))]

    #[test]
    fn any_rows_survive_the_wire(rows in table::rows(), cuts: Vec<(Index, Index)>, misalignment in 0..8usize, wire_version in 1..3u32) {
        let plan = plan();
        let tensors = table::tensors(&plan, &table::block(&rows, 77));
        let range = |(a, b): &(Index, Index)| {
            let (a, b) = (a.index(tensors.len() + 1), b.index(tensors.len() + 1));
            a.min(b)..a.max(b)
        };
        let ranges: Vec<_> = cuts.iter().take(cuts.len() % 5).map(range).collect();

        let sent = Bytes::from([vec![0; misalignment], tensors.encode_for(&ranges, wire_version).concat()].concat()).slice(misalignment..);
        let received = Tensors::decode(plan.layout(), sent).unwrap();

        let parts: Vec<_> = ranges.iter().map(|range| (&tensors, range.clone())).collect();
        let direct = Batch::assemble(plan.layout(), &parts).unwrap();
        let remote = Batch::assemble(plan.layout(), &[(&received, 0..received.len())]).unwrap();
        prop_assert_eq!(table::exactly(&remote), table::exactly(&direct));
        prop_assert_eq!(received.replaced(), tensors.replaced());
    }

    #[test]
    fn a_batch_does_not_depend_on_where_blocks_end(rows in table::rows(), cut: Index) {
        let plan = plan();
        let block = table::block(&rows, 5);
        let cut = cut.index(rows.len() + 1);
        let halves = [block.slice(0, cut), block.slice(cut, rows.len() - cut)].map(|half| table::tensors(&plan, &half));
        let joined = Batch::assemble(plan.layout(), &halves.each_ref().map(|half| (half, 0..half.len()))).unwrap();
        prop_assert_eq!(table::exactly(&joined), table::exactly(&table::run(&plan, &block)));
    }

    #[test]
    fn damage_is_refused_or_harmless(rows in table::rows(), damage: [(Index, u8); 32], wire_version in 1..3u32) {
        let plan = plan();
        let tensors = table::tensors(&plan, &table::block(&rows, 797_161));
        let whole = Bytes::from(tensors.encode_for(std::slice::from_ref(&(0..tensors.len())), wire_version).concat());
        for (at, byte) in damage {
            let at = at.index(whole.len());
            prop_assert!(Tensors::decode(plan.layout(), whole.slice(..at)).is_err());
            let mut changed = whole.to_vec();
            changed[at] = byte;
            if let Ok(read) = Tensors::decode(plan.layout(), changed.into()) {
                let batch = Batch::assemble(plan.layout(), &[(&read, 0..read.len())]).unwrap();
                prop_assert_eq!(batch.lengths.iter().sum::<i32>() as usize, table::ids(&batch).len());
            }
        }
    }
}

#[test]
fn large_arrays_are_sent_from_where_they_lie() {
    let schema = Schema::new(vec![Field::new("_position", DataType::Int64, true)]);
    let positions = Arc::new(Int64Array::from_iter_values(0..30_001));
    let block = RecordBatch::try_new(Arc::new(schema), vec![positions]).unwrap();
    let plan = table::plan(r#"dense = [{ columns = ["_position"] }]"#, &block.schema());
    let tensors = table::tensors(&plan, &block);
    let ranges = [1..20_002, 20_005..20_008];
    let (parts, again) = (tensors.encode(&ranges), tensors.encode(&ranges));
    let is_shared = |(a, b): &(&Bytes, &Bytes)| a.as_ptr() == b.as_ptr();
    assert_eq!(parts.iter().zip(&again).filter(is_shared).count(), 1);
    assert_eq!(tensors.encode_lending(&ranges).concat(), parts.concat());

    let received = Tensors::decode(plan.layout(), parts.concat().into()).unwrap();
    let direct = Batch::assemble(plan.layout(), &ranges.map(|range| (&tensors, range))).unwrap();
    let remote = Batch::assemble(plan.layout(), &[(&received, 0..received.len())]).unwrap();
    assert_eq!(table::exactly(&remote), table::exactly(&direct));
}

/// Written out by hand from the released layout, so that neither end can drift with the other.
#[test]
fn older_peers_get_and_give_format_1() {
    let lists = [Some(vec![Some(4), Some(5)]), None, Some(vec![Some(6)])];
    let columns: Vec<(&str, ArrayRef)> = vec![
        (
            "x",
            Arc::new(Int64Array::from(vec![Some(11), None, Some(13)])),
        ),
        (
            "list",
            Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>(lists)),
        ),
    ];
    let block = table::with_positions(columns, 7);
    let job = r#"
        dense = [{ columns = ["x"] }]
        sparse = [{ name = "id", columns = ["x"], ops = [{ op = "modulo", buckets = 10 }] }, { columns = ["list"] }]
    "#;
    let plan = table::plan(job, &block.schema());
    let arrays = [
        b"HRT\x01\x03\0\0\0",
        [7i64, 8, 9].to_byte_slice(),
        [11f32, 0.0, 13.0].to_byte_slice(),
        [1, u32::MAX, 3].to_byte_slice(),
        [0i32, 2, 2, 3].to_byte_slice(),
        [4i64, 5, 6].to_byte_slice(),
        [2u64].to_byte_slice(),
        b"[]",
        [0u64].to_byte_slice(),
    ];
    let message = arrays
        .map(|array| [array, &[0; 64][array.len()..]].concat())
        .concat();
    let tensors = table::tensors(&plan, &block);
    for wire_version in [0, 1] {
        assert_eq!(
            tensors.encode_for(&[0..1, 1..3], wire_version).concat(),
            message
        );
    }
    assert_eq!(
        Tensors::decode(plan.layout(), message.into()).unwrap(),
        tensors
    );
}

#[test]
fn positions_survive_however_far_apart() {
    for far in [
        0xffff,
        0x1_0000,
        0xffff_ffff,
        0x1_0000_0000,
        i64::MAX - (5 << 32),
    ] {
        let positions: ArrayRef = Arc::new(Int64Array::from(vec![5 << 32, (5 << 32) + far]));
        let block = RecordBatch::try_from_iter([("_position", positions)]).unwrap();
        let plan = table::plan("", &block.schema());
        let message = table::tensors(&plan, &block).encode(&[0..1, 1..2]).concat();
        let received = Tensors::decode(plan.layout(), message.into()).unwrap();
        assert_eq!(received.positions(), [5 << 32, (5 << 32) + far]);
    }
}

#[test]
fn a_newer_format_is_refused_by_name() {
    let plan = plan();
    let mut message = table::tensors(&plan, &table::block(&[], 0))
        .encode(&[])
        .concat();
    message[3] = 4;
    let error = Tensors::decode(plan.layout(), message.into())
        .unwrap_err()
        .to_string();
    assert!(error.contains("tensor format 4"), "{error}");
}

#[test]
fn rows_that_are_not_there_are_refused() {
    let plan = plan();
    let tensors = table::tensors(&plan, &table::block(&[], 0));
    assert!(Batch::assemble(plan.layout(), &[(&tensors, 0..1)]).is_err());
    let other = table::plan("", &table::schema());
    assert!(Batch::assemble(other.layout(), &[(&tensors, 0..0)]).is_err());
}
