//! `headrace.toml`: one table and its pipeline.

mod sections;
mod server;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result};
use headrace_derive::definition::DeriveConfig;
use headrace_ingest::files::LakeConfig;
use headrace_ingest::{IngestConfig, JoinConfig, KafkaConfig};
use headrace_settings::{parse_config, read_text};
use headrace_table::{Column, ColumnType, Keys, Schema, Table, TableConfig, UpkeepConfig};
use headrace_worker::WorkerConfig;
use indexmap::IndexMap;
use serde::Deserialize;

use self::server::ServerConfig;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    pub table: TableConfig,
    pub columns: IndexMap<String, ColumnType>,
    #[serde(default)]
    pub server: ServerConfig,
    #[serde(default)]
    pub ingest: IngestConfig,
    #[serde(default)]
    pub worker: WorkerConfig,
    #[serde(default)]
    pub upkeep: UpkeepConfig,
    #[serde(default)]
    pub derive: DeriveConfig,
    #[serde(default)]
    pub drift: headrace_drift::DriftConfig,
    pub kafka: Option<KafkaConfig>,
    pub join: Option<JoinConfig>,
    #[serde(default)]
    pub lake: Vec<LakeConfig>,
    #[serde(skip)]
    pub path: PathBuf,
    /// One copy for the process, so that all its roles take up a rotation at the same moment.
    #[serde(skip)]
    keys: OnceLock<Arc<Keys>>,
    /// As the table had them when it was opened.
    #[serde(skip)]
    retired_keys: OnceLock<Vec<String>>,
}

impl Config {
    pub fn load(path: &Path) -> Result<Self> {
        anyhow::ensure!(
            path.exists(),
            "there is no config at {}; name one with --config FILE, or draft one with \
             `headrace init --from SAMPLE`",
            path.display()
        );
        let origin = path.display().to_string();
        let mut config: Self = parse_config(&read_text(path)?, &origin)?;
        let folder = path.parent().unwrap_or(Path::new(""));
        config.table.resolve(folder);
        config.server.resolve(folder)?;
        config.ingest.resolve(folder);
        config.worker.resolve(folder);
        config.derive.resolve(folder);
        if let Some(join) = &mut config.join {
            join.resolve(folder);
        }
        for lake in &mut config.lake {
            lake.resolve(folder);
        }
        config.path = path.to_owned();
        let event_time = config.table.event_time.as_deref();
        let schema = config.schema();
        schema.validate(event_time).context(origin.clone())?;
        config.upkeep.check().context(origin.clone())?;
        config.derive.check().context(origin.clone())?;
        if let Some(kafka) = &config.kafka {
            kafka.check().context(origin.clone())?;
        }
        if let Some(join) = &config.join {
            join.check(&schema).context(origin)?;
        }
        Ok(config)
    }

    /// The producers' columns that the config asks for: `[columns]`, then the join's outcomes.
    pub fn schema(&self) -> Schema {
        let columns = self.columns.iter().map(|(name, ty)| (name.clone(), *ty));
        Schema::from_columns(columns.chain(self.join.iter().flat_map(JoinConfig::columns)))
    }

    /// Opens the table, with a warning if it lacks a column of the config.
    pub async fn open_table(&self) -> Result<Table> {
        let table = self.open().await?;
        if let Err(difference) = self.check_columns(&table) {
            tracing::warn!("{difference}");
        }
        Ok(table)
    }

    /// Opens the table for a write that would drop the values of any column that it lacks.
    pub async fn open_matching_table(&self) -> Result<Table> {
        let table = self.open().await?;
        self.check_columns(&table)?;
        Ok(table)
    }

    async fn open(&self) -> Result<Table> {
        let table = Table::open(&self.table).await?;
        let _ = self.retired_keys.set(table.retired_keys().await?);
        Ok(table)
    }

    fn check_columns(&self, table: &Table) -> Result<()> {
        let (wanted, schema) = (self.schema(), table.schema());
        let types: HashMap<_, _> = schema
            .columns
            .iter()
            .map(|column| (&column.name, column.ty))
            .collect();
        let is_held = |column: &&Column| {
            types
                .get(&column.name)
                .is_some_and(|&ty| ty == column.ty || column.ty.widens_to(ty))
        };
        let Some(Column { name, ty, .. }) = wanted.columns.iter().find(|column| !is_held(column))
        else {
            return Ok(());
        };
        anyhow::bail!(
            "{} has the column `{name}` as {ty}, and the table does not; `headrace schema --apply` changes \
             the table, or if it holds nothing yet, delete {} and run `headrace init` again",
            self.path.display(),
            self.table.store.display()
        )
    }

    /// The keys, checked to be this table's.
    pub fn load_keys(&self, table: &Table) -> Result<Arc<Keys>> {
        let keys = match self.keys.get() {
            Some(keys) => keys.clone(),
            None => Arc::new(Keys::load(&self.table.keys)?),
        };
        table.check_keys(&keys)?;
        let current = keys.current_id();
        anyhow::ensure!(
            !(self.retired_keys.get()).is_some_and(|retired| retired.contains(&current)),
            "{} seals with master key {current}, which has been retired, so nobody could read what \
             it wrote; replace it with the table's present keys",
            keys.origin()
        );
        Ok(self.keys.get_or_init(|| keys).clone())
    }
}
