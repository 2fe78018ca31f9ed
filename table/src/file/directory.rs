//! Where a file's chunks are. Parquet's footer says the same, but for a wide table parsing it
//! costs more than decoding the few columns that a job reads.
//!
//! The directory is a sealed module in front of the footer, where other readers do not look:
//! varints for the format, each column's id and type, the order of a row group's chunks, and each
//! row group's rows and chunk sizes. In format 3, those rows are a count of blocks and the rows of
//! each.

use std::ops::Range;

use foldhash::HashMap;
use xxhash_rust::xxh3::xxh3_64;

use super::FileCipher;
use super::chunk::ChunkSummary;
use super::cipher::Module;
use crate::encoding::{Input, Malformed, Parsed, push_varint};
use crate::{
    ColumnId, ColumnType, DataFile, Format, Keys, Result, Schema, Span, TableError, TableId,
};

const TOO_LARGE: Malformed = Malformed("a number is too large");
/// What an encrypted Parquet file begins and ends with.
pub(super) const MAGIC: &[u8] = b"PARE";

/// What a writer keeps of a row group until it has written the footer.
pub(super) struct GroupSummary {
    pub block_rows: Vec<u32>,
    pub chunks: Vec<ChunkSummary>,
}

impl GroupSummary {
    pub fn rows(&self) -> u32 {
        self.block_rows.iter().sum()
    }
}

/// What a reader keeps of a file.
pub(crate) struct Directory {
    pub cipher: FileCipher,
    /// Each column's place in a row group, and the type it was written with.
    pub columns: HashMap<ColumnId, (u16, ColumnType)>,
    pub groups: Vec<GroupLayout>,
}

pub(crate) struct GroupLayout {
    /// Its number in the file.
    pub index: u16,
    /// How many of the file's blocks come before it.
    pub first_place: u16,
    /// The stored rows before each of its blocks, and after the last.
    row_offsets: Vec<u32>,
    pub chunks: Vec<ChunkLayout>,
}

impl GroupLayout {
    pub fn rows(&self) -> usize {
        self.row_offsets[self.row_offsets.len() - 1] as usize
    }

    /// The offset after its last chunk.
    pub fn end(&self) -> Option<u64> {
        self.chunks.iter().map(|chunk| chunk.range.end).max()
    }
}

#[derive(Clone, Default)]
pub(crate) struct ChunkLayout {
    pub range: Range<u64>,
    pub has_dictionary: bool,
}

pub(super) fn encode(
    schema: &Schema,
    groups: &[GroupSummary],
    order: &[usize],
    format: Format,
) -> Vec<u8> {
    let mut out = Vec::new();
    let has_spans = format >= Format::SPANNING;
    // Format 2 changed only the log.
    let format = if has_spans { format } else { Format::FIRST };
    push_varint(&mut out, format.number().into());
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
        if has_spans {
            push_varint(&mut out, group.block_rows.len() as u64);
        }
        for &rows in &group.block_rows {
            push_varint(&mut out, rows.into());
        }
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
        let format = number(&mut input).map_err(damaged)?;
        TableError::check_format(shown_as, format, Format::LATEST.number())?;
        Self::parse(input, cipher, format >= Format::SPANNING.number()).map_err(damaged)
    }

    /// The row group that holds `span`, and the span's rows within it. `None` if the file does not
    /// have those blocks, with those rows.
    pub fn locate(&self, span: &Span) -> Option<(&GroupLayout, Range<usize>)> {
        let (place, blocks) = (span.first().place, span.blocks());
        let after = (self.groups).partition_point(|group| group.first_place <= place);
        let group = &self.groups[after.checked_sub(1)?];
        let first = usize::from(place - group.first_place);
        let offsets = group.row_offsets.get(first..=first + blocks.len())?;
        let rows = offsets.windows(2).map(|pair| pair[1] - pair[0]);
        (rows.eq(blocks.iter().map(|block| block.stored_rows())))
            .then(|| (group, offsets[0] as usize..offsets[blocks.len()] as usize))
    }

    fn parse(mut input: Input, cipher: FileCipher, has_spans: bool) -> Parsed<Self> {
        let count: u16 = number(&mut input)?;
        let mut columns = HashMap::with_capacity_and_hasher(count.into(), Default::default());
        // A wide table has many columns of a few types.
        let mut types: Vec<(&[u8], ColumnType)> = Vec::new();
        for place in 0..count {
            let (id, len) = (ColumnId(number(&mut input)?), number(&mut input)?);
            let name = input.take(len)?;
            let ty = match types.iter().rfind(|(known, _)| *known == name) {
                Some(&(_, ty)) => ty,
                None => {
                    let ty = str::from_utf8(name).ok().and_then(|ty| ty.parse().ok());
                    let ty = ty.ok_or(Malformed("a column has an unknown type"))?;
                    types.push((name, ty));
                    ty
                }
            };
            columns.insert(id, (place, ty));
        }

        let order = (0..count).map(|_| number::<usize>(&mut input));
        let order: Vec<usize> = order.collect::<Parsed<_>>()?;

        let (mut groups, mut first_place) = (Vec::new(), 0u16);
        let mut offset = MAGIC.len() as u64;
        while !input.0.is_empty() {
            let blocks: u16 = if has_spans { number(&mut input)? } else { 1 };
            let row_offsets = read_row_offsets(&mut input, blocks)?;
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
            groups.push(GroupLayout {
                index: groups.len() as u16,
                first_place,
                row_offsets,
                chunks,
            });
            first_place = first_place.checked_add(blocks).ok_or(TOO_LARGE)?;
        }
        Ok(Self {
            cipher,
            columns,
            groups,
        })
    }
}

fn read_row_offsets(input: &mut Input, blocks: u16) -> Parsed<Vec<u32>> {
    let (mut offsets, mut rows) = (Vec::with_capacity(usize::from(blocks) + 1), 0u32);
    offsets.push(0);
    for _ in 0..blocks {
        rows = rows.checked_add(number(input)?).ok_or(TOO_LARGE)?;
        offsets.push(rows);
    }
    Ok(offsets)
}

fn number<T: TryFrom<u64>>(input: &mut Input) -> Parsed<T> {
    T::try_from(input.varint()?).map_err(|_| TOO_LARGE)
}
