//! Hands `parquet` a file's pages, and stops before one that would take too much memory to decode.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::RecordBatch;
use parking_lot::Mutex;
use parquet::arrow::FieldLevels;
use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, RowGroups};
use parquet::basic::Compression;
use parquet::column::page::{Page, PageIterator, PageMetadata, PageReader};
use parquet::errors::ParquetError;
use parquet::file::metadata::{ParquetMetaData, RowGroupMetaData};
use parquet::file::serialized_reader::SerializedPageReader;

use super::codecs::{check_lz4_frame, decompress, is_decompressed_here};
use super::gauge::{Excess, Gauge};
use super::headers::Headers;
use super::{column_name, contained, damaged};
use crate::decode::{DecodeError, MAX_REQUEST_BYTES, MAX_ROW_BYTES};
use crate::files::content::Content;

/// A row up to this size is read, to be rejected. A larger one refuses its file.
const MAX_READ_ROW_BYTES: u64 = MAX_REQUEST_BYTES as u64;

pub(super) enum Stop {
    /// A batch would take this many bytes. Smaller ones may fit.
    BatchTooLarge(u64),
    Refused(DecodeError),
}

/// What to read, and in what steps.
#[derive(Clone)]
pub(super) struct Plan {
    pub groups: Range<usize>,
    /// The number of the first group's first row.
    pub first_row: u64,
    pub batch_rows: usize,
    /// Beside one large row.
    pub batch_bytes: usize,
}

pub(super) struct Batches {
    reader: ParquetRecordBatchReader,
    source: PageInput,
}

#[derive(Clone)]
struct PageInput(Arc<Shared>);

struct Shared {
    content: Content,
    metadata: Arc<ParquetMetaData>,
    plan: Plan,
    /// The sum over the columns of the most that a batch can take from the page that each is on.
    batch_bytes: Mutex<u128>,
    /// `parquet` turns errors into text, so the cause is kept here.
    stop: Mutex<Option<Stop>>,
}

impl Batches {
    pub(super) fn new(
        content: &Content,
        metadata: &Arc<ParquetMetaData>,
        columns: &FieldLevels,
        plan: Plan,
    ) -> Result<Self, DecodeError> {
        let rows = plan.batch_rows;
        let source = PageInput(Arc::new(Shared {
            content: content.clone(),
            metadata: Arc::clone(metadata),
            plan,
            batch_bytes: Mutex::default(),
            stop: Mutex::default(),
        }));
        let reader = contained(|| {
            ParquetRecordBatchReader::try_new_with_row_groups(columns, &source, rows, None)
        })?;
        Ok(Self { reader, source })
    }

    pub(super) fn plan(&self) -> &Plan {
        &self.source.0.plan
    }

    pub(super) fn next(&mut self) -> Result<Option<RecordBatch>, Stop> {
        let outcome = contained(|| self.reader.next().transpose());
        outcome.map_err(|error| (self.source.0.stop.lock().take()).unwrap_or(Stop::Refused(error)))
    }
}

impl RowGroups for PageInput {
    fn num_rows(&self) -> usize {
        let rows = self.row_groups().map(|group| group.num_rows() as usize);
        rows.fold(0, usize::saturating_add)
    }

    fn column_chunks(&self, leaf: usize) -> Result<Box<dyn PageIterator>, ParquetError> {
        let column = self.metadata().file_metadata().schema_descr().column(leaf);
        Ok(Box::new(Chunks {
            shared: Arc::clone(&self.0),
            leaf,
            groups: self.0.plan.groups.clone(),
            gauge: Arc::new(Mutex::new(Gauge::new(column, self.0.plan.batch_rows))),
        }))
    }

    fn row_groups(&self) -> Box<dyn Iterator<Item = &RowGroupMetaData> + '_> {
        Box::new(self.metadata().row_groups()[self.0.plan.groups.clone()].iter())
    }

    fn metadata(&self) -> &ParquetMetaData {
        &self.0.metadata
    }
}

/// One column's chunks.
struct Chunks {
    shared: Arc<Shared>,
    leaf: usize,
    groups: Range<usize>,
    gauge: Arc<Mutex<Gauge>>,
}

impl PageIterator for Chunks {}

