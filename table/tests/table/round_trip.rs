//! What is written comes back, from our decoder and from `parquet`'s own reader.

use std::fs::File;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Int32Type, Int64Type};
use arrow_array::*;
use arrow_cast::cast;
use arrow_select::concat::{concat, concat_batches};
use arrow_select::take::take;
use base64::Engine;
use headrace_table::*;
use parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::basic::Encoding;
use parquet::encryption::decrypt::{FileDecryptionProperties, KeyRetriever};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::fixture::{Fixture, schema, stored};
use crate::random_rows;

struct Unwrapper(Arc<Keys>);

impl KeyRetriever for Unwrapper {
    fn retrieve_key(&self, material: &[u8]) -> parquet::errors::Result<Vec<u8>> {
        let material: serde_json::Value = serde_json::from_slice(material).unwrap();
        let wrapped = material["wrappedDEK"].as_str().unwrap();
        let wrapped = base64::prelude::BASE64_STANDARD.decode(wrapped).unwrap();
        Ok(self.0.open("footer-key", b"", &wrapped).unwrap())
    }
}

pub fn twin_reader(fixture: &Fixture, path: &str) -> ParquetRecordBatchReaderBuilder<File> {
    let unwrapper = Arc::new(Unwrapper(fixture.keys.clone()));
    let decryption = FileDecryptionProperties::with_key_retriever(unwrapper);
    let options =
        ArrowReaderOptions::new().with_file_decryption_properties(decryption.build().unwrap());
    let file = File::open(fixture.path(path)).unwrap();
    ParquetRecordBatchReaderBuilder::try_new_with_options(file, options).unwrap()
}

/// One column of `batches` as a plain array of `ty`.
pub fn joined(batches: &[RecordBatch], column: usize, ty: ColumnType) -> ArrayRef {
    let plain = |batch: &RecordBatch| {
        batch.column(column).to_data().validate_full().unwrap();
        cast(batch.column(column), &ty.to_arrow()).unwrap()
    };
    let parts: Vec<ArrayRef> = batches.iter().map(plain).collect();
    concat(&parts.iter().map(AsRef::as_ref).collect::<Vec<_>>()).unwrap()
}

#[tokio::test]
async fn every_type_in_every_encoding() {
    let types = ValueType::ALL.map(|value| [ColumnType::Single(value), ColumnType::List(value)]);
    let schema = Schema::from_columns(types.as_flattened().iter().map(|&ty| (ty.to_string(), ty)));
    let names: Vec<&str> = schema.columns.iter().map(|c| c.name.as_str()).collect();
    let mut encodings = Vec::new();
    for seed in 0..60 {
        let mut rng = StdRng::seed_from_u64(seed);
        let rows = [1, 2, 8, 9, 64, 65, 513, 514, 2049, 2500][seed as usize % 10];
        let columns = (schema.columns.iter()).map(|c| random_rows::column(&mut rng, c.ty, rows));
        let written = stored(&schema, columns.collect());
        let cut = rng.random_range(0..rows) * usize::from(rng.random::<bool>());
        let parts = vec![written.slice(0, cut), written.slice(cut, rows - cut)];

        let fixture = Fixture::on_disk(schema.clone()).await;
        let file = fixture.append(&schema, parts).await;
        let ours = fixture.read(&schema, &names).await.unwrap();
        let twin = twin_reader(&fixture, file.path());
        let chunks = twin.metadata().row_group(0).columns();
        encodings.extend(chunks.iter().flat_map(|chunk| chunk.encodings()));
        let twins: Vec<RecordBatch> = twin.build().unwrap().map(Result::unwrap).collect();
        for (index, column) in schema.columns.iter().enumerate() {
            let (expected, ty) = (written.column(index), column.ty);
            assert_eq!(&joined(&ours, index, ty), expected, "seed {seed}, {ty}");
            assert_eq!(&joined(&twins, index, ty), expected, "seed {seed}, {ty}");
        }
    }
    assert!(encodings.contains(&Encoding::RLE_DICTIONARY));
    assert!(encodings.contains(&Encoding::DELTA_BINARY_PACKED));
}

