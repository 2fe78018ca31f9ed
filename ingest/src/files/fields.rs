//! Reads a file as `import` does, for a caller that must know which fields each row gives.

use arrow_buffer::BooleanBuffer;
use arrow_schema::SchemaRef;

use super::batch::BatchSize;
use super::content::Content;
use super::reader::{FileReader, check_whole};
use super::{FileError, Source};
use crate::decode::{Decoded, ReadOptions, absent_note};

const BATCH: BatchSize = BatchSize {
    rows: 65_536,
    bytes: 8 << 20,
};

/// Its calls block.
pub struct FieldReader {
    reader: FileReader,
    schema: SchemaRef,
}

impl FieldReader {
    pub fn open(
        source: &Source,
        schema: &SchemaRef,
        options: impl Into<ReadOptions>,
    ) -> Result<Self, FileError> {
        if (source.part()).is_some_and(|part| !part.deleted_rows.is_empty()) {
            return Err(FileError::Input(
                "it has rows that its Delta table has deleted; write the table's rows to plain files, and give those".into(),
            ));
        }
        let content = Content::open(source, None)?;
        // Only for what it finds on the way: a damaged archive, or a compression bomb.
        content.hash()?;
        check_whole(&content)?;
        Ok(Self {
            reader: FileReader::new(content, schema, options, BATCH)?,
            schema: schema.clone(),
        })
    }

    /// The names of the file's columns, each with the schema's column that it goes to. `None` for
    /// JSON, where each row names its own.
    pub fn header(&self) -> Option<Vec<(String, Option<usize>)>> {
        self.reader.header()
    }

    /// The next rows, and for each column of the schema, which of them give it.
    pub fn next_batch(&mut self) -> Result<Option<(Decoded, Vec<BooleanBuffer>)>, FileError> {
        Ok(self.reader.next_batch_with_fields()?)
    }

    /// What was assumed about the file. That absent columns become null is not among it.
    pub fn notes(&self) -> Vec<String> {
        let mut is_absent = vec![true; self.schema.fields().len()];
        let header = self.header().unwrap_or_default();
        for column in header.into_iter().filter_map(|(_, column)| column) {
            is_absent[column] = false;
        }
        let absent = Vec::from_iter((0..is_absent.len()).filter(|&column| is_absent[column]));
        let of_absent = absent_note(&absent, &self.schema);
        let mut notes = self.reader.notes();
        notes.retain(|note| Some(note) != of_absent.as_ref());
        notes
    }

    /// From 0 to 1.
    pub fn share_read(&self) -> f64 {
        self.reader.share_read()
    }
}
