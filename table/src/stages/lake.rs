//! What the follower of a lake says of itself.
//!
//! Its report stays when it stops, in good order or not: files may still be arriving.

use serde::{Deserialize, Serialize};

use super::{Details, Role};
use crate::Timestamp;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LakeReport {
    /// Like every path here, with `*` for the values of its partitions.
    pub location: String,
    /// As many as the last listing had.
    pub files: u64,
    /// Files whose rows are not all in the table, and when the first of them arrived.
    pub waiting_files: u64,
    pub oldest_waiting: Option<Timestamp>,
    /// When the pass that is now under way, or the next one, should be over if it finds nothing.
    pub listing_due: Timestamp,
    /// When rows were last delivered, or else when the follower started.
    pub last_progress: Timestamp,
    /// Waiting files that cannot be loaded and have stopped changing, and the first few of them.
    pub stuck_files: u64,
    pub stuck: Vec<StuckFile>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StuckFile {
    /// Within the lake.
    pub path: String,
    /// A fixed phrase, such as "ends within a row".
    pub reason: String,
}

/// The kinds of its report's faults.
impl LakeReport {
    pub const UNREACHABLE: &str = "lake_unreachable";
    pub const STOPPED: &str = "lake_stopped";
    pub const FILES_REPLACED: &str = "lake_files_replaced";
}

impl Details for LakeReport {
    const ROLE: Role = Role::Lake;
}