#[tokio::test]
async fn repeated_lists_are_stored_once_and_other_readers_expand_them() {
    let types = ValueType::ALL.map(ColumnType::List);
    let schema = Schema::from_columns(types.map(|ty| (ty.to_string(), ty)));
    let ids: Vec<ColumnId> = schema.columns.iter().map(|c| c.id).collect();
    let names: Vec<&str> = schema.columns.iter().map(|c| c.name.as_str()).collect();
    let mut stored_once = vec![0; ids.len()];
    for seed in 0..40 {
        let mut rng = StdRng::seed_from_u64(seed);
        let lists = [1, 7, 40, 150][seed as usize % 4];
        // Lists come in runs, and some come again later.
        let mut run = |_| vec![rng.random_range(0..lists as u32); rng.random_range(1..30)];
        let rows = UInt32Array::from_iter_values((0..lists + 3).flat_map(&mut run));
        let columns =
            types.map(|ty| take(&random_rows::column(&mut rng, ty, lists), &rows, None).unwrap());
        let written = stored(&schema, columns.into());

        let fixture = Fixture::on_disk(schema.clone()).await;
        let file = fixture.append(&schema, vec![written.clone()]).await;
        let ours = fixture.read(&schema, &names).await.unwrap();
        let twin = twin_reader(&fixture, file.path()).build().unwrap();
        let twins: Vec<RecordBatch> = twin.map(Result::unwrap).collect();
        let block = fixture.table.block_at(Position(0)).await.unwrap().unwrap();
        let reader = BlockReader::new(fixture.table.clone(), fixture.keys.clone());
        let fetched = reader.fetch(&block, &schema, &ids).await.unwrap();
        for (index, ty) in types.into_iter().enumerate() {
            let expected = written.column(index);
            assert_eq!(&joined(&ours, index, ty), expected, "seed {seed}, {ty}");
            assert_eq!(&joined(&twins, index, ty), expected, "seed {seed}, {ty}");
            let compact = fetched.decode_compact(ids[index]).unwrap();
            compact.to_data().validate_full().unwrap();
            assert_eq!(
                &cast(&compact, &ty.to_arrow()).unwrap(),
                expected,
                "seed {seed}, {ty}"
            );
            if let Some(dictionary) = compact.as_dictionary_opt::<Int32Type>() {
                assert!(dictionary.values().len() <= lists);
                stored_once[index] += 1;
            }
        }
    }
    for (ty, count) in ValueType::ALL.into_iter().zip(stored_once) {
        assert_eq!(count > 0, ty != ValueType::Bool, "{ty:?}");
    }
}

#[tokio::test]
async fn rows_are_cut_into_full_blocks_that_know_their_times() {
    let schema = schema(&[("ts", "timestamp")]);
    let mut config = TableConfig::new("clicks");
    config.event_time = Some("ts".into());
    let fixture = Fixture::configured(config, schema.clone()).await;
    let times = (0..70_000).map(|row| (row < 65_536).then_some(-row));
    let times = TimestampMicrosecondArray::from_iter(times).with_timezone("UTC");
    let rows = stored(&schema, vec![Arc::new(times)]);
    let parts = vec![rows.slice(0, 100), rows.slice(100, 69_900)];
    let file = fixture.append(&schema, parts).await;

    let blocks = fixture.table.blocks(BlockId(0), 9).await.unwrap();
    let shapes: Vec<_> = blocks.iter().map(|b| (b.first.0, b.rows)).collect();
    assert_eq!(shapes, [(0, 65_536), (65_536, 4464)]);
    assert_eq!(
        blocks[0].event_times,
        Some((Timestamp(-65_535), Timestamp(0)))
    );
    assert_eq!(blocks[1].event_times, None);
    assert_eq!(
        blocks[1].accept_times,
        (Timestamp(66_536), Timestamp(70_999))
    );

    let read = fixture.read(&schema, &["_position", "ts"]).await.unwrap();
    let positions = joined(&read, 0, "int64".parse().unwrap());
    assert!(
        (positions
            .as_primitive::<Int64Type>()
            .values()
            .iter()
            .copied())
        .eq(0..70_000)
    );
    assert_eq!(&joined(&read, 1, schema.columns[0].ty), rows.column(0));
    let twin = twin_reader(&fixture, file.path()).build().unwrap();
    let twin: Vec<_> = twin.map(Result::unwrap).collect();
    assert_eq!(
        concat_batches(&twin[0].schema(), &twin).unwrap().columns(),
        rows.columns()
    );
}

