//! Tensors across the wire, and batches cut from several blocks.

use std::sync::Arc;

use arrow_array::{Int64Array, RecordBatch};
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
    fn any_rows_survive_the_wire(rows in table::rows(), cuts: Vec<(Index, Index)>, misalignment in 0..8usize) {
        let plan = plan();
        let tensors = table::tensors(&plan, &table::block(&rows, 77));
        let range = |(a, b): &(Index, Index)| {
            let (a, b) = (a.index(tensors.len() + 1), b.index(tensors.len() + 1));
            a.min(b)..a.max(b)
        };
        let ranges: Vec<_> = cuts.iter().take(cuts.len() % 5).map(range).collect();

        let sent = Bytes::from([vec![0; misalignment], tensors.encode(&ranges).concat()].concat()).slice(misalignment..);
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
    fn damage_is_refused_or_harmless(rows in table::rows(), damage: [(Index, u8); 32]) {
        let plan = plan();
        let tensors = table::tensors(&plan, &table::block(&rows, 0));
        let whole = Bytes::from(tensors.encode(std::slice::from_ref(&(0..tensors.len()))).concat());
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
    assert_eq!(parts.iter().zip(&again).filter(is_shared).count(), 2);

    let received = Tensors::decode(plan.layout(), parts.concat().into()).unwrap();
    let direct = Batch::assemble(plan.layout(), &ranges.map(|range| (&tensors, range))).unwrap();
    let remote = Batch::assemble(plan.layout(), &[(&received, 0..received.len())]).unwrap();
    assert_eq!(table::exactly(&remote), table::exactly(&direct));
}

#[test]
fn a_newer_format_is_refused_by_name() {
    let plan = plan();
    let mut message = table::tensors(&plan, &table::block(&[], 0))
        .encode(&[])
        .concat();
    message[3] = 2;
    let error = Tensors::decode(plan.layout(), message.into())
        .unwrap_err()
        .to_string();
    assert!(error.contains("tensor format 2"), "{error}");
}

#[test]
fn rows_that_are_not_there_are_refused() {
    let plan = plan();
    let tensors = table::tensors(&plan, &table::block(&[], 0));
    assert!(Batch::assemble(plan.layout(), &[(&tensors, 0..1)]).is_err());
    let other = table::plan("", &table::schema());
    assert!(Batch::assemble(other.layout(), &[(&tensors, 0..0)]).is_err());
}
