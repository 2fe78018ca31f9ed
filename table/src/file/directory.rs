//! Where a file's chunks are. Parquet's footer says the same, but for a wide table parsing it
//! costs more than decoding the few columns that a job reads.
//!
//! The directory is a sealed module in front of the footer, where other readers do not look:
//! varints for the format, each column's id and type, the order of a row group's chunks, and each
//! row group's rows and chunk sizes.

use std::ops::Range;

use foldhash::HashMap;
use xxhash_rust::xxh3::xxh3_64;

use super::FileCipher;
use super::chunk::ChunkSummary;
use super::cipher::Module;
use crate::encoding::{Input, Malformed, Parsed, push_varint};
use crate::{ColumnId, ColumnType, DataFile, Keys, Result, Schema, TableError, TableId};

const FORMAT: u32 = 1;
/// What an encrypted Parquet file begins and ends with.
pub(super) const MAGIC: &[u8] = b"PARE";

/// What a writer keeps of a row group until it has written the footer.
pub(super) struct GroupSummary {
    pub rows: usize,
    pub chunks: Vec<ChunkSummary>,
}

/// What a reader keeps of a file.
pub(crate) struct Directory {
    pub cipher: FileCipher,
    /// Each column's place in a row group, and the type it was written with.
    pub columns: HashMap<ColumnId, (u16, ColumnType)>,
    pub groups: Vec<GroupLayout>,
}

pub(crate) struct GroupLayout {
    pub rows: u32,
    pub chunks: Vec<ChunkLayout>,
}

#[derive(Clone, Default)]
pub(crate) struct ChunkLayout {
    pub range: Range<u64>,
    pub has_dictionary: bool,
}

pub(super) fn encode(schema: &Schema, groups: &[GroupSummary], order: &[usize]) -> Vec<u8> {
    let mut out = Vec::new();
    push_varint(&mut out, FORMAT.into());
    push_varint(&mut out, schema.stored_columns().count() as u64);
    for column in schema.stored_columns() {
        let ty = column.ty.to_string();
        push_varint(&mut out, column.id.0.into());
        push_varint(&mut out, ty.len() as u64);
        out.extend(ty.bytes());
    }
    for &place in order {
        push_varint(&mut out, place as u64);
    }
    for group in groups {
        push_varint(&mut out, group.rows as u64);
        for chunk in order.iter().map(|&place| &group.chunks[place]) {
            let size = chunk.stored_bytes as u64;
            push_varint(&mut out, size << 1 | u64::from(chunk.has_dictionary()));
        }
    }
    out
}

impl Directory {
    /// Reads the bytes at `file`'s footer range. Errors call the file `shown_as`.
    pub fn read(
        bytes: &[u8],
        file: &DataFile,
        shown_as: &str,
        table: TableId,
        keys: &Keys,
    ) -> Result<Self> {
        let damaged =
            |Malformed(reason)| TableError::damaged(shown_as, format!("footer: {reason}"));
        if xxh3_64(bytes) != file.footer_checksum {
            return Err(damaged(Malformed(
                "it was altered, or belongs to another file",
            )));
        }
        let mut after_directory = Input(bytes);
        after_directory.length_prefixed().map_err(damaged)?;
        let cipher = FileCipher::read(&mut after_directory, keys, table, &file.path)?;

        let mut buffer = Vec::new();
        let plain = cipher.open(&mut Input(bytes), Module::Directory, &mut buffer);
        let mut input = Input(plain.map_err(damaged)?);
        TableError::check_format(shown_as, number(&mut input).map_err(damaged)?, FORMAT)?;
        Self::parse(input, cipher).map_err(damaged)
    }

    /// The offset after a row group's last chunk.
    pub fn end_of(&self, row_group: u16) -> Option<u64> {
        let chunks = &self.groups.get(usize::from(row_group))?.chunks;
        chunks.iter().map(|chunk| chunk.range.end).max()
    }

    fn parse(mut input: Input, cipher: FileCipher) -> Parsed<Self> {
        let count: u16 = number(&mut input)?;
        let mut columns = HashMap::default();
        for place in 0..count {
            let (id, len) = (ColumnId(number(&mut input)?), number(&mut input)?);
            let ty = str::from_utf8(input.take(len)?)
                .ok()
                .and_then(|ty| ty.parse().ok());
            columns.insert(
                id,
                (place, ty.ok_or(Malformed("a column has an unknown type"))?),
            );
        }

        let order = (0..count).map(|_| number::<usize>(&mut input));
        let order: Vec<usize> = order.collect::<Parsed<_>>()?;

        let mut groups = Vec::new();
        let mut offset = MAGIC.len() as u64;
        while !input.0.is_empty() {
            let rows = number(&mut input)?;
            let mut chunks = vec![ChunkLayout::default(); count.into()];
            for &place in &order {
                let (start, entry) = (offset, number::<u32>(&mut input)?);
                offset += u64::from(entry >> 1);
                let chunk = chunks.get_mut(place);
                *chunk.ok_or(Malformed("a chunk has no column"))? = ChunkLayout {
                    range: start..offset,
                    has_dictionary: entry & 1 == 1,
                };
            }
            groups.push(GroupLayout { rows, chunks });
        }
        Ok(Self {
            cipher,
            columns,
            groups,
        })
    }
}

fn number<T: TryFrom<u64>>(input: &mut Input) -> Parsed<T> {
    T::try_from(input.varint()?).map_err(|_| Malformed("a number is too large"))
}
