//! A table to test on, and ways to put rows in and get them out.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{ArrayRef, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray};
use arrow_cast::cast;
use futures::TryStreamExt;
use headrace_settings::Span;
use headrace_table::*;
use object_store::memory::InMemory;
use object_store::{ObjectStore, ObjectStoreExt};
use tempfile::TempDir;

pub struct Fixture {
    pub config: TableConfig,
    pub keys: Arc<Keys>,
    pub table: Table,
    pub env: Option<Environment>,
    _folder: Option<TempDir>,
}

pub fn schema(columns: &[(&str, &str)]) -> Schema {
    let parsed = |&(name, ty): &(&str, &str)| (name.into(), ty.parse().unwrap());
    Schema::from_columns(columns.iter().map(parsed))
}

/// Adds the system columns that a writer supplies.
pub fn stored(schema: &Schema, mut columns: Vec<ArrayRef>) -> RecordBatch {
    let rows = columns[0].len();
    let accepted = TimestampMicrosecondArray::from_iter_values(1000..1000 + rows as i64);
    columns.push(Arc::new(accepted.with_timezone("UTC")));
    columns.push(Arc::new(StringArray::from(vec!["tests"; rows])));
    RecordBatch::try_new(schema.to_arrow_stored(), columns).unwrap()
}

pub fn offsets(source: &str, range: std::ops::Range<u64>) -> Progress {
    Progress {
        offsets: [(source.into(), range)].into(),
        ..Progress::default()
    }
}

/// Upkeep that deletes what it replaces at once.
pub fn impatient() -> UpkeepConfig {
    UpkeepConfig {
        delete_after: Span(Duration::ZERO),
        ..UpkeepConfig::default()
    }
}

pub fn numbers_in(column: &ArrayRef) -> Vec<i64> {
    let plain = cast(column, &ValueType::Int64.to_arrow()).unwrap();
    plain.as_primitive::<Int64Type>().values().to_vec()
}

/// Chooses rows by the value of their first column, which holds numbers.
pub fn erasure(table: &Table, is_chosen: impl Fn(i64) -> bool + Send + Sync + 'static) -> Erasure {
    let columns = [ColumnId::POSITION, ColumnId(1)];
    Erasure::new(table.schema(), &columns, move |rows| {
        let rows = numbers_in(rows.column(0))
            .into_iter()
            .zip(numbers_in(rows.column(1)));
        let chosen = rows.filter(|&(_, number)| is_chosen(number));
        Ok(chosen
            .map(|(position, _)| Position(position as u64))
            .collect())
    })
}

impl Fixture {
    pub async fn on_disk(schema: Schema) -> Self {
        Self::configured(TableConfig::new("clicks"), schema).await
    }

    pub async fn configured(mut config: TableConfig, schema: Schema) -> Self {
        let folder = tempfile::tempdir().unwrap();
        config.resolve(folder.path());
        let keys = Arc::new(Keys::create(&config.keys).unwrap());
        Self {
            table: Table::create(&config, schema, &keys).await.unwrap(),
            config,
            keys,
            env: None,
            _folder: Some(folder),
        }
    }

    /// A table of one column of numbers, on Tokio's clock.
    pub async fn simulated() -> Self {
        Self::simulated_on(Arc::new(InMemory::new())).await
    }

    pub async fn simulated_on(store: Arc<dyn ObjectStore>) -> Self {
        Self::simulated_as(Format::LATEST, store).await
    }

    pub async fn simulated_as(format: Format, store: Arc<dyn ObjectStore>) -> Self {
        let mut env = Environment::simulated(store, 0);
        env.format_of_new_tables = format;
        let (config, keys) = (TableConfig::new("clicks"), Arc::new(Keys::generate()));
        let table = Table::create_in(env.clone(), &config, schema(&[("n", "int64")]), &keys);
        Self {
            table: table.await.unwrap(),
            config,
            keys,
            env: Some(env),
            _folder: None,
        }
    }

    /// The table as another process would see it.
    pub async fn reopen(&self) -> Result<Table> {
        match &self.env {
            Some(env) => Table::open_in(env.clone(), &self.config).await,
            None => Table::open(&self.config).await,
        }
    }

