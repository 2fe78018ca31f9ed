//! The ingest node that last stopped in good order.
//!
//! Such a node withdraws its report. Without this note, a table whose only node has stopped would
//! look like one that only imports feed.

use serde::{Deserialize, Serialize};

use super::{load, store};
use crate::{Result, Table, Timestamp};

pub(super) const PATH: &str = "stages/last-departure";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Departure {
    /// As in the node's report.
    pub id: String,
    pub time: Timestamp,
}

impl Departure {
    pub async fn publish(&self, table: &Table) -> Result<()> {
        store(table, PATH, self).await
    }

    /// For `headrace verify`.
    pub(crate) async fn check(table: &Table) -> Result<()> {
        load::<Self>(table, PATH).await.map(drop)
    }

    /// `listed` are the paths in the reports' folder.
    pub(super) async fn read(table: &Table, listed: &[String]) -> Result<Option<Self>> {
        match listed.iter().any(|path| path == PATH) {
            true => load(table, PATH).await,
            false => Ok(None),
        }
    }
}
