//! The `[upkeep]` section of `headrace.toml`.

use std::time::Duration;

use headrace_settings::{Size, Span};
use serde::Deserialize;

use crate::{Result, TableError};

/// Verifying a file, or writing it off, holds all of it in memory.
const LARGEST_FILE: Size = Size(1 << 30);

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct UpkeepConfig {
    /// Whether services do upkeep in the background.
    pub enabled: bool,
    /// The pause between passes, and the age at which a file may be merged.
    pub interval: Span,
    /// The size that merges aim for.
    pub file_size: Size,
    /// How long a file stays in the store once it has been merged or has expired.
    pub delete_after: Span,
    pub keep_commits: u64,
    /// Rows expire when they were committed longer ago than this.
    pub retain_age: Option<Span>,
    /// The oldest rows expire while the table's files take more than this.
    pub retain_size: Option<Size>,
}

impl Default for UpkeepConfig {
    fn default() -> Self {
        Self {
            enabled: true,
            interval: Span(Duration::from_secs(10)),
            file_size: Size(64 << 20),
            delete_after: Span(Duration::from_secs(10 * 60)),
            keep_commits: 4096,
            retain_age: None,
            retain_size: None,
        }
    }
}

impl UpkeepConfig {
    pub fn check(&self) -> Result<()> {
        let problem = if self.interval.0.is_zero() {
            "interval must be more than zero; to stop upkeep, set `enabled = false`".into()
        } else if self.file_size > LARGEST_FILE {
            format!("file_size must be at most {LARGEST_FILE}")
        } else if self.keep_commits == 0 {
            "keep_commits must be at least 1".into()
        } else if self.retain_age.is_some_and(|age| age.0.is_zero()) {
            "retain_age of zero would expire every row; to keep rows for good, leave it out".into()
        } else if self.retain_size == Some(Size(0)) {
            "retain_size of zero would expire every row; to keep rows for good, leave it out".into()
        } else {
            return Ok(());
        };
        Err(TableError::Invalid(format!("[upkeep] {problem}")))
    }
}
