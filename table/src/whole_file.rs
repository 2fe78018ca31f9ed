//! A data file that is read from end to end, at once or in parts, to be checked or copied.
//!
//! A chunk that keeps all its values is only decrypted and encrypted again, so its values cannot change.

use std::error::Error;
use std::sync::Arc;

use arrow_array::{ArrayRef, BooleanArray, RecordBatch, new_null_array};
use arrow_select::filter::filter;
use bytes::Bytes;
use rayon::prelude::*;
use xxhash_rust::xxh3::xxh3_64;

use crate::encoding::{Malformed, decode_column, encode_column, is_string_dictionary};
use crate::file::{
    ChunkPlace, Directory, FileKey, RowGroup, SealedChunk, open_chunk, reseal_chunk, seal_chunk,
};
use crate::{
    Block, BlockReader, Column, ColumnId, ColumnType, DataFile, Keys, RangeSet, Result, Schema,
    Table, TableError,
};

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

    /// All the stored columns of one block. Each page authenticates itself, so this works even if
    /// other blocks of the file are damaged.
    pub(crate) async fn read_rows(
        &self,
        reader: &BlockReader,
        block: &Block,
        schema: &Schema,
    ) -> Result<RecordBatch> {
        let columns = Vec::from_iter(schema.stored_columns().map(|column| column.id));
        let fetched = reader.fetch(block, schema, &columns).await?;
        self.env().compute(move || fetched.decode(&columns)).await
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
        for (row_group, group) in (0..).zip(&self.directory.groups) {
            for (index, column) in (0..)
                .zip(schema.stored_columns())
                .filter(|_| group.rows > 0)
            {
                let place = ChunkPlace {
                    row_group,
                    column: index,
                };
                self.decode(place, column.ty, column, group.rows)?;
            }
        }
        Ok(())
    }

    /// `block`, less `holes` and with the columns in `new`, as row group `row_group` of the file
    /// that `key` seals. `schema` is that file's, and may have other columns than this one.
    pub fn copy(
        &self,
        block: &Block,
        holes: Option<&RangeSet>,
        new: &[(ColumnId, ArrayRef)],
        row_group: u16,
        schema: &Schema,
        key: &FileKey,
    ) -> Result<RowGroup> {
        let rows = block.stored_rows();
        let kept = holes.map(|holes| {
            let is_kept = (block.positions()).map(|at| !holes.contains(at.0 - block.first.0));
            BooleanArray::from(Vec::from_iter(is_kept))
        });
        let copy = |&(index, column): &(u16, &Column)| {
            let to = ChunkPlace {
                row_group,
                column: index,
            };
            let old = self.directory.columns.get(&column.id).map(|&(index, ty)| {
                let from = ChunkPlace {
                    row_group: block.row_group,
                    column: index,
                };
                (from, ty)
            });
            let values = match (new.iter().find(|(id, _)| *id == column.id), old) {
                (Some((_, values)), _) => values.clone(),
                (None, Some((from, ty))) if ty == column.ty && kept.is_none() => {
                    let (sealed, has_dictionary) = self.chunk(from)?;
                    let from = (&self.directory.cipher, from);
                    return reseal_chunk(sealed, has_dictionary, from, (&key.cipher, to))
                        .map_err(|reason| self.damaged(column, reason));
                }
                (None, Some((from, ty))) if rows > 0 => self.decode(from, ty, column, rows)?,
                (None, _) => new_null_array(&column.ty.to_arrow(), rows as usize),
            };
            let values = match &kept {
                Some(kept) => filter(&values, kept).map_err(TableError::cannot_encode)?,
                None => values,
            };
            seal_values(&values, column, key, to)
        };
        let columns: Vec<_> = (0..).zip(schema.stored_columns()).collect();
        let chunks = match kept.is_none() && new.is_empty() {
            true => columns.iter().map(copy).collect::<Result<_>>()?,
            false => columns.par_iter().map(copy).collect::<Result<_>>()?,
        };
        Ok(RowGroup {
            rows: kept.map_or(rows as usize, |kept| kept.true_count()),
            chunks,
        })
    }

    fn decode(
        &self,
        place: ChunkPlace,
        stored: ColumnType,
        column: &Column,
        rows: u32,
    ) -> Result<ArrayRef> {
        let (sealed, has_dictionary) = self.chunk(place)?;
        open_chunk(
            sealed,
            has_dictionary,
            &self.directory.cipher,
            place,
            |pages| decode_column(pages, rows as usize, stored, column.ty),
        )
        .map_err(|reason| self.damaged(column, reason))
    }

    /// The sealed bytes, and whether they begin with a dictionary page.
    fn chunk(&self, place: ChunkPlace) -> Result<(&[u8], bool)> {
        let found = || {
            let group = self.directory.groups.get(usize::from(place.row_group))?;
            let chunk = group.chunks.get(usize::from(place.column))?;
            let start = chunk.range.start.checked_sub(self.start)?;
            let sealed =
                (self.bytes).get(start as usize..(chunk.range.end - self.start) as usize)?;
            Some((sealed, chunk.has_dictionary))
        };
        found().ok_or_else(|| TableError::damaged(&self.shown_as, Self::OTHER_BLOCKS))
    }

    fn damaged(&self, column: &Column, Malformed(reason): Malformed) -> TableError {
        TableError::damaged(
            &self.shown_as,
            format!("column {:?}: {reason}", column.name),
        )
    }
}

/// Encodes `rows` afresh, as row group `row_group` of the file that `key` seals.
pub(crate) fn seal_rows(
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

/// Encodes decoded values afresh, as a chunk of the file that `key` seals.
fn seal_values(
    values: &ArrayRef,
    column: &Column,
    key: &FileKey,
    place: ChunkPlace,
) -> Result<SealedChunk> {
    let seal = || -> Result<SealedChunk, Box<dyn Error>> {
        // Either way, no entry of a dictionary is left that only an erased row used.
        let values = match is_string_dictionary(values, column.ty) {
            true => values.clone(),
            false => arrow_cast::cast(values, &column.ty.to_arrow())?,
        };
        let pages = encode_column(&values, column.ty)?;
        Ok(seal_chunk(&pages, &key.cipher, place)?)
    };
    seal().map_err(TableError::cannot_encode)
}
