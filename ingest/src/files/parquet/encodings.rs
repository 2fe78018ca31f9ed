//! Looks inside a page just far enough to tell how much it stands for: where its rows begin, and
//! how much text its strings borrow from their neighbours. Nothing here allocates.

use std::io::{self, Read};

use parquet::basic::Encoding;
use parquet::column::page::Page;
use parquet::schema::types::ColumnDescriptor;

pub(super) fn impossible(what: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, what)
}

pub(super) fn byte(input: &mut impl Read) -> io::Result<u8> {
    let mut byte = [0];
    input.read_exact(&mut byte).map(|()| byte[0])
}

pub(super) fn varint(input: &mut impl Read) -> io::Result<u64> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let byte = byte(input)?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok(value);
        }
    }
    Err(impossible("a number never ends"))
}

pub(super) fn zigzag(input: &mut impl Read) -> io::Result<i64> {
    varint(input).map(|value| (value >> 1) as i64 ^ -((value & 1) as i64))
}

/// Up to `bytes` of `input`. Some writers leave out the padding at a page's end.
fn take<'a>(input: &mut &'a [u8], bytes: u64) -> &'a [u8] {
    let taken;
    (taken, *input) = input.split_at(bytes.min(input.len() as u64) as usize);
    taken
}

/// The value at `index` among packed values of `width` bits, which is at most 32.
fn unpack(packed: &[u8], width: u64, index: u64) -> u64 {
    let bit = index * width;
    let bytes = packed.iter().skip((bit / 8) as usize).take(5).rev();
    let word = bytes.fold(0, |word, &byte| word << 8 | u64::from(byte));
    word >> (bit % 8) & ((1 << width) - 1)
}

fn bits_for(level: i16) -> u64 {
    (i16::BITS - level.leading_zeros()).into()
}

/// Consecutive levels. A page has a level for each value, null and empty list.
pub(super) enum Levels {
    /// Each begins a row.
    BeginRows(u64),
    /// Each adds an item to the row before.
    ContinueRow(u64),
}

/// The parts of a data page.
pub(super) struct DataPage<'a> {
    pub levels: u64,
    repetitions: &'a [u8],
    repetition_bits: u64,
    /// Whether the repetitions are bare packed bits, as early writers left them.
    is_bit_packed: bool,
    encoding: Encoding,
    values: &'a [u8],
}

/// The text that strings share with the one before them, which a page does not store again.
#[derive(Default)]
pub(super) struct Prefixes {
    pub longest: u64,
    pub total: u64,
}

impl<'a> DataPage<'a> {
    pub(super) fn of(page: &'a Page, column: &ColumnDescriptor) -> Self {
        let (mut rest, levels) = (&page.buffer()[..], u64::from(page.num_values()));
        let mut section = |encoding, highest: i16| match encoding {
            _ if highest == 0 => &[][..],
            Encoding::RLE => {
                let length = unpack(take(&mut rest, 4), 32, 0);
                take(&mut rest, length)
            }
            _ => take(&mut rest, (levels * bits_for(highest)).div_ceil(8)),
        };
        let (repetitions, is_bit_packed) = match *page {
            Page::DataPage {
                rep_level_encoding,
                def_level_encoding,
                ..
            } => {
                let repetitions = section(rep_level_encoding, column.max_rep_level());
                section(def_level_encoding, column.max_def_level());
                (repetitions, rep_level_encoding != Encoding::RLE)
            }
            Page::DataPageV2 {
                rep_levels_byte_len,
                def_levels_byte_len,
                ..
            } => {
                let repetitions = take(&mut rest, rep_levels_byte_len.into());
                take(&mut rest, def_levels_byte_len.into());
                (repetitions, false)
            }
            Page::DictionaryPage { .. } => (&[][..], false),
        };
        Self {
            levels,
            repetitions,
            repetition_bits: bits_for(column.max_rep_level()),
            is_bit_packed,
            encoding: page.encoding(),
            values: rest,
        }
    }

