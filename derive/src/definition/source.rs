//! The two ends of a lookup: the *source* table that it reads, and the *reader* that keeps copies.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use headrace_settings::{parse_toml, read_text};
use headrace_table::{Keys, Result, Table, TableConfig, TableError, TableId};
use serde::{Deserialize, Serialize};

const READERS: &str = "derive/readers";
const FORMAT: u32 = 1;

/// Another table, with its own keys.
#[derive(Clone, Debug)]
pub struct Source {
    pub table: Table,
    pub keys: Arc<Keys>,
}

impl Source {
    /// Opens the table that a config file names. `HEADRACE__` variables do not apply to it: they
    /// are meant for this process's own table.
    pub async fn open(config: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        struct Config {
            table: TableConfig,
        }
        let origin = config.display().to_string();
        let parsed = read_text(config).and_then(|text| parse_toml::<Config>(&text, &origin));
        let mut parsed = parsed.map_err(|error| TableError::Invalid(error.to_string()))?;
        (parsed.table).resolve(config.parent().unwrap_or(Path::new("")));
        let table = Table::open(&parsed.table).await?;
        let keys = Arc::new(Keys::load(&parsed.table.keys)?);
        table.check_keys(&keys)?;
        Ok(Self { table, keys })
    }
}

/// A table that holds copies of a source's values. It is registered in the source's store, so
/// that an erasure there can find the copies. It stays registered after its lookup is removed,
/// since files keep their copies until they are rewritten.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reader {
    pub table: TableId,
    pub name: String,
    /// Absolute.
    pub config: PathBuf,
}

#[derive(Serialize, Deserialize)]
struct Registration {
    format: u32,
    #[serde(flatten)]
    reader: Reader,
}

impl Reader {
    /// `table`, whose config file is `config`.
    pub fn new(table: &Table, config: &Path) -> Self {
        Self {
            table: table.id(),
            name: table.name().to_owned(),
            config: std::path::absolute(config).unwrap_or_else(|_| config.to_owned()),
        }
    }

    pub async fn list(source: &Table) -> Result<Vec<Self>> {
        let mut readers = Vec::new();
        for path in source.list_side(READERS).await? {
            if let Some(bytes) = source.get_side(&path).await? {
                readers.push(Self::parse(&path, &bytes)?);
            }
        }
        Ok(readers)
    }

    pub async fn register(&self, source: &Table) -> Result<()> {
        let registration = Registration {
            format: FORMAT,
            reader: self.clone(),
        };
        let json = serde_json::to_vec(&registration).map_err(|error| {
            TableError::Invalid(format!("cannot use {}: {error}", self.config.display()))
        })?;
        source.put_side(&self.path(), json.into()).await
    }

    pub async fn is_registered(&self, source: &Table) -> Result<bool> {
        Ok(source.get_side(&self.path()).await?.is_some())
    }

    pub async fn withdraw(&self, source: &Table) -> Result<()> {
        source.delete_side(&self.path()).await
    }

    /// For [`Table::verify_side`], with the folder `derive/readers`.
    pub fn check_stored(path: &str, bytes: &[u8]) -> Result<(), String> {
        match Self::parse(path, bytes) {
            Ok(_) => Ok(()),
            Err(TableError::Damaged { reason, .. }) => Err(reason),
            Err(other) => Err(other.to_string()),
        }
    }

    fn parse(path: &str, bytes: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Outline {
            format: u32,
        }
        let damaged = |reason: String| TableError::Damaged {
            path: format!("side/{path}"),
            reason,
        };
        let unreadable = |error: serde_json::Error| damaged(error.to_string());
        let Outline { format } = serde_json::from_slice(bytes).map_err(unreadable)?;
        if format > FORMAT {
            return Err(TableError::NewerFormat {
                what: format!("side/{path}"),
                found: format,
                supported: FORMAT,
            });
        }
        let Registration { reader, .. } = serde_json::from_slice(bytes).map_err(unreadable)?;
        match reader.path() == path {
            true => Ok(reader),
            false => Err(damaged("it is another table's registration".into())),
        }
    }

    fn path(&self) -> String {
        format!("{READERS}/{}", self.table)
    }
}
