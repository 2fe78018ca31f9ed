//! Reads a Parquet file's footer, and chooses the Arrow types to read its columns as.

use std::io::Read;
use std::sync::Arc;

use arrow_schema::{DataType, FieldRef, Schema, TimeUnit};
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::basic::{LogicalType, Type as PhysicalType};
use parquet::errors::ParquetError;
use parquet::file::metadata::{FileMetaData, ParquetMetaData};
use parquet::schema::types::ColumnDescPtr;

use super::contained;
use crate::decode::{DecodeError, UUID_METADATA};
use crate::files::content::Content;

/// The file's metadata, with the Arrow types to read it as.
pub(in crate::files) fn read_metadata(
    content: &Content,
) -> Result<ArrowReaderMetadata, DecodeError> {
    let mut end = Vec::new();
    (content.reader_at(content.len().saturating_sub(4).max(4))).read_to_end(&mut end)?;
    if !end.starts_with(b"PAR") {
        let cause = "it is damaged or unfinished Parquet, with no footer";
        return Err(DecodeError::cut_short(cause));
    }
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
        let mut leaves = plain.parquet_schema().columns().iter();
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
fn read_as(field: &FieldRef, leaves: &mut std::slice::Iter<ColumnDescPtr>) -> FieldRef {
    let mut read = field.as_ref().clone();
    let data_type = match field.data_type() {
        DataType::Struct(fields) => {
            DataType::Struct(fields.iter().map(|f| read_as(f, leaves)).collect())
        }
        DataType::List(item) => DataType::List(read_as(item, leaves)),
        DataType::Map(entries, sorted) => DataType::Map(read_as(entries, leaves), *sorted),
        leaf => match (leaf, leaves.next()) {
            (_, Some(column)) if column.logical_type_ref() == Some(&LogicalType::Uuid) => {
                read.metadata_mut().insert(UUID_METADATA.0, UUID_METADATA.1);
                leaf.clone()
            }
            (DataType::Timestamp(..), Some(column))
                if column.physical_type() == PhysicalType::INT96 =>
            {
                DataType::Timestamp(TimeUnit::Microsecond, None)
            }
            (DataType::Utf8, _) => DataType::Utf8View,
            (DataType::Binary, _) => DataType::BinaryView,
            _ => leaf.clone(),
        },
    };
    Arc::new(read.with_data_type(data_type))
}
