//! Notes in the store which columns each job reads, so that rewrites can choose a [`ColumnOrder`].

use std::cmp::Reverse;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::column_order::MOST_JOBS;
use crate::log::record;
use crate::{ColumnId, ColumnOrder, Result, Table, TableError, Timestamp};

pub(crate) const READS: &str = "side/reads";
const FORGOTTEN_AFTER: Duration = Duration::from_secs(7 * 24 * 60 * 60);

#[derive(Serialize, Deserialize)]
pub(crate) struct ColumnsRead {
    columns: Vec<ColumnId>,
    time: Timestamp,
}

impl Table {
    /// Tells merges that a job reads `columns` together. They remember it for a week.
    pub async fn note_columns_read(&self, columns: &[ColumnId]) -> Result<()> {
        let mut columns = columns.to_vec();
        columns.sort_unstable();
        columns.dedup();
        let name = Vec::from_iter(columns.iter().flat_map(|id| id.0.to_le_bytes()));
        let path = format!("{READS}/{:016x}.json", xxh3_64(&name));
        let time = self.now();
        (self
            .env()
            .put(&path, record::encode(&ColumnsRead { columns, time })))
        .await
    }

    /// The order that suits the jobs that have read the table most recently.
    pub async fn column_order(&self) -> Result<ColumnOrder> {
        let mut reads = self.columns_read().await?;
        let long_ago = self.now().saturating_sub(FORGOTTEN_AFTER);
        reads.retain(|(_, read)| read.time >= long_ago);
        reads.sort_by_key(|(_, read)| Reverse(read.time));
        let newest = reads.into_iter().take(MOST_JOBS);
        let mut jobs: Vec<_> = newest.map(|(_, read)| read.columns).collect();
        // The same jobs give the same order, whichever of them ran last.
        jobs.sort_unstable();
        Ok(self
            .env()
            .compute(move || ColumnOrder::for_jobs(&jobs))
            .await)
    }

    pub(super) async fn forget_old_reads(&self) -> Result<()> {
        let long_ago = self.now().saturating_sub(FORGOTTEN_AFTER);
        let mut reads = self.columns_read().await?;
        reads.retain(|(_, read)| read.time < long_ago);
        self.delete_all(reads.into_iter().map(|(path, _)| path).collect())
            .await
    }

    async fn columns_read(&self) -> Result<Vec<(String, ColumnsRead)>> {
        let mut reads = Vec::new();
        for path in self.env().list(READS).await? {
            match record::read(self.env(), &path).await {
                Ok(read) => reads.extend(read.map(|read| (path, read))),
                // They are only hints, and no reason to put off a merge or an erasure.
                Err(error @ TableError::Damaged { .. }) => {
                    tracing::warn!(%error, "passing over it")
                }
                Err(error) => return Err(error),
            }
        }
        Ok(reads)
    }
}
