//! What the join tells the status in each commit: how far each of its shards has written.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Source, Timestamp};

/// The name under which commits record the progress of one of the join's shards.
pub fn join_source(shard: u16) -> String {
    format!("join/{shard}")
}

/// The public fields of the note under [`join_source`]. The join embeds this type in its
/// checkpoint, and is free to change the rest.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct JoinProgress {
    /// Every event whose window closed by this time is in the table.
    pub emitted_through: Timestamp,
}

impl JoinProgress {
    /// `None` before the shard's first commit.
    pub(super) fn of(sources: &BTreeMap<String, Source>, shard: u16) -> Option<Self> {
        serde_json::from_str(sources.get(&join_source(shard))?.note.as_deref()?).ok()
    }
}
