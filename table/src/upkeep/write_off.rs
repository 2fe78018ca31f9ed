//! Gives up on a damaged or missing data file that has no backup.
//!
//! Each page authenticates itself, so the row groups that are still whole are kept. The others'
//! rows become holes, exactly as erased rows do, and the commit names the file.

use std::pin::pin;
use std::sync::Arc;

use futures::TryStreamExt;

use super::rewrite::Replacement;
use crate::{BlockReader, Keys, RangeSet, Reason, Result, Table, TableError, TableFile};

/// What writing off one file costs.
#[derive(Clone, Debug)]
pub struct WriteOff {
    /// Within the store.
    pub path: String,
    /// The positions of the rows that cannot be read.
    pub lost: RangeSet,
    pub rows_kept: u64,
}

impl Table {
    /// Replaces the data file whose path ends `path` by what can still be read of it. A `dry_run`
    /// only finds out what that is. A file that is whole is refused.
    pub async fn write_off(&self, keys: &Arc<Keys>, path: &str, dry_run: bool) -> Result<WriteOff> {
        self.check_keys(keys)?;
        self.check_clock().await;
        let old = self.damaged_file(path).await?;
        let schema = self.schema_of(old.data())?;
        let reader = BlockReader::new(self.clone(), keys.clone());
        let order = self.column_order().await?;
        let mut replacement = Replacement::new(Reason::Erase, vec![old.clone()], &order);
        let mut lost = RangeSet::default();
        for span in old.spans().iter().filter(|span| span.stored_rows() > 0) {
            match self.read_rows(&reader, span, &schema).await {
                Ok(_) => continue,
                Err(TableError::Damaged { .. }) => {}
                // A failing store or a missing key is no reason to give rows up.
                Err(error) => return Err(error),
            }
            for block in span.blocks() {
                for run in block.holes().missing(0..block.rows.into()) {
                    lost.insert(block.first.0 + run.start..block.first.0 + run.end);
                    replacement.holes.entry(block.id).or_default().insert(run);
                }
            }
        }
        if !dry_run {
            replacement.damaged_file_reader = Some(reader);
            self.replace(keys, replacement).await?;
        }
        Ok(WriteOff {
            path: old.path().to_owned(),
            rows_kept: old.rows() - lost.len(),
            lost,
        })
    }

    async fn damaged_file(&self, path: &str) -> Result<TableFile> {
        let end = self.catch_up().await?.next_block;
        let is_named = |file: &TableFile| std::future::ready(path.ends_with(file.path()));
        let mut named = pin!(self.files(end).try_filter(is_named));
        let file = named.try_next().await?.ok_or_else(|| {
            TableError::Invalid(format!(
                "the table has no data file {path:?}; give a path as `headrace verify` or \
                 `headrace log --files` prints it"
            ))
        })?;
        match self.read_checked(file.data()).await {
            Err(TableError::Damaged { .. }) => Ok(file),
            Err(error) => Err(error),
            Ok(_) => Err(TableError::Invalid(format!(
                "{path} is whole, so there is nothing to write off; `headrace erase` removes rows"
            ))),
        }
    }
}