    pub fn path(&self, within_store: &str) -> PathBuf {
        self.config.store.join(within_store)
    }

    pub async fn bytes_of(&self, within_store: &str) -> Vec<u8> {
        let Some(env) = &self.env else {
            return std::fs::read(self.path(within_store)).unwrap();
        };
        let object = env.store.get(&within_store.into()).await.unwrap();
        object.bytes().await.unwrap().into()
    }

    /// Stages `numbers` for a table whose only column is an int64.
    pub async fn stage(&self, table: &Table, numbers: &[i64]) -> Result<StagedFile> {
        let schema = table.schema();
        let rows = stored(&schema, vec![Arc::new(Int64Array::from(numbers.to_vec()))]);
        table.write_file(&self.keys, &schema, vec![rows]).await
    }

    pub async fn append_numbers(&self, numbers: &[i64]) -> StagedFile {
        let file = self.stage(&self.table, numbers).await.unwrap();
        let commit = self.table.commit(vec![file.clone()], Progress::default());
        commit.await.unwrap();
        file
    }

    pub async fn append(&self, schema: &Schema, batches: Vec<RecordBatch>) -> StagedFile {
        let file = self.table.write_file(&self.keys, schema, batches);
        let file = file.await.unwrap();
        let commit = self.table.commit(vec![file.clone()], Progress::default());
        commit.await.unwrap();
        file
    }

    /// Each block's `columns`, as decoded, read by a process that has just started.
    pub async fn read(&self, schema: &Schema, columns: &[&str]) -> Result<Vec<RecordBatch>> {
        let table = self.reopen().await?;
        let reader = BlockReader::new(table.clone(), self.keys.clone());
        let ids: Vec<_> = columns
            .iter()
            .map(|c| schema.column_id(c).unwrap())
            .collect();
        let mut batches = Vec::new();
        for span in table.spans(table.head().oldest_block, usize::MAX).await? {
            let fetched = reader.fetch_span(&span, schema, &ids).await?;
            let rows = fetched.decode_blocks(&ids)?;
            for block in span.blocks() {
                batches.push(rows.of_block(block.id)?);
            }
        }
        Ok(batches)
    }

    pub async fn numbers(&self) -> Result<Vec<i64>> {
        let mut numbers = Vec::new();
        for batch in self.read(&self.table.schema(), &["n"]).await? {
            numbers.extend(numbers_in(batch.column(0)));
        }
        Ok(numbers)
    }

    /// Appends `commits` files of three rows, each of which holds its own position.
    pub async fn count_on(&self, commits: usize) {
        for _ in 0..commits {
            let next = self.table.refresh().await.unwrap().next_position.0 as i64;
            self.append_numbers(&[next, next + 1, next + 2]).await;
        }
    }

    pub fn upkeep(&self, config: &UpkeepConfig) -> Upkeep {
        Upkeep::new(self.table.clone(), self.keys.clone(), config.clone()).unwrap()
    }

    /// Does all that `headrace upkeep` would.
    pub async fn tidy(&self, config: &UpkeepConfig) -> Pass {
        let total = self.upkeep(config).eager().finish().await;
        assert!(total.failures.is_empty(), "{:?}", total.failures);
        total
    }

    pub async fn files(&self) -> Vec<TableFile> {
        let end = self.table.refresh().await.unwrap().next_block;
        self.table.files(end).try_collect().await.unwrap()
    }

    /// The paths under `folder` in a simulated store, sorted.
    pub async fn stored(&self, folder: &str) -> Vec<String> {
        let listing = self.env.as_ref().unwrap().store.list(Some(&folder.into()));
        let paths = listing.map_ok(|object| object.location.into());
        paths.try_collect().await.unwrap()
    }

    /// What `headrace verify` would report.
    pub async fn problems(&self) -> Vec<String> {
        let problems = match self.reopen().await {
            Ok(table) => table.verify(Some(&self.keys), drop).await.unwrap().problems,
            Err(error) => vec![error],
        };
        problems.iter().map(ToString::to_string).collect()
    }
}
