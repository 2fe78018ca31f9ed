//! An item in the join's queue: what one arrival left there.

use bytes::Bytes;
use headrace_table::Timestamp;
use prost::Message;

use crate::arrival::Claim;
use crate::entry::PackedRows;
use crate::error::{PipelineError, Result};
use crate::join::state::{OutcomeId, Ticket};
use crate::join_key::JoinKey;

#[derive(prost::Message)]
pub(super) struct Held {
    #[prost(int64, tag = "1")]
    pub time: i64,
    /// As JSON.
    #[prost(bytes = "vec", tag = "2")]
    claims: Vec<u8>,
    #[prost(message, optional, tag = "3")]
    pub events: Option<PackedRows>,
    /// The keys of its outcomes, whose serial numbers follow its ticket's.
    #[prost(bytes = "vec", tag = "4")]
    pub outcome_keys: Vec<u8>,
}

impl Held {
    /// With no rows.
    pub fn new(time: Timestamp, claims: &[Claim]) -> Self {
        Self {
            time: time.0,
            claims: serde_json::to_vec(claims).expect("claims are plain data"),
            ..Self::default()
        }
    }

    pub fn read(item: Vec<u8>) -> Result<Self> {
        Self::decode(Bytes::from(item)).map_err(damaged)
    }

    pub fn claims(&self) -> Result<Vec<Claim>> {
        serde_json::from_slice(&self.claims).map_err(damaged)
    }

    pub fn outcomes(&self, ticket: Ticket) -> impl Iterator<Item = OutcomeId> {
        let keys = (ticket.serial..).zip(self.outcome_keys.as_chunks().0);
        keys.map(|(serial, &key)| OutcomeId {
            key: JoinKey(key),
            time: Timestamp(self.time),
            serial,
        })
    }
}

fn damaged(error: impl std::fmt::Display) -> PipelineError {
    PipelineError::Damaged(format!(
        "the join's state is damaged: {error}; start the compactor again to rebuild it"
    ))
}
