//! Erasure takes away the chosen rows and every copy of them, and moves no other row.

use std::sync::Arc;
use std::time::Duration;

use arrow_array::{ArrayRef, BooleanArray, Int64Array, RecordBatch};
use arrow_select::concat::concat_batches;
use arrow_select::filter::filter_record_batch;
use headrace_table::*;
use rand::SeedableRng;
use rand::rngs::StdRng;

use crate::fixture::{Fixture, erasure, impatient, numbers_in, schema, stored};
use crate::random_rows;
use crate::round_trip::{joined, twin_reader};

#[tokio::test]
async fn the_other_rows_keep_every_value_and_position() {
    let types = ValueType::ALL.map(|value| [ColumnType::Single(value), ColumnType::List(value)]);
    let columns = types.as_flattened().iter().map(|&ty| (ty.to_string(), ty));
    let number = ("n".to_owned(), ColumnType::Single(ValueType::Int64));
    let schema = Schema::from_columns([number].into_iter().chain(columns));
    let names: Vec<&str> = schema.columns.iter().map(|c| c.name.as_str()).collect();
    for seed in 0..8 {
        let (mut rng, fixture) = (
            StdRng::seed_from_u64(seed),
            Fixture::on_disk(schema.clone()).await,
        );
        let mut written = Vec::new();
        for numbers in [0..70, 70..79, 79..80, 80..200] {
            let rows = numbers.clone().count();
            let mut columns: Vec<ArrayRef> = vec![Arc::new(Int64Array::from_iter_values(numbers))];
            let others = schema.columns[1..].iter();
            columns.extend(others.map(|column| random_rows::column(&mut rng, column.ty, rows)));
            written.push(stored(&schema, columns));
            fixture
                .append(&schema, written[written.len() - 1..].into())
                .await;
        }
        fixture.tidy(&impatient()).await;
        // The second block loses all its rows, the third none, and the others some twice over.
        let passes: [fn(i64) -> bool; 2] =
            [|n| n % 3 == 0 || (70..79).contains(&n), |n| n % 5 == 0];
        for is_chosen in passes {
            let erasure = erasure(&fixture.table, is_chosen);
            erasure.run(&fixture.table, &fixture.keys).await.unwrap();
        }

        let is_kept = |n: &i64| !passes.iter().any(|is_chosen| is_chosen(*n));
        let all = concat_batches(written[0].schema_ref(), &written).unwrap();
        let kept = BooleanArray::from(Vec::from_iter((0..200).map(|n| is_kept(&n))));
        let expected = filter_record_batch(&all, &kept).unwrap();
        let ours = fixture.read(&schema, &names).await.unwrap();
        let twin = twin_reader(&fixture, fixture.files().await[0].path());
        let twins: Vec<RecordBatch> = twin.build().unwrap().map(Result::unwrap).collect();
        for (index, Column { ty, .. }) in schema.columns.iter().enumerate() {
            assert_eq!(
                &joined(&ours, index, *ty),
                expected.column(index),
                "seed {seed}, {ty}"
            );
            assert_eq!(
                &joined(&twins, index, *ty),
                expected.column(index),
                "seed {seed}, {ty}"
            );
        }
        let positions = fixture.read(&schema, &["_position"]).await.unwrap();
        let positions = positions.iter().flat_map(|rows| numbers_in(rows.column(0)));
        assert!(positions.eq((0..200).filter(is_kept)), "seed {seed}");
        let blocks = fixture.files().await.remove(0).blocks;
        assert!(blocks.iter().map(|block| block.revision).eq([2, 1, 0, 2]));
        assert_eq!(fixture.problems().await, [""; 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn no_copy_is_left_whatever_holds_it() {
    let fixture = Fixture::simulated().await;
    let (table, keys) = (&fixture.table, &fixture.keys);
    fixture.count_on(20).await;
    table.hold("mark", Position(0), None).await.unwrap();
    // The files from before this merge wait to be deleted, and this one is never committed.
    fixture.tidy(&UpkeepConfig::default()).await;
    fixture.stage(table, &[7]).await.unwrap();
    let before = fixture.stored("data").await;
    tokio::time::advance(Duration::from_secs(1)).await;

    let erasure = erasure(table, |n| n == 7);
    assert_eq!(erasure.count(table, keys).await.unwrap(), (1, 1));
    assert_eq!(fixture.stored("data").await, before);
    assert_eq!(erasure.run(table, keys).await.unwrap(), (1, 1));
    let after = fixture.stored("data").await;
    assert!(after.len() == 1 && !before.contains(&after[0]));
    assert_eq!((table.usage().rows, table.usage().erased_rows), (59, 1));
    assert_eq!(erasure.run(table, keys).await.unwrap(), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_reader_learns_that_its_block_has_lost_rows() {
    let fixture = Fixture::simulated().await;
    fixture.count_on(2).await;
    fixture.tidy(&impatient()).await;
    let stale = fixture.reopen().await.unwrap();
    let blocks = stale.blocks(BlockId(0), 2).await.unwrap();
    let erasure = erasure(&fixture.table, |n| n == 4);
    erasure.run(&fixture.table, &fixture.keys).await.unwrap();

    let (schema, columns) = (stale.schema(), [ColumnId(1)]);
    let reader = BlockReader::new(stale, fixture.keys.clone());
    let numbers = |fetched: FetchedSpan| numbers_in(fetched.decode(&columns).unwrap().column(0));
    let untouched = reader.fetch(&blocks[0], &schema, &columns).await;
    assert_eq!(numbers(untouched.unwrap()), [0, 1, 2]);
    let changed = reader.fetch(&blocks[1], &schema, &columns).await;
    assert!(matches!(
        changed,
        Err(TableError::Erased { block: BlockId(1) })
    ));
    let span = blocks[1].clone().into();
    let latest = reader.fetch_span_latest(&span, &schema, &columns).await;
    assert_eq!(numbers(latest.unwrap()), [3, 5]);
}

#[tokio::test(start_paused = true)]
async fn a_writer_that_is_about_to_commit_is_not_refused() {
    let fixture = Fixture::simulated().await;
    fixture.count_on(1).await;
    let writer = fixture.reopen().await.unwrap();
    let file = fixture.stage(&writer, &[3]).await.unwrap();
    tokio::time::advance(Duration::from_millis(10)).await;
    let commit = async {
        tokio::time::sleep(Duration::from_secs(1)).await;
        writer.commit(vec![file], Progress::default()).await
    };
    let erasure = erasure(&fixture.table, |n| n == 1);
    tokio::try_join!(erasure.run(&fixture.table, &fixture.keys), commit).unwrap();
    assert_eq!(fixture.numbers().await.unwrap(), [0, 2, 3]);
}

#[tokio::test]
async fn rekeying_leaves_no_file_under_the_old_key() {
    let fixture = Fixture::on_disk(schema(&[("n", "int64")])).await;
    let (table, old) = (&fixture.table, fixture.keys.current_id());
    fixture.count_on(3).await;
    let late = fixture.stage(table, &[-1]).await.unwrap();
    let old_files = fixture.files().await;
    let mut key_file = keys::KeyFile::edit(&fixture.config.keys).unwrap();
    let new = key_file.rotate();
    key_file.save().unwrap();
    let keys = Keys::load(&fixture.config.keys).unwrap();

    assert_eq!(table.master_keys_in_use().await.unwrap(), [(old, 3)].into());
    assert_eq!(table.rekey(&keys).await.unwrap(), 3);
    assert_eq!(table.master_keys_in_use().await.unwrap(), [(new, 3)].into());
    assert!(
        !old_files
            .iter()
            .any(|file| fixture.path(file.path()).exists())
    );
    let refused = table.commit(vec![late], Progress::default()).await;
    assert!(matches!(refused, Err(TableError::Conflict(_))));
    assert!(fixture.numbers().await.unwrap().into_iter().eq(0..9));
}
