//! Row groups that span many blocks: made by merges, read in any part, erased from and edited.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use arrow_array::cast::AsArray;
use arrow_array::types::Int32Type;
use arrow_array::{Array, ArrayRef, Int64Array, RecordBatch, StringArray};
use arrow_select::concat::concat_batches;
use futures::stream;
use headrace_settings::Size;
use headrace_table::*;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use ring::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};

use crate::fixture::{Fixture, erasure, impatient, numbers_in, schema, stored};
use crate::random_rows;
use crate::round_trip::{joined, twin_reader};

const N: [ColumnId; 1] = [ColumnId(1)];

fn ids(range: Range<u64>) -> Range<BlockId> {
    BlockId(range.start)..BlockId(range.end)
}

/// How many blocks each row group has.
pub async fn row_groups(fixture: &Fixture) -> Vec<usize> {
    let spans = fixture.files().await.into_iter().flat_map(|f| f.spans());
    spans.map(|span| span.blocks().len()).collect()
}

/// What `decode` promises of a dictionary, in a list too.
fn assert_is_tight(array: &ArrayRef) {
    if let Some(lists) = array.as_list_opt::<i32>() {
        let covered = [lists.offsets()[0], lists.offsets()[lists.len()]];
        assert_eq!(covered, [0, lists.values().len() as i32]);
        return assert_is_tight(lists.values());
    }
    if let Some(dictionary) = array.as_dictionary_opt::<Int32Type>() {
        let keys = dictionary.keys();
        let used = BTreeSet::from_iter(keys.iter().flatten());
        assert_eq!(used.len(), dictionary.values().len());
        assert!((0..keys.len()).all(|row| keys.is_valid(row) || keys.value(row) == 0));
    }
}

