//! The `[ingest]`, `[kafka]` and `[join]` sections of `headrace.toml`.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::time::Duration;

use headrace_settings::{Size, Span, one_or_many};
use headrace_table::ColumnType;
use indexmap::IndexMap;
use serde::{Deserialize, Deserializer};

use crate::PipelineError;

const DAY_SECONDS: u64 = 24 * 3600;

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
    /// Rejects are deleted at this age, since no erasure can search them.
    pub reject_retention: Span,
}

impl Default for IngestConfig {
    fn default() -> Self {
        Self {
            spool: "spool".into(),
            spool_limit: Size(8 << 30),
            memory: Size(512 << 20),
            reject_retention: Span(Duration::from_secs(14 * DAY_SECONDS)),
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
    pub partitions: NonZero<u16>,
    /// Likewise. By default a week more than the join needs.
    pub retention: Option<Span>,
    /// Passed to librdkafka as they are.
    #[serde(default, deserialize_with = "values_as_text")]
    pub options: BTreeMap<String, String>,
    /// Topics that others write, which the compactor reads too.
    #[serde(default)]
    pub sources: Vec<SourceConfig>,
}

/// One of `[[kafka.sources]]`.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SourceConfig {
    pub topic: String,
    #[serde(default)]
    pub format: SourceFormat,
    /// The address of the schema registry, for Avro. It may hold `user:password@`.
    pub schema_registry: Option<String>,
    /// How long the registry may say that it lacks a schema before the records become rejects.
    #[serde(default = "default_schema_wait")]
    pub schema_wait: Span,
    #[serde(default)]
    pub holds: SourceRows,
    /// Applies only until the table has first read the topic.
    #[serde(default)]
    pub start: SourceStart,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "snake_case")]
pub enum SourceFormat {
    /// One object a record.
    #[default]
    Json,
    /// In Confluent's framing.
    Avro,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "snake_case")]
pub enum SourceRows {
    #[default]
    Events,
    Outcomes,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "snake_case")]
pub enum SourceStart {
    #[default]
    Earliest,
    Latest,
}

fn default_schema_wait() -> Span {
    Span(Duration::from_secs(30))
}

fn default_partitions() -> NonZero<u16> {
    const { NonZero::new(4).unwrap() }
}

impl KafkaConfig {
    /// The table's own topic, then those that others write.
    pub(crate) fn topics(&self) -> impl Iterator<Item = &str> {
        let others = self.sources.iter().map(|source| &*source.topic);
        [&*self.topic].into_iter().chain(others)
    }

    /// How long a topic that Headrace creates keeps its records.
    pub(crate) fn retention(&self, join: Option<&JoinConfig>) -> Result<Duration, PipelineError> {
        let held = join.map_or(Duration::ZERO, |join| join.window.0.saturating_mul(2));
        match self.retention {
            None => Ok(held.saturating_add(Duration::from_secs(7 * DAY_SECONDS))),
            Some(Span(retention)) if retention > held => Ok(retention),
            Some(_) => Err(PipelineError::Invalid(
                "[kafka] retention would delete records that are still needed; make it longer \
                 than any outage of the compactor, plus two [join] windows"
                    .into(),
            )),
        }
    }

    /// Refuses a section that cannot work, without asking Kafka.
    pub fn check(&self) -> Result<(), PipelineError> {
        let invalid = |fault: String| Err(PipelineError::Invalid(format!("[kafka] {fault}")));
        if self.brokers.trim().is_empty() {
            return invalid("brokers is empty; give host:port".into());
        }
        let mut seen = BTreeSet::new();
        for topic in self.topics() {
            let allowed = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
            if !(1..=249).contains(&topic.len()) || !topic.chars().all(allowed) {
                return invalid(format!(
                    "{topic:?} is not a topic name; use up to 249 letters, digits, '.', '_' or '-'"
                ));
            }
            if !seen.insert(topic) {
                return invalid(format!(
                    "names the topic {topic:?} twice; `topic` is Headrace's own, and each of \
                     [[kafka.sources]] must be another"
                ));
            }
        }
        let is_url = |url: &String| url.starts_with("http://") || url.starts_with("https://");
        let lacks_registry = |source: &&SourceConfig| {
            source.format == SourceFormat::Avro
                && !source.schema_registry.as_ref().is_some_and(is_url)
        };
        match self.sources.iter().find(lacks_registry) {
            Some(source) => invalid(format!(
                "the source {:?} is Avro, so it needs schema_registry = \"http://host:port\"",
                source.topic
            )),
            None => Ok(()),
        }
    }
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
    pub shards: NonZero<u8>,
    /// How long a silent ingest node may hold the join back.
    #[serde(default = "default_max_stall")]
    pub max_stall: Span,
    /// The folder for waiting events.
    #[serde(default = "default_state")]
    pub state: PathBuf,
}

fn default_shards() -> NonZero<u8> {
    const { NonZero::new(4).unwrap() }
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
