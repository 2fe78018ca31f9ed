//! Reads a live table's blocks under one schema, and rewrites its files.

use std::collections::BTreeSet;
use std::future::ready;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use futures::future::try_join_all;
use futures::stream::{self, BoxStream, TryChunksError};
use futures::{StreamExt, TryStreamExt};
use headrace_table::{
    Block, BlockId, BlockReader, ColumnId, Edit, FetchedBlock, Keys, RangeSet, Result, Schema,
    Table, TableError, TableFile,
};

use super::changes::{Changes, Patch};

const BLOCKS_FETCHED_AT_ONCE: usize = 4;

/// The `_position` column of `rows`.
pub(crate) fn positions(rows: &RecordBatch) -> &[i64] {
    rows["_position"].as_primitive::<Int64Type>().values()
}

/// `ids` in order, each once.
pub(crate) fn distinct(ids: impl IntoIterator<Item = ColumnId>) -> Vec<ColumnId> {
    Vec::from_iter(BTreeSet::from_iter(ids))
}

/// Whether another process changed a file first, so that the work on it must be done again.
pub(crate) fn is_overtaken(error: &TableError) -> bool {
    matches!(
        error,
        TableError::Conflict(_) | TableError::Erased { .. } | TableError::Expired { .. }
    )
}

#[derive(Clone)]
pub(crate) struct Scan {
    pub table: Table,
    pub keys: Arc<Keys>,
    pub schema: Arc<Schema>,
    reader: BlockReader,
}

impl Scan {
    pub fn new(table: &Table, keys: &Arc<Keys>, schema: Arc<Schema>) -> Self {
        Self {
            reader: BlockReader::new(table.clone(), keys.clone()),
            table: table.clone(),
            keys: keys.clone(),
            schema,
        }
    }

    /// `columns` of each block in `range` that is `wanted`, has rows, and has not expired.
    pub fn each<'a>(
        &'a self,
        range: Range<BlockId>,
        columns: &'a [ColumnId],
        wanted: impl Fn(&Block) -> bool + Send + 'a,
    ) -> BoxStream<'a, Result<(Block, RecordBatch)>> {
        let (start, end) = (range.start, range.end);
        let files = stream::try_unfold(start, move |next| self.blocks_from(next..end));
        let blocks = files.map_ok(|blocks| stream::iter(blocks).map(Ok));
        (blocks.try_flatten())
            .try_filter(move |block: &Block| ready(block.stored_rows() > 0 && wanted(block)))
            // Not `try_buffered`: its unfinished fetches stand still while the caller has a block,
            // and one that was reading a file's footer would keep the caller from that file for good.
            .try_chunks(BLOCKS_FETCHED_AT_ONCE)
            .map_err(|TryChunksError(_, error)| error)
            .and_then(move |blocks| self.fetch_all(blocks, columns))
            .map_ok(|fetched| stream::iter(fetched).map(Ok))
            .try_flatten()
            .try_filter_map(move |fetched: Option<(Block, FetchedBlock)>| {
                let decoded = fetched.map(|(block, it)| it.decode(columns).map(|it| (block, it)));
                ready(decoded.transpose())
            })
            .boxed()
    }

    /// One file's share of `range`, and the block after that file.
    async fn blocks_from(&self, range: Range<BlockId>) -> Result<Option<(Vec<Block>, BlockId)>> {
        if range.is_empty() {
            return Ok(None);
        }
        Ok(self.table.file_from(range.start).await?.map(|mut file| {
            let after = file.end_block();
            file.blocks.retain(|block| range.contains(&block.id));
            (file.blocks, after)
        }))
    }

    async fn fetch_all(
        &self,
        blocks: Vec<Block>,
        columns: &[ColumnId],
    ) -> Result<Vec<Option<(Block, FetchedBlock)>>> {
        let mut fetches = Vec::new();
        for block in blocks {
            fetches.push(self.fetch_unless_expired(block, columns));
        }
        try_join_all(fetches).await
    }

    async fn fetch_unless_expired(
        &self,
        block: Block,
        columns: &[ColumnId],
    ) -> Result<Option<(Block, FetchedBlock)>> {
        match self
            .reader
            .fetch_latest(&block, &self.schema, columns)
            .await
        {
            Err(TableError::Expired { .. }) => Ok(None),
            fetched => Ok(Some((block, fetched?))),
        }
    }

    /// `columns` of `block` as it was listed, or an error that [`is_overtaken`].
    pub async fn read(&self, block: &Block, columns: &[ColumnId]) -> Result<RecordBatch> {
        (self.reader.fetch(block, &self.schema, columns).await?).decode(columns)
    }

    /// `columns` of `block` as it now is, or `None` if it has expired.
    pub async fn read_latest(
        &self,
        block: Block,
        columns: &[ColumnId],
    ) -> Result<Option<RecordBatch>> {
        let fetched = self.fetch_unless_expired(block, columns).await?;
        fetched.map(|(_, it)| it.decode(columns)).transpose()
    }

    /// Rewrites `file` with what `patch` changes in the blocks whose ids are in `blocks`.
    pub async fn rewrite(
        &self,
        file: TableFile,
        blocks: &RangeSet,
        patch: &dyn Patch,
        edit: Edit,
    ) -> Result<()> {
        let values = stream::iter(file.blocks.clone()).then(move |block| async move {
            if !blocks.contains(block.id.0) {
                return Ok(Vec::new());
            }
            let rows = self.read(&block, patch.reads()).await?;
            Changes::of(patch, &self.schema, &rows)?.into_values()
        });
        (self.table.edit_file(&self.keys, file, edit, values.boxed())).await
    }
}
