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
    Block, BlockId, BlockReader, ColumnId, Edit, FetchedSpan, Keys, RangeSet, Result, Schema, Span,
    Table, TableError, TableFile,
};

use super::changes::{Changes, Patch};
use super::listed_block::{ListedBlock, Reading};

const SPANS_FETCHED_AT_ONCE: usize = 4;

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

/// A span, and those of its blocks that are wanted.
struct Fetched {
    blocks: Vec<ListedBlock>,
    span: FetchedSpan,
}

impl Fetched {
    fn into_blocks(
        self,
        columns: &[ColumnId],
    ) -> Result<BoxStream<'static, Result<(ListedBlock, RecordBatch)>>> {
        let rows = self.span.decode_blocks(columns)?;
        let with_rows = move |block: ListedBlock| rows.of_block(block.id).map(|it| (block, it));
        Ok(stream::iter(self.blocks).map(with_rows).boxed())
    }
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
    ) -> BoxStream<'a, Result<(ListedBlock, RecordBatch)>> {
        let (start, end) = (range.start, range.end);
        let files = stream::try_unfold(start, move |next| self.spans_from(next..end));
        let spans = files.map_ok(|spans| stream::iter(spans).map(Ok));
        (spans.try_flatten())
            .try_filter_map(move |span: Span| {
                let mut blocks = Vec::from_iter(ListedBlock::all_of(span));
                blocks.retain(|block| block.stored_rows() > 0 && wanted(block));
                ready(Ok((!blocks.is_empty()).then_some(blocks)))
            })
            // Not `try_buffered`: its unfinished fetches stand still while the caller has a block,
            // and one that was reading a file's footer would keep the caller from that file for good.
            .try_chunks(SPANS_FETCHED_AT_ONCE)
            .map_err(|TryChunksError(_, error)| error)
            .and_then(move |spans| self.fetch_all(spans, columns))
            .map_ok(|fetched| stream::iter(fetched).map(Ok))
            .try_flatten()
            .and_then(move |fetched: Fetched| ready(fetched.into_blocks(columns)))
            .try_flatten()
            .boxed()
    }

    /// One file's share of `range`, and the block after that file.
    async fn spans_from(&self, range: Range<BlockId>) -> Result<Option<(Vec<Span>, BlockId)>> {
        if range.is_empty() {
            return Ok(None);
        }
        Ok(self.table.file_from(range.start).await?.map(|mut file| {
            let after = file.end_block();
            file.blocks.retain(|block| range.contains(&block.id));
            (Span::cut(file.blocks), after)
        }))
    }

    /// Each of `spans` is some blocks of one span. Those that have expired are left out.
    async fn fetch_all(
        &self,
        spans: Vec<Vec<ListedBlock>>,
        columns: &[ColumnId],
    ) -> Result<Vec<Fetched>> {
        let mut fetches = Vec::new();
        for blocks in spans {
            fetches.push(async move {
                let span = self.fetch_unless_expired(blocks[0].span(), columns).await?;
                Ok::<_, TableError>(span.map(|span| Fetched { blocks, span }))
            });
        }
        Ok(try_join_all(fetches).await?.into_iter().flatten().collect())
    }

    async fn fetch_unless_expired(
        &self,
        span: &Span,
        columns: &[ColumnId],
    ) -> Result<Option<FetchedSpan>> {
        match (self.reader.fetch_span_latest(span, &self.schema, columns)).await {
            Err(TableError::Expired { .. }) => Ok(None),
            fetched => fetched.map(Some),
        }
    }

    /// `columns` of `block` as it was listed, or an error that [`is_overtaken`].
    pub async fn read(&self, block: &ListedBlock, columns: &[ColumnId]) -> Result<RecordBatch> {
        self.read_shared(block, columns, false).await
    }

    /// `columns` of `block` as it now is, or `None` if it has expired.
    pub async fn read_latest(
        &self,
        block: &ListedBlock,
        columns: &[ColumnId],
    ) -> Result<Option<RecordBatch>> {
        match self.read_shared(block, columns, true).await {
            Err(TableError::Expired { .. }) => Ok(None),
            rows => rows.map(Some),
        }
    }

    async fn read_shared(
        &self,
        block: &ListedBlock,
        columns: &[ColumnId],
        takes_latest: bool,
    ) -> Result<RecordBatch> {
        let reading = Reading {
            columns: columns.into(),
            takes_latest,
        };
        if let Some(rows) = block.decoded(&reading) {
            return rows.of_block(block.id);
        }
        let (reader, span) = (&self.reader, block.span());
        let fetched = match takes_latest {
            true => reader.fetch_span_latest(span, &self.schema, columns).await,
            false => reader.fetch_span(span, &self.schema, columns).await,
        };
        let rows = Arc::new(fetched?.decode_blocks(columns)?);
        block.keep(reading, &rows);
        rows.of_block(block.id)
    }

    /// Rewrites `file` with what `patch` changes in the blocks whose ids are in `blocks`.
    pub async fn rewrite(
        &self,
        file: TableFile,
        blocks: &RangeSet,
        patch: &dyn Patch,
        edit: Edit,
    ) -> Result<()> {
        let values = stream::iter(ListedBlock::all_in(&file)).then(move |block| async move {
            if !blocks.contains(block.id.0) {
                return Ok(Vec::new());
            }
            let rows = self.read(&block, patch.reads()).await?;
            Changes::of(patch, &self.schema, &rows)?.into_values()
        });
        (self.table.edit_file(&self.keys, file, edit, values.boxed())).await
    }
}
