//! A file's footer: written after the chunks, and read back as a compact map of where they are.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;
use parquet::basic::{Compression, Encoding};
use parquet::errors::ParquetError;
use parquet::file::column_crypto_metadata::ColumnCryptoMetaData;
use parquet::file::metadata::{
    ColumnChunkMetaData, FileMetaData, KeyValue, ParquetMetaData, ParquetMetaDataReader,
    ParquetMetaDataWriter, RowGroupMetaData,
};
use parquet::schema::types::ColumnDescPtr;
use xxhash_rust::xxh3::{Xxh3Default, xxh3_64};

use super::cipher::Module;
use super::{FileCipher, FileKey, SealedChunk, parquet_schema};
use crate::encoding::{Input, Malformed};
use crate::{ColumnId, ColumnType, DataFile, Keys, Result, Schema, TableError, TableId};

const MAGIC: &[u8] = b"PARE";
const FORMAT_KEY: &str = "headrace.format";
const FORMAT: u32 = 1;

/// A block's chunks, in the order of the schema's stored columns.
pub(crate) struct RowGroup {
    pub rows: usize,
    pub chunks: Vec<SealedChunk>,
}

/// Returns the file's bytes, in parts, and its description for the log.
pub(crate) fn assemble(
    path: String,
    schema: &Schema,
    groups: Vec<RowGroup>,
    key: &FileKey,
) -> Result<(Vec<Bytes>, DataFile), ParquetError> {
    let mut plain = Vec::new();
    ParquetMetaDataWriter::new(&mut plain, &describe(schema, &groups)?).finish()?;
    // That writer ends with a length and the magic of a file that is not encrypted.
    plain.truncate(plain.len() - 8);
    let mut footer = key.crypto_metadata.clone();
    key.cipher.seal(&mut footer, Module::Footer, &plain);
    footer.extend((footer.len() as u32).to_le_bytes());
    footer.extend(MAGIC);
    let (footer_bytes, footer_checksum) = (footer.len() as u64, xxh3_64(&footer));

    let mut parts = vec![Bytes::from_static(MAGIC)];
    for group in groups {
        let chunks: Vec<Vec<u8>> = group.chunks.into_iter().map(|chunk| chunk.bytes).collect();
        parts.push(chunks.concat().into());
    }
    parts.push(footer.into());
    let mut hasher = Xxh3Default::new();
    parts.iter().for_each(|part| hasher.update(part));
    let file = DataFile {
        path,
        bytes: parts.iter().map(|part| part.len() as u64).sum(),
        checksum: hasher.digest(),
        footer_bytes,
        footer_checksum,
    };
    Ok((parts, file))
}

fn describe(schema: &Schema, groups: &[RowGroup]) -> Result<ParquetMetaData, ParquetError> {
    let schema = Arc::new(parquet_schema::to_parquet(schema)?);
    let mut offset = MAGIC.len();
    let mut described = Vec::new();
    for (ordinal, group) in (0..).zip(groups) {
        let uncompressed: usize = group.chunks.iter().map(|c| c.uncompressed_bytes).sum();
        let builder = RowGroupMetaData::builder(schema.clone())
            .set_ordinal(ordinal)
            .set_num_rows(group.rows as i64)
            .set_file_offset(offset as i64)
            .set_total_byte_size(uncompressed as i64);
        let mut columns = Vec::new();
        for (chunk, column) in group.chunks.iter().zip(schema.columns()) {
            columns.push(describe_chunk(chunk, column.clone(), offset)?);
            offset += chunk.bytes.len();
        }
        described.push(builder.set_column_metadata(columns).build()?);
    }
    let file = FileMetaData::new(
        2,
        groups.iter().map(|group| group.rows as i64).sum(),
        Some(concat!("headrace version ", env!("CARGO_PKG_VERSION")).into()),
        Some(vec![KeyValue::new(FORMAT_KEY.into(), FORMAT.to_string())]),
        schema,
        None,
    );
    Ok(ParquetMetaData::new(file, described))
}

