//! The `[table]` section of `headrace.toml`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use headrace_settings::Span;
use serde::Deserialize;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TableConfig {
    pub name: String,
    /// The folder, or `s3://bucket/prefix`, that holds the log and the files.
    #[serde(default = "default_store")]
    pub store: PathBuf,
    #[serde(default = "default_keys")]
    pub keys: PathBuf,
    /// The timestamp column that says when an event happened.
    #[serde(default)]
    pub event_time: Option<String>,
    /// Without one, the compactor chooses, and commits sooner while a job waits.
    #[serde(default)]
    pub commit_interval: Option<Span>,
    /// How long a producer's sequence numbers are remembered.
    #[serde(default = "default_dedupe_window")]
    pub dedupe_window: Span,
}

impl TableConfig {
    /// A config with every default.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            store: default_store(),
            keys: default_keys(),
            event_time: None,
            commit_interval: None,
            dedupe_window: default_dedupe_window(),
        }
    }

    /// Makes relative paths start from `base_dir`, the config file's folder.
    pub fn resolve(&mut self, base_dir: &Path) {
        if !self.store_is_url() {
            self.store = base_dir.join(&self.store);
        }
        self.keys = base_dir.join(&self.keys);
    }

    pub(crate) fn store_is_url(&self) -> bool {
        self.store.to_string_lossy().contains("://")
    }
}

fn default_store() -> PathBuf {
    "table".into()
}

fn default_keys() -> PathBuf {
    "keys.toml".into()
}

fn default_dedupe_window() -> Span {
    Span(Duration::from_secs(7 * 24 * 60 * 60))
}
