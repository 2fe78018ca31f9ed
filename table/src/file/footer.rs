//! Puts a file together: the chunks, our directory of them, and Parquet's footer.

use std::sync::Arc;

use bytes::Bytes;
use parquet::basic::{Compression, Encoding};
use parquet::errors::ParquetError;
use parquet::file::column_crypto_metadata::ColumnCryptoMetaData;
use parquet::file::metadata::{
    ColumnChunkMetaData, FileMetaData, ParquetMetaData, ParquetMetaDataWriter, RowGroupMetaData,
};
use parquet::schema::types::ColumnDescPtr;
use xxhash_rust::xxh3::{Xxh3Default, xxh3_64};

use super::chunk::ChunkSummary;
use super::cipher::Module;
use super::directory::{GroupSummary, MAGIC};
use super::{FileKey, SealedChunk, directory, parquet_schema};
use crate::{ColumnOrder, DataFile, Format, Schema};

/// Up to this size, readers fetch Parquet's footer with the directory, and so notice any damage.
const LARGEST_FOOTER_READ: usize = 64 << 10;

pub(crate) struct RowGroup {
    /// The stored rows of each of its blocks.
    pub block_rows: Vec<u32>,
    /// In the order of the schema's stored columns.
    pub chunks: Vec<SealedChunk>,
}

/// Returns the file's bytes, in parts, and its description for the log.
pub(crate) fn assemble(
    path: String,
    schema: &Schema,
    groups: Vec<RowGroup>,
    order: &ColumnOrder,
    key: &FileKey,
    format: Format,
) -> Result<(Vec<Bytes>, DataFile), ParquetError> {
    let mut assembler = Assembler::new(path, schema, order);
    let mut parts = Vec::from_iter(groups.into_iter().map(|group| assembler.add(group)));
    let (footer, file) = assembler.finish(schema, key, format)?;
    parts.push(footer);
    Ok((parts, file))
}

/// Gives a file's bytes a row group at a time, and keeps only what the footer needs.
pub(crate) struct Assembler {
    path: String,
    column_order: u64,
    /// The columns' indexes, in the order in which their chunks lie.
    order: Vec<usize>,
    groups: Vec<GroupSummary>,
    hasher: Box<Xxh3Default>,
    bytes: u64,
}

impl Assembler {
    pub fn new(path: String, schema: &Schema, order: &ColumnOrder) -> Self {
        Self {
            path,
            column_order: order.digest(schema),
            order: order.places(schema),
            groups: Vec::new(),
            hasher: Box::default(),
            bytes: 0,
        }
    }

    /// The number that the next row group gets.
    pub fn next_row_group(&self) -> u16 {
        self.groups.len() as u16
    }

    /// Returns the file's next bytes.
    pub fn add(&mut self, group: RowGroup) -> Bytes {
        self.groups.push(GroupSummary {
            block_rows: group.block_rows,
            chunks: group.chunks.iter().map(SealedChunk::summary).collect(),
        });
        let chunks = self.order.iter().map(|&at| &*group.chunks[at].bytes);
        self.join(chunks.collect())
    }

    /// Returns the file's last bytes, and its description for the log.
    pub fn finish(
        mut self,
        schema: &Schema,
        key: &FileKey,
        format: Format,
    ) -> Result<(Bytes, DataFile), ParquetError> {
        let (groups, order) = (&self.groups, &self.order);
        let mut metadata = Vec::new();
        ParquetMetaDataWriter::new(&mut metadata, &describe(schema, groups, order)?).finish()?;
        // That writer ends with a length and the magic of a file that is not encrypted.
        metadata.truncate(metadata.len() - 8);

        let mut footer = Vec::new();
        let directory = directory::encode(schema, groups, order, format);
        key.cipher.seal(&mut footer, Module::Directory, &directory);
        let parquet_starts = footer.len();
        footer.extend(&key.crypto_metadata);
        let key_ends = footer.len();
        key.cipher.seal(&mut footer, Module::Footer, &metadata);
        footer.extend(((footer.len() - parquet_starts) as u32).to_le_bytes());
        footer.extend(MAGIC);
        let (read, skipped) = footer.split_at(match metadata.len() {
            ..=LARGEST_FOOTER_READ => footer.len(),
            _ => key_ends,
        });
        let last_bytes = self.join(vec![&footer]);
        let (blocks, row_group_ends) = count_blocks(&self.groups);
        let file = DataFile {
            path: self.path,
            bytes: self.bytes,
            checksum: self.hasher.digest(),
            footer_bytes: read.len() as u64,
            footer_checksum: xxh3_64(read),
            skipped_bytes: skipped.len() as u64,
            blocks,
            row_group_ends,
            schema_version: schema.version,
            master_key: key.master_key.clone(),
            column_order: self.column_order,
            later: Default::default(),
        };
        Ok((last_bytes, file))
    }

