//! Merges make fewer files, and change nothing that a reader can see.

use std::sync::Arc;
use std::time::Duration;

use arrow_array::types::Int64Type;
use arrow_array::{
    Array, ArrayRef, Int32Array, Int64Array, ListArray, RecordBatch, RunArray, StringArray,
};
use headrace_settings::Size;
use headrace_table::*;
use object_store::ObjectStoreExt;
use object_store::memory::InMemory;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::time::advance;

use crate::fixture::{Fixture, impatient, numbers_in, schema, stored};
use crate::round_trip::twin_reader;

const N: [ColumnId; 1] = [ColumnId(1)];
const MINUTE: Duration = Duration::from_secs(60);

/// All that a job's stream depends on.
fn shape(block: &Block) -> impl PartialEq + std::fmt::Debug + use<> {
    let times = (block.commit_time, block.accept_times, block.event_times);
    (block.id, block.first, block.rows, block.revision, times)
}

#[tokio::test(start_paused = true)]
async fn a_reader_in_mid_pass_follows_its_blocks_to_the_merged_file() {
    let fixture = Fixture::simulated().await;
    fixture.count_on(70).await;
    let stale = fixture.reopen().await.unwrap();
    let listed = stale.blocks(BlockId(0), 99).await.unwrap();
    let also_stale = fixture.reopen().await.unwrap();

    let pass = fixture.tidy(&impatient()).await;
    assert_eq!((pass.files_merged, pass.files_written), (70, 1));
    assert_eq!(
        fixture.stored("data").await,
        [fixture.files().await[0].path()]
    );
    assert_eq!(fixture.table.usage().files, 1);

    let (schema, reader) = (
        stale.schema(),
        BlockReader::new(stale, fixture.keys.clone()),
    );
    let mut numbers = Vec::new();
    for block in &listed {
        let fetched = reader.fetch(block, &schema, &N).await.unwrap();
        numbers.extend(numbers_in(fetched.decode(&N).unwrap().column(0)));
    }
    assert!(numbers.into_iter().eq(0..210));
    // This handle's index pages have been deleted too.
    let merged = also_stale.blocks(BlockId(0), 99).await.unwrap();
    assert!(merged.iter().map(shape).eq(listed.iter().map(shape)));
}

#[tokio::test(start_paused = true)]
async fn old_files_outlast_the_sweep_until_delete_after() {
    let (fixture, config) = (Fixture::simulated().await, UpkeepConfig::default());
    fixture.count_on(20).await;
    advance(MINUTE).await;
    fixture.tidy(&config).await;
    advance(9 * MINUTE).await;
    assert_eq!(fixture.table.sweep(Duration::ZERO).await.unwrap(), 0);
    fixture.tidy(&config).await;
    assert_eq!(fixture.stored("data").await.len(), 21);

    advance(2 * MINUTE).await;
    fixture.tidy(&config).await;
    assert_eq!(fixture.stored("data").await.len(), 1);
    let idle = fixture.table.head();
    fixture.tidy(&config).await;
    assert_eq!(fixture.table.head(), idle);
}

#[tokio::test(start_paused = true)]
async fn a_steady_stream_keeps_few_files_and_is_copied_few_times() {
    let fixture = Fixture::simulated().await;
    let mut upkeep = fixture.upkeep(&impatient());
    for _ in 0..64 {
        fixture.count_on(4).await;
        advance(MINUTE).await;
        assert!(upkeep.pass().await.failures.is_empty());
        assert!(fixture.table.usage().files <= 8);
    }
    let log = fixture.table.commits(CommitNumber(0)..CommitNumber(9999));
    let log = log.await.unwrap();
    let copied = log
        .iter()
        .filter_map(|commit| Some(commit.rewrite.as_ref()?.old_bytes));
    let written = log.iter().flat_map(|commit| &commit.files);
    assert!(copied.sum::<u64>() <= 4 * written.map(StagedFile::bytes).sum::<u64>());
    assert!(fixture.numbers().await.unwrap().into_iter().eq(0..768));
}

