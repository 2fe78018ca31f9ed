//! What a table costs to use after many commits.
//!
//! `history grow CONFIG COMMITS` gives a new table that many commits. They are real commits, made
//! in memory and then copied to the folder, but the one-block files that they name are not stored.
//! `history measure CONFIG` then prints one line of JSON.
//!
//! `history trickle CONFIG ROWS FILE…` commits the rows of Parquet files, that many at a time, with
//! upkeep running as it does beside a compactor. It too works in memory, to spare the syncs.

use std::error::Error;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{env, fs};

use arrow_array::{RecordBatch, StringArray, TimestampMicrosecondArray};
use futures::TryStreamExt;
use headrace_settings::Size;
use headrace_table::*;
use object_store::memory::InMemory;
use object_store::{ObjectStore, ObjectStoreExt};
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use serde::Deserialize;
use serde_json::json;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Outcome<T = ()> = std::result::Result<T, Box<dyn Error>>;

const FIRST_COMMIT: &str = "log/00000000000000000000.json";
const ROWS_PER_COMMIT: u64 = 1000;
/// Checkpoints and index pages come and go in cycles. This is a whole number of both.
const COMMITS_MEASURED: u32 = 512;
const COMMITS_PER_OPENING: u32 = 8;
/// With the default settings, a pass comes every 10 s and a commit every half second.
const COMMITS_PER_PASS: u64 = 20;

#[derive(Deserialize)]
struct Config {
    table: TableConfig,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Outcome {
    let args: Vec<String> = env::args().skip(1).collect();
    let load = |path: &str| -> Outcome<TableConfig> {
        let mut config = toml::from_str::<Config>(&fs::read_to_string(path)?)?.table;
        config.resolve(Path::new(path).parent().unwrap_or(Path::new("")));
        Ok(config)
    };
    match Vec::from_iter(args.iter().map(String::as_str))[..] {
        ["grow", config, commits] => grow(&load(config)?, commits.parse()?).await,
        ["measure", config] => measure(&load(config)?).await,
        ["trickle", config, rows, ref files @ ..] => {
            trickle(&load(config)?, rows.parse()?, files).await
        }
        _ => Err(
            "usage: history grow CONFIG COMMITS | measure CONFIG | trickle CONFIG ROWS FILE…"
                .into(),
        ),
    }
}

/// Commits a file that is not stored.
async fn commit(table: &Table) -> Outcome {
    let (number, now) = (table.head().next_block.0, table.now());
    let random = number.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let file = format!(
        r#"{{"file": {{"path": "data/2026-01-01T00/{0}-{random:032x}.parquet", "bytes": 100000,
            "checksum": {random}, "footer_bytes": 4000, "footer_checksum": {random}, "blocks": 1,
            "schema_version": 0, "master_key": "0000000000000000"}}, "begun": {0},
            "blocks": [{{"rows": {ROWS_PER_COMMIT}, "decoded_bytes": 400000,
            "accept_times": [{0}, {0}], "event_times": [{0}, {0}]}}]}}"#,
        now.0
    );
    commit_file(table, serde_json::from_str(&file)?).await
}

/// Commits as a compactor does: a file, an offset and a producer's sequence.
async fn commit_file(table: &Table, file: StagedFile) -> Outcome {
    let number = table.head().next_block.0;
    let progress = Progress {
        offsets: [("kafka/clicks/0".into(), number..number + 1)].into(),
        claims: [(ClaimKey([1; 16]), (number..number + 1).into())].into(),
        ..Progress::default()
    };
    table.commit(vec![file], progress).await?;
    Ok(())
}

/// Moves a new table into memory.
async fn open_in_memory(config: &TableConfig) -> Outcome<(Table, Arc<InMemory>)> {
    let store = Arc::new(InMemory::new());
    let first = config.store.join(FIRST_COMMIT);
    store
        .put(&FIRST_COMMIT.into(), fs::read(&first)?.into())
        .await?;
    fs::remove_file(first)?;
    let table = Table::open_in(Environment::new(store.clone()), config).await?;
    Ok((table, store))
}

