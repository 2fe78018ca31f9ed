//! Reads other people's Parquet files a batch at a time, and only the columns that the table has.

use std::collections::VecDeque;
use std::io::{BufReader, Read};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::{DataType, FieldRef, Schema, SchemaRef, TimeUnit};
use bytes::Bytes;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader,
    ParquetRecordBatchReaderBuilder,
};
use parquet::basic::Type as PhysicalType;
use parquet::errors::ParquetError;
use parquet::file::metadata::{FileMetaData, ParquetMetaData};
use parquet::file::reader::{ChunkReader, Length};

use super::content::{Content, ContentReader};
use super::reader::BatchSize;
use crate::decode::{Conformer, DecodeError, Decoded, MAX_REQUEST_BYTES, Options, absent_note};

pub(super) struct ParquetReader {
    batches: ParquetRecordBatchReader,
    /// Rows that are read but were too large to convert at once.
    waiting: VecDeque<RecordBatch>,
    conformer: Conformer,
    size: BatchSize,
    next_row: u64,
    total_rows: u64,
    pub(super) notes: Vec<String>,
}

impl ParquetReader {
    pub(super) fn new(
        content: &Content,
        schema: &SchemaRef,
        options: &Options,
        size: BatchSize,
    ) -> Result<Self, DecodeError> {
        let metadata = read_metadata(content)?;
        let mut conformer = Conformer::new(metadata.schema().fields(), schema, options)?;
        let mask = ProjectionMask::roots(metadata.parquet_schema(), conformer.roots());
        conformer.project();
        let rows = (size.bytes / row_bytes(&metadata, &mask)?.max(8 * schema.fields().len()))
            .clamp(1, size.rows);
        let total_rows = metadata.metadata().file_metadata().num_rows() as u64;
        let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(content.clone(), metadata);
        Ok(Self {
            batches: contained(|| builder.with_projection(mask).with_batch_size(rows).build())?,
            waiting: VecDeque::new(),
            notes: absent_note(&conformer.absent_columns(), schema)
                .into_iter()
                .collect(),
            conformer,
            size,
            next_row: 0,
            total_rows,
        })
    }

    pub(super) fn share_read(&self) -> f64 {
        self.next_row as f64 / self.total_rows.max(1) as f64
    }

    pub(super) fn next_batch(&mut self) -> Result<Option<Decoded>, DecodeError> {
        loop {
            if self.waiting.is_empty() {
                self.waiting
                    .extend(contained(|| self.batches.next().transpose())?);
            }
            let Some(batch) = self.waiting.pop_front() else {
                let (read, total) = (self.next_row, self.total_rows);
                return if read == total {
                    Ok(None)
                } else {
                    Err(damaged(&format!("it has {read} rows and declares {total}")))
                };
            };
            let rows = batch.num_rows();
            let mut budget = if rows > 1 {
                2 * self.size.bytes
            } else {
                MAX_REQUEST_BYTES
            };
            match self.conformer.conform_within(&batch, &mut budget) {
                Err(error) if error.is_too_large() && rows > 1 => {
                    self.waiting
                        .push_front(batch.slice(rows / 2, rows - rows / 2));
                    self.waiting.push_front(batch.slice(0, rows / 2));
                }
                decoded => {
                    let decoded = decoded?.numbered_from(self.next_row);
                    self.next_row += rows as u64;
                    return Ok(Some(decoded));
                }
            }
        }
    }
}

/// The file's metadata, with the Arrow types to read it as.
pub(super) fn read_metadata(content: &Content) -> Result<ArrowReaderMetadata, DecodeError> {
    contained(|| {
        let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
        let plain = ArrowReaderMetadata::load(content, options.clone())?;
        let mut chunks = plain
            .metadata()
            .row_groups()
            .iter()
            .flat_map(|group| group.columns());
        if chunks.any(|chunk| {
            let start = chunk
                .dictionary_page_offset()
                .unwrap_or(chunk.data_page_offset());
            start < 0 || chunk.compressed_size() < 0
        }) {
            return Err(ParquetError::General(
                "a column lies outside the file".into(),
            ));
        }
        let mut leaves = plain
            .parquet_schema()
            .columns()
            .iter()
            .map(|leaf| leaf.physical_type());
        let fields: Vec<_> = plain
            .schema()
            .fields()
            .iter()
            .map(|f| read_as(f, &mut leaves))
            .collect();
        let options = options.with_schema(Arc::new(Schema::new(fields)));
        ArrowReaderMetadata::try_new(with_true_row_count(plain.metadata()), options)
    })
}

/// Some old writers leave the file's count of rows at 0, and `parquet` would then read none.
fn with_true_row_count(metadata: &ParquetMetaData) -> Arc<ParquetMetaData> {
    let (file, groups) = (metadata.file_metadata(), metadata.row_groups());
    let rows = groups
        .iter()
        .map(|group| group.num_rows())
        .fold(0, i64::saturating_add);
    let writer = file.created_by().map(String::from);
    let file = FileMetaData::new(
        file.version(),
        rows,
        writer,
        None,
        file.schema_descr_ptr(),
        None,
    );
    Arc::new(ParquetMetaData::new(file, groups.to_vec()))
}

/// Strings are read as views, so that a long dictionary entry is not copied for every row before
/// its size is known. INT96 times are read as microseconds, since nanoseconds wrap after 2262.
fn read_as(field: &FieldRef, leaves: &mut dyn Iterator<Item = PhysicalType>) -> FieldRef {
    let data_type = match field.data_type() {
        DataType::Struct(fields) => {
            DataType::Struct(fields.iter().map(|f| read_as(f, leaves)).collect())
        }
        DataType::List(item) => DataType::List(read_as(item, leaves)),
        DataType::Map(entries, sorted) => DataType::Map(read_as(entries, leaves), *sorted),
        leaf => match (leaf, leaves.next()) {
            (DataType::Timestamp(..), Some(PhysicalType::INT96)) => {
                DataType::Timestamp(TimeUnit::Microsecond, None)
            }
            (DataType::Utf8, _) => DataType::Utf8View,
            (DataType::Binary, _) => DataType::BinaryView,
            _ => leaf.clone(),
        },
    };
    Arc::new(field.as_ref().clone().with_data_type(data_type))
}

/// The bytes that a row takes, on average, in the row group where they take most.
fn row_bytes(metadata: &ArrowReaderMetadata, mask: &ProjectionMask) -> Result<usize, DecodeError> {
    let groups = metadata.metadata().row_groups().iter().map(|group| {
        let chunks = group
            .columns()
            .iter()
            .enumerate()
            .filter(|&(leaf, _)| mask.leaf_included(leaf));
        let bytes = chunks.map(|(_, chunk)| {
            let text = chunk
                .unencoded_byte_array_data_bytes()
                .unwrap_or(0)
                .max(chunk.uncompressed_size());
            i128::from(text).max(8 * i128::from(chunk.num_values()))
        });
        bytes.sum::<i128>() / i128::from(group.num_rows().max(1))
    });
    match groups.max().unwrap_or(0) {
        bytes if bytes > MAX_REQUEST_BYTES as i128 / 2 => Err(DecodeError::TooLarge(format!(
            "its rows average {} MiB, far past the limit of 1 MiB; shorten their largest values",
            bytes >> 20
        ))),
        bytes => Ok(bytes.max(1) as usize),
    }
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
