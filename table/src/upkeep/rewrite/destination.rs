//! The file that a rewrite writes: its columns, key and format, and sealing values under them.

use std::error::Error;
use std::sync::Arc;

use arrow_array::ArrayRef;

use crate::encoding::{encode_column, is_string_dictionary};
use crate::file::{ChunkPlace, FileKey, SealedChunk, seal_chunk};
use crate::{Column, Format, Result, Schema, TableError};

pub(super) struct Destination {
    pub schema: Arc<Schema>,
    pub key: FileKey,
    pub format: Format,
}

impl Destination {
    /// Each stored column, and the place of its chunk in `row_group`.
    pub fn places(&self, row_group: u16) -> impl Iterator<Item = (ChunkPlace, &Column)> {
        let places = (0..).map(move |column| ChunkPlace { row_group, column });
        places.zip(self.schema.stored_columns())
    }

    /// Encodes decoded values afresh.
    pub fn seal(
        &self,
        values: &ArrayRef,
        column: &Column,
        place: ChunkPlace,
    ) -> Result<SealedChunk> {
        let seal = || -> Result<SealedChunk, Box<dyn Error>> {
            // Either way, no entry of a dictionary is left that only an erased row used.
            let values = match is_string_dictionary(values, column.ty) {
                true => values.clone(),
                false => column.ty.plain(values)?,
            };
            let pages = encode_column(&values, column.ty, self.format)?;
            Ok(seal_chunk(&pages, &self.key.cipher, place, self.format)?)
        };
        seal().map_err(TableError::cannot_encode)
    }
}
