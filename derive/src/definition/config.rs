//! The `[derive]` section of `headrace.toml`.

use std::path::{Path, PathBuf};

use headrace_settings::{Size, Span, one_or_many};
use headrace_table::Result;
use indexmap::IndexMap;
use serde::Deserialize;

use super::invalid;

const LEAST_MEMORY: Size = Size(32 << 20);

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DeriveConfig {
    /// Whether `serve` runs a deriver.
    pub enabled: bool,
    /// The folder for the state. Derivers on one host may share it.
    pub state: PathBuf,
    /// The budget for the state's caches, and for requests to `/v1/features`.
    pub memory: Size,
    pub(super) lookup: Vec<LookupConfig>,
    pub(super) history: Vec<HistoryConfig>,
    pub(super) window: Vec<WindowConfig>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct LookupConfig {
    pub name: String,
    /// The other table's config file.
    pub table: PathBuf,
    /// This table's columns, each with the other table's that it must equal.
    pub on: IndexMap<String, String>,
    #[serde(deserialize_with = "one_or_many")]
    pub columns: Vec<String>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct HistoryConfig {
    pub name: String,
    #[serde(deserialize_with = "one_or_many")]
    pub by: Vec<String>,
    #[serde(deserialize_with = "one_or_many")]
    pub columns: Vec<String>,
    #[serde(rename = "where")]
    pub filter: Option<String>,
    pub last: usize,
    pub within: Option<Span>,
    pub delay: Option<Span>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct WindowConfig {
    pub name: String,
    #[serde(deserialize_with = "one_or_many")]
    pub by: Vec<String>,
    pub over: Span,
    pub hop: Option<Span>,
    /// Each column's own name, with an aggregate such as `sum(click)`.
    pub values: IndexMap<String, String>,
    #[serde(rename = "where")]
    pub filter: Option<String>,
    pub delay: Option<Span>,
}

impl Default for DeriveConfig {
    fn default() -> Self {
        Self {
            enabled: true,
            state: "derive-state".into(),
            memory: Size(512 << 20),
            lookup: Vec::new(),
            history: Vec::new(),
            window: Vec::new(),
        }
    }
}

impl DeriveConfig {
    /// Makes relative paths start from `folder`, the config file's.
    pub fn resolve(&mut self, folder: &Path) {
        self.state = folder.join(&self.state);
        for lookup in &mut self.lookup {
            lookup.table = folder.join(&lookup.table);
        }
    }

    /// Checks the role's settings. A [`Proposal`](super::Proposal) checks the sections.
    pub fn check(&self) -> Result<()> {
        match self.memory < LEAST_MEMORY {
            true => invalid(format!("[derive] memory must be at least {LEAST_MEMORY}")),
            false => Ok(()),
        }
    }

    pub fn section_names(&self) -> impl Iterator<Item = &str> {
        let lookups = self.lookup.iter().map(|lookup| &*lookup.name);
        let histories = self.history.iter().map(|history| &*history.name);
        let windows = self.window.iter().map(|window| &*window.name);
        lookups.chain(histories).chain(windows)
    }

    /// Each lookup's name, with the config file of its source table.
    pub fn source_configs(&self) -> impl Iterator<Item = (&str, &Path)> {
        (self.lookup.iter()).map(|lookup| (&*lookup.name, &*lookup.table))
    }
}
