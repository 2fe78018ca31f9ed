//! Gives up on a damaged or missing data file that has no backup.
//!
//! Each page authenticates itself, so the blocks that are still whole are kept. The others' rows
//! become holes, exactly as erased rows do, and the commit names the file.

use std::pin::pin;
use std::sync::Arc;

use arrow_array::RecordBatch;
use futures::TryStreamExt;
use object_store::PutPayload;

use super::rewrite::Replacement;
use crate::file::{ChunkPlace, FileKey, RowGroup, assemble};
use crate::names::data_path;
use crate::whole_file::seal_values;
use crate::{
    Block, BlockReader, Keys, RangeSet, Reason, Result, Schema, Table, TableError, TableFile,
};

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
        let (begun, order) = (self.begin(), self.column_order().await?);
        let new_path = data_path(begun, self.env().host.unique_id(), Some(old.first().id));
        let key = Arc::new(FileKey::generate(keys, self.id(), &new_path));

        let mut replacement = Replacement::new(Reason::Erase, vec![old.clone()], &order);
        replacement.written_off = Some(old.path().to_owned());
        let (mut groups, mut lost) = (Vec::new(), RangeSet::default());
        for block in &old.blocks {
            let rows = self.rows_if_readable(&reader, block, &schema).await?;
            if rows.is_none() && block.stored_rows() > 0 {
                let holes = replacement.holes.entry(block.id).or_default();
                for run in block.holes().missing(0..block.rows.into()) {
                    lost.insert(block.first.0 + run.start..block.first.0 + run.end);
                    holes.insert(run);
                }
            }
            let (schema, key, row_group) = (schema.clone(), key.clone(), block.row_group());
            let seal = move || seal_rows(rows, &schema, &key, row_group);
            groups.push(self.env().compute(seal).await?);
        }
        if !dry_run {
            let assembling = move || assemble(new_path, &schema, groups, &order, &key);
            let assembled = self.env().compute(assembling).await;
            let (parts, file) = assembled.map_err(TableError::cannot_encode)?;
            (self.env().put(&file.path, PutPayload::from_iter(parts))).await?;
            self.replace_with(&replacement, file, begun).await?;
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

    /// Only damage counts as unreadable. A failing store or a missing key is an error.
    async fn rows_if_readable(
        &self,
        reader: &BlockReader,
        block: &Block,
        schema: &Schema,
    ) -> Result<Option<RecordBatch>> {
        let columns = Vec::from_iter(schema.stored_columns().map(|column| column.id));
        let read = async move {
            let fetched = reader.fetch(block, schema, &columns).await?;
            self.env().compute(move || fetched.decode(&columns)).await
        };
        match read.await {
            Err(TableError::Damaged { .. }) => Ok(None),
            outcome => outcome.map(Some),
        }
    }
}

/// With no `rows`, the row group is empty.
fn seal_rows(
    rows: Option<RecordBatch>,
    schema: &Schema,
    key: &FileKey,
    row_group: u16,
) -> Result<RowGroup> {
    let rows = rows.unwrap_or_else(|| RecordBatch::new_empty(schema.to_arrow_stored()));
    let columns = schema.stored_columns().zip(rows.columns());
    let chunks = (0..).zip(columns).map(|(index, (column, values))| {
        let place = ChunkPlace {
            row_group,
            column: index,
        };
        seal_values(values, column, key, place)
    });
    Ok(RowGroup {
        rows: rows.num_rows(),
        chunks: chunks.collect::<Result<_>>()?,
    })
}