    /// Shows `visit` all the levels, in order.
    pub(super) fn visit_levels(&self, mut visit: impl FnMut(Levels)) -> io::Result<()> {
        let (mut input, width, mut left) = (self.repetitions, self.repetition_bits, self.levels);
        if width == 0 {
            visit(Levels::BeginRows(left));
            return Ok(());
        } else if self.is_bit_packed {
            visit_packed(input, width, left, &mut visit);
            return Ok(());
        }
        // `parquet` reports levels that end too soon.
        while left > 0 && !input.is_empty() {
            let header = varint(&mut input)?;
            let count = header >> 1;
            if header & 1 == 1 {
                let packed = take(&mut input, count.saturating_mul(width));
                left -= visit_packed(packed, width, left, &mut visit);
                continue;
            }
            let (count, value) = (count.min(left), take(&mut input, width.div_ceil(8)));
            visit(match value.iter().all(|&byte| byte == 0) {
                true => Levels::BeginRows(count),
                false => Levels::ContinueRow(count),
            });
            left -= count;
        }
        Ok(())
    }

    /// How many lengths `parquet` unpacks as soon as it meets the page.
    pub(super) fn lengths(&self) -> io::Result<u64> {
        match self.encoding {
            _ if self.values.is_empty() => Ok(0),
            Encoding::DELTA_BYTE_ARRAY | Encoding::DELTA_LENGTH_BYTE_ARRAY => {
                Ok(Deltas::read(&mut { self.values })?.count)
            }
            _ => Ok(0),
        }
    }

    /// It takes time in proportion to [`lengths`](Self::lengths).
    pub(super) fn prefixes(&self) -> io::Result<Prefixes> {
        let (mut input, mut prefixes) = (self.values, Prefixes::default());
        if self.encoding != Encoding::DELTA_BYTE_ARRAY || input.is_empty() {
            return Ok(prefixes);
        }
        let deltas = Deltas::read(&mut input)?;
        deltas.visit(&mut input, |length| {
            let length = length.max(0) as u64;
            prefixes.longest = prefixes.longest.max(length);
            prefixes.total += length;
        })?;
        if !input.is_empty() && Deltas::read(&mut input)?.count != deltas.count {
            return Err(impossible(
                "a page's prefixes and suffixes differ in number",
            ));
        }
        Ok(prefixes)
    }
}

/// Visits up to `most` levels, and returns how many there were.
fn visit_packed(packed: &[u8], width: u64, most: u64, visit: &mut impl FnMut(Levels)) -> u64 {
    let (count, mut index) = (most.min(packed.len() as u64 * 8 / width), 0);
    while index < count {
        // In a plain list, one step passes all the items that the rest of a byte holds.
        let items = match width {
            1 => (packed[(index / 8) as usize] >> (index % 8))
                .trailing_ones()
                .into(),
            _ => unpack(packed, width, index).min(1),
        };
        visit(match items {
            0 => Levels::BeginRows(1),
            _ => Levels::ContinueRow(items.min(count - index)),
        });
        index += items.max(1);
    }
    count
}

/// The header of integers in the `DELTA_BINARY_PACKED` encoding.
struct Deltas {
    miniblocks: u64,
    values_per_miniblock: u64,
    count: u64,
    first: i32,
}

impl Deltas {
    fn read(input: &mut &[u8]) -> io::Result<Self> {
        let (values_per_block, miniblocks) = (varint(input)?, varint(input)?);
        Ok(Self {
            miniblocks,
            values_per_miniblock: values_per_block.checked_div(miniblocks).unwrap_or(0),
            count: varint(input)?,
            first: zigzag(input)? as i32,
        })
    }

    fn visit(&self, input: &mut &[u8], mut visit: impl FnMut(i32)) -> io::Result<()> {
        let (mut value, mut left) = (self.first, self.count.saturating_sub(1));
        if self.count > 0 {
            visit(value);
        }
        while left > 0 {
            let least = zigzag(input)? as i32;
            for &width in take(input, self.miniblocks) {
                let (width, count) = (u64::from(width), self.values_per_miniblock.min(left));
                if count == 0 {
                    break;
                } else if width > 32 {
                    return Err(impossible("a string's length has more than 32 bits"));
                }
                let packed = take(input, self.values_per_miniblock.saturating_mul(width) / 8);
                for index in 0..count {
                    let step = least.wrapping_add(unpack(packed, width, index) as i32);
                    value = value.wrapping_add(step);
                    visit(value);
                }
                left -= count;
            }
        }
        Ok(())
    }
}
