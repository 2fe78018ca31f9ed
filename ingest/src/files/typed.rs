//! Reads Avro and Arrow IPC files, which declare their columns and are read from start to end.

use std::io::Read;

use arrow_array::RecordBatch;
use arrow_schema::{DataType, Field, Fields, SchemaRef};

use super::batch::BatchSize;
use super::conforming::{Conforming, check_growth};
use super::content::Content;
use crate::avro::{AvroFile, HEX};
use crate::decode::{ArrowFile, Conformer, DecodeError, Decoded, Layout, ReadOptions};

/// A block or a batch up to this size may be read before its file's turn.
pub(super) const USUAL_BLOCK_BYTES: usize = 16 << 20;

pub(super) enum TypedFile {
    Avro(Box<AvroFile<Box<dyn Read + Send>>>),
    Arrow(Box<ArrowFile>),
}

impl TypedFile {
    pub fn avro(content: &Content) -> Result<Self, DecodeError> {
        Ok(Self::Avro(AvroFile::open(content.decompressed()?)?.into()))
    }

    pub fn arrow(content: &Content) -> Result<Self, DecodeError> {
        let (length, content) = (content.len(), content.clone());
        let reader_at = move |offset| Box::new(content.reader_at(offset)) as Box<dyn Read>;
        Ok(Self::Arrow(
            ArrowFile::open(Box::new(reader_at), length)?.into(),
        ))
    }

    pub fn fields(&self) -> Fields {
        match self {
            Self::Avro(file) => file.fields(),
            Self::Arrow(file) => file.schema().fields().clone(),
        }
    }
}

pub(super) struct TypedReader {
    content: Content,
    file: TypedFile,
    size: BatchSize,
    pub conforming: Conforming,
    pub notes: Vec<String>,
}

impl TypedReader {
    pub fn new(
        content: &Content,
        mut file: TypedFile,
        schema: &SchemaRef,
        options: &ReadOptions,
        size: BatchSize,
    ) -> Result<Self, DecodeError> {
        let mut conformer = Conformer::for_file(&file.fields(), schema, options)?;
        let mut notes = Vec::new();
        if let TypedFile::Avro(file) = &mut file {
            for column in conformer.columns_from(&HEX) {
                notes.push(hex_note(schema.field(column))?);
            }
            file.project(&conformer.roots());
            conformer.project();
        }
        let rows = (size.bytes / (8 * schema.fields().len().max(1))).clamp(1, size.rows);
        let size = BatchSize { rows, ..size };
        Ok(Self {
            conforming: Conforming::new(conformer, size, content.len()),
            content: content.clone(),
            file,
            size,
            notes,
        })
    }

    pub fn next_batch(&mut self) -> Result<Option<Decoded>, DecodeError> {
        let (first_row, first_byte) = (self.conforming.next_row, self.conforming.decoded_bytes);
        let mut parts = Vec::new();
        // Each batch may become a commit, so a file's small ones are put together.
        while 2 * (self.conforming.next_row - first_row) < self.size.rows as u64
            && 2 * (self.conforming.decoded_bytes - first_byte) < self.size.bytes as u128
        {
            match self.conforming.next_part()? {
                Some(part) => parts.push(part),
                None => match self.read()? {
                    Some(batch) => self.conforming.push(batch),
                    None => break,
                },
            }
        }
        let conformer = &self.conforming.conformer;
        let complete = (!parts.is_empty()).then(|| conformer.complete(parts, Layout::Plain));
        complete.transpose()
    }

    fn read(&mut self) -> Result<Option<RecordBatch>, DecodeError> {
        let room = &mut |bytes| bytes <= USUAL_BLOCK_BYTES || self.content.wait_for_turn().is_ok();
        let BatchSize { rows, bytes } = self.size;
        let (batch, bytes_decoded) = match &mut self.file {
            TypedFile::Avro(file) => (file.next_batch(rows, bytes, room)?, file.bytes_decoded()),
            TypedFile::Arrow(file) => (file.next_batch(room)?, file.bytes_decoded()),
        };
        check_growth(self.content.len(), bytes_decoded.into(), None)?;
        Ok(batch)
    }

    pub fn share_read(&self) -> f64 {
        match &self.file {
            TypedFile::Avro(_) => self.content.share_read(),
            TypedFile::Arrow(file) => file.share_read(),
        }
    }
}

/// Avro's bytes become hex, so only a column of strings takes them.
fn hex_note(field: &Field) -> Result<String, DecodeError> {
    let column = field.name().clone();
    match field.data_type() {
        DataType::Utf8 => {}
        DataType::List(item) if item.data_type() == &DataType::Utf8 => {}
        _ => {
            let reason = "Avro's bytes are read as hex; give them a string column".into();
            return Err(DecodeError::Column { column, reason });
        }
    }
    Ok(format!("column {column:?}: read Avro's bytes as hex"))
}
