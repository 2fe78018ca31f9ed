//! The `[drift]` section of `headrace.toml`.

use std::collections::BTreeSet;

use serde::Deserialize;

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DriftConfig {
    /// Whether services watch the columns.
    pub enabled: bool,
    /// Columns that are shown, but never reported as shifted.
    pub ignore: BTreeSet<String>,
    /// The join's outcome columns. They stay null while no outcome comes, which the join reports.
    #[serde(skip)]
    pub outcomes: BTreeSet<String>,
}

impl Default for DriftConfig {
    fn default() -> Self {
        Self {
            enabled: true,
            ignore: BTreeSet::new(),
            outcomes: BTreeSet::new(),
        }
    }
}
