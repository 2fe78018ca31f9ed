//! Names data files, and deletes those that were staged but never committed.
//!
//! A name holds the time its file was begun. A sweep first commits a cutoff, after which no file
//! begun earlier can be committed; only then is "not in the log" final for such a file.

use std::collections::BTreeSet;
use std::time::Duration;
use std::{fs, io};

use crate::{BlockId, Result, Table, Timestamp};

const FOLDER: &str = "data";
const BLOCKS_PER_READ: usize = 1024;

pub(crate) fn data_path(begun: Timestamp, id: u128) -> String {
    format!("{}/{:016}-{id:032x}.parquet", hour_folder(begun), begun.0)
}

fn hour_folder(time: Timestamp) -> String {
    let time = jiff::Timestamp::from_microsecond(time.0).unwrap_or(jiff::Timestamp::MAX);
    format!("{FOLDER}/{}", time.strftime("%Y-%m-%dT%H"))
}

/// `None` for a name that [`data_path`] did not make. Such files are left alone.
fn begun_at(path: &str) -> Option<Timestamp> {
    let name = path.rsplit('/').next()?.strip_suffix(".parquet")?;
    let (time, id) = name.split_once('-')?;
    let begun = Timestamp(time.parse().ok()?);
    (data_path(begun, u128::from_str_radix(id, 16).ok()?) == path).then_some(begun)
}

impl Table {
    /// Deletes the files begun more than `grace` ago that no commit names, and counts them.
    ///
    /// Any `grace` is safe: a slower writer gets a conflict and writes its file again. A handle's
    /// first sweep lists every file; later ones start at the hour of the previous cutoff.
    pub async fn sweep(&self, grace: Duration) -> Result<usize> {
        let mut swept_until = self.swept_until().await;
        let cutoff = self.now().saturating_sub(grace);
        self.refresh().await?;

        let hours = hour_folder(*swept_until)..=hour_folder(cutoff);
        let mut deleted = 0;
        for folder in self.env().list_folders(FOLDER).await? {
            if hours.contains(&folder) {
                deleted += self.sweep_folder(&folder, cutoff).await?;
            }
        }
        *swept_until = cutoff;
        Ok(deleted)
    }

    async fn sweep_folder(&self, folder: &str, cutoff: Timestamp) -> Result<usize> {
        let listed = self.env().list(folder).await?.into_iter();
        let mut orphans: BTreeSet<String> = listed
            .filter(|path| begun_at(path).is_some_and(|begun| begun < cutoff))
            .collect();
        let unsearched = self.remove_committed(&mut orphans, BlockId(0)).await?;
        if !orphans.is_empty() {
            self.publish(|state, mut commit| {
                commit.cutoff = Some(cutoff);
                Ok((state.cutoff < cutoff).then_some(commit))
            })
            .await?;
            self.remove_committed(&mut orphans, unsearched).await?;
        }
        for path in &orphans {
            self.env().delete(path).await?;
        }
        Ok(orphans.len() + self.delete_partial_files(folder, cutoff).await)
    }

    /// Takes out the files that hold a block from `from` on, and returns where the search ended.
    pub(crate) async fn remove_committed(
        &self,
        paths: &mut BTreeSet<String>,
        from: BlockId,
    ) -> Result<BlockId> {
        // Names sort by time, and a file is never committed before it was begun.
        let Some(earliest) = paths.first().and_then(|path| begun_at(path)) else {
            return Ok(from);
        };
        let Some(first) = self.first_block_since(earliest).await? else {
            return Ok(from);
        };
        let mut next = first.id.max(from);
        while !paths.is_empty() {
            let blocks = self.blocks(next, BLOCKS_PER_READ).await?;
            let Some(last) = blocks.last() else { break };
            next = BlockId(last.id.0 + 1);
            for block in &blocks {
                paths.remove(block.file());
            }
        }
        Ok(next)
    }

    /// A process killed in mid-write leaves `name#1` in a folder, which the store never lists.
    /// If its writer is only paused, that write fails.
    async fn delete_partial_files(&self, folder: &str, cutoff: Timestamp) -> usize {
        let Some(root) = self.env().folder.clone() else {
            return 0;
        };
        let folder = folder.to_owned();
        let delete = move || -> io::Result<usize> {
            let mut deleted = 0;
            for entry in fs::read_dir(root.join(&folder))? {
                let entry = entry?;
                let path = format!("{folder}/{}", entry.file_name().display());
                let begun = path.split_once('#').and_then(|(name, _)| begun_at(name));
                if begun.is_some_and(|begun| begun < cutoff) {
                    deleted += usize::from(fs::remove_file(entry.path()).is_ok());
                }
            }
            Ok(deleted)
        };
        let outcome = tokio::task::spawn_blocking(delete).await;
        outcome
            .unwrap_or_else(|error| Err(error.into()))
            .unwrap_or_else(|error| {
                tracing::warn!(%error, "cannot look for partly written files");
                0
            })
    }
}