#[tokio::test]
async fn wide_rows_are_cut_by_size() {
    let schema = schema(&[("text", "string")]);
    let fixture = Fixture::on_disk(schema.clone()).await;
    let sizes = [1 << 20; 40].into_iter().chain([MAX_BLOCK_BYTES + 1, 1]);
    let texts = StringArray::from_iter_values(sizes.map(|size| "x".repeat(size)));
    let rows = stored(&schema, vec![Arc::new(texts.clone())]);
    let file = fixture.append(&schema, vec![rows]).await;
    let rows: Vec<u32> = file.blocks().iter().map(|block| block.rows).collect();
    assert_eq!(rows, [31, 9, 1, 1]);

    // A short block shares the row group of the one before, and still reads alone.
    let blocks = fixture.table.blocks(BlockId(0), 9).await.unwrap();
    let groups: Vec<u16> = blocks.iter().map(Block::row_group).collect();
    assert_eq!(groups, [0, 0, 1, 1]);
    let read = fixture.read(&schema, &["text"]).await.unwrap();
    assert!(joined(&read, 0, schema.columns[0].ty).as_string::<i32>() == &texts);
    assert_eq!(
        twin_reader(&fixture, file.path())
            .metadata()
            .num_row_groups(),
        2
    );
}

#[tokio::test]
async fn a_fetch_reads_only_its_columns_and_the_footer_once() {
    let schema = schema(&[("a", "int64"), ("b", "int64"), ("c", "string")]);
    let fixture = Fixture::on_disk(schema.clone()).await;
    let mut rng = StdRng::seed_from_u64(0);
    let mut noise = || {
        Arc::new(Int64Array::from_iter_values(
            (0..9000).map(|_| rng.random()),
        ))
    };
    let ids = StringArray::from_iter((0..9000).map(|row| [Some("x"), None, Some("y")][row % 3]));
    let rows = stored(&schema, vec![noise(), noise(), Arc::new(ids)]);
    fixture.append(&schema, vec![rows.clone()]).await;

    let block = fixture.table.block_at(Position(0)).await.unwrap().unwrap();
    let reader = BlockReader::new(fixture.table.clone(), fixture.keys.clone());
    let [a, b, c] = ["a", "b", "c"].map(|name| schema.column_id(name).unwrap());
    let first = reader.fetch(&block, &schema, &[c, a]).await.unwrap();
    let again = reader.fetch(&block, &schema, &[c, a]).await.unwrap();
    assert!((72_000..74_000).contains(&again.bytes_read()));
    assert!(first.bytes_read() > again.bytes_read());

    assert_eq!(again.decode(&[]).unwrap().num_rows(), 9000);
    assert_eq!(again.decode(&[a]).unwrap().column(0), rows.column(0));
    assert!(
        again
            .decode(&[b])
            .unwrap_err()
            .to_string()
            .contains("not fetched")
    );
    let decoded = again.decode(&[c]).unwrap();
    let dictionary = decoded.column(0).as_dictionary::<Int32Type>();
    assert_eq!(
        dictionary.values().as_string::<i32>(),
        &StringArray::from(vec!["x", "y"])
    );
    assert_eq!(dictionary.keys().values()[..6], [0, 0, 1, 0, 0, 1]);
}

#[tokio::test]
async fn rows_of_another_shape_are_refused() {
    let fixture = Fixture::simulated().await;
    let other = schema(&[("n", "int32")]);
    let rows = stored(&other, vec![Arc::new(Int32Array::from(vec![1]))]);
    let (table, keys) = (&fixture.table, &fixture.keys);
    let error = table
        .write_file(keys, &table.schema(), vec![rows.clone()])
        .await
        .unwrap_err();
    assert!(
        error.to_string().contains("in the place of \"n\" (int64)"),
        "{error}"
    );
    let error = table
        .write_file(keys, &other, vec![rows])
        .await
        .unwrap_err();
    assert!(
        error
            .to_string()
            .contains("not one of this table's versions"),
        "{error}"
    );
}