    /// `pieces` as the file's next bytes, after the magic if they are its first.
    fn join(&mut self, mut pieces: Vec<&[u8]>) -> Bytes {
        if self.bytes == 0 {
            pieces.insert(0, MAGIC);
        }
        let bytes = pieces.concat();
        self.hasher.update(&bytes);
        self.bytes += bytes.len() as u64;
        bytes.into()
    }
}

/// How many blocks there are, and how many lie before the end of each row group if any has several.
fn count_blocks(groups: &[GroupSummary]) -> (u16, Vec<u16>) {
    let mut blocks = 0;
    let ends = Vec::from_iter(groups.iter().map(|group| {
        blocks += group.block_rows.len() as u16;
        blocks
    }));
    match usize::from(blocks) > groups.len() {
        true => (blocks, ends),
        false => (blocks, Vec::new()),
    }
}

fn describe(
    schema: &Schema,
    groups: &[GroupSummary],
    order: &[usize],
) -> Result<ParquetMetaData, ParquetError> {
    let schema = Arc::new(parquet_schema::to_parquet(schema)?);
    let mut offset = MAGIC.len();
    let mut described = Vec::new();
    for (ordinal, group) in (0..).zip(groups) {
        let uncompressed: usize = group.chunks.iter().map(|c| c.uncompressed_bytes).sum();
        let builder = RowGroupMetaData::builder(schema.clone())
            .set_ordinal(ordinal)
            .set_num_rows(group.rows().into())
            .set_file_offset(offset as i64)
            .set_total_byte_size(uncompressed as i64);
        let mut offsets = vec![0; order.len()];
        for &place in order {
            offsets[place] = offset;
            offset += group.chunks[place].stored_bytes;
        }
        let mut columns = Vec::new();
        for ((chunk, column), offset) in group.chunks.iter().zip(schema.columns()).zip(offsets) {
            columns.push(describe_chunk(chunk, column.clone(), offset)?);
        }
        described.push(builder.set_column_metadata(columns).build()?);
    }
    let file = FileMetaData::new(
        2,
        groups.iter().map(|group| i64::from(group.rows())).sum(),
        Some(concat!("headrace version ", env!("CARGO_PKG_VERSION")).into()),
        None,
        schema,
        None,
    );
    Ok(ParquetMetaData::new(file, described))
}

fn describe_chunk(
    chunk: &ChunkSummary,
    column: ColumnDescPtr,
    offset: usize,
) -> Result<ColumnChunkMetaData, ParquetError> {
    let has_dictionary = chunk.has_dictionary();
    let mut encodings = vec![Encoding::RLE, chunk.encoding];
    encodings.extend(has_dictionary.then_some(Encoding::PLAIN));
    ColumnChunkMetaData::builder(column)
        .set_compression(Compression::ZSTD(Default::default()))
        .set_encodings(encodings)
        .set_num_values(chunk.levels as i64)
        .set_dictionary_page_offset(has_dictionary.then_some(offset as i64))
        .set_data_page_offset((offset + chunk.data_page_offset) as i64)
        .set_total_compressed_size(chunk.stored_bytes as i64)
        .set_total_uncompressed_size(chunk.uncompressed_bytes as i64)
        .set_column_crypto_metadata(Some(ColumnCryptoMetaData::ENCRYPTION_WITH_FOOTER_KEY))
        .build()
}
