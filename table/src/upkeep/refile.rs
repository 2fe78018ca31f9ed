//! Rewrites files one at a time, with the same rows: in another column order, or under another key.

use super::rewrite::Replacement;
use crate::{BlockId, ColumnOrder, Keys, Reason, Result, Table, TableError, TableFile};

/// Old copies are deleted this often, so that a pass over the table does not double its size.
const FILES_PER_DELETION: usize = 64;

/// What a pass over the table's files did.
#[derive(Default)]
pub(super) struct Replaced {
    pub rows_erased: u64,
    files: usize,
    /// Why each file that was passed over could not be read.
    damage: Vec<TableError>,
}

impl Replaced {
    pub fn note_damage_of(&mut self, other: Self) {
        for error in other.damage {
            if !(self.damage.iter()).any(|known| known.to_string() == error.to_string()) {
                self.damage.push(error);
            }
        }
    }

    /// How many files were rewritten, or an error if any was passed over.
    pub fn if_complete(self) -> Result<usize> {
        match self.damage.is_empty() {
            true => Ok(self.files),
            false => Err(TableError::LeftOut {
                rows_erased: self.rows_erased,
                files_rewritten: self.files,
                damage: self.damage,
            }),
        }
    }
}

impl Table {
    /// Rewrites every file whose columns lie in another order, and counts them. The old copies are
    /// left for upkeep to delete.
    pub async fn reorder(&self, keys: &Keys, order: &ColumnOrder) -> Result<usize> {
        self.replace_each(keys, |file| async move {
            let wanted = order.digest(&*self.schema_of(file.data())?);
            let differs = file.data().column_order != wanted;
            Ok(differs.then(|| Replacement::new(Reason::Reorder, vec![file], order)))
        })
        .await?
        .if_complete()
    }

    /// Rewrites every file that needs another master key than the current one, deletes the old
    /// copies, and counts them. A file that a writer had begun before the call is refused.
    pub async fn rekey(&self, keys: &Keys) -> Result<usize> {
        self.refuse_begun_files().await?;
        let (order, current) = (&self.column_order().await?, &keys.current_id());
        let replaced = self.replace_each(keys, |file| async move {
            let differs = file.data().master_key != *current;
            Ok(differs.then(|| Replacement::new(Reason::Rekey, vec![file], order)))
        });
        let replaced = replaced.await?;
        self.purge().await?;
        replaced.if_complete()
    }

    /// Rewrites every file that holds a section which was since removed or rebuilt. Nothing could
    /// take an erased row out of those columns.
    pub(super) async fn drop_old_sections(
        &self,
        keys: &Keys,
        order: &ColumnOrder,
    ) -> Result<Replaced> {
        let is_old = |section| self.filled_to(section).is_none();
        let schemas = self.state().schemas.clone();
        if !(schemas.iter().flat_map(|schema| &schema.derived)).any(|section| is_old(section.id)) {
            return Ok(Replaced::default());
        }
        self.replace_each(keys, |file| async move {
            let holds_one = file.data().later.sections.iter().copied().any(is_old);
            Ok(holds_one.then(|| Replacement::new(Reason::Prune, vec![file], order)))
        })
        .await
    }

    /// Offers `decide` each file up to the head, again if another process replaces it first.
    /// A damaged file does not keep the others from their turn.
    pub(super) async fn replace_each<Decision: Future<Output = Result<Option<Replacement>>>>(
        &self,
        keys: &Keys,
        decide: impl Fn(TableFile) -> Decision,
    ) -> Result<Replaced> {
        self.check_keys(keys)?;
        self.check_clock().await;
        let end = self.catch_up().await?.next_block;
        let (mut next, mut replaced) = (BlockId(0), Replaced::default());
        while next < end
            && let Some(file) = self.file_from(next).await?
        {
            let (after, shown_as) = (file.end_block(), self.env().locate(file.path()));
            let outcome = match decide(file).await {
                Ok(Some(replacement)) => {
                    let done = (replacement.reason, replacement.erased_rows());
                    self.replace(keys, replacement).await.map(|()| Some(done))
                }
                other => other.map(|_| None),
            };
            match outcome {
                Ok(None) => {}
                Ok(Some((reason, rows_erased))) => {
                    replaced.rows_erased += rows_erased;
                    replaced.files += 1;
                    if reason != Reason::Reorder && replaced.files % FILES_PER_DELETION == 0 {
                        self.delete_discards(None).await?;
                    }
                }
                Err(
                    TableError::Conflict(_)
                    | TableError::Erased { .. }
                    | TableError::Expired { .. },
                ) => continue,
                Err(TableError::Damaged { path, reason }) if path == shown_as => {
                    replaced.damage.push(TableError::Damaged { path, reason });
                }
                Err(error) => return Err(error),
            }
            next = after;
        }
        Ok(replaced)
    }
}
