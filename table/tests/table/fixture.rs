//! A table to test on, and ways to put rows in and get them out.

use std::path::PathBuf;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{ArrayRef, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray};
use arrow_cast::cast;
use headrace_table::*;
use object_store::ObjectStore;
use object_store::memory::InMemory;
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
        let env = Environment::simulated(store, 0);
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
        for block in table.blocks(BlockId(0), usize::MAX).await? {
            batches.push(reader.fetch(&block, schema, &ids).await?.decode(&ids)?);
        }
        Ok(batches)
    }

    pub async fn numbers(&self) -> Result<Vec<i64>> {
        let mut numbers = Vec::new();
        for batch in self.read(&self.table.schema(), &["n"]).await? {
            let plain = cast(batch.column(0), &ValueType::Int64.to_arrow()).unwrap();
            numbers.extend(plain.as_primitive::<Int64Type>().values());
        }
        Ok(numbers)
    }
}
