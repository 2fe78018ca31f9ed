//! Gives up on a damaged or missing data file that has no backup.
//!
//! Each page authenticates itself, so the blocks that are still whole are kept. The others' rows
//! become holes, exactly as erased rows do, and the commit names the file.

use std::pin::pin;
use std::sync::Arc;

use arrow_array::RecordBatch;
use futures::TryStreamExt;

use super::rewrite::Replacement;
use crate::file::{Assembler, ChunkPlace, FileKey, RowGroup};
use crate::names::data_path;
use crate::store::Upload;
use crate::whole_file::seal_values;
use crate::{
    Block, BlockReader, DataFile, Keys, RangeSet, Reason, Result, Schema, Table, TableError,
    TableFile, Timestamp,
};

const UPLOAD_STEP: u64 = 8 << 20;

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
        replacement.written_off = Some(old.path().to_owned());
        let mut lost = RangeSet::default();
        for block in old.blocks.iter().filter(|block| block.stored_rows() > 0) {
            match self.read_rows(&reader, block, &schema).await {
                Ok(_) => {}
                // A failing store or a missing key is no reason to give rows up.
                Err(TableError::Damaged { .. }) => {
                    let holes = replacement.holes.entry(block.id).or_default();
                    for run in block.holes().missing(0..block.rows.into()) {
                        lost.insert(block.first.0 + run.start..block.first.0 + run.end);
                        holes.insert(run);
                    }
                }
                Err(error) => return Err(error),
            }
        }
        if !dry_run {
            let begun = self.begin();
            let file = self
                .write_remains(keys, &reader, &replacement, begun)
                .await?;
            self.replace_with(&replacement, file, begun).await?;
        }
        Ok(WriteOff {
            path: old.path().to_owned(),
            rows_kept: old.rows() - lost.len(),
            lost,
        })
    }

    /// Writes the blocks that get no new holes, and an empty row group for each of the others.
    async fn write_remains(
        &self,
        keys: &Keys,
        reader: &BlockReader,
        replacement: &Replacement,
        begun: Timestamp,
    ) -> Result<DataFile> {
        let (env, old) = (self.env(), &replacement.old[0]);
        let schema = self.schema_of(old.data())?;
        let path = data_path(begun, env.host.unique_id(), Some(old.first().id));
        let key = Arc::new(FileKey::generate(keys, self.id(), &path));
        let mut assembler = Assembler::new(path.clone(), &schema, &replacement.order);
        let mut upload = Upload::new(env, path, UPLOAD_STEP);
        let copying = async {
            for block in &old.blocks {
                let rows =
                    match block.stored_rows() == 0 || replacement.holes.contains_key(&block.id) {
                        true => RecordBatch::new_empty(schema.to_arrow_stored()),
                        false => self.read_rows(reader, block, &schema).await?,
                    };
                let (schema, key, row_group) = (schema.clone(), key.clone(), block.row_group());
                let group = env.compute(move || seal_rows(&rows, &schema, &key, row_group));
                upload.write(assembler.add(group.await?)).await?;
            }
            let finished = assembler.finish(&schema, &key);
            let (footer, file) = finished.map_err(TableError::cannot_encode)?;
            upload.write(footer).await.map(|()| file)
        };
        let written = match copying.await {
            Ok(file) => upload.finish().await.map(|()| file),
            failure => failure,
        };
        upload.abandon().await;
        written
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

    async fn read_rows(
        &self,
        reader: &BlockReader,
        block: &Block,
        schema: &Schema,
    ) -> Result<RecordBatch> {
        let columns = Vec::from_iter(schema.stored_columns().map(|column| column.id));
        let fetched = reader.fetch(block, schema, &columns).await?;
        self.env().compute(move || fetched.decode(&columns)).await
    }
}

fn seal_rows(
    rows: &RecordBatch,
    schema: &Schema,
    key: &FileKey,
    row_group: u16,
) -> Result<RowGroup> {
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
