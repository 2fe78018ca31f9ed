//! A data file that is read from end to end, at once or in parts, to be checked or copied.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, new_null_array};
use bytes::Bytes;
use xxhash_rust::xxh3::xxh3_64;

use crate::encoding::{Form, Malformed, decode_column};
use crate::file::{
    ChunkPlace, Directory, FileCipher, GroupLayout, SealedChunk, open_chunk, reseal_chunk,
};
use crate::{BlockReader, Column, DataFile, Keys, Result, Schema, Span, Table, TableError};

impl Table {
    /// The file's bytes, checked against the log.
    pub(crate) async fn read_checked(&self, file: &DataFile) -> Result<Bytes> {
        let env = self.env();
        let damaged = |reason: &str| Err(env.damaged(&file.path, reason));
        let Some(bytes) = env.get(&file.path).await? else {
            return damaged("it is missing");
        };
        let (found, expected) = (bytes.len() as u64, file.bytes);
        if found != expected {
            return damaged(&format!(
                "it has {found} bytes, where {expected} were written"
            ));
        }
        let hashed = bytes.clone();
        self.check_checksum(file, env.compute(move || xxh3_64(&hashed)).await)?;
        Ok(bytes)
    }

    pub(crate) fn check_checksum(&self, file: &DataFile, found: u64) -> Result<()> {
        match found == file.checksum {
            true => Ok(()),
            false => Err((self.env()).damaged(&file.path, "it was altered, or is another file")),
        }
    }

    pub(crate) async fn read_whole(&self, keys: &Keys, file: &DataFile) -> Result<FilePart> {
        let (bytes, footer) = (self.read_checked(file).await?, file.footer_range());
        let footer = &bytes[footer.start as usize..footer.end as usize];
        let directory = Arc::new(self.directory_of(keys, file, footer)?);
        Ok(FilePart::new(
            bytes,
            0,
            directory,
            self.env().locate(&file.path),
        ))
    }

    /// All the stored columns of one span. Each page authenticates itself, so this works even if
    /// other row groups of the file are damaged.
    pub(crate) async fn read_rows(
        &self,
        reader: &BlockReader,
        span: &Span,
        schema: &Schema,
    ) -> Result<RecordBatch> {
        let columns = Vec::from_iter(schema.stored_columns().map(|column| column.id));
        let fetched = reader.fetch_span(span, schema, &columns).await?;
        self.env().compute(move || fetched.decode(&columns)).await
    }

    /// Where the rows of `span` lie among those of its row group, for a reader that is not ours.
    pub async fn rows_in_row_group(&self, keys: &Keys, span: &Span) -> Result<Range<usize>> {
        let (env, file) = (self.env(), &span.first().file);
        let footer = env.get_part(file, file.footer_range()).await?;
        let directory = self.directory_of(keys, file, &footer)?;
        let rows = directory.locate(span).map(|(_, rows)| rows);
        rows.ok_or_else(|| env.damaged(&file.path, FilePart::OTHER_BLOCKS))
    }

    /// `footer` is what lies at the file's [`footer_range`](DataFile::footer_range).
    pub(crate) fn directory_of(
        &self,
        keys: &Keys,
        file: &DataFile,
        footer: &[u8],
    ) -> Result<Directory> {
        Directory::read(
            footer,
            file,
            &self.env().locate(&file.path),
            self.id(),
            keys,
        )
    }
}

/// Some consecutive row groups of a file, or all of it.
#[derive(Clone)]
pub(crate) struct FilePart {
    bytes: Bytes,
    /// Where `bytes` lie in the file.
    start: u64,
    directory: Arc<Directory>,
    shown_as: String,
}

impl FilePart {
    pub const OTHER_BLOCKS: &str = "its blocks are not those in the log";

    pub fn new(bytes: Bytes, start: u64, directory: Arc<Directory>, shown_as: String) -> Self {
        Self {
            bytes,
            start,
            directory,
            shown_as,
        }
    }

    /// Authenticates and decodes every page.
    pub fn check(&self, schema: &Schema) -> Result<()> {
        for layout in &self.directory.groups {
            let group = StoredRowGroup { file: self, layout };
            for column in schema.stored_columns() {
                group.decode(column)?;
            }
        }
        Ok(())
    }

    /// The row group of which `span` is the whole.
    pub fn row_group(&self, span: &Span) -> Result<StoredRowGroup<'_>> {
        match self.directory.locate(span) {
            Some((layout, rows)) if rows.len() == layout.rows() => {
                Ok(StoredRowGroup { file: self, layout })
            }
            _ => Err(self.lacks_blocks()),
        }
    }

    fn lacks_blocks(&self) -> TableError {
        TableError::damaged(&self.shown_as, Self::OTHER_BLOCKS)
    }
}

pub(crate) struct StoredRowGroup<'a> {
    file: &'a FilePart,
    layout: &'a GroupLayout,
}

impl StoredRowGroup<'_> {
    /// The values of `column`, which are null if the file lacks it.
    pub fn decode(&self, column: &Column) -> Result<ArrayRef> {
        let (directory, rows) = (&self.file.directory, self.layout.rows());
        let Some(&(index, stored)) = directory.columns.get(&column.id).filter(|_| rows > 0) else {
            return Ok(new_null_array(&column.ty.to_arrow(), rows));
        };
        let (sealed, has_dictionary, place) = self.chunk(index)?;
        open_chunk(sealed, has_dictionary, &directory.cipher, place, |pages| {
            decode_column(pages, rows, stored, column.ty, Form::Arrow)
        })
        .map_err(|reason| self.damaged(column, reason))
    }

    /// The chunk of `column`, moved to `place` in the file that `cipher` seals. `None` if this file
    /// lacks the column, or has it in another type.
    pub fn reseal(
        &self,
        column: &Column,
        cipher: &FileCipher,
        place: ChunkPlace,
    ) -> Result<Option<SealedChunk>> {
        let directory = &self.file.directory;
        let stored = directory.columns.get(&column.id);
        let Some(&(index, _)) = stored.filter(|(_, ty)| *ty == column.ty) else {
            return Ok(None);
        };
        let (sealed, has_dictionary, from) = self.chunk(index)?;
        let from = (&directory.cipher, from);
        (reseal_chunk(sealed, has_dictionary, from, (cipher, place)).map(Some))
            .map_err(|reason| self.damaged(column, reason))
    }

    /// The sealed bytes, whether they begin with a dictionary page, and their place.
    fn chunk(&self, column: u16) -> Result<(&[u8], bool, ChunkPlace)> {
        let FilePart { bytes, start, .. } = self.file;
        let found = || {
            let chunk = self.layout.chunks.get(usize::from(column))?;
            let first = chunk.range.start.checked_sub(*start)?;
            let sealed = bytes.get(first as usize..(chunk.range.end - start) as usize)?;
            let row_group = self.layout.index;
            Some((
                sealed,
                chunk.has_dictionary,
                ChunkPlace { row_group, column },
            ))
        };
        found().ok_or_else(|| self.file.lacks_blocks())
    }

    fn damaged(&self, column: &Column, Malformed(reason): Malformed) -> TableError {
        let reason = format!("column {:?}: {reason}", column.name);
        TableError::damaged(&self.file.shown_as, reason)
    }
}
