//! Files into a real table: each row once, however loads and replays interleave.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::TimestampMicrosecondType;
use arrow_array::{ArrayRef, RecordBatch};
use arrow_cast::display::array_value_to_string;
use headrace_ingest::decode::{self, Options};
use headrace_ingest::files::{
    self, Destination, LoadOptions, Reject, RejectStore, Replay, Report, Source, Stream,
};
use headrace_table::{
    BlockId, BlockReader, ColumnType, Keys, Progress, Schema, Table, TableConfig,
};
use tempfile::TempDir;

/// `"id:int64 tags:list<string>"`.
fn columns(spec: &str) -> Vec<(String, ColumnType)> {
    let columns = spec
        .split_whitespace()
        .map(|column| column.split_once(':').unwrap());
    columns
        .map(|(name, ty)| (name.into(), ty.parse().unwrap()))
        .collect()
}

/// Each row as its values with ` | ` between them. Times are shown without their zone.
fn show(batch: &RecordBatch) -> Vec<String> {
    let value = |array: &ArrayRef, row| match array.as_primitive_opt::<TimestampMicrosecondType>() {
        Some(times) => array_value_to_string(&times.clone().with_timezone_opt(None::<&str>), row),
        None => array_value_to_string(array, row),
    };
    let row = |row| {
        let values = batch
            .columns()
            .iter()
            .map(|array| value(array, row).unwrap());
        Vec::from_iter(values).join(" | ")
    };
    (0..batch.num_rows()).map(row).collect()
}

#[track_caller]
fn assert_says(message: &str, expected: &str) {
    assert!(
        message.contains(expected),
        "{message:?} does not say {expected:?}"
    );
}

struct Rig {
    folder: TempDir,
    config: TableConfig,
    table: Table,
    keys: Arc<Keys>,
    store: RejectStore,
}

impl Rig {
    async fn new(spec: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let mut config = TableConfig::new("test");
        config.resolve(folder.path());
        let keys = Arc::new(Keys::generate());
        let table = Table::create(&config, Schema::from_columns(columns(spec)), &keys)
            .await
            .unwrap();
        Self {
            store: RejectStore::new(table.clone(), keys.clone()),
            folder,
            config,
            table,
            keys,
        }
    }

    fn file(&self, text: &str) -> Source {
        let path = self.folder.path().join("rows.csv");
        std::fs::write(&path, text).unwrap();
        Source::Path(path)
    }

    /// Through a handle of its own, as another process would.
    async fn import(&self, source: &Source, format: Options) -> Report {
        let table = Table::open(&self.config).await.unwrap();
        let options = LoadOptions {
            format,
            again: false,
            max_rejects: 1000,
        };
        let mut report = Report::default();
        let destination = Destination::table(table, self.keys.clone());
        files::load(source, &destination, &options, &mut report, |_| ())
            .await
            .unwrap();
        report
    }

    async fn rows(&self) -> Vec<String> {
        self.table.refresh().await.unwrap();
        let schema = self.table.schema();
        let ids: Vec<_> = schema.columns.iter().map(|column| column.id).collect();
        let reader = BlockReader::new(self.table.clone(), self.keys.clone());
        let mut rows = Vec::new();
        for block in self.table.blocks(BlockId(0), 1000).await.unwrap() {
            rows.extend(show(
                &reader
                    .fetch(&block, &schema, &ids)
                    .await
                    .unwrap()
                    .decode(&ids)
                    .unwrap(),
            ));
        }
        rows
    }

    async fn rejects(&self) -> Vec<Reject> {
        let mut rejects = Vec::new();
        self.store
            .list(None, u64::MAX, |reject| rejects.push(reject))
            .await
            .unwrap();
        rejects
    }
}

