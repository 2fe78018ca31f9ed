//! How one deriver is set up.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use headrace_table::{Schema, Section, TableError};

use crate::definition::Source;

/// Opens the source of the lookup with this name. It is called again after every failure.
pub type OpenSource =
    Arc<dyn Fn(&str) -> BoxFuture<'static, Result<Source, TableError>> + Send + Sync>;

#[derive(Clone)]
pub struct Options {
    /// The deriver keeps its state in a folder of its own within this one.
    pub folder: PathBuf,
    /// The bytes for the state's caches, and for the blocks in progress.
    pub memory: usize,
    /// The names of the sections to fill. Empty for all.
    pub only: Vec<String>,
    /// The table's config file, for a lookup's source that has lost its note of this reader.
    pub config: PathBuf,
    /// How long the join holds a row back, and so how long after serving it may be stored.
    pub join_window: Duration,
    pub open_source: OpenSource,
}

impl Options {
    /// With every default, and no way to open a lookup's source.
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        let unknown = || TableError::Invalid("this deriver was given no side tables".into());
        Self {
            folder: folder.into(),
            memory: 64 << 20,
            only: Vec::new(),
            config: "headrace.toml".into(),
            join_window: Duration::ZERO,
            open_source: Arc::new(move |_| Box::pin(std::future::ready(Err(unknown())))),
        }
    }

    /// Those of `schema`'s sections that this deriver fills, each after those that it reads.
    pub(super) fn sections<'a>(&self, schema: &'a Schema) -> Vec<&'a Section> {
        let is_own = |section: &&Section| self.only.is_empty() || self.only.contains(&section.name);
        schema.derived.iter().filter(is_own).collect()
    }

    /// For a file's values, which are kept until its fill commits, in case it must be tried again.
    pub(super) fn retry_memory(&self) -> usize {
        self.memory / 16
    }

    /// The rest is for the blocks that are being read, computed and encoded.
    pub(super) fn state_memory(&self) -> usize {
        self.memory / 2
    }
}
