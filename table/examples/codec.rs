//! Our page codec against the `parquet` crate's own writer and reader, on one thread and in memory.
//!
//! `codec` prints one line of JSON for each shape of rows. Both sides compress with zstd and encrypt.
//! A ratio above 1 means that ours is that many times as fast as the best of `parquet`'s settings:
//! either zstd level that ours uses, and strings read as plain arrays or as dictionaries.

use std::error::Error;
use std::hint::black_box;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow_array::{
    ArrayRef, Float32Array, Int32Array, Int64Array, ListArray, RecordBatch, StringArray,
    TimestampMicrosecondArray,
};
use arrow_buffer::OffsetBuffer;
use arrow_schema::{DataType, Field, FieldRef};
use bytes::Bytes;
use headrace_table::{
    BlockId, BlockReader, Environment, Keys, Progress, Schema, Table, TableConfig,
};
use object_store::memory::InMemory;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use parquet::basic::{Compression, ZstdLevel};
use parquet::encryption::decrypt::FileDecryptionProperties;
use parquet::encryption::encrypt::FileEncryptionProperties;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::json;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Outcome<T = ()> = Result<T, Box<dyn Error>>;
type Columns = Vec<(&'static str, ArrayRef)>;

const ROUNDS: usize = 7;
const KEY: [u8; 32] = [7; 32];
const ZSTD_LEVELS: [i32; 2] = [-256, 1];

/// One of `distinct` ids. Its rank is log-uniform, so a few are very common, as in click logs.
fn id(rng: &mut StdRng, distinct: f64) -> u32 {
    (distinct.powf(rng.random()) as u32).wrapping_mul(0x9e37_79b9)
}

/// From 10 to 10 million.
fn distinct_ids(column: i32) -> f64 {
    10f64.powi(1 + column % 7)
}

/// A label, 13 counts and 26 ids in hex, with some nulls.
fn criteo_shaped(rng: &mut StdRng, rows: usize) -> Columns {
    let clicks = (0..rows).map(|_| f32::from(rng.random_bool(0.03)));
    let mut columns: Columns = vec![("float32", Arc::new(Float32Array::from_iter_values(clicks)))];
    for _ in 0..13 {
        let counts = (0..rows).map(|_| {
            rng.random_bool(0.8)
                .then(|| 1e4f64.powf(rng.random()) as i32)
        });
        columns.push(("int32", Arc::new(Int32Array::from_iter(counts))));
    }
    for column in 0..26 {
        let ids = (0..rows).map(|_| {
            rng.random_bool(0.95)
                .then(|| format!("{:08x}", id(rng, distinct_ids(column))))
        });
        columns.push(("string", Arc::new(StringArray::from_iter(ids))));
    }
    columns
}

/// 26 lists of up to 15 ids.
fn multi_hot(rng: &mut StdRng, rows: usize) -> Columns {
    let list = |column| {
        let offsets =
            OffsetBuffer::<i32>::from_lengths((0..rows).map(|_| rng.random_range(0..16usize)));
        let ids = (0..offsets[rows]).map(|_| i64::from(id(rng, distinct_ids(column))));
        let ids = Arc::new(Int64Array::from_iter_values(ids));
        let item = Arc::new(Field::new_list_field(DataType::Int64, true));
        (
            "list<int64>",
            Arc::new(ListArray::new(item, offsets, ids, None)) as ArrayRef,
        )
    };
    (0..26).map(list).collect()
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Outcome {
    rayon::ThreadPoolBuilder::new()
        .num_threads(1)
        .build_global()?;
    let rng = &mut StdRng::seed_from_u64(1);
    compare("criteo", criteo_shaped(rng, 65_536)).await?;
    compare("multi-hot", multi_hot(rng, 16_384)).await
}

/// The best time of several.
async fn best<T>(mut work: impl AsyncFnMut() -> Outcome<T>) -> Outcome<(Duration, T)> {
    let (mut least, mut result) = (Duration::MAX, work().await?);
    for _ in 0..ROUNDS {
        let began = Instant::now();
        result = black_box(work().await?);
        least = least.min(began.elapsed());
    }
    Ok((least, result))
}

async fn compare(shape: &str, columns: Columns) -> Outcome {
    let (types, mut arrays): (Vec<_>, Vec<_>) = columns.into_iter().unzip();
    let named = types
        .iter()
        .enumerate()
        .map(|(at, ty)| (format!("c{at}"), ty.parse().expect("a column type")));
    let schema = Schema::from_columns(named);
    let rows = arrays[0].len();
    let accepted =
        TimestampMicrosecondArray::from_iter_values((0..rows as i64).map(|row| row / 500));
    arrays.push(Arc::new(accepted.with_timezone("UTC")));
    arrays.push(Arc::new(StringArray::from(vec!["web-1"; rows])));
    let batch = RecordBatch::try_new(schema.to_arrow_stored(), arrays)?;

    let (our_write, our_read, our_bytes) = ours(&schema, &batch).await?;
    let (mut write, mut read, mut sizes) = (Duration::MAX, Duration::MAX, Vec::new());
    for level in ZSTD_LEVELS {
        let (writing, file) = best(async || parquet_write(&batch, level)).await?;
        write = write.min(writing);
        sizes.push(json!({"zstd_level": level, "bytes": file.len()}));
        for keeps_dictionaries in [false, true] {
            let metadata = parquet_metadata(&file, &batch, keeps_dictionaries)?;
            let (reading, found) = best(async || parquet_read(&file, &metadata, rows)).await?;
            assert_eq!(found, rows);
            read = read.min(reading);
        }
    }
    let times = |ours: Duration, theirs: Duration| {
        json!({
            "ours_ms": ours.as_secs_f64() * 1e3,
            "parquet_ms": theirs.as_secs_f64() * 1e3,
            "ratio": theirs.div_duration_f64(ours),
        })
    };
    let report = json!({
        "shape": shape,
        "rows": rows,
        "write": times(our_write, write),
        "read": times(our_read, read),
        "our_bytes": our_bytes,
        "parquet_files": sizes,
    });
    println!("{report}");
    Ok(())
}

/// The time to write, the time to read, and the bytes that were read.
async fn ours(schema: &Schema, batch: &RecordBatch) -> Outcome<(Duration, Duration, u64)> {
    let keys = Arc::new(Keys::generate());
    let env = Environment::new(Arc::new(InMemory::new()));
    let table = Table::create_in(env, &TableConfig::new("codec"), schema.clone(), &keys).await?;
    let write = async || Ok(table.write_file(&keys, schema, vec![batch.clone()]).await?);
    let (writing, file) = best(write).await?;
    table.commit(vec![file], Progress::default()).await?;

    let fields = batch.schema_ref().fields().iter();
    let columns: Option<Vec<_>> = fields.map(|field| schema.column_id(field.name())).collect();
    let columns = columns.ok_or("a stored column has no id")?;
    let blocks = table.blocks(BlockId(0), usize::MAX).await?;
    let reader = BlockReader::new(table, keys);
    let read = async || {
        let (mut rows, mut bytes) = (0, 0);
        for block in &blocks {
            let fetched = reader.fetch(block, schema, &columns).await?;
            rows += black_box(fetched.decode(&columns)?).num_rows();
            bytes += fetched.bytes_read();
        }
        assert_eq!(rows, batch.num_rows());
        Ok(bytes)
    };
    let (reading, bytes) = best(read).await?;
    Ok((writing, reading, bytes))
}

fn parquet_write(batch: &RecordBatch, level: i32) -> Outcome<Bytes> {
    let properties = WriterProperties::builder()
        .set_compression(Compression::ZSTD(ZstdLevel::try_new(level)?))
        .set_statistics_enabled(EnabledStatistics::None)
        .with_file_encryption_properties(FileEncryptionProperties::builder(KEY.into()).build()?);
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties.build()))?;
    writer.write(batch)?;
    Ok(writer.into_inner()?.into())
}