fn day_first() -> Options {
    Options {
        time_format: "%d/%m/%Y".parse().ok(),
        ..Options::default()
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn racing_imports_add_each_row_once_and_in_order() {
    let rig = Rig::new("n:int32").await;
    let expected: Vec<_> = (0..300_000).map(|n| n.to_string()).collect();
    let source = rig.file(&expected.join("\n"));
    let reports =
        futures::future::join_all((0..3).map(|_| rig.import(&source, Options::default()))).await;
    assert_eq!(
        reports.iter().map(|report| report.added).sum::<u64>(),
        300_000
    );
    assert!(
        reports
            .iter()
            .all(|report| report.added + report.already_there == 300_000)
    );
    assert!(rig.rows().await == expected);
}

#[tokio::test]
async fn an_import_adds_just_the_rows_that_no_one_has_claimed() {
    let rig = Rig::new("n:int32").await;
    let text = "0\n1\n2\n3\n4\n";
    let mut progress = Progress::default();
    let key = files::claim_key(&rig.keys, blake3::hash(text.as_bytes()).as_bytes());
    progress
        .permanent_claims
        .entry(key.into())
        .or_default()
        .insert(1..3);
    rig.table.commit(Vec::new(), progress).await.unwrap();

    let report = rig.import(&rig.file(text), Options::default()).await;
    assert_eq!((report.added, report.already_there), (3, 2));
    assert_eq!(rig.rows().await, ["0", "3", "4"]);
}

#[tokio::test]
async fn a_reject_arrives_once_by_replay_or_by_a_second_import() {
    for replay_first in [true, false] {
        let rig = Rig::new("day:timestamp").await;
        let source = rig.file("day\n2024-03-04\n01/02/2024\n");
        for _ in 0..2 {
            assert_eq!(rig.import(&source, Options::default()).await.rejected, 1);
        }
        assert_eq!(rig.rejects().await.len(), 1);

        let replay = Replay {
            format: day_first(),
            ..Replay::default()
        };
        if replay_first {
            assert_eq!(rig.store.replay(replay.clone()).await.unwrap().added, 1);
        }
        assert_eq!(
            rig.import(&source, day_first()).await.added,
            u64::from(!replay_first)
        );
        assert!(rig.rejects().await.is_empty());
        assert_eq!(rig.store.replay(replay).await.unwrap().added, 0);
        assert_eq!(
            rig.rows().await,
            ["2024-03-04T00:00:00", "2024-02-01T00:00:00"]
        );
        assert_eq!(rig.table.list_side("rejects").await.unwrap(), [""; 0]);
    }
}

#[tokio::test]
async fn a_replay_that_dies_before_tidying_repeats_nothing() {
    let rig = Rig::new("n:int32").await;
    let schema = rig.table.schema().to_arrow();
    let rejected = decode::json(
        b"{\"n\":3000000000}\n{\"n\":\"x\"}",
        &schema,
        &Options::default(),
    )
    .unwrap()
    .rejected;
    for _resend in 0..2 {
        rig.store
            .keep_request(Stream::Events, Some(("web-1", 7)), rejected.clone())
            .await
            .unwrap();
    }
    let [path] = &rig.table.list_side("rejects").await.unwrap()[..] else {
        panic!("not one record")
    };
    let before_replay = rig.table.get_side(path).await.unwrap().unwrap();
    rig.table
        .change_schema(&Schema::from_columns(columns("n:int64")))
        .await
        .unwrap();

    for expected in [1, 0] {
        let replayed = rig.store.replay(Replay::default()).await.unwrap();
        assert_eq!((replayed.added, replayed.still_rejected), (expected, 1));
        rig.table
            .put_side(path, before_replay.clone())
            .await
            .unwrap();
    }
    assert_eq!(rig.rows().await, ["3000000000"]);
}

#[tokio::test]
async fn a_corrected_row_is_read_in_its_files_dialect() {
    let rig = Rig::new("price:float64 n:int32").await;
    rig.import(&rig.file("n;price\n1;0,5\ntwo;1.234\n"), Options::default())
        .await;
    let fixes = [
        (rig.rejects().await.remove(0).id, "2;1.234".into()),
        ("stale".into(), String::new()),
    ];
    let replayed = rig
        .store
        .replay(Replay {
            fixes: fixes.into(),
            ..Replay::default()
        })
        .await
        .unwrap();
    assert_eq!((replayed.added, replayed.unused_fixes), (1, 1));
    assert_eq!(rig.rows().await, ["0.5 | 1", "1234.0 | 2"]);
}

#[tokio::test]
async fn a_report_in_a_newer_format_is_refused_by_name() {
    let rig = Rig::new("n:int32").await;
    assert_says(
        &rig.store.keep_encoded(&[3]).await.unwrap_err().to_string(),
        "has format 3",
    );
    assert_says(
        &rig.store
            .keep_encoded(&[1, 0xff])
            .await
            .unwrap_err()
            .to_string(),
        "not a valid record",
    );
}
