//! Copies a column's pages into a [`PackedColumn`].
//!
//! Indices, validity bits and plain values are copied as they are. A list's levels become its shape,
//! which is smaller, and deltas are summed, since they can only be read from the start.

use arrow_array::Array;
use arrow_buffer::{Buffer, NullBuffer};
use parquet::basic::Encoding;

use super::regular::regular_shape;
use super::{CellKind, Cells, Census, PackedColumn, Shape, Values};
use crate::encoding::bits::{HybridRun, Input};
use crate::encoding::levels::{Lists, read_list_levels, read_validity};
use crate::encoding::{
    Malformed, OpenPage, Pages, Parsed, Part, Run, Stripped, delta, repeats, strings,
};
use crate::{ColumnType, ValueType};

const UNEXPECTED: Malformed = Malformed("a page's values are not as it says");

/// `None` if a list has a null item, which a packed column cannot hold.
pub(crate) fn read_column(
    pages: &Pages<OpenPage>,
    rows: usize,
    ty: ColumnType,
) -> Parsed<Option<(PackedColumn, Census)>> {
    let mut input = Input(pages.data.bytes);
    let runs = pages.data.runs.as_deref().filter(|_| ty.is_list());
    let shaped = match ty.is_list() {
        true => read_lists(&mut input, pages.data.count, runs, rows)?,
        false => Some(single_values(read_validity(&mut input, rows)?, rows)),
    };
    let Some((shape, census)) = shaped else {
        return Ok(None);
    };
    let (count, value_type) = (shape.items().ok_or(UNEXPECTED)?, ty.value_type());
    let mut may_repeat = ty.is_list() && runs.is_none();
    let (keys, values) = match (&pages.dictionary, &pages.data.stripped) {
        _ if count == 0 => (None, Values::none()),
        (Some(page), _) => {
            let entries = read_values(page, Input(page.bytes), page.count, value_type)?;
            (Some(read_keys(input, count)?), entries)
        }
        (None, Some(stripped)) if may_repeat && is_narrow(&pages.data, value_type) => {
            let parts = narrow_parts(stripped, count)?;
            if let Some(column) = PackedColumn::of_distinct_lists(&shape, &parts, stripped.len) {
                return Ok(Some((column, census)));
            }
            may_repeat = false;
            (None, read_narrow(stripped, count)?)
        }
        (None, _) => (None, read_values(&pages.data, input, count, value_type)?),
    };
    let lists = runs.map(|runs| {
        let mut lists = Vec::with_capacity(rows);
        for run in runs {
            lists.resize(lists.len() + run.rows, run.list as u32);
        }
        Cells::of_numbers(&lists)
    });
    let column = PackedColumn::new(lists, shape, keys, values).map_err(Malformed)?;
    Ok(Some(match may_repeat {
        true => (column.with_lists_in_common(), census),
        false => (column, census),
    }))
}

/// The shape of the lists that `count` levels describe, unless an item is null.
fn read_lists(
    input: &mut Input,
    count: usize,
    runs: Option<&[Run]>,
    rows: usize,
) -> Parsed<Option<(Shape, Census)>> {
    let distinct = runs.map_or(Ok(rows), |runs| repeats::count_lists(runs, rows))?;
    let levels = read_list_levels(input, distinct, count)?;
    if runs.is_none()
        && let Some((shape, nulls)) = regular_shape(levels, rows)
    {
        let items = shape.items().ok_or(UNEXPECTED)?;
        return Ok(Some((shape, Census { rows, nulls, items })));
    }
    let lists = Lists::of(levels, distinct)?;
    let census = count_lists(&lists, runs, rows);
    Ok((lists.item_nulls.is_none()).then(|| (Shape::of_offsets(lists.offsets), census)))
}

fn single_values(nulls: Option<NullBuffer>, rows: usize) -> (Shape, Census) {
    let null_count = nulls.as_ref().map_or(0, NullBuffer::null_count);
    let census = Census {
        rows,
        nulls: null_count,
        items: rows - null_count,
    };
    let shape = match nulls.map(NullBuffer::into_inner) {
        Some(flags) if null_count < rows => Shape::Flagged { flags, length: 1 },
        Some(_) => Shape::Even { rows, length: 0 },
        None => Shape::Even { rows, length: 1 },
    };
    (shape, census)
}