#[tokio::test(start_paused = true)]
async fn merges_stop_at_the_file_size_and_at_a_new_schema() {
    // In this format a merged file is about as large as its parts.
    let fixture = Fixture::simulated_as(Format::FIRST, Arc::new(InMemory::new())).await;
    let bytes = fixture.append_numbers(&[0, 1, 2]).await.bytes();
    fixture.count_on(5).await;
    let wider = schema(&[("n", "int64"), ("m", "int64")]);
    fixture.table.change_schema(&wider).await.unwrap();
    let wider = fixture.table.schema();
    for n in 18..20 {
        let column: ArrayRef = Arc::new(Int64Array::from(vec![n]));
        fixture
            .append(&wider, vec![stored(&wider, vec![column; 2])])
            .await;
    }
    let file_size = Size(bytes * 9 / 2);
    fixture
        .tidy(&UpkeepConfig {
            file_size,
            ..impatient()
        })
        .await;

    let files = fixture.files().await;
    let shapes = files.iter().map(|f| (f.blocks.len(), f.schema_version()));
    assert_eq!(Vec::from_iter(shapes), [(4, 0), (2, 0), (2, 1)]);
    assert!(fixture.numbers().await.unwrap().into_iter().eq(0..20));
}

#[tokio::test(start_paused = true)]
async fn a_commit_that_is_repeated_after_a_merge_adds_nothing() {
    let fixture = Fixture::simulated().await;
    let file = fixture.append_numbers(&[0, 1, 2]).await;
    for commits in [2, 20] {
        fixture.count_on(commits).await;
        fixture.tidy(&impatient()).await;
        let before = fixture.table.head();
        let again = fixture
            .table
            .commit(vec![file.clone()], Progress::default());
        assert_eq!(again.await.unwrap(), before);
    }
}

#[tokio::test(start_paused = true)]
async fn a_damaged_file_is_named_and_merged_around() {
    let fixture = Fixture::simulated().await;
    fixture.count_on(7).await;
    let bad = fixture.files().await.remove(3);
    let store = &fixture.env.as_ref().unwrap().store;
    store.put(&bad.path().into(), "junk".into()).await.unwrap();

    let pass = fixture.upkeep(&impatient()).eager().finish().await;
    let [(Task::Merge, error)] = &pass.failures[..] else {
        panic!("{pass:?}")
    };
    assert!(error.to_string().contains(bad.path()), "{error}");
    let blocks = Vec::from_iter(fixture.files().await.iter().map(|file| file.blocks.len()));
    assert_eq!(blocks, [3, 1, 3]);
}

/// Wide enough that readers skip Parquet's footer.
#[tokio::test]
async fn columns_that_jobs_read_together_end_up_side_by_side() {
    let schema =
        Schema::from_columns((0..1000).map(|i| (format!("c{i}"), "int64".parse().unwrap())));
    let fixture = Fixture::on_disk(schema.clone()).await;
    for block in 0..4_i64 {
        let column = |i: i64| Arc::new(Int64Array::from(vec![block * 1000 + i])) as ArrayRef;
        let rows = stored(&schema, (0..1000).map(column).collect());
        fixture.append(&schema, vec![rows]).await;
    }
    let jobs = [[7, 150, 399, 20], [20, 300, 3, 7], [3, 90, 91, 250]];
    for job in jobs {
        let columns = job.map(|index| ColumnId(index as u32 + 1));
        fixture.table.note_columns_read(&columns).await.unwrap();
    }
    fixture.tidy(&impatient()).await;

    let gaps = async || {
        let twin = twin_reader(&fixture, fixture.files().await[0].path());
        let chunks = twin.metadata().row_group(0).columns().to_vec();
        let last = twin.build().unwrap().last().unwrap().unwrap();
        assert_eq!(numbers_in(last.column(399)), [399, 1399, 2399, 3399]);
        let ours = fixture.read(&schema, &["c150", "c5"]).await.unwrap();
        assert_eq!(
            [0, 1].map(|at| numbers_in(ours[2].column(at))),
            [[2150], [2005]]
        );
        jobs.map(|job| {
            let mut ranges = job.map(|index: usize| chunks[index].byte_range());
            ranges.sort_unstable();
            let is_gap = |pair: &&[(u64, u64)]| pair[0].0 + pair[0].1 != pair[1].0;
            ranges.windows(2).filter(is_gap).count()
        })
    };
    assert_eq!(gaps().await, [0, 0, 0]);

    let (table, keys) = (&fixture.table, &fixture.keys);
    let order = table.column_order().await.unwrap();
    assert_eq!(table.reorder(keys, &order).await.unwrap(), 0);
    assert_eq!(
        table.reorder(keys, &ColumnOrder::default()).await.unwrap(),
        1
    );
    assert_eq!(gaps().await, [3, 3, 2]);
}

