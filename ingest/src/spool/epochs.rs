//! Which master key sealed which entries, remembered until the table has claimed them. Pure.

use serde::{Deserialize, Serialize};

use crate::entry::{Header, Kind, NodeRunId, Stamp};

/// The entries that one run sealed with one master key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Epoch {
    pub run: NodeRunId,
    pub key: String,
    pub shards: u16,
    /// The last of each kind. Within a run, all shards number their entries alike.
    pub lasts: Vec<Stamp>,
}

impl Epoch {
    pub fn last_of(&self, kind: Option<Kind>) -> Option<Stamp> {
        self.lasts.iter().find(|last| last.kind == kind).copied()
    }
}

pub(super) fn note(epochs: &mut Vec<Epoch>, header: &Header, key: String) {
    let stamp = header.stamp;
    let epoch = epochs.pop_if(|last| last.run == stamp.run && last.key == key);
    let mut epoch = epoch.unwrap_or(Epoch {
        run: stamp.run,
        key,
        shards: 0,
        lasts: Vec::new(),
    });
    epoch.shards = epoch.shards.max(header.shard + 1);
    epoch.lasts.retain(|last| last.kind != stamp.kind);
    epoch.lasts.push(stamp);
    epochs.push(epoch);
}
