//! Holds keep rows from expiring: those that a running job has yet to read, or a pinned mark names.
//!
//! Retention gives notice in the log, then reads the holds, then expires. A holder writes its hold,
//! then reads the log, and withdraws any notice that it finds. Whichever goes first, the other sees it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::log::{State, record};
use crate::{Position, Result, Table, Timestamp};

pub(crate) const HOLDS: &str = "side/holds";
/// How long a lapsed hold is left in place, so that deleting it cannot race with its renewal.
const KEPT_AFTER_LAPSING: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hold {
    pub holder: String,
    /// The rows from here on are kept, and so is the one before, which a cursor names.
    pub from: Position,
    /// `None` for one that lasts until it is released.
    pub until: Option<Timestamp>,
}

impl Hold {
    pub(super) fn keeps_rows_before(&self, end: Position) -> bool {
        self.from <= end
    }
}

impl Table {
    /// Keeps the rows from `from` on, in place of whatever `holder` kept before. Those that are in
    /// the table when this returns stay until the hold lapses or is released, unless they are erased.
    pub async fn hold(&self, holder: &str, from: Position, lasts: Option<Duration>) -> Result<()> {
        if lasts.is_some() {
            self.check_clock().await;
        }
        let hold = Hold {
            holder: holder.to_owned(),
            from,
            until: lasts.map(|lasts| self.now().saturating_add(lasts)),
        };
        self.env()
            .put(&path_of(holder), record::encode(&hold))
            .await?;
        self.catch_up().await?;
        let is_threatened = |state: &State| {
            let (_, end) = state.expiring;
            end > state.head.oldest_position && hold.keeps_rows_before(end)
        };
        if is_threatened(&self.state()) {
            self.publish(|state, mut commit| {
                commit.expiring = Some(Position(0));
                Ok(is_threatened(state).then_some(commit))
            })
            .await?;
        }
        Ok(())
    }

    /// Releasing what is not held succeeds.
    pub async fn release(&self, holder: &str) -> Result<()> {
        self.env().delete(&path_of(holder)).await
    }

    /// The holds in force, from the one that reaches furthest back.
    pub async fn holds(&self) -> Result<Vec<Hold>> {
        let now = self.now();
        let mut holds = self.stored_holds().await?;
        holds.retain(|hold| hold.until.is_none_or(|until| until > now));
        holds.sort_by_key(|hold| hold.from);
        Ok(holds)
    }

    pub(super) async fn delete_lapsed_holds(&self) -> Result<()> {
        let long_ago = self.now().saturating_sub(KEPT_AFTER_LAPSING);
        for hold in self.stored_holds().await? {
            if hold.until.is_some_and(|until| until < long_ago) {
                self.release(&hold.holder).await?;
            }
        }
        Ok(())
    }

    async fn stored_holds(&self) -> Result<Vec<Hold>> {
        let mut holds = Vec::new();
        for path in self.env().list(HOLDS).await? {
            holds.extend(self.read_hold(&path).await?);
        }
        Ok(holds)
    }

    pub(crate) async fn read_hold(&self, path: &str) -> Result<Option<Hold>> {
        match record::read::<Hold>(self.env(), path).await? {
            Some(hold) if path_of(&hold.holder) != path => {
                Err(self.env().damaged(path, "it is another holder's"))
            }
            found => Ok(found),
        }
    }
}

/// Names are hashed, so that any text is a safe path.
fn path_of(holder: &str) -> String {
    format!("{HOLDS}/{}.json", blake3::hash(holder.as_bytes()))
}
