//! Reads other people's Parquet files a batch at a time, and only the columns that the table has.
//!
//! A few bytes of Parquet can stand for gigabytes, so sizes are checked three times, each before
//! the memory is taken: in the metadata and page headers (`survey`), in each page before it is
//! decoded (`pages`), and in each batch before its dictionaries are expanded (`Conformer`).

mod codecs;
mod encodings;
mod gauge;
mod headers;
mod metadata;
mod pages;
mod survey;

use std::io::{BufReader, Read};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use bytes::Bytes;
use parquet::arrow::{FieldLevels, ProjectionMask, parquet_to_arrow_field_levels};
use parquet::errors::ParquetError;
use parquet::file::metadata::ParquetMetaData;
use parquet::file::reader::{ChunkReader, Length};
use parquet::schema::types::ColumnDescriptor;

pub(super) use self::metadata::read_metadata;
use self::pages::{Batches, Plan, Stop};
use self::survey::survey;
use super::batch::BatchSize;
use super::conforming::Conforming;
use super::content::{Content, ContentReader};
use crate::decode::{Conformer, DecodeError, Decoded, Layout, ReadOptions};

pub(super) struct ParquetReader {
    content: Content,
    metadata: Arc<ParquetMetaData>,
    columns: FieldLevels,
    /// For the whole file. A row group whose rows are uneven is read with a plan of its own.
    usual: Plan,
    batches: Batches,
    /// The number of the next row that `batches` will give.
    reached: u64,
    pub(super) conforming: Conforming,
    total_rows: u64,
    /// The footer, and the most that the pages which are open together take.
    pub(super) bytes_held: usize,
}

impl ParquetReader {
    pub(super) fn new(
        content: &Content,
        schema: &SchemaRef,
        options: &ReadOptions,
        size: BatchSize,
    ) -> Result<Self, DecodeError> {
        let file = read_metadata(content)?;
        let (metadata, fields) = (file.metadata(), file.schema().fields());
        let mut conformer = Conformer::for_file(&content.named(fields), schema, options)?;
        let mask = ProjectionMask::roots(file.parquet_schema(), conformer.roots());
        conformer.project();
        let sizes = survey(content, metadata, &mask, schema.fields().len())?;
        let row_bytes = sizes.row_bytes.max(8 * schema.fields().len());
        let usual = Plan {
            groups: 0..metadata.num_row_groups(),
            first_row: 0,
            batch_rows: (size.bytes / row_bytes).clamp(1, size.rows),
            batch_bytes: size.bytes,
        };
        let columns =
            contained(|| parquet_to_arrow_field_levels(file.parquet_schema(), mask, Some(fields)))?;
        Ok(Self {
            batches: Batches::new(content, metadata, &columns, usual.clone())?,
            content: content.clone(),
            metadata: Arc::clone(metadata),
            columns,
            usual,
            reached: 0,
            conforming: Conforming::new(conformer, size, content.len()),
            total_rows: metadata.file_metadata().num_rows() as u64,
            bytes_held: metadata.memory_size() + sizes.open_page_bytes,
        })
    }

    pub(super) fn share_read(&self) -> f64 {
        self.next_row() as f64 / self.total_rows.max(1) as f64
    }

    pub(super) fn next_batch(&mut self) -> Result<Option<Decoded>, DecodeError> {
        let (mut parts, first_row, first_byte) =
            (Vec::new(), self.next_row(), self.conforming.decoded_bytes);
        // Each batch may become a commit, so the small ones of an uneven group are put together.
        while let Some(part) = self.next_part()? {
            parts.push(part);
            let rows = (self.next_row() - first_row) as usize + self.batches.plan().batch_rows;
            let bytes = (self.conforming.decoded_bytes - first_byte) as usize;
            if rows > self.usual.batch_rows || bytes > self.usual.batch_bytes / 2 {
                break;
            }
        }
        let complete =
            (!parts.is_empty()).then(|| self.conforming.conformer.complete(parts, Layout::Plain));
        complete.transpose()
    }

