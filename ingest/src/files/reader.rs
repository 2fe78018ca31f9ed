//! Reads a file of any format as batches of the table's schema.

use std::io::Read;

use arrow_buffer::BooleanBuffer;
use arrow_schema::{Fields, SchemaRef};

use super::batch::BatchSize;
use super::content::Content;
use super::parquet::{self, ParquetReader};
use super::typed::{TypedFile, TypedReader, USUAL_BLOCK_BYTES};
use crate::avro::AvroFile;
use crate::decode::{
    Conformer, DecodeError, Decoded, FileFormat, Form, ReadOptions, StringNotes, TextReader,
    TfRecordReader, absent_note,
};

type TfRecords = TfRecordReader<Box<dyn Read + Send>>;

pub(super) struct FileReader {
    content: Content,
    format: Format,
    size: BatchSize,
    form: Form,
    /// That on the columns which a typed file lacks.
    absent_note: Option<String>,
    string_notes: StringNotes,
    /// Whether lists are cut out of text at a separator that the user did not give.
    guesses_separator: bool,
}

enum Format {
    Text(Box<TextReader<'static>>),
    TfRecord(Box<TfRecords>),
    Parquet(Box<ParquetReader>),
    Typed(Box<TypedReader>),
}

/// The columns that a file declares, or for TFRecord those of its first records. `None` for text.
pub(super) fn declared_fields(content: &Content) -> Result<Option<Fields>, DecodeError> {
    Ok(Some(match content.format() {
        FileFormat::Parquet => content.named(parquet::read_metadata(content)?.schema().fields()),
        FileFormat::Arrow => TypedFile::arrow(content)?.fields(),
        FileFormat::Avro => TypedFile::avro(content)?.fields(),
        FileFormat::TfRecord => TfRecords::fields(content.decompressed()?)?,
        _ => return Ok(None),
    }))
}

/// Refuses a file of records that is cut short, before any row is added: once whole, it will be
/// another file, and those rows would come again. Parquet and Arrow find that out as they open.
pub(super) fn check_whole(content: &Content) -> Result<(), DecodeError> {
    match content.format() {
        FileFormat::Avro => AvroFile::check(content.decompressed()?),
        FileFormat::TfRecord => TfRecords::check(content.decompressed()?),
        _ => Ok(()),
    }
}

impl FileReader {
    pub(super) fn new(
        content: Content,
        schema: &SchemaRef,
        options: impl Into<ReadOptions>,
        size: BatchSize,
    ) -> Result<Self, DecodeError> {
        let options = &options.into();
        let typed = |file| TypedReader::new(&content, file, schema, options, size).map(Box::new);
        let format = match content.format() {
            FileFormat::Parquet => {
                Format::Parquet(ParquetReader::new(&content, schema, options, size)?.into())
            }
            FileFormat::Arrow => Format::Typed(typed(TypedFile::arrow(&content)?)?),
            FileFormat::Avro => Format::Typed(typed(TypedFile::avro(&content)?)?),
            FileFormat::TfRecord => {
                Format::TfRecord(TfRecords::new(content.decompressed()?, schema, options)?.into())
            }
            _ => {
                Format::Text(TextReader::for_file(content.decompressed()?, schema, options)?.into())
            }
        };
        let (form, splits_lists) = match &format {
            Format::Text(reader) => (reader.form().clone(), reader.header().is_some()),
            other => (
                Form::default().with(options),
                other.conformer().is_some_and(Conformer::splits_lists),
            ),
        };
        Ok(Self {
            absent_note: (format.conformer())
                .and_then(|it| absent_note(&it.absent_columns(), schema)),
            content,
            format,
            size,
            form,
            string_notes: StringNotes::default(),
            guesses_separator: splits_lists && options.list_separator.is_none(),
        })
    }

    pub(super) fn next_batch(&mut self) -> Result<Option<Decoded>, DecodeError> {
        let BatchSize { rows, bytes } = self.size;
        let decoded = match &mut self.format {
            Format::Text(reader) => reader.next_batch(rows, bytes)?,
            Format::TfRecord(reader) => reader.next_batch(rows, bytes)?.map(|(rows, _)| rows),
            Format::Parquet(reader) => reader.next_batch()?,
            Format::Typed(reader) => reader.next_batch()?,
        };
        Ok(decoded.inspect(|decoded| self.look_at(decoded)))
    }

    /// As [`TextReader::next_batch_with_fields`].
    pub(super) fn next_batch_with_fields(
        &mut self,
    ) -> Result<Option<(Decoded, Vec<BooleanBuffer>)>, DecodeError> {
        let BatchSize { rows, bytes } = self.size;
        let decoded = match &mut self.format {
            Format::Text(reader) => reader.next_batch_with_fields(rows, bytes)?,
            Format::TfRecord(reader) => reader.next_batch(rows, bytes)?,
            Format::Parquet(_) | Format::Typed(_) => {
                let header = self.header().unwrap_or_default();
                return Ok(self.next_batch()?.map(|decoded| {
                    let fields = decoded.fields_of_header(&header);
                    (decoded, fields)
                }));
            }
        };
        Ok(decoded.inspect(|(decoded, _)| self.look_at(decoded)))
    }

    fn look_at(&mut self, decoded: &Decoded) {
        (self.string_notes).look_at_file(&decoded.batch, self.guesses_separator);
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
            other => other.conformer().map(Conformer::header),
        }
    }

    /// About how much memory the reader keeps between batches.
    pub(super) fn bytes_held(&self) -> usize {
        /// The text that was read last, and a decompressor's usual window.
        const TEXT_BYTES: usize = 8 << 20;
        match &self.format {
            Format::Text(_) | Format::TfRecord(_) => TEXT_BYTES,
            Format::Parquet(reader) => reader.bytes_held,
            Format::Typed(_) => USUAL_BLOCK_BYTES,
        }
    }

    /// The form in which rejected rows are given.
    pub(super) fn form(&self) -> &Form {
        &self.form
    }

    pub(super) fn notes(&self) -> Vec<String> {
        let mut notes = self.text().map(TextReader::notes).unwrap_or_default();
        if let Format::Typed(reader) = &self.format {
            notes.clone_from(&reader.notes);
        }
        notes.extend(self.absent_note.clone());
        notes.extend(self.string_notes.with_flags());
        notes
    }

    pub(super) fn share_read(&self) -> f64 {
        match &self.format {
            Format::Text(_) | Format::TfRecord(_) => self.content.share_read(),
            Format::Parquet(reader) => reader.share_read(),
            Format::Typed(reader) => reader.share_read(),
        }
    }
}

impl Format {
    /// `None` unless the file declares its columns.
    fn conformer(&self) -> Option<&Conformer> {
        match self {
            Self::Parquet(reader) => Some(&reader.conforming.conformer),
            Self::Typed(reader) => Some(&reader.conforming.conformer),
            Self::Text(_) | Self::TfRecord(_) => None,
        }
    }
}
