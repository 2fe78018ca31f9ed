//! Reads spans in two steps, so that I/O and CPU work can run on different threads: `fetch_span`
//! brings the sealed chunks of the wanted columns, and `decode` turns any of them into Arrow.

mod excerpt;
mod fetched;
mod span_rows;

use std::sync::Arc;

use foldhash::HashMap;
use lru::LruCache;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use self::fetched::Chunk;
pub use self::fetched::FetchedSpan;
pub use self::span_rows::SpanRows;
use crate::file::{ChunkPlace, Directory};
use crate::storage::ChunkSource;
use crate::{
    Block, BlockId, Column, ColumnId, DataFile, Keys, Result, Schema, Span, Table, TableError,
};

const DIRECTORY_CACHE_BYTES: u64 = 16 << 20;
/// A parsed directory takes less than half of the stored footer, plus this for its key schedule.
const DIRECTORY_OVERHEAD_BYTES: u64 = 1024;

/// Clones share one cache of files' directories.
#[derive(Clone)]
pub struct BlockReader {
    table: Table,
    keys: Arc<Keys>,
    directories: Arc<Mutex<DirectoryCache>>,
    source: ChunkSource,
}

impl BlockReader {
    pub fn new(table: Table, keys: Arc<Keys>) -> Self {
        let directories = DirectoryCache {
            entries: LruCache::unbounded(),
            bytes: 0,
        };
        Self {
            table,
            keys,
            directories: Arc::new(Mutex::new(directories)),
            source: ChunkSource::default(),
        }
    }

    /// A clone that gets its chunks from `source`.
    #[must_use]
    pub fn through(&self, source: ChunkSource) -> Self {
        Self {
            source,
            ..self.clone()
        }
    }

    /// Empties the cache of directories, and so lets go of the files' keys.
    pub fn forget_directories(&self) {
        let mut directories = self.directories.lock();
        directories.entries.clear();
        directories.bytes = 0;
    }

    /// Reads `columns` of `span`, to be decoded with the names and types they have in `schema`.
    ///
    /// A span that has moved to another file is followed. If it has lost rows since it was listed,
    /// or these columns have changed, it gives either the old values or [`TableError::Erased`]. A
    /// derived column that is not filled gives [`TableError::Underived`].
    pub async fn fetch_span(
        &self,
        listed: &Span,
        schema: &Schema,
        columns: &[ColumnId],
    ) -> Result<FetchedSpan> {
        let mut span = listed.clone();
        loop {
            let failure = match self.fetch_in_place(&span, schema, columns).await {
                Err(failure @ (TableError::Damaged { .. } | TableError::Underived { .. })) => {
                    failure
                }
                outcome => return outcome,
            };
            let current = self.table.current_span(&span).await?;
            let has_changed = |(now, then): &(&Block, &Block)| {
                now.revision_for(columns) > then.revision_for(columns)
            };
            let mut blocks = current.blocks().iter().zip(listed.blocks());
            if let Some((changed, _)) = blocks.find(has_changed) {
                return Err(TableError::Erased { block: changed.id });
            }
            if current.first().file() == span.first().file() {
                return Err(failure);
            }
            span = current;
        }
    }

    /// As [`fetch_span`](Self::fetch_span), for a reader that will take the blocks as they now are.
    pub async fn fetch_span_latest(
        &self,
        span: &Span,
        schema: &Schema,
        columns: &[ColumnId],
    ) -> Result<FetchedSpan> {
        let mut span = span.clone();
        loop {
            match self.fetch_span(&span, schema, columns).await {
                Err(TableError::Erased { .. }) => span = self.table.current_span(&span).await?,
                outcome => return outcome,
            }
        }
    }

    /// Fetches a span of one block. That costs as much as its whole row group does.
    pub async fn fetch(
        &self,
        block: &Block,
        schema: &Schema,
        columns: &[ColumnId],
    ) -> Result<FetchedSpan> {
        (self.fetch_span(&block.clone().into(), schema, columns)).await
    }