/// Three files of two blocks of 1.5 MiB, so that each is read in steps and the result sent in parts.
async fn large_files() -> (Fixture, Schema) {
    let schema = schema(&[("n", "int64"), ("noise", "list<int64>")]);
    let (fixture, mut dice) = (
        Fixture::on_disk(schema.clone()).await,
        StdRng::seed_from_u64(0),
    );
    let rows = 2 * MAX_BLOCK_ROWS as i64;
    for file in 0..3 {
        let numbers = Int64Array::from_iter_values(file * rows..(file + 1) * rows);
        let noise = (0..rows).map(|_| Some(dice.random::<[i64; 3]>().map(Some)));
        let noise = ListArray::from_iter_primitive::<Int64Type, _, _>(noise);
        let batch = stored(&schema, vec![Arc::new(numbers), Arc::new(noise)]);
        fixture.append(&schema, vec![batch]).await;
    }
    (fixture, schema)
}

#[tokio::test]
async fn files_larger_than_the_memory_allows_are_merged_in_steps_and_checked_to_their_ends() {
    let (fixture, schema) = large_files().await;
    let before = fixture.read(&schema, &["n", "noise"]).await.unwrap();
    let upkeep = || fixture.upkeep(&impatient()).with_memory(0).eager();
    let on_disk = |file: &TableFile| fixture.config.store.join(file.path());
    let last = on_disk(&fixture.files().await[2]);
    let whole = std::fs::read(&last).unwrap();
    // No page covers the first byte, so only the checksum can tell.
    let altered = [b"?", &whole[1..]].concat();
    for (damaged, cause) in [(&altered[..], "altered"), (&whole[..999], "cut short")] {
        std::fs::write(&last, damaged).unwrap();
        let pass = upkeep().pass().await;
        let [(Task::Merge, error)] = &pass.failures[..] else {
            panic!("{pass:?}")
        };
        assert!(error.to_string().contains(cause), "{error}");
        assert_eq!(fixture.table.sweep(Duration::ZERO).await.unwrap(), 0);
    }
    std::fs::write(&last, whole).unwrap();

    let pass = upkeep().finish().await;
    assert_eq!((pass.files_merged, pass.files_written), (3, 1));
    assert!(fixture.read(&schema, &["n", "noise"]).await.unwrap() == before);
    assert_eq!(fixture.problems().await, [""; 0]);
}

#[tokio::test]
async fn run_end_encoded_columns_are_written_as_their_plain_twins() {
    let schema = schema(&[("text", "string"), ("ids", "list<int64>")]);
    let fixture = Fixture::on_disk(schema.clone()).await;
    let ends = Int32Array::from(vec![1, 65_530, 65_540, 70_000]);
    let text = StringArray::from(vec![Some("a"), None, Some("bc"), None]);
    let ids = [
        Some(vec![Some(1); 60_000]),
        None,
        Some(vec![None]),
        Some(vec![]),
    ];
    let ids = ListArray::from_iter_primitive::<Int64Type, _, _>(ids);
    let encoded = [&text as &dyn Array, &ids]
        .map(|values| Arc::new(RunArray::try_new(&ends, values).unwrap()) as ArrayRef);
    let columns = schema.columns.iter().zip(&encoded);
    let plain = columns.map(|(column, runs)| column.ty.plain(runs).unwrap());
    let plain = stored(&schema, plain.collect());
    assert_eq!(plain.column(1).null_count(), 65_529);
    let arrays = encoded.iter().chain(&plain.columns()[2..]).cloned();
    let names = plain.schema_ref().fields().iter().map(|field| field.name());
    let sparse = RecordBatch::try_from_iter(names.zip(arrays)).unwrap();

    let first = fixture.append(&schema, vec![plain]).await;
    let second = fixture.append(&schema, vec![sparse]).await;
    assert_eq!(first.blocks(), second.blocks());
    let blocks = fixture.read(&schema, &["text", "ids"]).await.unwrap();
    assert!(blocks.len() == 4 && blocks[..2] == blocks[2..]);
}