impl Iterator for Chunks {
    type Item = Result<Box<dyn PageReader>, ParquetError>;

    fn next(&mut self) -> Option<Self::Item> {
        let group = self.groups.next()?;
        Some(self.open(self.shared.metadata.row_group(group)))
    }
}

impl Chunks {
    fn open(&self, group: &RowGroupMetaData) -> Result<Box<dyn PageReader>, ParquetError> {
        let (mut chunk, content) = (group.column(self.leaf).clone(), &self.shared.content);
        let (compression, rows) = (chunk.compression(), group.num_rows() as usize);
        if is_decompressed_here(compression) {
            let builder = chunk.into_builder();
            chunk = builder.set_compression(Compression::UNCOMPRESSED).build()?;
        }
        Ok(Box::new(Pages {
            pages: SerializedPageReader::new(Arc::new(content.clone()), &chunk, rows, None)?,
            headers: Headers::of(&chunk, content),
            compression,
            shared: Arc::clone(&self.shared),
            gauge: Arc::clone(&self.gauge),
        }))
    }
}

/// One chunk's pages.
struct Pages {
    pages: SerializedPageReader<Content>,
    /// In step with `pages`.
    headers: Headers,
    compression: Compression,
    shared: Arc<Shared>,
    gauge: Arc<Mutex<Gauge>>,
}

impl Pages {
    fn admit(&self, page: &Page) -> Result<(), Stop> {
        let (mut gauge, plan) = (self.gauge.lock(), &self.shared.plan);
        let before = gauge.batch.most;
        let outcome = gauge.add(page);
        let too_large = |what: String| {
            let column = column_name(&gauge.column);
            Stop::Refused(DecodeError::TooLarge(format!("column {column:?}: {what}")))
        };
        match outcome {
            Err(Excess::Damage(error)) => return Err(Stop::Refused(damaged(&error.to_string()))),
            Err(Excess::Strings(count)) => {
                return Err(too_large(format!(
                    "one page has {count} strings, too many to unpack at once; write the file \
                     with smaller pages"
                )));
            }
            Ok(()) if gauge.row.most > MAX_READ_ROW_BYTES => {
                return Err(too_large(format!(
                    "row {} takes {} MiB or more, far past the limit of {} MiB; shorten its \
                     list or its text",
                    plan.first_row + gauge.largest_row + 1,
                    gauge.row.most >> 20,
                    MAX_ROW_BYTES >> 20,
                )));
            }
            Ok(()) => {}
        }
        let mut total = self.shared.batch_bytes.lock();
        *total = *total + u128::from(gauge.batch.most) - u128::from(before);
        match u64::try_from(*total).unwrap_or(u64::MAX) {
            bytes if bytes > MAX_READ_ROW_BYTES + plan.batch_bytes as u64 => {
                Err(Stop::BatchTooLarge(bytes))
            }
            bytes
                if bytes > 2 * plan.batch_bytes as u64 || gauge.row.most > MAX_ROW_BYTES as u64 =>
            {
                self.shared.content.wait_for_turn().map_err(Stop::Refused)
            }
            _ => Ok(()),
        }
    }
}

impl PageReader for Pages {
    fn get_next_page(&mut self) -> Result<Option<Page>, ParquetError> {
        let Some(header) = self.headers.next()? else {
            return Ok(None);
        };
        if self.compression == Compression::LZ4 {
            check_lz4_frame(&self.shared.content, &header)?;
        }
        let Some(mut page) = self.pages.get_next_page()? else {
            return Ok(None);
        };
        if is_decompressed_here(self.compression) {
            decompress(&mut page, self.compression, &header)?;
        }
        if let Err(stop) = self.admit(&page) {
            *self.shared.stop.lock() = Some(stop);
            return Err(ParquetError::General("a page was refused".into()));
        }
        Ok(Some(page))
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>, ParquetError> {
        self.pages.peek_next_page()
    }

    fn skip_next_page(&mut self) -> Result<(), ParquetError> {
        self.get_next_page().map(drop)
    }

    fn at_record_boundary(&mut self) -> Result<bool, ParquetError> {
        self.pages.at_record_boundary()
    }
}

impl Iterator for Pages {
    type Item = Result<Page, ParquetError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}
