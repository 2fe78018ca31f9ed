//! Reads a file of any format as batches of the table's schema.

use arrow_buffer::BooleanBuffer;
use arrow_schema::SchemaRef;

use super::batch::BatchSize;
use super::content::Content;
use super::parquet::ParquetReader;
use crate::decode::{DecodeError, Decoded, Form, Options, TextReader};

pub(super) struct FileReader {
    content: Content,
    format: Format,
    size: BatchSize,
    form: Form,
}

enum Format {
    Text(Box<TextReader<'static>>),
    Parquet(Box<ParquetReader>),
}

impl FileReader {
    pub(super) fn new(
        content: Content,
        schema: &SchemaRef,
        options: &Options,
        size: BatchSize,
    ) -> Result<Self, DecodeError> {
        let (form, format) = if content.is_parquet() {
            let reader = ParquetReader::new(&content, schema, options, size)?;
            (Form::json(options), Format::Parquet(reader.into()))
        } else {
            let reader = TextReader::new(content.decompressed()?, schema, options)?;
            (reader.form().clone(), Format::Text(reader.into()))
        };
        Ok(Self {
            content,
            format,
            size,
            form,
        })
    }

    pub(super) fn next_batch(&mut self) -> Result<Option<Decoded>, DecodeError> {
        match &mut self.format {
            Format::Text(reader) => reader.next_batch(self.size.rows, self.size.bytes),
            Format::Parquet(reader) => reader.next_batch(),
        }
    }

    /// `None` unless the file is text.
    pub(super) fn text(&self) -> Option<&TextReader<'static>> {
        match &self.format {
            Format::Text(reader) => Some(reader),
            _ => None,
        }
    }

    /// As [`TextReader::header`].
    pub(super) fn header(&self) -> Option<Vec<(String, Option<usize>)>> {
        match &self.format {
            Format::Text(reader) => reader.header(),
            Format::Parquet(reader) => Some(reader.header()),
        }
    }

    /// As [`TextReader::next_batch_with_fields`].
    pub(super) fn next_batch_with_fields(
        &mut self,
    ) -> Result<Option<(Decoded, Vec<BooleanBuffer>)>, DecodeError> {
        match &mut self.format {
            Format::Text(reader) => reader.next_batch_with_fields(self.size.rows, self.size.bytes),
            Format::Parquet(reader) => Ok(reader.next_batch()?.map(|decoded| {
                let fields = decoded.fields_of_header(&reader.header());
                (decoded, fields)
            })),
        }
    }

    /// About how much memory the reader keeps between batches.
    pub(super) fn bytes_held(&self) -> usize {
        /// The text that was read last, and a decompressor's usual window.
        const TEXT_BYTES: usize = 8 << 20;
        match &self.format {
            Format::Text(_) => TEXT_BYTES,
            Format::Parquet(reader) => reader.bytes_held,
        }
    }

    /// The form in which rejected rows are given.
    pub(super) fn form(&self) -> &Form {
        &self.form
    }

    pub(super) fn notes(&self) -> Vec<String> {
        match &self.format {
            Format::Text(reader) => reader.notes(),
            Format::Parquet(reader) => reader.notes.clone(),
        }
    }

    pub(super) fn share_read(&self) -> f64 {
        match &self.format {
            Format::Text(_) => self.content.share_read(),
            Format::Parquet(reader) => reader.share_read(),
        }
    }
}