    async fn fetch_in_place(
        &self,
        span: &Span,
        schema: &Schema,
        columns: &[ColumnId],
    ) -> Result<FetchedSpan> {
        let (env, file) = (self.table.env(), &span.first().file);
        let mut read_footer = false;
        let cell = self.directories.lock().cell_for(file);
        let directory = cell.get_or_try_init(|| {
            read_footer = true;
            self.read_directory(file)
        });
        let directory = directory.await?.clone();
        let (group, rows) = (directory.locate(span))
            .ok_or_else(|| env.damaged(&file.path, "its rows are not those in the log"))?;

        let layout_of = |id| {
            let &(index, ty) = directory.columns.get(id)?;
            Some((index, ty, group.chunks.get(usize::from(index))?))
        };
        let mut lacking = columns.iter().filter(|id| layout_of(id).is_none());
        if let Some(section) = lacking.find_map(|&id| schema.section_of(id)) {
            return Err(TableError::Underived {
                section: section.name.clone(),
                cause: "wait for the deriver, or run `headrace derive --once`".into(),
            });
        }
        let range_of = |id| layout_of(id).map(|(_, _, chunk)| (*id, chunk.range.clone()));
        let wanted: Vec<_> = columns.iter().filter_map(range_of).collect();
        let first = BlockId(span.first().first_in_file().0 + u64::from(group.first_place));
        let (sealed, mut cost) = self.source.read(env, (first, file), &wanted).await?;
        if read_footer {
            let footer = file.footer_range();
            cost.requests += 1;
            cost.bytes_read += footer.end - footer.start;
        }

        let mut sealed = sealed.into_iter();
        let mut fetched = HashMap::default();
        for id in columns {
            let chunk = layout_of(id).map(|(index, ty, layout)| Chunk {
                sealed: sealed
                    .next()
                    .expect("each chunk that the file has was read"),
                has_dictionary: layout.has_dictionary,
                place: ChunkPlace {
                    row_group: group.index,
                    column: index,
                },
                ty,
            });
            let column = readable_column(schema, *id, chunk.as_ref())?;
            fetched.insert(*id, (column.clone(), chunk));
        }
        Ok(FetchedSpan {
            span: span.clone(),
            rows,
            row_group_rows: group.rows(),
            shown_as: env.locate(&file.path),
            directory,
            columns: fetched,
            cost,
        })
    }

    async fn read_directory(&self, file: &DataFile) -> Result<Arc<Directory>> {
        self.table.check_keys(&self.keys)?;
        let env = self.table.env();
        let range = [file.footer_range()];
        let bytes = env.get_ranges(&file.path, file.bytes, &range).await?;
        let (shown_as, table) = (env.locate(&file.path), self.table.id());
        Directory::read(&bytes[0], file, &shown_as, table, &self.keys).map(Arc::new)
    }
}

fn readable_column<'a>(
    schema: &'a Schema,
    id: ColumnId,
    chunk: Option<&Chunk>,
) -> Result<&'a Column> {
    let readable = |column: &&Column| {
        let wanted = column.ty;
        chunk.is_none_or(|&Chunk { ty, .. }| {
            ty == wanted || ty.widens_to(wanted) || wanted.widens_to(ty)
        })
    };
    schema.column(id).filter(readable).ok_or_else(|| {
        let version = schema.version;
        TableError::Invalid(format!(
            "column {id} of schema {version} is not this table's"
        ))
    })
}

/// Holds cells, so that blocks of one file that are fetched together read its footer once.
struct DirectoryCache {
    entries: LruCache<Arc<DataFile>, Arc<OnceCell<Arc<Directory>>>>,
    bytes: u64,
}

impl DirectoryCache {
    fn cell_for(&mut self, file: &Arc<DataFile>) -> Arc<OnceCell<Arc<Directory>>> {
        if let Some(cell) = self.entries.get(file) {
            return cell.clone();
        }
        let weight = |file: &DataFile| {
            let row_offsets = u64::from(file.blocks) * size_of::<u32>() as u64;
            file.footer_bytes + file.skipped_bytes / 2 + row_offsets + DIRECTORY_OVERHEAD_BYTES
        };
        self.bytes += weight(file);
        while self.bytes > DIRECTORY_CACHE_BYTES
            && let Some((oldest, _)) = self.entries.pop_lru()
        {
            self.bytes -= weight(&oldest);
        }
        self.entries
            .get_or_insert(file.clone(), Arc::default)
            .clone()
    }
}
