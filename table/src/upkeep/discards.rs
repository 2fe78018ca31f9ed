//! Deletes the files that commits have replaced or expired, once readers have had time to finish.
//!
//! The log is the queue: a commit lists its discards, and is not trimmed until a later one says
//! that they are gone.

use std::collections::BTreeSet;
use std::fs;
use std::time::Duration;

use crate::log::{read_commit, read_floor};
use crate::names::{DATA, hour_folder};
use crate::{CommitNumber, Result, Table, Timestamp};

/// Refusing a compactor's file costs it its work since the last commit, and a join its state.
const PATIENCE_WITH_WRITERS: Duration = Duration::from_secs(2);

impl Table {
    /// Deletes what was discarded up to `through`, or else everything, and counts it.
    pub(crate) async fn delete_discards(&self, through: Option<Timestamp>) -> Result<u64> {
        let mut due = self.state().discarding.clone();
        due.retain(|&(_, time)| through.is_none_or(|through| time <= through));
        let Some(&(last, _)) = due.back() else {
            return Ok(0);
        };
        let (mut count, mut folders) = (0, BTreeSet::new());
        for (number, _) in due {
            let paths = self.discards_of(number).await?;
            count += paths.len() as u64;
            folders.extend(
                paths
                    .iter()
                    .filter_map(|path| Some(path.rsplit_once('/')?.0.to_owned())),
            );
            self.delete_all(paths).await?;
        }
        self.publish(|state, mut commit| {
            commit.deleted_through = Some(last);
            let is_news = (state.discarding.front()).is_some_and(|&(first, _)| first <= last);
            Ok(is_news.then_some(commit))
        })
        .await?;
        self.remove_empty_hours(folders).await;
        Ok(count)
    }

    /// Deletes every file that the table does not use, without waiting for readers.
    pub async fn purge(&self) -> Result<()> {
        self.catch_up().await?;
        self.delete_discards(None).await?;
        *self.swept_until().await = Timestamp::default();
        self.sweep_patiently(Duration::ZERO, PATIENCE_WITH_WRITERS)
            .await?;
        // The sweep spares what another process has discarded meanwhile.
        self.delete_discards(None).await.map(drop)
    }

    /// Empty if another process has deleted them and trimmed the commit.
    pub(crate) async fn discards_of(&self, number: CommitNumber) -> Result<Vec<String>> {
        let commit = read_commit(self.env(), number).await?;
        let is_trimmed = read_floor(self.env()).await? > number;
        match commit {
            _ if is_trimmed => Ok(Vec::new()),
            Some(commit) => Ok(commit.discards),
            None => Err(self.env().damaged(&number.path(), "it is missing")),
        }
    }

    /// A folder that is not empty stays. The last hour's do too, since writers are using them.
    async fn remove_empty_hours(&self, mut folders: BTreeSet<String>) {
        let Some(root) = self.env().folder.clone() else {
            return;
        };
        let recent = hour_folder(self.now().saturating_sub(Duration::from_secs(3600)));
        folders.retain(|folder| folder.starts_with(DATA) && *folder < recent);
        let remove =
            move || (folders.iter()).for_each(|hour| drop(fs::remove_dir(root.join(hour))));
        drop(tokio::task::spawn_blocking(remove).await);
    }
}