fn count_lists(lists: &Lists, runs: Option<&[Run]>, rows: usize) -> Census {
    let (nulls, offsets) = (lists.nulls.as_ref(), &lists.offsets);
    let Some(runs) = runs else {
        return Census {
            rows,
            nulls: nulls.map_or(0, NullBuffer::null_count),
            items: lists.items(),
        };
    };
    let null_rows = |run: &Run| run.rows * usize::from(nulls.is_some_and(|n| n.is_null(run.list)));
    let items = |run: &Run| run.rows * (offsets[run.list + 1] - offsets[run.list]) as usize;
    Census {
        rows,
        nulls: runs.iter().map(null_rows).sum(),
        items: runs.iter().map(items).sum(),
    }
}

fn read_keys(mut input: Input, count: usize) -> Parsed<Cells> {
    let width = input.byte()?.into();
    match HybridRun::read(&mut input, width, count)? {
        HybridRun::Uniform(key) => Ok(match key {
            0 => Cells::zeros(count),
            _ => Cells::of_numbers(&vec![key.into(); count]),
        }),
        HybridRun::Packed(bytes) => copy_cells(Input(bytes), width, count),
    }
}

fn copy_cells(mut input: Input, width: u32, count: usize) -> Parsed<Cells> {
    let bits = count.checked_mul(width as usize).ok_or(UNEXPECTED)?;
    let bytes = input.take(bits.div_ceil(8))?.to_vec();
    Cells::new(bytes.into(), width, count).ok_or(UNEXPECTED)
}

/// The `count` values of `page`, which start at `input` unless they are stripped.
fn read_values(page: &OpenPage, input: Input, count: usize, ty: ValueType) -> Parsed<Values> {
    use ValueType::{Bool, Float32, Float64, Int32, Int64, String, Timestamp, UInt64};
    let (kind, width) = match (ty, page.encoding, &page.stripped) {
        (_, _, Some(stripped)) if stripped.count != count => return Err(UNEXPECTED),
        (String, _, Some(stripped)) => return read_digits(stripped),
        (String, _, None) => return Ok(of_strings(strings::read(input, count)?)),
        (_, _, Some(stripped)) if is_narrow(page, ty) => return read_narrow(stripped, count),
        (_, _, Some(_)) => return Err(UNEXPECTED),
        (Int32, Encoding::DELTA_BINARY_PACKED, _) => {
            let sums = delta::decode::<u32>(input, count)?;
            return Ok(narrowed(&sums, |sum| sum.cast_signed().into()));
        }
        (Int64 | UInt64 | Timestamp, Encoding::DELTA_BINARY_PACKED, _) => {
            let sums = delta::decode::<u64>(input, count)?;
            return Ok(narrowed(&sums, u64::cast_signed));
        }
        (Bool, ..) => (CellKind::Above(0), 1),
        (Int32, Encoding::PLAIN, _) => (CellKind::Int32, 32),
        (Int64 | UInt64 | Timestamp, Encoding::PLAIN, _) => (CellKind::Above(0), 64),
        (Float32, Encoding::PLAIN, _) => (CellKind::Float32, 32),
        (Float64, Encoding::PLAIN, _) => (CellKind::Float64, 64),
        _ => return Err(Malformed("a page has an unknown encoding")),
    };
    Ok(Values::Cells(kind, copy_cells(input, width, count)?))
}

