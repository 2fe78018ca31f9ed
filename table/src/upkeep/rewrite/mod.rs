//! The one way to rewrite data files. Every row keeps its position, and every block its id.
//!
//! A [`Replacement`] names consecutive files, and says how the one new file differs from them: in
//! rows to erase, or in the order of its columns. It always gets the current master key.
//! [`Table::replace`] writes that file (`copy`), and then commits it in the old files' place, unless
//! another process has changed them meanwhile. Merging, erasing, rekeying, reordering and writing
//! off differ only in the replacement that they ask for.

mod copy;
mod replacement;

use std::sync::Arc;

pub(super) use self::replacement::{Replacement, RewriteMemory};
use crate::{DataFile, Keys, Result, Rewrite, Table, TableError, TableFile, Timestamp};

impl Table {
    /// Gives [`TableError::Conflict`] if another process changes the files first.
    pub(super) async fn replace(&self, keys: &Keys, replacement: Replacement) -> Result<()> {
        let replacement = Arc::new(replacement);
        let begun = self.begin();
        let file = match self.write_replacement(keys, &replacement, begun).await {
            Err(damage @ TableError::Damaged { .. }) => {
                self.catch_up().await?;
                return self.check_unchanged(&replacement).await.and(Err(damage));
            }
            outcome => outcome?,
        };
        let file = Arc::new(file);
        let outcome = self.commit_replacement(&replacement, &file, begun).await;
        // After any other error the commit may have landed, so the file is left for the sweep.
        if matches!(outcome, Err(TableError::Conflict(_))) {
            self.env().delete(&file.path).await?;
        }
        outcome
    }

    async fn commit_replacement(
        &self,
        replacement: &Replacement,
        file: &Arc<DataFile>,
        begun: Timestamp,
    ) -> Result<()> {
        let erased_rows = replacement.erased_rows();
        loop {
            self.refresh().await?;
            let (layout, revision) = {
                let state = self.state();
                (
                    state.layout,
                    state.head.revision + u64::from(erased_rows > 0),
                )
            };
            self.check_unchanged(replacement).await?;
            let rewrite = Rewrite {
                reason: replacement.reason,
                old_files: replacement.old.len() as u64,
                old_bytes: replacement.old.iter().map(TableFile::bytes).sum(),
                erased_rows,
                written_off: replacement.written_off(),
                file: file.clone(),
                first_block: replacement.first_block(),
                holes: replacement.holes.clone(),
                revision,
                settled: replacement.settled,
            };
            let Some(edit) = self.rewrite_index(&rewrite, layout).await? else {
                continue;
            };
            let mut fits = false;
            let published = self.publish(|state, mut commit| {
                fits = false;
                state.check_cutoff(&file.path, begun)?;
                fits = edit.fits(state);
                commit.revision = revision;
                commit.rewrite = Some(rewrite.clone());
                commit.discards = replacement.old.iter().map(|f| f.path().into()).collect();
                edit.add_to(&mut commit);
                Ok(fits.then_some(commit))
            });
            match published.await {
                Ok(_) if fits => return Ok(()),
                Ok(_) => self.delete_all(edit.written).await?,
                Err(conflict @ TableError::Conflict(_)) => {
                    return self.delete_all(edit.written).await.and(Err(conflict));
                }
                Err(error) => return Err(error),
            }
        }
    }

    async fn check_unchanged(&self, replacement: &Replacement) -> Result<()> {
        let count = replacement.blocks().count();
        match self.blocks(replacement.first_block(), count).await {
            Ok(blocks) if blocks.iter().eq(replacement.blocks()) => Ok(()),
            Ok(_) | Err(TableError::Expired { .. }) => Err(TableError::Conflict(
                "another process has replaced some of the same files".into(),
            )),
            Err(error) => Err(error),
        }
    }
}
