//! What has passed the dedupe, on its way to the join or straight to the next commit.

use headrace_table::{ClaimKey, RangeSet, Timestamp};
use serde::{Deserialize, Serialize};

use crate::entry::{Kind, NodeRunId, Rows};

/// New rows, if any, and the claims to commit with them.
pub(crate) struct Arrival {
    /// The accept time.
    pub time: Timestamp,
    /// `None` for a watermark.
    pub kind: Option<Kind>,
    /// With `time`, it identifies the request, whose shards arrive apart. `None` for rows that
    /// did not pass through an ingest node.
    pub run: Option<NodeRunId>,
    pub rows: Option<Rows>,
    pub claims: Vec<Claim>,
}

/// Sequences, entry numbers, offsets or row numbers that a commit will record as being in the table.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Claim {
    pub key: ClaimKey,
    pub numbers: RangeSet,
    /// Otherwise it is forgotten after `dedupe_window`.
    pub permanent: bool,
}

impl Claim {
    pub fn of_sequence(sequence: Sequence) -> Self {
        Self {
            key: sequence.producer,
            numbers: RangeSet::from(sequence.number..sequence.number + 1),
            permanent: false,
        }
    }

    /// Only a request's sequence is ever forgotten.
    pub fn sequence(&self) -> Option<Sequence> {
        let numbers = self.numbers.iter().next().filter(|_| !self.permanent)?;
        Some(Sequence {
            producer: self.key,
            number: *numbers.start(),
        })
    }
}

/// Names one shard of a numbered request, through whichever ingest nodes it came.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Sequence {
    pub producer: ClaimKey,
    pub number: u64,
}
