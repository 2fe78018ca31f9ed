//! What readers ask of the scheduler.

use headrace_proto::v1::JobSpec;
use headrace_table::{BlockId, Position, Timestamp};

use crate::RunEnd;

/// One rank's reading of one job.
pub struct Reading<'a> {
    pub id: &'a str,
    /// The same for all ranks of a run.
    pub run: u64,
    pub job: &'a JobSpec,
    pub end: RunEnd,
    pub is_urgent: bool,
}

/// A block that a reader wants.
#[derive(Clone, Copy, Debug, Default)]
pub struct Wanted {
    pub id: BlockId,
    pub first: Position,
    pub rows: u32,
    pub commit_time: Timestamp,
    /// Decoded.
    pub bytes: u64,
    pub revision: u64,
}
