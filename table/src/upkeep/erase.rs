//! Takes chosen rows out of the table for good. They leave holes: no other row's position changes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow_array::RecordBatch;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};

use super::rewrite::Replacement;
use crate::{
    BlockId, BlockReader, ColumnId, Keys, Position, RangeSet, Reason, Result, Schema, Span, Table,
    TableError, TableFile,
};

const SPANS_SEARCHED_AT_ONCE: usize = 4;

type Choose = dyn Fn(&RecordBatch) -> Result<Vec<Position>> + Send + Sync;
/// For each block, rows counted from its first.
type Holes = BTreeMap<BlockId, RangeSet>;
type Prepare = dyn Fn(TableFile, Holes) -> BoxFuture<'static, Result<()>> + Send + Sync;

/// Which rows to erase.
#[derive(Clone)]
pub struct Erasure {
    schema: Arc<Schema>,
    columns: Arc<[ColumnId]>,
    choose: Arc<Choose>,
    prepare: Option<Arc<Prepare>>,
}

impl Erasure {
    /// `choose` is given `columns` of each span, and returns the positions of the rows to erase.
    pub fn new(
        schema: Arc<Schema>,
        columns: &[ColumnId],
        choose: impl Fn(&RecordBatch) -> Result<Vec<Position>> + Send + Sync + 'static,
    ) -> Self {
        Self {
            schema,
            columns: columns.into(),
            choose: Arc::new(choose),
            prepare: None,
        }
    }

    /// Calls `prepare` with each file and the rows that it is about to lose, counted from the first
    /// of their block, while they can still be read. It is called again if the file moves meanwhile.
    #[must_use]
    pub fn before_each<Prepared: Future<Output = Result<()>> + Send + 'static>(
        self,
        prepare: impl Fn(TableFile, Holes) -> Prepared + Send + Sync + 'static,
    ) -> Self {
        let prepare = move |file, holes| prepare(file, holes).boxed();
        Self {
            prepare: Some(Arc::new(prepare)),
            ..self
        }
    }

    /// Counts the rows that [`run`](Self::run) would erase, and the files that hold them.
    pub async fn count(&self, table: &Table, keys: &Arc<Keys>) -> Result<(u64, usize)> {
        let reader = &BlockReader::new(table.clone(), keys.clone());
        let (rows, files) = (&AtomicU64::new(0), &AtomicU64::new(0));
        let counted_through = &AtomicU64::new(0);
        let searched = table
            .replace_each(keys, |mut file| async move {
                // A merge may have joined it to blocks that are already counted.
                let end = file.end_block().0;
                (file.blocks).retain(|block| block.id.0 >= counted_through.load(Ordering::Relaxed));
                let holes = self.search(table, reader, &file).await?;
                rows.fetch_add(holes.values().map(RangeSet::len).sum(), Ordering::Relaxed);
                files.fetch_add((!holes.is_empty()).into(), Ordering::Relaxed);
                counted_through.store(end, Ordering::Relaxed);
                Ok(None)
            })
            .await?;
        searched.if_complete()?;
        Ok((
            rows.load(Ordering::Relaxed),
            files.load(Ordering::Relaxed) as usize,
        ))
    }

    /// Erases the chosen rows among those committed so far, whatever holds them, and deletes every
    /// old copy. Counts the rows and the files rewritten. After an error, run it again.
    ///
    /// Damaged files are passed over, and then named in [`TableError::LeftOut`].
    pub async fn run(&self, table: &Table, keys: &Arc<Keys>) -> Result<(u64, usize)> {
        let reader = &BlockReader::new(table.clone(), keys.clone());
        let order = &table.column_order().await?;
        let replaced = table.replace_each(keys, |file| async move {
            let holes = self.search(table, reader, &file).await?;
            if let Some(prepare) = self.prepare.as_ref().filter(|_| !holes.is_empty()) {
                prepare(file.clone(), holes.clone()).await?;
            }
            Ok((!holes.is_empty()).then(|| Replacement {
                holes,
                ..Replacement::new(Reason::Erase, vec![file], order)
            }))
        });
        let mut replaced = replaced.await?;
        replaced.note_damage_of(table.drop_old_sections(keys, order).await?);
        table.purge().await?;
        Ok((replaced.rows_erased, replaced.if_complete()?))
    }

    async fn search(&self, table: &Table, reader: &BlockReader, file: &TableFile) -> Result<Holes> {
        let searches = stream::iter(file.spans()).map(|span| self.search_span(table, reader, span));
        let found: Vec<Holes> = (searches.buffered(SPANS_SEARCHED_AT_ONCE).try_collect()).await?;
        Ok(found.into_iter().flatten().collect())
    }

    async fn search_span(&self, table: &Table, reader: &BlockReader, span: Span) -> Result<Holes> {
        let (mut holes, ids) = (Holes::new(), span.ids());
        if span.stored_rows() == 0 {
            return Ok(holes);
        }
        // A fill replaces the file, so the search of it starts again.
        if table.await_derived(&self.columns, ids.end).await? {
            return Err(TableError::Erased { block: ids.start });
        }
        let fetched = reader.fetch_span(&span, &self.schema, &self.columns);
        let fetched = fetched.await?;
        let Self {
            columns, choose, ..
        } = self.clone();
        let chosen = table
            .env()
            .compute(move || choose(&fetched.decode(&columns)?));
        for position in chosen.await? {
            let after = (span.blocks()).partition_point(|block| block.first <= position);
            let block = &span.blocks()[after.saturating_sub(1)];
            let row = position.0.wrapping_sub(block.first.0);
            if row >= block.rows.into() || block.holes().contains(row) {
                let id = block.id;
                return Err(TableError::Invalid(format!(
                    "block {id} has no row {position} to erase"
                )));
            }
            holes.entry(block.id).or_default().insert_one(row);
        }
        Ok(holes)
    }
}