/// As distances from a base, if those fit 32 bits.
fn narrowed<T: Copy>(values: &[T], widen: impl Fn(T) -> i64 + Copy) -> Values {
    let all = || values.iter().copied().map(widen);
    // Most are small and not negative, which is much quicker to find out than the least is.
    if u32::try_from(all().fold(0, |bits, value| bits | value)).is_ok() {
        let numbers = Vec::from_iter(all().map(|value| value as u32));
        return Values::Cells(CellKind::Above(0), Cells::of_numbers(&numbers));
    }
    let (least, greatest) = all().fold((i64::MAX, i64::MIN), |(least, greatest), value| {
        (least.min(value), greatest.max(value))
    });
    if greatest.abs_diff(least) > u32::MAX.into() {
        return Values::Cells(CellKind::Above(0), Cells::of_array(all().collect()));
    }
    let distances = Vec::from_iter(all().map(|value| value.wrapping_sub(least) as u32));
    Values::Cells(CellKind::Above(least), Cells::of_numbers(&distances))
}

/// Whether its values, if they are stripped, are the low bytes of integers.
fn is_narrow(page: &OpenPage, ty: ValueType) -> bool {
    let is_wide = matches!(
        ty,
        ValueType::Int64 | ValueType::UInt64 | ValueType::Timestamp
    );
    is_wide && page.encoding == Encoding::PLAIN
}

/// They have exactly `count` values.
fn narrow_parts<'a>(stripped: &Stripped<'a>, count: usize) -> Parsed<Vec<&'a [u8]>> {
    let parts = stripped.parts.iter().map(|part| match part {
        Part::Bytes(bytes) if (1..=4).contains(&stripped.len) => Ok(*bytes),
        _ => Err(UNEXPECTED),
    });
    let parts = parts.collect::<Parsed<Vec<_>>>()?;
    let bytes: usize = parts.iter().map(|part| part.len()).sum();
    (bytes == count * stripped.len)
        .then_some(parts)
        .ok_or(UNEXPECTED)
}

fn read_narrow(stripped: &Stripped, count: usize) -> Parsed<Values> {
    let bytes = narrow_parts(stripped, count)?.concat();
    let cells = Cells::new(bytes.into(), 8 * stripped.len as u32, count);
    Ok(Values::Cells(CellKind::Above(0), cells.ok_or(UNEXPECTED)?))
}

/// Keeps the four bits a character that the page has, and turns them to run forwards.
fn read_digits(stripped: &Stripped) -> Parsed<Values> {
    let spelled = || strings::read_stripped(stripped).map(of_strings);
    let Some(&Part::Nibbles(_, alphabet)) = stripped.parts.last() else {
        return spelled();
    };
    let digit = |character: u8| Some(alphabet.iter().position(|&own| own == character)? as u8);
    let mut bytes = Vec::with_capacity(stripped.len * stripped.count / 2);
    for part in &stripped.parts {
        match part {
            Part::Nibbles(nibbles, own) if *own == alphabet => extend_reversed(&mut bytes, nibbles),
            Part::Nibbles(..) => return spelled(),
            Part::Bytes(text) => {
                for &[high, low] in text.as_chunks().0 {
                    let Some((high, low)) = digit(high).zip(digit(low)) else {
                        return spelled();
                    };
                    bytes.push(high << 4 | low);
                }
            }
        }
    }
    let cells = Cells::new(bytes.into(), 4 * stripped.len as u32, stripped.count);
    let cells = cells.ok_or(UNEXPECTED)?;
    Ok(Values::Cells(CellKind::Digits(alphabet), cells))
}

/// `out.extend(bytes.iter().rev())`, eight at a time.
fn extend_reversed(out: &mut Vec<u8>, bytes: &[u8]) {
    let (first, words) = bytes.as_rchunks::<8>();
    let reversed = |word: &[u8; 8]| u64::from_le_bytes(*word).to_be_bytes();
    out.extend(words.iter().rev().flat_map(reversed));
    out.extend(first.iter().rev());
}

/// Strings of one length need no offsets.
fn of_strings(strings: arrow_array::StringArray) -> Values {
    let lengths = || strings.offsets().lengths();
    let first = lengths().next().unwrap_or(0);
    let width = u32::try_from(8 * first).ok();
    let even = width.filter(|_| lengths().all(|length| length == first));
    let bytes: &Buffer = strings.values();
    match even.and_then(|width| Cells::new(bytes.clone(), width, strings.len())) {
        Some(cells) => Values::Cells(CellKind::Text, cells),
        None => Values::Texts(strings.into()),
    }
}
