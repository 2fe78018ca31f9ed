//! What jobs that wait at the head ask of compactors: to commit sooner.
//!
//! A master stores a note while such a job waits, and renews it. A note is named for what it asks,
//! so masters that ask the same share one, and none has to be withdrawn. It lapses by the table's
//! commit times, so no two hosts need agree on the time.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{load, store};
use crate::{Result, Table, TableError, Timestamp};

pub(crate) const DEMANDS: &str = "stages/demands";
/// Longer than a renewal and a slow heartbeat together.
const LASTS: Duration = Duration::from_secs(6);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Demand {
    /// The rows that make one step, on all ranks together.
    pub step_rows: u64,
    /// After this, the job takes a smaller step.
    pub max_wait: Option<Duration>,
}

#[derive(Serialize, Deserialize)]
struct Note {
    demand: Demand,
    /// The last commit time that its writer knew.
    as_of: Timestamp,
}

impl Demand {
    /// How often to publish a demand that still stands.
    pub const RENEWAL: Duration = Duration::from_secs(2);

    /// What satisfies both.
    #[must_use]
    pub fn and(self, other: Self) -> Self {
        Self {
            step_rows: self.step_rows.min(other.step_rows),
            max_wait: self.max_wait.into_iter().chain(other.max_wait).min(),
        }
    }

    pub async fn publish(self, table: &Table) -> Result<()> {
        let wait = (self.max_wait).map_or(String::new(), |wait| format!("-{}", wait.as_micros()));
        let note = Note {
            demand: self,
            as_of: table.head().time,
        };
        store(table, &format!("{DEMANDS}/{}{wait}", self.step_rows), &note).await
    }

    /// What satisfies every note in force. It deletes those that have lapsed: if that races with a
    /// renewal, the next one mends it.
    pub async fn gather(table: &Table) -> Result<Option<Self>> {
        let mut demands = Vec::new();
        for path in table.list_side(DEMANDS).await? {
            match load::<Note>(table, &path).await {
                Ok(Some(note)) if table.head().time.since(note.as_of) < LASTS => {
                    demands.push(note.demand);
                }
                Ok(Some(_)) | Err(TableError::Damaged { .. }) => table.delete_side(&path).await?,
                Err(error) if error.is_retryable() => return Err(error),
                // It has gone, or a later release wrote it.
                Ok(None) | Err(_) => {}
            }
        }
        Ok(demands.into_iter().reduce(Self::and))
    }

    /// For `headrace verify`.
    pub(crate) async fn check(table: &Table, path: &str) -> Result<()> {
        load::<Note>(table, path).await.map(drop)
    }
}