/// The footer is parsed outside the timing, since our reader caches it.
fn parquet_metadata(
    file: &Bytes,
    batch: &RecordBatch,
    keeps_dictionaries: bool,
) -> Outcome<ArrowReaderMetadata> {
    let wanted = |field: &FieldRef| match field.data_type() {
        DataType::Utf8 if keeps_dictionaries => Field::new_dictionary(
            field.name(),
            DataType::Int32,
            DataType::Utf8,
            field.is_nullable(),
        ),
        _ => Field::clone(field),
    };
    let fields: Vec<_> = batch.schema_ref().fields().iter().map(wanted).collect();
    let options = ArrowReaderOptions::new()
        .with_schema(Arc::new(arrow_schema::Schema::new(fields)))
        .with_file_decryption_properties(FileDecryptionProperties::builder(KEY.into()).build()?);
    Ok(ArrowReaderMetadata::load(file, options)?)
}

fn parquet_read(file: &Bytes, metadata: &ArrowReaderMetadata, batch_size: usize) -> Outcome<usize> {
    let builder =
        ParquetRecordBatchReaderBuilder::new_with_metadata(file.clone(), metadata.clone());
    let mut rows = 0;
    for batch in builder.with_batch_size(batch_size).build()? {
        rows += black_box(batch?).num_rows();
    }
    Ok(rows)
}
