//! Where a run stops.

use headrace_table::{Position, Timestamp};
use serde::{Deserialize, Serialize};

/// A run with neither bound follows the head.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RunEnd {
    pub position: Option<Position>,
    pub commit_time: Option<Timestamp>,
}

impl RunEnd {
    pub fn new(position: Option<u64>, commit_time: Option<i64>) -> Self {
        Self {
            position: position.map(Position),
            commit_time: commit_time.map(Timestamp),
        }
    }

    /// Whether the run stops before the row at `position`, which was committed at `time`.
    pub fn excludes(&self, position: Position, time: Timestamp) -> bool {
        self.position.is_some_and(|end| position >= end)
            || self.commit_time.is_some_and(|end| time >= end)
    }
}
