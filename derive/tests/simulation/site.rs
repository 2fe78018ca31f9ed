//! One table on a faulty store of its own.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray};
use futures::future::BoxFuture;
use headrace_derive::definition::Source;
use headrace_table::{Environment, Keys, Progress, Result, Schema, StagedFile, Table, TableConfig};

use crate::faulty_store::FaultyStore;
use crate::model::Event;

const WRITER: &str = "writer";

#[derive(Clone)]
pub struct Site {
    pub seed: u64,
    pub store: Arc<FaultyStore>,
    pub config: TableConfig,
    pub keys: Arc<Keys>,
    env: Environment,
}

pub fn columns() -> Schema {
    let columns = [
        ("n", "int64"),
        ("ts", "timestamp"),
        ("user", "int64"),
        ("mark", "int64"),
    ];
    Schema::from_columns(columns.map(|(name, ty)| (name.into(), ty.parse().unwrap())))
}

pub fn rows_written(table: &Table) -> u64 {
    table.offset(WRITER).unwrap_or(0)
}

pub fn progress(rows: Range<u64>) -> Progress {
    Progress {
        offsets: [(WRITER.into(), rows)].into(),
        ..Progress::default()
    }
}

impl Site {
    pub async fn new(seed: u64, name: &str, event_time: Option<&str>) -> Self {
        let store = FaultyStore::new(seed);
        *store.at_each_commit.lock() = Some(Vec::new());
        let mut config = TableConfig::new(name);
        config.event_time = event_time.map(str::to_owned);
        let env = Environment::simulated(store.clone(), seed);
        let keys = Arc::new(Keys::generate());
        let created = Table::create_in(env.clone(), &config, columns(), &keys);
        created.await.unwrap();
        Self {
            seed,
            store,
            config,
            keys,
            env,
        }
    }

    /// The table as a process that has just started sees it.
    pub async fn open(&self) -> Result<Source> {
        Ok(Source {
            table: Table::open_in(self.env.clone(), &self.config).await?,
            keys: self.keys.clone(),
        })
    }

    pub fn opening(&self) -> BoxFuture<'static, Result<Source>> {
        let site = self.clone();
        Box::pin(async move { site.open().await })
    }

    pub async fn stage(&self, table: &Table, rows: Range<u64>) -> Result<StagedFile> {
        let events = Vec::from_iter(rows.map(|n| Event::new(self.seed, n as i64)));
        let numbers = |of: fn(&Event) -> Option<i64>| -> ArrayRef {
            Arc::new(Int64Array::from_iter(events.iter().map(of)))
        };
        let times: ArrayRef = Arc::new(
            TimestampMicrosecondArray::from_iter(events.iter().map(|event| event.ts))
                .with_timezone("UTC"),
        );
        let accepted = TimestampMicrosecondArray::from_value(table.now().0, events.len());
        let arrays = vec![
            numbers(|event| Some(event.n)),
            times,
            numbers(|event| event.user),
            numbers(|event| Some(event.mark)),
            Arc::new(accepted.with_timezone("UTC")),
            Arc::new(StringArray::from(vec![WRITER; events.len()])),
        ];
        let schema = table.schema();
        let batch = RecordBatch::try_new(schema.to_arrow_stored(), arrays).unwrap();
        table.write_file(&self.keys, &schema, vec![batch]).await
    }
}