#[tokio::test]
async fn any_run_of_a_row_groups_blocks_reads_as_it_was_written() {
    let types = ValueType::ALL.map(|value| [ColumnType::Single(value), ColumnType::List(value)]);
    let schema = Schema::from_columns(types.as_flattened().iter().map(|&ty| (ty.to_string(), ty)));
    let mut columns = Vec::from_iter(schema.columns.iter().map(|column| column.id));
    columns.push(ColumnId::POSITION);
    for seed in 0..4 {
        let mut rng = StdRng::seed_from_u64(seed);
        let (fixture, mut written) = (Fixture::on_disk(schema.clone()).await, Vec::new());
        for block in 0..20 {
            let rows = rng.random_range(1..40);
            let arrays = (schema.columns.iter()).map(|c| random_rows::column(&mut rng, c.ty, rows));
            written.push(stored(&schema, arrays.collect()));
            fixture.append(&schema, written[block..].into()).await;
            // So that the last merge joins a row group that already spans blocks.
            if block == 2 {
                fixture.tidy(&impatient()).await;
            }
        }
        fixture.tidy(&impatient()).await;
        let whole = fixture.table.span_of(BlockId(7)).await.unwrap().unwrap();
        assert!(whole.is_whole() && whole.ids() == ids(0..20));

        let check = |read: &[RecordBatch], blocks: Range<usize>| {
            let expected = concat_batches(written[0].schema_ref(), &written[blocks]).unwrap();
            for (index, Column { ty, .. }) in schema.columns.iter().enumerate() {
                let found = joined(read, index, *ty);
                assert_eq!(&found, expected.column(index), "seed {seed}, {ty}");
            }
        };
        let twin = twin_reader(&fixture, whole.first().file());
        assert_eq!(twin.metadata().num_row_groups(), 1);
        let twins = Vec::from_iter(twin.build().unwrap().map(Result::unwrap));
        check(&twins, 0..20);

        let reader = BlockReader::new(fixture.table.clone(), fixture.keys.clone());
        for run in [0..20, 0..1, 19..20, 3..11] {
            let span = whole.slice(ids(run.clone())).unwrap();
            let fetched = reader.fetch_span(&span, &schema, &columns).await.unwrap();
            let rows = fetched.decode(&columns).unwrap();
            rows.columns().iter().for_each(assert_is_tight);
            let positions = numbers_in(&rows["_position"]).into_iter();
            assert!(positions.eq(span.positions().map(|at| at.0 as i64)));
            check(&[rows], run.start as usize..run.end as usize);

            let by_block = fetched.decode_blocks(&columns).unwrap();
            for id in run.clone() {
                let rows = by_block.of_block(BlockId(id)).unwrap();
                rows.columns().iter().for_each(assert_is_tight);
                check(&[rows], id as usize..id as usize + 1);
            }
            assert!(by_block.of_block(BlockId(run.end)).is_err());
        }
        assert_eq!(fixture.problems().await, [""; 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_row_group_takes_no_more_rows_than_a_block_and_spans_are_listed_to_its_end() {
    let fixture = Fixture::simulated().await;
    for rows in [30_000, 30_000, 5_536, 1, 2, 65_534, 2, 9] {
        fixture.append_numbers(&vec![7; rows]).await;
    }
    fixture.tidy(&impatient()).await;
    assert_eq!(row_groups(&fixture).await, [3, 2, 2, 1]);

    let listed = async |from, blocks| {
        let spans = fixture.table.spans(BlockId(from), blocks).await.unwrap();
        Vec::from_iter(spans.iter().map(|span| (span.ids(), span.is_whole())))
    };
    assert_eq!(listed(1, 3).await, [(ids(1..3), false), (ids(3..5), true)]);
    assert_eq!(listed(5, 99).await, [(ids(5..7), true), (ids(7..8), true)]);
    assert_eq!(listed(8, 1).await, []);
}

#[tokio::test]
async fn a_row_group_takes_no_more_than_half_of_a_merges_memory() {
    let schema = schema(&[("text", "string")]);
    let fixture = Fixture::on_disk(schema.clone()).await;
    let text: ArrayRef = Arc::new(StringArray::from(vec!["a".repeat(3 << 20)]));
    for _ in 0..5 {
        let rows = stored(&schema, vec![text.clone()]);
        fixture.append(&schema, vec![rows]).await;
    }
    let mut upkeep = fixture.upkeep(&impatient()).with_memory(16 << 20).eager();
    assert!(upkeep.finish().await.failures.is_empty());
    assert_eq!(row_groups(&fixture).await, [2, 2, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_merged_file_goes_on_filling_up_while_joining_leaves_it_small() {
    let fixture = Fixture::simulated().await;
    let bytes = fixture.append_numbers(&[0, 1, 2]).await.bytes();
    fixture.count_on(39).await;
    let config = UpkeepConfig {
        file_size: Size(5 * bytes),
        ..impatient()
    };
    fixture.tidy(&config).await;
    assert_eq!(row_groups(&fixture).await, [40]);
    assert!(fixture.numbers().await.unwrap().into_iter().eq(0..120));
}

#[tokio::test(start_paused = true)]
async fn a_steady_stream_gets_row_groups_at_the_next_pass_and_fills_each_one() {
    let fixture = Fixture::simulated().await;
    let mut upkeep = fixture.upkeep(&impatient());
    for pass in 0..30 {
        for _ in 0..5 {
            fixture.append_numbers(&[pass; 2000]).await;
        }
        tokio::time::advance(Duration::from_secs(60)).await;
        assert!(upkeep.pass().await.failures.is_empty());
        let groups = row_groups(&fixture).await;
        assert!(groups.iter().filter(|&&blocks| blocks == 1).count() <= 5);
        assert!(fixture.table.usage().files <= 10, "{groups:?}");
    }
    let groups = row_groups(&fixture).await;
    assert_eq!(groups[..4], [MAX_BLOCK_ROWS / 2000; 4]);
}

#[tokio::test(start_paused = true)]
async fn a_span_is_followed_into_a_larger_row_group_unless_its_own_blocks_have_changed() {
    let fixture = Fixture::simulated().await;
    fixture.count_on(9).await;
    fixture.tidy(&impatient()).await;
    let stale = fixture.reopen().await.unwrap();
    let listed = stale.span_of(BlockId(0)).await.unwrap().unwrap();
    fixture.count_on(9).await;
    fixture.tidy(&impatient()).await;
    let erasure = erasure(&fixture.table, |n| n == 4 || n == 40);
    erasure.run(&fixture.table, &fixture.keys).await.unwrap();

    let schema = stale.schema();
    let reader = BlockReader::new(stale, fixture.keys.clone());
    let numbers = |fetched: FetchedSpan| numbers_in(fetched.decode(&N).unwrap().column(0));
    let untouched = listed.slice(ids(2..9)).unwrap();
    let fetched = reader.fetch_span(&untouched, &schema, &N).await.unwrap();
    assert_eq!(fetched.row_group_rows(), 52);
    assert!(numbers(fetched).into_iter().eq(6..27));
    assert!(matches!(
        reader.fetch_span(&listed, &schema, &N).await,
        Err(TableError::Erased { block: BlockId(1) })
    ));
    let latest = reader.fetch_span_latest(&listed, &schema, &N).await;
    let latest = latest.unwrap();
    let ranges = latest.span().row_ranges().map(|(_, rows)| rows);
    assert!(ranges.take(3).eq([0..3, 3..5, 5..8]));
    assert!(numbers(latest).into_iter().eq((0..27).filter(|&n| n != 4)));
}

/// Every page of `file`, as it is compressed and as it is not, and then its directory. They are
/// decrypted with nothing of Headrace's but the key.
pub async fn decrypt(fixture: &Fixture, file: &TableFile) -> (Vec<u8>, Vec<u8>) {
    let FooterKey { key, aad_prefix } =
        fixture.table.footer_key(&fixture.keys, file).await.unwrap();
    let key = LessSafeKey::new(UnboundKey::new(&AES_256_GCM, &key).unwrap());
    let bytes = fixture.bytes_of(file.path()).await;
    // In the key material, the file's own part of the AAD is the field after the prefix.
    let unique = find(&bytes, aad_prefix.as_bytes()).unwrap() + aad_prefix.len() + 2;
    let file_aad = [aad_prefix.as_bytes(), &bytes[unique..unique + 8]].concat();
    let (mut modules, mut plain) = (&bytes[4..], Vec::new());
    loop {
        let (len, rest) = modules.split_first_chunk().unwrap();
        let (module, rest) = rest.split_at(u32::from_le_bytes(*len) as usize);
        let (nonce, sealed) = module.split_first_chunk::<12>().unwrap();
        modules = rest;
        // Headrace's nonce is the end of the AAD, which begins with the module's type.
        let suffix = match nonce[0] {
            2 => &nonce[..7],
            3 => &nonce[..5],
            4 | 5 => continue,
            _ => &nonce[..1],
        };
        let (aad, mut sealed) = (Aad::from([&file_aad, suffix].concat()), sealed.to_vec());
        let page = key.open_in_place(Nonce::assume_unique_for_key(*nonce), aad, &mut sealed);
        let page = &*page.unwrap();
        if nonce[0] == 0xff {
            return (plain, page.into());
        }
        plain.extend(page);
        plain.extend(zstd::decode_all(page).unwrap());
    }
}

fn find(bytes: &[u8], part: &[u8]) -> Option<usize> {
    bytes.windows(part.len()).position(|window| window == part)
}

#[tokio::test]
async fn an_erased_value_leaves_the_dictionaries_that_its_block_shared() {
    const SECRET: i64 = 0x5ec2_e75e_c2e7_5ec2;
    let schema = schema(&[("n", "int64"), ("name", "string"), ("card", "int64")]);
    let fixture = Fixture::on_disk(schema.clone()).await;
    for first in (0..60).step_by(10) {
        let rows = || first..first + 10;
        let names = rows().map(|n| if n == 33 { "mallory" } else { "everyone" });
        let cards = rows().map(|n| if n == 33 { SECRET } else { n % 2 });
        let columns: Vec<ArrayRef> = vec![
            Arc::new(Int64Array::from_iter_values(rows())),
            Arc::new(StringArray::from_iter_values(names)),
            Arc::new(Int64Array::from_iter_values(cards)),
        ];
        fixture
            .append(&schema, vec![stored(&schema, columns)])
            .await;
    }
    fixture.tidy(&impatient()).await;
    let stored_values = async || {
        let (pages, _) = decrypt(&fixture, &fixture.files().await[0]).await;
        let values: [&[u8]; 3] = [b"everyone", b"mallory", &SECRET.to_le_bytes()];
        values.map(|value| find(&pages, value).is_some())
    };
    assert_eq!(stored_values().await, [true, true, true]);

    let erasure = erasure(&fixture.table, |n| n == 33);
    erasure.run(&fixture.table, &fixture.keys).await.unwrap();
    assert_eq!(stored_values().await, [true, false, false]);
    assert_eq!(row_groups(&fixture).await, [6]);
    let numbers = fixture.numbers().await.unwrap();
    assert!(numbers.into_iter().eq((0..60).filter(|&n| n != 33)));
}

#[tokio::test(start_paused = true)]
async fn amending_some_blocks_of_a_row_group_leaves_the_others_as_they_were() {
    let fixture = Fixture::simulated().await;
    fixture.count_on(4).await;
    fixture.tidy(&impatient()).await;
    let erasure = erasure(&fixture.table, |n| n == 1 || (6..9).contains(&n));
    erasure.run(&fixture.table, &fixture.keys).await.unwrap();

    let edit = Edit::Amend {
        columns: N.into(),
        rows: 3,
        claim: ([7; 32].into(), 0..1),
    };
    let new: ArrayRef = Arc::new(Int64Array::from(vec![-3, -4, -5]));
    let values = [vec![], vec![(N[0], new)], vec![], vec![]].map(Ok);
    let file = fixture.files().await.remove(0);
    let edited = (fixture.table).edit_file(&fixture.keys, file, edit, stream::iter(values));
    edited.await.unwrap();

    let numbers = fixture.numbers().await.unwrap();
    assert_eq!(numbers, [0, 2, -3, -4, -5, 9, 10, 11]);
    let blocks = fixture.files().await.remove(0).blocks;
    assert!(blocks.iter().map(|b| b.revision_for(&N)).eq([1, 2, 1, 0]));
    assert_eq!(row_groups(&fixture).await, [4]);
}

#[tokio::test]
async fn writing_off_loses_just_the_blocks_of_the_damaged_row_group() {
    let fixture = Fixture::on_disk(schema(&[("n", "int64")])).await;
    for (number, rows) in [(1, 65_000), (2, 500), (3, 40), (4, 2)] {
        fixture.append_numbers(&vec![number; rows]).await;
    }
    fixture.tidy(&impatient()).await;
    assert_eq!(row_groups(&fixture).await, [2, 2]);
    let path = fixture.files().await[0].path().to_owned();
    let mut bytes = std::fs::read(fixture.path(&path)).unwrap();
    bytes[30] ^= 1;
    std::fs::write(fixture.path(&path), bytes).unwrap();

    let outcome = fixture.table.write_off(&fixture.keys, &path, false).await;
    let outcome = outcome.unwrap();
    assert_eq!((outcome.lost.len(), outcome.rows_kept), (65_500, 42));
    let numbers = fixture.numbers().await.unwrap();
    assert_eq!(numbers, [vec![3; 40], vec![4; 2]].concat());
    assert_eq!(row_groups(&fixture).await, [2, 2]);
    assert_eq!(fixture.problems().await, [""; 0]);
}
