//! The `[ingest]`, `[kafka]` and `[join]` sections of `headrace.toml`.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use headrace_settings::{Size, Span};
use headrace_table::ColumnType;
use indexmap::IndexMap;
use serde::{Deserialize, Deserializer};

/// The `[ingest]` section: local disk and memory of the ingest and compactor roles.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct IngestConfig {
    /// The spool's folder. Every ingest process needs its own.
    pub spool: PathBuf,
    /// Producers are asked to retry once the spool holds this much.
    pub spool_limit: Size,
    /// The budget for each role's buffers, RocksDB's and librdkafka's included.
    pub memory: Size,
}

impl Default for IngestConfig {
    fn default() -> Self {
        Self {
            spool: "spool".into(),
            spool_limit: Size(8 << 30),
            memory: Size(512 << 20),
        }
    }
}

impl IngestConfig {
    /// Makes relative paths relative to `base`, the config's folder.
    pub fn resolve(&mut self, base: &Path) {
        self.spool = base.join(&self.spool);
    }
}

/// The `[kafka]` section.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KafkaConfig {
    /// `host:port`, separated by commas.
    pub brokers: String,
    /// The topic that carries spool entries to the compactor.
    pub topic: String,
    /// Used only if the topic has to be created.
    #[serde(default = "default_partitions")]
    pub partitions: u16,
    /// Passed to librdkafka as they are.
    #[serde(default, deserialize_with = "values_as_text")]
    pub options: BTreeMap<String, String>,
}

fn default_partitions() -> u16 {
    4
}

/// Options can hold passwords, so only their names are shown.
impl fmt::Debug for KafkaConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KafkaConfig")
            .field("brokers", &self.brokers)
            .field("topic", &self.topic)
            .field("options", &self.options.keys())
            .finish_non_exhaustive()
    }
}

/// Takes numbers and booleans as text, and `a.b = 1` (which TOML nests) as `"a.b" = "1"`.
fn values_as_text<'de, D: Deserializer<'de>>(
    input: D,
) -> Result<BTreeMap<String, String>, D::Error> {
    let mut options = BTreeMap::new();
    let mut unread = Vec::from_iter(BTreeMap::<String, serde_json::Value>::deserialize(input)?);
    while let Some((name, value)) = unread.pop() {
        match value {
            serde_json::Value::Object(nested) => {
                unread.extend(nested.into_iter().map(|(k, v)| (format!("{name}.{k}"), v)));
            }
            serde_json::Value::String(text) => _ = options.insert(name, text),
            other => _ = options.insert(name, other.to_string()),
        }
    }
    Ok(options)
}

/// The `[join]` section: labels that arrive after their events.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct JoinConfig {
    /// The column or columns that an event and its outcomes share.
    #[serde(deserialize_with = "one_or_many")]
    pub key: Vec<String>,
    /// How long an event waits for outcomes, and an outcome for its event.
    pub window: Span,
    /// Appended to the table's columns, in this order.
    pub outcomes: IndexMap<String, OutcomeConfig>,
    /// How many ways keys are split. Fixed for the life of the table.
    #[serde(default = "default_shards")]
    pub shards: u16,
    /// How long a silent ingest node may hold the join back.
    #[serde(default = "default_max_stall")]
    pub max_stall: Span,
    /// The folder for waiting events.
    #[serde(default = "default_state")]
    pub state: PathBuf,
}

fn default_shards() -> u16 {
    4
}

fn default_max_stall() -> Span {
    Span(Duration::from_secs(3600))
}

fn default_state() -> PathBuf {
    "join-state".into()
}

impl JoinConfig {
    /// Makes relative paths relative to `base`, the config's folder.
    pub fn resolve(&mut self, base: &Path) {
        self.state = base.join(&self.state);
    }

    /// The columns that the join adds after `[columns]`.
    pub fn columns(&self) -> impl Iterator<Item = (String, ColumnType)> {
        let outcomes = self.outcomes.iter();
        outcomes.map(|(name, outcome)| (name.clone(), outcome.column_type))
    }
}

/// One entry of `[join].outcomes`.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OutcomeConfig {
    #[serde(rename = "type")]
    pub column_type: ColumnType,
    /// The value for an event that got none; null if absent.
    #[serde(default)]
    pub default: serde_json::Value,
    #[serde(default)]
    pub combine: Combine,
}

/// What an event gets when several outcomes give a column a value.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "snake_case")]
pub enum Combine {
    /// The one accepted first.
    #[default]
    First,
    Max,
    Sum,
}

fn one_or_many<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<String>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "a column name, or a list of column names")]
    enum Names {
        One(String),
        Many(Vec<String>),
    }
    Ok(match Names::deserialize(input)? {
        Names::One(name) => vec![name],
        Names::Many(names) => names,
    })
}
