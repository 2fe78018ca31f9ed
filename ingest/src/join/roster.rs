//! How the join learns of an ingest node whose entries have not reached it.
//!
//! Each time a node starts, it announces its [run](crate::entry) in the table's store before it
//! acknowledges anything. The *roster* is the list of those announcements. Without it the join would
//! not wait for a new node whose relay is stalled, and would write events without that node's
//! outcomes. A compactor removes an announcement once every shard's checkpoint has recorded it.

use bytes::Bytes;
use headrace_table::{Table, Timestamp};

use crate::entry::{NodeRunId, SpoolId};
use crate::error::{PipelineError, Result};

const FOLDER: &str = "join/runs";

#[derive(Clone, Debug)]
pub(crate) struct AnnouncedRun {
    pub spool: SpoolId,
    pub id: NodeRunId,
    /// The time of its first entry.
    pub since: Timestamp,
}

impl AnnouncedRun {
    pub async fn announce(&self, table: &Table) -> Result<()> {
        Ok(table.put_side(&self.path(), Bytes::new()).await?)
    }

    pub(super) async fn withdraw(&self, table: &Table) -> Result<()> {
        Ok(table.delete_side(&self.path()).await?)
    }

    pub(super) async fn list(table: &Table) -> Result<Vec<Self>> {
        let read = |path: String| {
            Self::parse(&path).ok_or_else(|| {
                PipelineError::Damaged(format!(
                    "{path} in the table's store is not in a format that this Headrace reads; \
                     upgrade it, or delete that file if Headrace did not write it"
                ))
            })
        };
        table
            .list_side(FOLDER)
            .await?
            .into_iter()
            .map(read)
            .collect()
    }

    /// Checks a stored announcement, for `headrace verify`.
    pub fn check_stored(path: &str, bytes: &[u8]) -> Result<(), String> {
        match Self::parse(path).is_some_and(|run| run.path() == path) && bytes.is_empty() {
            true => Ok(()),
            false => Err("it is not the announcement of a run".into()),
        }
    }

    /// The name holds everything, so one listing reads the whole roster.
    fn path(&self) -> String {
        format!("{FOLDER}/v1_{}_{}_{}", self.spool, self.id.0, self.since.0)
    }

    fn parse(path: &str) -> Option<Self> {
        let mut fields = path.rsplit_once("/v1_")?.1.split('_');
        Some(Self {
            spool: SpoolId(fields.next()?.parse().ok()?),
            id: NodeRunId(fields.next()?.parse().ok()?),
            since: Timestamp(fields.next()?.parse().ok()?),
        })
    }
}