    fn next_part(&mut self) -> Result<Option<Decoded>, DecodeError> {
        while self.conforming.is_empty()
            && let Some(batch) = self.read()?
        {
            self.conforming.push(batch);
        }
        match (
            self.conforming.next_part()?,
            self.next_row(),
            self.total_rows,
        ) {
            (None, read, total) if read != total => {
                Err(damaged(&format!("it has {read} rows and declares {total}")))
            }
            (part, ..) => Ok(part),
        }
    }

    fn next_row(&self) -> u64 {
        self.conforming.next_row
    }

    /// The rows from `next_row` on, as the file has them.
    fn read(&mut self) -> Result<Option<RecordBatch>, DecodeError> {
        loop {
            let plan = match self.batches.next() {
                Ok(Some(batch)) => {
                    let (rows, seen) =
                        (batch.num_rows(), (self.next_row() - self.reached) as usize);
                    self.reached += rows as u64;
                    if seen < rows {
                        return Ok(Some(batch.slice(seen, rows - seen)));
                    }
                    continue;
                }
                Ok(None) if self.batches.plan().groups.end == self.usual.groups.end => {
                    return Ok(None);
                }
                Ok(None) => Plan {
                    groups: self.batches.plan().groups.end..self.usual.groups.end,
                    first_row: self.next_row(),
                    ..self.usual
                },
                Err(Stop::BatchTooLarge(bytes)) => self.smaller_batches(bytes)?,
                Err(Stop::Refused(error)) => return Err(error),
            };
            self.reached = plan.first_row;
            self.batches = Batches::new(&self.content, &self.metadata, &self.columns, plan)?;
        }
    }

    /// A plan to read the next row's group again from its start, since a batch took `bytes`.
    fn smaller_batches(&self, bytes: u64) -> Result<Plan, DecodeError> {
        let rows = self.batches.plan().batch_rows;
        let mut first_row = 0_u64;
        let group = self.metadata.row_groups().iter().position(|group| {
            let end = first_row.saturating_add(group.num_rows().max(0) as u64);
            let is_passed = end <= self.next_row();
            first_row = if is_passed { end } else { first_row };
            !is_passed
        });
        let Some(group) = group.filter(|_| rows > 1) else {
            return Err(DecodeError::TooLarge(format!(
                "from row {} on, rows take up to {} MiB, far past the limit of 1 MiB; shorten \
                 their largest values",
                self.next_row() + 1,
                bytes >> 20
            )));
        };
        let fitting = rows as u64 * self.usual.batch_bytes as u64 / 2 / bytes;
        Ok(Plan {
            groups: group..group + 1,
            first_row,
            batch_rows: (fitting as usize).max(1),
            ..self.usual
        })
    }
}

/// The top-level column that a leaf belongs to.
fn column_name(leaf: &ColumnDescriptor) -> &str {
    leaf.path().parts().first().map_or("", String::as_str)
}

/// `parquet` panics on some kinds of damage.
fn contained<T, E: ToString>(read: impl FnOnce() -> Result<T, E>) -> Result<T, DecodeError> {
    match catch_unwind(AssertUnwindSafe(read)) {
        Ok(outcome) => outcome.map_err(|error| damaged(&error.to_string())),
        Err(_) => Err(damaged("its pages contradict its metadata")),
    }
}

fn damaged(cause: &str) -> DecodeError {
    DecodeError::Malformed(format!(
        "it is damaged or unfinished Parquet ({cause}); copy or export it again"
    ))
}

impl Length for Content {
    fn len(&self) -> u64 {
        Content::len(self)
    }
}

impl ChunkReader for Content {
    type T = BufReader<ContentReader>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        Ok(BufReader::new(self.reader_at(start)))
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        if length as u64 > self.len().saturating_sub(start) {
            return Err(ParquetError::EOF(
                "a page lies past the end of the file".into(),
            ));
        }
        let mut bytes = vec![0; length];
        self.reader_at(start).read_exact(&mut bytes)?;
        Ok(bytes.into())
    }
}
