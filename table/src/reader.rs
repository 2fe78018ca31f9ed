//! Reads blocks in two steps, so that I/O and CPU work can run on different threads: `fetch`
//! brings the sealed chunks of the wanted columns, and `decode` turns any of them into Arrow.

use std::borrow::Cow;
use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array, RecordBatch, RecordBatchOptions, new_null_array};
use arrow_schema::Field;
use bytes::Bytes;
use foldhash::HashMap;
use lru::LruCache;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use crate::encoding::{Malformed, Pages, Parsed, decode_column};
use crate::file::{ChunkPlace, Directory, open_chunk};
use crate::storage::{ChunkSource, ReadCost};
use crate::{
    Block, Column, ColumnId, ColumnType, DataFile, Keys, Result, Schema, Table, TableError,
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

    /// Reads `columns` of `block`, to be decoded with the names and types they have in `schema`.
    ///
    /// A block that has moved to another file is followed. If it has lost rows since it was listed,
    /// or these columns have changed, it gives either the old values or [`TableError::Erased`]. A
    /// derived column that is not filled gives [`TableError::Underived`].
    pub async fn fetch(
        &self,
        block: &Block,
        schema: &Schema,
        columns: &[ColumnId],
    ) -> Result<FetchedBlock> {
        let (listed, mut block) = (block.revision_for(columns), Cow::Borrowed(block));
        loop {
            let failure = match self.fetch_in_place(&block, schema, columns).await {
                Err(failure @ (TableError::Damaged { .. } | TableError::Underived { .. })) => {
                    failure
                }
                outcome => return outcome,
            };
            let current = self.table.current(&block).await?;
            if current.revision_for(columns) > listed {
                return Err(TableError::Erased { block: block.id });
            }
            if current.file() == block.file() {
                return Err(failure);
            }
            block = Cow::Owned(current);
        }
    }

    /// As [`fetch`](Self::fetch), for a reader that will take the block as it now is.
    pub async fn fetch_latest(
        &self,
        block: &Block,
        schema: &Schema,
        columns: &[ColumnId],
    ) -> Result<FetchedBlock> {
        let mut block = Cow::Borrowed(block);
        loop {
            match self.fetch(&block, schema, columns).await {
                Err(TableError::Erased { .. }) => {
                    block = Cow::Owned(self.table.current(&block).await?);
                }
                outcome => return outcome,
            }
        }
    }

    async fn fetch_in_place(
        &self,
        block: &Block,
        schema: &Schema,
        columns: &[ColumnId],
    ) -> Result<FetchedBlock> {
        let (env, file) = (self.table.env(), &block.file);
        let mut read_footer = false;
        let cell = self.directories.lock().cell_for(file);
        let directory = cell.get_or_try_init(|| {
            read_footer = true;
            self.read_directory(file)
        });
        let directory = directory.await?.clone();
        let group = (directory.groups.get(usize::from(block.row_group)))
            .filter(|group| group.rows == block.stored_rows())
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
        let (sealed, mut cost) = self.source.read(env, block, &wanted).await?;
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
                    row_group: block.row_group,
                    column: index,
                },
                ty,
            });
            let column = readable_column(schema, *id, chunk.as_ref())?;
            fetched.insert(*id, (column.clone(), chunk));
        }
        Ok(FetchedBlock {
            block: block.clone(),
            rows: block.stored_rows() as usize,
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
        let weight =
            |file: &DataFile| file.footer_bytes + file.skipped_bytes / 2 + DIRECTORY_OVERHEAD_BYTES;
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

struct Chunk {
    sealed: Bytes,
    has_dictionary: bool,
    place: ChunkPlace,
    ty: ColumnType,
}

/// Some columns of a block, still sealed.
pub struct FetchedBlock {
    block: Block,
    rows: usize,
    shown_as: String,
    directory: Arc<Directory>,
    /// A column has no chunk if the file was written before it was added or after it was retired.
    columns: HashMap<ColumnId, (Column, Option<Chunk>)>,
    cost: ReadCost,
}

impl FetchedBlock {
    /// What the fetch read from the store, the footer included unless it was cached.
    pub fn bytes_read(&self) -> u64 {
        self.cost.bytes_read
    }

    pub fn cost(&self) -> ReadCost {
        self.cost
    }

    /// Decodes any of the fetched columns, in the order given.
    ///
    /// A column, or its items, may come as `Dictionary(Int32, _)` whose entries are distinct, not
    /// null and all used, and whose null slots have key 0. A column that the file lacks is null.
    /// A column widened after the reader's schema stays wide if a value needs it.
    pub fn decode(&self, columns: &[ColumnId]) -> Result<RecordBatch> {
        let (mut fields, mut arrays) = (Vec::new(), Vec::new());
        for id in columns {
            let not_fetched = || TableError::Invalid(format!("column {id} was not fetched"));
            let (column, chunk) = self.columns.get(id).ok_or_else(not_fetched)?;
            let array = self.decode_one(column, chunk.as_ref())?;
            fields.push(Field::new(&column.name, array.data_type().clone(), true));
            arrays.push(array);
        }
        let schema = Arc::new(arrow_schema::Schema::new(fields));
        let options = RecordBatchOptions::new().with_row_count(Some(self.rows));
        RecordBatch::try_new_with_options(schema, arrays, &options)
            .map_err(|error| TableError::damaged(&self.shown_as, error))
    }

    /// Authenticates and decompresses every fetched page without decoding it, and returns their
    /// total size. No reader of these files can do less.
    pub fn open_pages(&self) -> Result<usize> {
        let size = |pages: &Pages<&[u8]>| {
            Ok(pages.data.bytes.len() + pages.dictionary.as_ref().map_or(0, |p| p.bytes.len()))
        };
        let stored = self.columns.values();
        let stored = stored.filter_map(|(column, chunk)| Some((column, chunk.as_ref()?)));
        stored
            .map(|(column, chunk)| self.open(column, chunk, size))
            .sum()
    }

    fn decode_one(&self, column: &Column, chunk: Option<&Chunk>) -> Result<ArrayRef> {
        match chunk.filter(|_| self.rows > 0) {
            Some(chunk) => self.open(column, chunk, |pages| {
                decode_column(pages, self.rows, chunk.ty, column.ty)
            }),
            None if column.id == ColumnId::POSITION => {
                let mut positions = Vec::with_capacity(self.rows);
                self.block
                    .positions()
                    .for_each(|at| positions.push(at.0 as i64));
                Ok(Arc::new(Int64Array::from(positions)))
            }
            None => Ok(new_null_array(&column.ty.to_arrow(), self.rows)),
        }
    }

    fn open<T>(
        &self,
        column: &Column,
        chunk: &Chunk,
        read: impl FnOnce(&Pages<&[u8]>) -> Parsed<T>,
    ) -> Result<T> {
        let cipher = &self.directory.cipher;
        open_chunk(
            &chunk.sealed,
            chunk.has_dictionary,
            cipher,
            chunk.place,
            read,
        )
        .map_err(|Malformed(reason)| {
            TableError::damaged(
                &self.shown_as,
                format!("column {:?}: {reason}", column.name),
            )
        })
    }
}
