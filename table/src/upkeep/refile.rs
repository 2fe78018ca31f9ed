//! Rewrites files one at a time, with the same rows: in another column order, or under another key.

use super::rewrite::Replacement;
use crate::{BlockId, ColumnOrder, Keys, Reason, Result, Table, TableError, TableFile};

/// Old copies are deleted this often, so that a pass over the table does not double its size.
const FILES_PER_DELETION: usize = 64;

impl Table {
    /// Rewrites every file whose columns lie in another order, and counts them. The old copies are
    /// left for upkeep to delete.
    pub async fn reorder(&self, keys: &Keys, order: &ColumnOrder) -> Result<usize> {
        self.replace_each(keys, |file| async move {
            let wanted = order.digest(&*self.schema_of(file.data())?);
            let differs = file.data().column_order != wanted;
            Ok(differs.then(|| Replacement::new(Reason::Reorder, vec![file], order)))
        })
        .await
    }

    /// Rewrites every file that needs another master key than the current one, deletes the old
    /// copies, and counts them. A file that a writer had begun before the call is refused.
    pub async fn rekey(&self, keys: &Keys) -> Result<usize> {
        self.commit_cutoff(self.now()).await?;
        let (order, current) = (&self.column_order().await?, &keys.current_id());
        let count = self.replace_each(keys, |file| async move {
            let differs = file.data().master_key != *current;
            Ok(differs.then(|| Replacement::new(Reason::Rekey, vec![file], order)))
        });
        let count = count.await?;
        self.purge().await?;
        Ok(count)
    }

    /// Offers `decide` each file up to the head, again if another process replaces it first, and
    /// counts the replacements.
    pub(super) async fn replace_each<Decision: Future<Output = Result<Option<Replacement>>>>(
        &self,
        keys: &Keys,
        decide: impl Fn(TableFile) -> Decision,
    ) -> Result<usize> {
        self.check_keys(keys)?;
        let end = self.catch_up().await?.next_block;
        let (mut next, mut count) = (BlockId(0), 0);
        while next < end
            && let Some(file) = self.file_from(next).await?
        {
            let after = file.end_block();
            let outcome = match decide(file).await {
                Ok(Some(replacement)) => {
                    let reason = replacement.reason;
                    self.replace(keys, replacement).await.map(|()| Some(reason))
                }
                other => other.map(|_| None),
            };
            match outcome {
                Ok(None) => {}
                Ok(Some(reason)) => {
                    count += 1;
                    if reason != Reason::Reorder && count % FILES_PER_DELETION == 0 {
                        self.delete_discards(None).await?;
                    }
                }
                Err(
                    TableError::Conflict(_)
                    | TableError::Erased { .. }
                    | TableError::Expired { .. },
                ) => continue,
                Err(error) => return Err(error),
            }
            next = after;
        }
        Ok(count)
    }
}
