//! Refuses a Parquet file, before any row is read, if its metadata or its page headers show that
//! it stands for far more than it holds.

use parquet::arrow::ProjectionMask;
use parquet::basic::Type;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData, RowGroupMetaData};

use super::headers::Headers;
use super::{column_name, damaged};
use crate::decode::{DecodeError, MAX_DECODED_BYTES, MAX_REQUEST_BYTES, MAX_ROW_BYTES};
use crate::files::conforming::check_growth;
use crate::files::content::Content;

/// Some writers make one page of a whole column. Real pages of that size shrink less than this.
const MAX_PAGE_RATIO: u64 = 100;
/// Writers end a dictionary and a data page at about 1 MiB each, however well they compress. A
/// column of zeros shrinks thousands of times.
const USUAL_PAGE_BYTES_PER_COLUMN: u64 = 2 << 20;

/// Each is that of the row group where it is largest.
pub(super) struct Sizes {
    /// What a row takes, on average.
    pub row_bytes: usize,
    /// What the pages that are open together take.
    pub open_page_bytes: usize,
}

pub(super) fn survey(
    content: &Content,
    metadata: &ParquetMetaData,
    mask: &ProjectionMask,
    table_columns: usize,
) -> Result<Sizes, DecodeError> {
    let (mut row_bytes, mut total, mut open) = (1, 0, 0);
    for group in metadata.row_groups() {
        let chunks = chunks_read(group, mask);
        let Some(largest) = chunks.iter().max_by_key(|chunk| value_bytes(chunk)) else {
            continue;
        };
        let column = column_name(largest.column_descr());
        let bytes: u128 = chunks.iter().map(|chunk| value_bytes(chunk)).sum();
        let average = bytes / group.num_rows().max(1) as u128;
        row_bytes = row_bytes.max(average);
        if row_bytes > MAX_REQUEST_BYTES as u128 / 2 {
            return Err(DecodeError::TooLarge(format!(
                "its rows average {} MiB, far past the limit of 1 MiB; shorten their largest \
                 values, which are in column {column:?}",
                row_bytes >> 20
            )));
        }
        // Rows past the limit are rejected without being decoded.
        if average <= MAX_ROW_BYTES as u128 {
            total += bytes;
        }
        check_growth(content.len(), total, Some(column))?;
        open = open.max(check_pages(content, &chunks, table_columns)?);
    }
    Ok(Sizes {
        row_bytes: row_bytes as usize,
        open_page_bytes: open as usize,
    })
}

fn chunks_read<'a>(
    group: &'a RowGroupMetaData,
    mask: &ProjectionMask,
) -> Vec<&'a ColumnChunkMetaData> {
    let chunks = group.columns().iter().enumerate();
    Vec::from_iter(chunks.filter_map(|(leaf, chunk)| mask.leaf_included(leaf).then_some(chunk)))
}

fn value_bytes(chunk: &ColumnChunkMetaData) -> u128 {
    let text = chunk.unencoded_byte_array_data_bytes().unwrap_or(0);
    let bytes = i128::from(text.max(chunk.uncompressed_size()));
    // A null takes the whole of a fixed width, and `parquet` reserves that for a full batch.
    let width = match chunk.column_type() {
        Type::FIXED_LEN_BYTE_ARRAY => chunk.column_descr().type_length().max(8),
        _ => 8,
    };
    let cells = i128::from(width) * i128::from(chunk.num_values());
    bytes.max(cells).max(0) as u128
}

/// A page is decompressed whole, and every column has its dictionary and a page open at once.
/// Returns what those take.
fn check_pages(
    content: &Content,
    chunks: &[&ColumnChunkMetaData],
    table_columns: usize,
) -> Result<u64, DecodeError> {
    let (mut open, mut stored, mut largest) = (0, 0, (0, ""));
    for chunk in chunks {
        let mut headers = Headers::of(chunk, content);
        let mut most = [(0, 0); 2];
        while let Some(header) = (headers.next()).map_err(|error| damaged(&error.to_string()))? {
            let most = &mut most[usize::from(header.is_dictionary)];
            *most = (header.decompressed_bytes, header.stored_bytes).max(*most);
        }
        let [data, dictionary] = most;
        open += data.0 + dictionary.0;
        stored += data.1 + dictionary.1;
        largest = largest.max((data.0.max(dictionary.0), column_name(chunk.column_descr())));
    }
    let usual = USUAL_PAGE_BYTES_PER_COLUMN * chunks.len().min(table_columns) as u64;
    let on_trust = usual.max(MAX_DECODED_BYTES as u64);
    if open <= on_trust.max(MAX_PAGE_RATIO * stored) {
        return Ok(open);
    }
    Err(DecodeError::TooLarge(format!(
        "column {:?}: the pages that are read together decompress to {} MiB, past the limit of {} \
         MiB and {MAX_PAGE_RATIO} times their size; write the file with smaller pages",
        largest.1,
        open >> 20,
        on_trust >> 20,
    )))
}
