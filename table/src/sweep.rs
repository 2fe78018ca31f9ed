//! Deletes the data files and index pages that were written but never committed.
//!
//! A name holds the time its file was begun. A sweep first commits a cutoff, after which no file
//! begun earlier can be committed; only then is "not in the log" final for such a file.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;
use std::{fs, io};

use crate::names::{DATA, INDEX, begun_at, hour_folder, parse_data_path};
use crate::table::Target;
use crate::{BlockId, Result, Table, Timestamp};

impl Table {
    /// Deletes the files begun more than `grace` ago that no commit names, and counts them.
    ///
    /// Any `grace` is safe: a slower writer gets a conflict and writes its file again. A handle's
    /// first sweep lists every file; later ones start at the hour of the previous cutoff.
    pub async fn sweep(&self, grace: Duration) -> Result<usize> {
        self.sweep_patiently(grace, Duration::ZERO).await
    }

    /// Gives the writers of what it finds until `patience` after the cutoff to commit it.
    pub(crate) async fn sweep_patiently(
        &self,
        grace: Duration,
        patience: Duration,
    ) -> Result<usize> {
        let mut swept_until = self.swept_until().await;
        self.check_clock().await;
        let cutoff = self.now().saturating_sub(grace);
        self.catch_up().await?;

        let hours = hour_folder(*swept_until)..=hour_folder(cutoff);
        let mut deleted = self.sweep_folder(INDEX, cutoff, patience).await?;
        for folder in self.env().list_folders(DATA).await? {
            if hours.contains(&folder) {
                deleted += self.sweep_folder(&folder, cutoff, patience).await?;
            }
        }
        *swept_until = cutoff;
        Ok(deleted)
    }

    /// From here on, no file begun before `cutoff` can be committed.
    pub(crate) async fn commit_cutoff(&self, cutoff: Timestamp) -> Result<()> {
        let committed = self.publish(|state, mut commit| {
            commit.cutoff = Some(cutoff);
            Ok((state.cutoff < cutoff).then_some(commit))
        });
        committed.await.map(drop)
    }

    async fn sweep_folder(
        &self,
        folder: &str,
        cutoff: Timestamp,
        patience: Duration,
    ) -> Result<usize> {
        let partial = self.find_partial_files(folder, cutoff).await;
        let listed = self.env().list(folder).await?.into_iter();
        let mut orphans: BTreeSet<String> = listed
            .filter(|path| begun_at(path).is_some_and(|begun| begun < cutoff))
            .collect();
        let mut unsearched = None;
        self.remove_known(&mut orphans, &mut unsearched).await?;
        let pause = cutoff
            .saturating_add(patience)
            .since(self.now())
            .min(patience);
        if !pause.is_zero() && orphans.len() + partial.len() > 0 {
            tokio::time::sleep(pause).await;
            self.catch_up().await?;
            // A partial file may have become an orphan, so the folder is listed again.
            return Box::pin(self.sweep_folder(folder, cutoff, Duration::ZERO)).await;
        }
        if !orphans.is_empty() {
            self.commit_cutoff(cutoff).await?;
            self.remove_known(&mut orphans, &mut unsearched).await?;
        }
        let count = orphans.len();
        self.delete_all(Vec::from_iter(orphans)).await?;
        Ok(count + delete_partial_files(partial).await)
    }

    /// Takes out the files that are in use, or were and wait to be deleted. `unsearched` is where
    /// an earlier call's search for appended files ended.
    async fn remove_known(
        &self,
        paths: &mut BTreeSet<String>,
        unsearched: &mut Option<Target>,
    ) -> Result<()> {
        if paths.iter().any(|path| path.starts_with(INDEX)) {
            for page in self.pages_before(BlockId(u64::MAX)).await? {
                paths.remove(&page);
            }
        }
        let mut appended = BTreeSet::new();
        for path in paths.clone() {
            match parse_data_path(&path).map(|name| name.first_block) {
                Some(Some(id)) => {
                    for block in self.search_unexpired(Target::Block(id), 1).await? {
                        paths.remove(block.file());
                    }
                }
                Some(None) => drop(appended.insert(path)),
                None => {}
            }
        }
        // Names sort by time, and a file is never committed before it was begun.
        if let Some(earliest) = appended.first().and_then(|path| begun_at(path)) {
            let from = unsearched.unwrap_or(Target::Time(earliest));
            let search = self.visit_blocks(from, |block| {
                if appended.remove(block.file()) {
                    paths.remove(block.file());
                }
                !appended.is_empty()
            });
            *unsearched = Some(search.await?);
        }
        // Last, so that a file that is replaced during the search is found here.
        if !paths.is_empty() {
            let discarding = self.state().discarding.clone();
            for (number, _) in discarding {
                for path in self.discards_of(number).await? {
                    paths.remove(&path);
                }
            }
        }
        Ok(())
    }

    /// A process killed in mid-write leaves `name#1` in a folder, which the store never lists.
    async fn find_partial_files(&self, folder: &str, cutoff: Timestamp) -> Vec<PathBuf> {
        let Some(root) = self.env().folder.clone() else {
            return Vec::new();
        };
        let folder = folder.to_owned();
        let find = move || -> io::Result<Vec<PathBuf>> {
            let mut found = Vec::new();
            for entry in fs::read_dir(root.join(&folder))? {
                let entry = entry?;
                let path = format!("{folder}/{}", entry.file_name().display());
                let begun = path.split_once('#').and_then(|(name, _)| begun_at(name));
                if begun.is_some_and(|begun| begun < cutoff) {
                    found.push(entry.path());
                }
            }
            Ok(found)
        };
        let outcome = tokio::task::spawn_blocking(find).await;
        outcome
            .unwrap_or_else(|error| Err(error.into()))
            .unwrap_or_else(|error| {
                if error.kind() != io::ErrorKind::NotFound {
                    tracing::warn!(%error, "cannot look for partly written files");
                }
                Vec::new()
            })
    }
}

/// If a file's writer is only paused, its write fails.
async fn delete_partial_files(paths: Vec<PathBuf>) -> usize {
    if paths.is_empty() {
        return 0;
    }
    let delete = move || paths.iter().filter(|p| fs::remove_file(p).is_ok()).count();
    tokio::task::spawn_blocking(delete).await.unwrap_or(0)
}