fn describe_chunk(
    chunk: &SealedChunk,
    column: ColumnDescPtr,
    offset: usize,
) -> Result<ColumnChunkMetaData, ParquetError> {
    let has_dictionary = chunk.data_page_offset > 0;
    let mut encodings = vec![Encoding::RLE, chunk.encoding];
    encodings.extend(has_dictionary.then_some(Encoding::PLAIN));
    ColumnChunkMetaData::builder(column)
        .set_compression(Compression::ZSTD(Default::default()))
        .set_encodings(encodings)
        .set_num_values(chunk.levels as i64)
        .set_dictionary_page_offset(has_dictionary.then_some(offset as i64))
        .set_data_page_offset((offset + chunk.data_page_offset) as i64)
        .set_total_compressed_size(chunk.bytes.len() as i64)
        .set_total_uncompressed_size(chunk.uncompressed_bytes as i64)
        .set_column_crypto_metadata(Some(ColumnCryptoMetaData::ENCRYPTION_WITH_FOOTER_KEY))
        .build()
}

/// What a reader keeps of a file.
pub(crate) struct Footer {
    pub cipher: FileCipher,
    /// Each column's place in a row group, and the type it was written with.
    pub columns: HashMap<ColumnId, (u16, ColumnType)>,
    pub groups: Vec<GroupLayout>,
}

pub(crate) struct GroupLayout {
    pub rows: i64,
    pub chunks: Vec<ChunkLayout>,
}

pub(crate) struct ChunkLayout {
    pub range: Range<u64>,
    pub has_dictionary: bool,
}

impl Footer {
    /// Reads the bytes at `file`'s footer range. Errors call the file `shown_as`.
    pub fn read(
        bytes: &[u8],
        file: &DataFile,
        shown_as: &str,
        table: TableId,
        keys: &Keys,
    ) -> Result<Self> {
        let damaged = |reason: &str| TableError::damaged(shown_as, format!("footer: {reason}"));
        if xxh3_64(bytes) != file.footer_checksum {
            return Err(damaged("it was altered, or belongs to another file"));
        }
        let mut input = Input(bytes);
        let cipher = FileCipher::read(&mut input, keys, table, &file.path)?;
        let mut buffer = Vec::new();
        let plain = cipher.open(&mut input, Module::Footer, &mut buffer);
        let plain = plain.map_err(|Malformed(reason)| damaged(reason))?;
        let metadata = ParquetMetaDataReader::decode_metadata(plain);
        let metadata = metadata.map_err(|error| damaged(&error.to_string()))?;

        let format = format_of(metadata.file_metadata()).ok_or_else(|| damaged("no format"))?;
        TableError::check_format(shown_as, format, FORMAT)?;
        let schema = metadata.file_metadata().schema_descr();
        let columns = (0..schema.num_columns()).map(|index| {
            let (id, ty) = parquet_schema::from_parquet(schema, index)?;
            Some((id, (u16::try_from(index).ok()?, ty)))
        });
        let columns: Option<_> = columns.collect();
        Ok(Self {
            cipher,
            columns: columns.ok_or_else(|| damaged("a column has an unknown type"))?,
            groups: metadata.row_groups().iter().map(layout_of).collect(),
        })
    }
}

fn format_of(file: &FileMetaData) -> Option<u32> {
    let entry = (file.key_value_metadata()?.iter()).find(|entry| entry.key == FORMAT_KEY)?;
    entry.value.as_ref()?.parse().ok()
}

fn layout_of(group: &RowGroupMetaData) -> GroupLayout {
    let chunks = group.columns().iter().map(|chunk| {
        let dictionary = chunk.dictionary_page_offset();
        let start = dictionary.unwrap_or(chunk.data_page_offset()) as u64;
        ChunkLayout {
            range: start..start.saturating_add(chunk.compressed_size() as u64),
            has_dictionary: dictionary.is_some(),
        }
    });
    GroupLayout {
        rows: group.num_rows(),
        chunks: chunks.collect(),
    }
}
