use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{ArrayRef, Int64Array, StringArray};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::*;

/// A text and a number to sort by, and the row's place in the input.
type Row = (Option<String>, Option<i64>, i64);

fn batch_of(rows: &[Row]) -> RecordBatch {
    let texts = StringArray::from_iter(rows.iter().map(|row| row.0.as_deref()));
    let numbers = Int64Array::from_iter(rows.iter().map(|row| row.1));
    let places = Int64Array::from_iter_values(rows.iter().map(|row| row.2));
    RecordBatch::try_from_iter_with_nullable([
        ("text", Arc::new(texts) as ArrayRef, true),
        ("number", Arc::new(numbers), true),
        ("place", Arc::new(places), true),
    ])
    .unwrap()
}

fn sorter_of(rows: &[Row], columns: &[usize], memory: usize) -> Sorter {
    let key = SortKey::new(&batch_of(&[]).schema(), columns.into()).unwrap();
    let mut sorter = Sorter::new(key.clone(), memory);
    for batch in rows.chunks(7).map(batch_of) {
        let keys = key.of(&batch).unwrap();
        sorter.push(batch, keys).unwrap();
    }
    sorter
}

fn drain(sorter: Sorter, size: BatchSize) -> Vec<RecordBatch> {
    let mut merge = sorter.finish().unwrap();
    Vec::from_iter(std::iter::from_fn(|| merge.next_batch(size).unwrap()))
}

#[test]
fn agrees_with_a_stable_sort_however_many_runs_there_are() {
    let mut rng = StdRng::seed_from_u64(1);
    let rows = Vec::from_iter((0..1000).map(|place| {
        let text = format!("{}{}", "a".repeat(rng.random_range(0..3) * 20), place % 3);
        let (text, number) = (Some(text), Some(rng.random_range(-3..3)));
        let is_null = rng.random_range(0..10);
        (
            text.filter(|_| is_null != 0),
            number.filter(|_| is_null != 1),
            place,
        )
    }));
    let size = BatchSize {
        rows: 99,
        bytes: usize::MAX,
    };
    for (memory, most_merges) in [(1, Some(1)), (20_000, Some(0)), (1 << 30, None)] {
        for columns in [&[0, 1][..], &[1]] {
            let sorter = sorter_of(&rows, columns, memory);
            assert_eq!(sorter.runs.first().map(|run| run.0), most_merges);
            let batches = drain(sorter, size);
            let places = (batches.iter())
                .flat_map(|batch| batch["place"].as_primitive::<Int64Type>().values().to_vec());
            let mut expected = rows.clone();
            expected.sort_by_key(|(text, number, _)| {
                let text = (columns.len() == 2).then(|| (text.is_none(), text.clone()));
                (text, number.is_none(), *number)
            });
            assert!(places.eq(expected.iter().map(|row| row.2)), "{memory}");
        }
    }
}

#[test]
fn large_rows_that_sort_together_do_not_make_a_large_batch() {
    let row = |place: i64| match place % 50 {
        0 => (Some("x".repeat(10_000)), Some(0), place),
        _ => (None, Some(1), place),
    };
    let size = BatchSize {
        rows: 1000,
        bytes: 30_000,
    };
    let rows = Vec::from_iter((0..1000).map(row));
    let batches = drain(sorter_of(&rows, &[1], 100_000), size);
    assert_eq!(batches[0].num_rows(), 3);
    assert_eq!(batches.iter().map(|b| b.num_rows()).sum::<usize>(), 1000);
}
