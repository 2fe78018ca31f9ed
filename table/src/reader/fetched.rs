//! The sealed chunks of a span's row group, and decoding the span's rows from them.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array, RecordBatch, RecordBatchOptions, new_null_array};
use arrow_schema::Field;
use bytes::Bytes;
use foldhash::HashMap;

use super::excerpt::excerpt;
use super::span_rows::SpanRows;
use crate::encoding::packed::{self, Census, PackedColumn, Picks};
use crate::encoding::{Form, Malformed, OpenPage, Pages, Parsed, decode_column};
use crate::file::{ChunkPlace, Directory, open_chunk};
use crate::storage::ReadCost;
use crate::{Column, ColumnId, ColumnType, Result, Span, TableError};

pub(super) struct Chunk {
    pub sealed: Bytes,
    pub has_dictionary: bool,
    pub place: ChunkPlace,
    pub ty: ColumnType,
}

/// Some columns of a span, still sealed.
pub struct FetchedSpan {
    pub(super) span: Span,
    /// The span's, among those of its row group.
    pub(super) rows: Range<usize>,
    pub(super) row_group_rows: usize,
    pub(super) shown_as: String,
    pub(super) directory: Arc<Directory>,
    /// A column has no chunk if the file was written before it was added or after it was retired.
    pub(super) columns: HashMap<ColumnId, (Column, Option<Chunk>)>,
    pub(super) cost: ReadCost,
}

impl FetchedSpan {
    /// The blocks as they were when they were read.
    pub fn span(&self) -> &Span {
        &self.span
    }

    /// How many rows are decoded, one column at a time, to give the span's.
    pub fn row_group_rows(&self) -> usize {
        self.row_group_rows
    }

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
            let (column, chunk) = self.column(*id)?;
            let array = self.decode_one(column, chunk, Form::Arrow)?;
            fields.push(Field::new(&column.name, array.data_type().clone(), true));
            arrays.push(array);
        }
        let schema = Arc::new(arrow_schema::Schema::new(fields));
        let options = RecordBatchOptions::new().with_row_count(Some(self.rows.len()));
        RecordBatch::try_new_with_options(schema, arrays, &options)
            .map_err(|error| TableError::damaged(&self.shown_as, error))
    }

    /// The same, to be taken a block at a time.
    pub fn decode_blocks(&self, columns: &[ColumnId]) -> Result<SpanRows> {
        Ok(SpanRows::new(&self.span, self.decode(columns)?))
    }

    /// As [`decode`](Self::decode), for one column, in as few bytes as its pages allow.
    ///
    /// A dictionary may also have `UInt8` or `UInt16` keys, and then has fewer entries than those
    /// can count. Values, items or entries of 64-bit integers may come as `UInt32`. Lists that
    /// are stored once for several rows come as `Dictionary(Int32, List)`, with no null key.
    pub fn decode_compact(&self, column: ColumnId) -> Result<ArrayRef> {
        let (column, chunk) = self.column(column)?;
        // Cutting rows out of a row group takes the usual arrays.
        let is_whole = self.rows.len() == self.row_group_rows;
        self.decode_one(
            column,
            chunk,
            if is_whole { Form::Compact } else { Form::Arrow },
        )
    }

    /// One column, decrypted and decompressed but not decoded, and the counts of its row group. Its
    /// values are of the type that they were stored as.
    ///
    /// `None` if it must be decoded: a list has a null item, or these are positions that no page has.
    pub fn pack(&self, column: ColumnId) -> Result<Option<(PackedColumn, Census)>> {
        let ((column, chunk), rows) = (self.column(column)?, self.rows.len());
        let Some(chunk) = chunk.filter(|_| rows > 0) else {
            let census = Census {
                rows,
                nulls: rows,
                items: 0,
            };
            return Ok(
                (column.id != ColumnId::POSITION).then(|| (PackedColumn::of_nulls(rows), census))
            );
        };
        let whole = self.open(column, chunk, |pages| {
            packed::read_column(pages, self.row_group_rows, chunk.ty)
        })?;
        Ok(
            whole.map(|(whole, census)| match rows == self.row_group_rows {
                true => (whole, census),
                false => (whole.take(&Picks::of_runs([self.rows.clone()])), census),
            }),
        )
    }

    /// Authenticates every fetched page, decompresses those that need it, and returns their total
    /// size. No reader of these files can do less.
    pub fn open_pages(&self) -> Result<usize> {
        let size = |pages: &Pages<OpenPage>| {
            Ok(pages.data.size + pages.dictionary.as_ref().map_or(0, |page| page.size))
        };
        let stored = self.columns.values();
        let stored = stored.filter_map(|(column, chunk)| Some((column, chunk.as_ref()?)));
        stored
            .map(|(column, chunk)| self.open(column, chunk, size))
            .sum()
    }

    fn column(&self, id: ColumnId) -> Result<(&Column, Option<&Chunk>)> {
        let not_fetched = || TableError::Invalid(format!("column {id} was not fetched"));
        let (column, chunk) = self.columns.get(&id).ok_or_else(not_fetched)?;
        Ok((column, chunk.as_ref()))
    }

    fn decode_one(&self, column: &Column, chunk: Option<&Chunk>, form: Form) -> Result<ArrayRef> {
        let rows = self.rows.len();
        match chunk.filter(|_| rows > 0) {
            Some(chunk) => self.own_rows(self.open(column, chunk, |pages| {
                decode_column(pages, self.row_group_rows, chunk.ty, column.ty, form)
            })?),
            None if column.id == ColumnId::POSITION => {
                let mut positions = Vec::with_capacity(rows);
                (self.span.positions()).for_each(|at| positions.push(at.0 as i64));
                Ok(Arc::new(Int64Array::from(positions)))
            }
            None => Ok(new_null_array(&column.ty.to_arrow(), rows)),
        }
    }

    /// The span's part of a column of its row group.
    fn own_rows(&self, column: ArrayRef) -> Result<ArrayRef> {
        if self.rows.len() == self.row_group_rows {
            return Ok(column);
        }
        excerpt(&column, self.rows.clone())
            .map_err(|error| TableError::damaged(&self.shown_as, error))
    }

    fn open<T>(
        &self,
        column: &Column,
        chunk: &Chunk,
        read: impl FnOnce(&Pages<OpenPage>) -> Parsed<T>,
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
