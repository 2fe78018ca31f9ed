//! The one way to rewrite data files. Every row keeps its position, and every block its id.
//!
//! A [`Replacement`] names consecutive files, and says how the one new file differs from them: in
//! rows to erase, in new values for some columns, in the order of its columns, or in row groups
//! that are joined. It always gets the current master key, and loses the derived columns that are no longer in the schema.
//! [`Table::replace`] writes that file (`copy`), and then commits it in the old files' place, unless
//! another process has changed them meanwhile. Merging, erasing, deriving, amending, rekeying,
//! reordering and writing off differ only in the replacement that they ask for.

mod copier;
mod copy;
mod destination;
mod edit;
mod joiner;
mod replacement;
mod row_group;

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::{Stream, StreamExt, stream};

use self::edit::BlockValues;
pub use self::edit::{Edit, NewValues};
pub(super) use self::replacement::{Replacement, RewriteMemory};
use crate::log::BlockEdit;
use crate::{
    BlockId, ColumnOrder, DataFile, Keys, Result, Rewrite, Table, TableError, TableFile, Timestamp,
};

impl Table {
    /// Gives some columns of `file` new values. `values` has an item for each of its blocks, in
    /// order. The other columns' pages are copied without being decoded.
    ///
    /// Gives [`TableError::Conflict`] if another process changes the file first.
    pub async fn edit_file(
        &self,
        keys: &Keys,
        file: TableFile,
        edit: Edit,
        values: impl Stream<Item = Result<NewValues>> + Send,
    ) -> Result<()> {
        self.check_keys(keys)?;
        edit.check(&self.state(), &file)?;
        // A file that no merge has ordered is most often new, and a merge will order it soon.
        let order = match file.data().column_order {
            0 => ColumnOrder::default(),
            _ => self.column_order().await?,
        };
        let mut replacement = Replacement::new(edit.reason(), vec![file], &order);
        replacement.edit = Some(edit);
        self.replace_with(keys, replacement, values.boxed()).await
    }

    /// Gives [`TableError::Conflict`] if another process changes the files first.
    pub(super) async fn replace(&self, keys: &Keys, replacement: Replacement) -> Result<()> {
        (self.replace_with(keys, replacement, stream::empty().boxed())).await
    }

    async fn replace_with(
        &self,
        keys: &Keys,
        replacement: Replacement,
        values: BlockValues<'_>,
    ) -> Result<()> {
        let replacement = Arc::new(replacement);
        let begun = self.begin();
        let written = self.write_replacement(keys, &replacement, values, begun);
        let (file, edits) = match written.await {
            Err(damage @ TableError::Damaged { .. }) => {
                self.catch_up().await?;
                return self.check_unchanged(&replacement).await.and(Err(damage));
            }
            outcome => outcome?,
        };
        let file = Arc::new(file);
        let outcome = self
            .commit_replacement(&replacement, &file, &edits, begun)
            .await;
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
        edits: &BTreeMap<BlockId, BlockEdit>,
        begun: Timestamp,
    ) -> Result<()> {
        let erased_rows = replacement.erased_rows();
        let revises = erased_rows > 0 || edits.values().any(|edit| !edit.revised.is_empty());
        let edit = replacement.edit.as_ref();
        loop {
            self.refresh().await?;
            let (layout, revision) = {
                let state = self.state();
                (state.layout, state.head.revision + u64::from(revises))
            };
            self.check_unchanged(replacement).await?;
            let rewrite = Rewrite {
                reason: replacement.reason,
                old_files: replacement.old.len() as u64,
                old_bytes: replacement.old.iter().map(TableFile::bytes).sum(),
                erased_rows,
                written_off: replacement.written_off(),
                amended_rows: match edit {
                    Some(Edit::Amend { rows, .. }) => *rows,
                    _ => 0,
                },
                filled: edit.map(Edit::sections).unwrap_or_default().into(),
                sources: match edit {
                    Some(Edit::Fill { sources, .. }) => sources.clone(),
                    _ => BTreeMap::new(),
                },
                file: file.clone(),
                first_block: replacement.first_block(),
                holes: replacement.holes.clone(),
                edits: edits.clone(),
                revision,
                settled: replacement.settled_in(self.format()),
            };
            let Some(index) = self.rewrite_index(&rewrite, layout).await? else {
                continue;
            };
            let mut fits = false;
            let published = self.publish(|state, mut commit| {
                fits = false;
                state.check_cutoff(&file.path, begun)?;
                if let Some(edit) = edit {
                    edit.check(state, &replacement.old[0])?;
                    commit.progress = edit.progress();
                }
                // A rebuild, or a refusal of begun fills, raises the revision and moves no block.
                fits = index.fits(state) && state.head.revision + u64::from(revises) == revision;
                commit.revision = revision;
                commit.rewrite = Some(rewrite.clone());
                commit.discards = replacement.old.iter().map(|f| f.path().into()).collect();
                index.add_to(&mut commit);
                Ok(fits.then_some(commit))
            });
            match published.await {
                Ok(_) if fits => return Ok(()),
                Ok(_) => self.delete_all(index.written).await?,
                Err(conflict @ TableError::Conflict(_)) => {
                    return self.delete_all(index.written).await.and(Err(conflict));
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
