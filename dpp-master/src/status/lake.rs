//! The part of the status that describes followed lakes.

use headrace_table::stages::StuckFile;
use serde::{Deserialize, Serialize};

use super::NodeState;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LakeStatus {
    /// What `headrace status --remove-node` takes.
    pub id: String,
    /// Like every path here, with `*` for the values of its partitions.
    pub location: String,
    /// Of its follower.
    pub state: NodeState,
    /// Whether the follower stopped on an error. A problem then gives it.
    pub failed: bool,
    pub last_seen: f64,
    pub files: u64,
    /// Files whose rows are not all in the table.
    pub waiting_files: u64,
    /// The age of the oldest of them, or how long the lake has gone unlisted if that is longer.
    pub lag_seconds: f64,
    /// How much of that lag has passed since rows were last loaded.
    pub stalled_seconds: f64,
    /// Waiting files that cannot be loaded and have stopped changing, and the first few of them.
    pub stuck_files: u64,
    pub stuck: Vec<StuckFile>,
}