async fn copy_to_folder(store: &InMemory, config: &TableConfig) -> Outcome {
    for object in store.list(None).try_collect::<Vec<_>>().await? {
        let path = config.store.join(object.location.as_ref());
        fs::create_dir_all(path.with_file_name(""))?;
        fs::write(path, store.get(&object.location).await?.bytes().await?)?;
    }
    Ok(())
}

async fn pass(upkeep: &mut Upkeep) -> Outcome {
    match upkeep.pass().await.failures.pop() {
        Some((_, error)) => Err(error.into()),
        None => Ok(()),
    }
}

async fn grow(config: &TableConfig, commits: u64) -> Outcome {
    let (table, store) = open_in_memory(config).await?;
    let no_merges = UpkeepConfig {
        file_size: Size(0),
        ..UpkeepConfig::default()
    };
    let keys = Arc::new(Keys::load(&config.keys)?);
    let mut upkeep = Upkeep::new(table.clone(), keys, no_merges)?;
    for made in 1..=commits {
        commit(&table).await?;
        if made % 10_000 == 0 || made == commits {
            pass(&mut upkeep).await?;
        }
    }
    copy_to_folder(&store, config).await
}

async fn trickle(config: &TableConfig, rows_per_commit: usize, files: &[&str]) -> Outcome {
    let (table, store) = open_in_memory(config).await?;
    let without_waits = UpkeepConfig {
        interval: headrace_settings::Span(Duration::from_micros(1)),
        delete_after: headrace_settings::Span(Duration::ZERO),
        ..UpkeepConfig::default()
    };
    let (keys, schema) = (Arc::new(Keys::load(&config.keys)?), table.schema());
    let mut upkeep = Upkeep::new(table.clone(), keys.clone(), without_waits)?;
    for file in files {
        for rows in ParquetRecordBatchReader::try_new(fs::File::open(file)?, rows_per_commit)? {
            let rows = as_accepted(&rows?, &schema, table.now())?;
            commit_file(&table, table.write_file(&keys, &schema, vec![rows]).await?).await?;
            if table.head().next_block.0 % COMMITS_PER_PASS == 0 {
                pass(&mut upkeep).await?;
            }
        }
    }
    copy_to_folder(&store, config).await
}

/// Adds the columns that an ingest node does.
fn as_accepted(rows: &RecordBatch, schema: &Schema, now: Timestamp) -> Outcome<RecordBatch> {
    let (mut columns, count) = (rows.columns().to_vec(), rows.num_rows());
    let times = TimestampMicrosecondArray::from_value(now.0, count).with_timezone("UTC");
    columns.push(Arc::new(times));
    columns.push(Arc::new(StringArray::new_repeated("web", count)));
    Ok(RecordBatch::try_new(schema.to_arrow_stored(), columns)?)
}

async fn measure(config: &TableConfig) -> Outcome {
    let table = Table::open(config).await?;
    let [mut committing, mut opening, mut finding] = [Duration::ZERO; 3];
    let openings = COMMITS_MEASURED / COMMITS_PER_OPENING;
    for round in 0..openings {
        let began = Instant::now();
        for _ in 0..COMMITS_PER_OPENING {
            commit(&table).await?;
        }
        committing += began.elapsed();

        let began = Instant::now();
        let opened = Table::open(config).await?;
        opening += began.elapsed();

        let position = opened.head().next_position.0 * u64::from(round) / u64::from(openings);
        let began = Instant::now();
        opened
            .block_at(Position(position))
            .await?
            .ok_or("a block is missing")?;
        finding += began.elapsed();
    }
    let (mut files, mut rows) = (std::pin::pin!(table.files(table.head().next_block)), 0);
    while let Some(file) = files.try_next().await? {
        rows += file.rows();
    }
    if rows != table.head().next_position.0 {
        return Err("the index does not list every row".into());
    }
    let status = fs::read_to_string("/proc/self/status")?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    let peak: f64 = peak
        .ok_or("no VmHWM")?
        .trim_end_matches("kB")
        .trim()
        .parse()?;
    let milliseconds = |total: Duration, count| (total / count).as_secs_f64() * 1e3;
    let figures = json!({
        "open_ms": milliseconds(opening, openings),
        "commit_ms": milliseconds(committing, COMMITS_MEASURED),
        "find_ms": milliseconds(finding, openings),
        "peak_mib": peak / 1024.0,
    });
    println!("{figures}");
    Ok(())
}
