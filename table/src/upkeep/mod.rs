//! Keeps the table small.

/// The `[upkeep]` section of `headrace.toml`.
#[derive(Clone, Debug, Default, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct UpkeepConfig {}
