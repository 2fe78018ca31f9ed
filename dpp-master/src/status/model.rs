//! The part of the status that describes the weights that servers are using.

use headrace_table::Position;
use serde::{Deserialize, Serialize};

use super::{NodeState, Sla};

/// The followers that report under one name.
///
/// Its figures are those of its stalest running follower or, if none runs, of the last one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ModelStatus {
    pub name: String,
    /// The job that it was trained with, if its checkpoint says.
    pub job: Option<String>,
    pub age_seconds: Option<f64>,
    pub lag_seconds: f64,
    pub cause: Option<ModelDelay>,
    pub rows_behind: u64,
    pub sla: Option<Sla>,
    pub sla_seconds: Option<f64>,
    /// Never empty. The one that its figures are of comes first.
    pub followers: Vec<FollowerStatus>,
}

impl ModelStatus {
    pub fn running_followers(&self) -> usize {
        let followers = self.followers.iter();
        followers.filter(|one| one.state == NodeState::Up).count()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FollowerStatus {
    pub id: String,
    pub state: NodeState,
    /// The number of the checkpoint that it serves, and when that was saved. None before the first.
    pub checkpoint: Option<u64>,
    pub saved_at: Option<f64>,
    /// The last row that those weights were trained on.
    pub position: Option<Position>,
    /// How long ago that row was accepted. It grows while the stream is quiet, too.
    pub age_seconds: Option<f64>,
    /// How long the events that the weights lack have been waiting. The SLA is on this.
    pub lag_seconds: f64,
    /// What the largest part of the lag is due to. None without lag.
    pub cause: Option<ModelDelay>,
    /// The committed rows after `position`.
    pub rows_behind: u64,
    /// For how long it has found no checkpoint with rows that are learnt, or none at all. Unlike
    /// the lag, this grows while the stream is quiet.
    #[serde(default)]
    pub unsaved_seconds: f64,
    /// When it last had all that its folder held.
    pub last_refresh: f64,
    /// Why its last refresh failed.
    pub error: Option<String>,
    pub last_seen: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ModelDelay {
    /// The events have not reached the trainer.
    Training,
    /// The follower finds no checkpoint that has them.
    Saving,
    /// The follower has not looked, or has failed to.
    Refreshing,
}

impl ModelDelay {
    pub const ALL: [Self; 3] = [Self::Training, Self::Saving, Self::Refreshing];

    pub fn name(self) -> &'static str {
        match self {
            Self::Training => "training",
            Self::Saving => "saving",
            Self::Refreshing => "refreshing",
        }
    }
}
