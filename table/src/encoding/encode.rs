//! Chooses an encoding for a column and writes its pages.
//!
//! Strings always get a dictionary, and numbers when they repeat, so that a reader can work on
//! each distinct value once. Other integers are stored as deltas where those are small.
//! From table format 3, numbers also get a dictionary whenever that is smaller, and a page whose
//! values follow a [`Pattern`] says so, for compression to use.

mod repeated;

use arrow_array::cast::AsArray;
use arrow_array::types::{
    Float32Type, Float64Type, Int32Type, Int64Type, TimestampMicrosecondType, UInt64Type,
};
use arrow_array::{Array, ArrayRef, ArrowPrimitiveType, BooleanArray, ListArray};
use arrow_buffer::{BooleanBuffer, BooleanBufferBuilder};
use arrow_schema::ArrowError;
use arrow_select::filter::filter;
use parquet::basic::Encoding;

use super::bits::write_plain;
use super::dictionary::Dictionary;
use super::{Page, Pages, Pattern, delta, levels, numbers, strings};
use crate::{ColumnType, Format, ValueType};

/// Past this, a reader's table of per-entry results no longer fits in cache.
const MAX_NUMBER_ENTRIES: usize = 1 << 16;
/// With this many uses of an entry on average, a dictionary spares readers work, whatever its size.
const USES_THAT_SPARE_WORK: usize = 3;

/// Whether `array` is a column of `ty` whose strings are in a dictionary with no null entry.
pub(crate) fn is_string_dictionary(array: &ArrayRef, ty: ColumnType) -> bool {
    let lists = array.as_list_opt::<i32>();
    let strings = lists.map_or(array, |lists| lists.values());
    let entries = strings
        .as_dictionary_opt::<Int32Type>()
        .map(|keys| keys.values());
    ty.value_type() == ValueType::String
        && ty.is_list() == lists.is_some()
        && entries.is_some_and(|entries| {
            entries.as_string_opt::<i32>().is_some() && entries.null_count() == 0
        })
}

/// `array` must have the Arrow type of `ty`, or pass [`is_string_dictionary`].
pub(crate) fn encode_column(
    array: &ArrayRef,
    ty: ColumnType,
    format: Format,
) -> Result<Pages<Page>, ArrowError> {
    if format >= Format::SPANNING
        && let Some(lists) = array.as_list_opt()
        && let Some(pages) = repeated::encode(lists, ty.value_type())?
    {
        return Ok(pages);
    }
    let mut bytes = Vec::new();
    let (count, values) = if ty.is_list() {
        let lists = array.as_list();
        (levels::write_lists(&mut bytes, lists), items_of(lists)?)
    } else {
        levels::write_validity(&mut bytes, array);
        (array.len(), array.clone())
    };
    let values_at = bytes.len();
    let Written {
        encoding,
        pattern,
        dictionary,
    } = write_values(&mut bytes, &values, ty.value_type(), format);
    let data = Page {
        encoding,
        count,
        bytes,
        values_at,
        pattern,
        repeats: None,
    };
    Ok(Pages { dictionary, data })
}

/// The items of the lists that are not null. Arrow lets a null list cover items too.
fn items_of(lists: &ListArray) -> Result<ArrayRef, ArrowError> {
    let offsets = lists.offsets();
    let (first, end) = (offsets[0] as usize, offsets[lists.len()] as usize);
    let items = lists.values().slice(first, end - first);
    let hides_items = |(row, len): (usize, usize)| len > 0 && lists.is_null(row);
    if lists.null_count() == 0 || !offsets.lengths().enumerate().any(hides_items) {
        return Ok(items);
    }
    let mut kept = BooleanBufferBuilder::new(items.len());
    for (row, len) in offsets.lengths().enumerate() {
        kept.append_n(len, lists.is_valid(row));
    }
    filter(&items, &BooleanArray::new(kept.finish(), None))
}

/// How a data page's values were written.
struct Written {
    encoding: Encoding,
    pattern: Option<Pattern>,
    dictionary: Option<Page>,
}

impl Written {
    const PLAIN: Self = Self {
        encoding: Encoding::PLAIN,
        pattern: None,
        dictionary: None,
    };
}

fn write_values(out: &mut Vec<u8>, values: &ArrayRef, ty: ValueType, format: Format) -> Written {
    if values.null_count() == values.len() {
        return Written::PLAIN;
    }
    if let Some((numbers, size)) = numbers_of(values, ty) {
        let is_float = matches!(ty, ValueType::Float32 | ValueType::Float64);
        return write_numbers(out, &numbers, size, is_float, format);
    }
    if ty == ValueType::Bool {
        let bits: BooleanBuffer = values.as_boolean().iter().flatten().collect();
        out.extend(levels::packed_bits(&bits));
        return Written::PLAIN;
    }
    let dictionary = string_dictionary(values);
    let pattern = (format >= Format::SPANNING)
        .then(|| strings::pattern(&dictionary.page, dictionary.entries));
    write_indices(out, dictionary, pattern.flatten())
}

/// The bits of the numbers that are not null, and the bytes that each is stored in.
fn numbers_of(values: &ArrayRef, ty: ValueType) -> Option<(Vec<i64>, usize)> {
    Some(match ty {
        ValueType::String | ValueType::Bool => return None,
        ValueType::Int32 => (present::<Int32Type>(values, i64::from), 4),
        ValueType::Int64 => (present::<Int64Type>(values, |n| n), 8),
        ValueType::UInt64 => (present::<UInt64Type>(values, |n| n as i64), 8),
        ValueType::Timestamp => (present::<TimestampMicrosecondType>(values, |n| n), 8),
        ValueType::Float32 => (present::<Float32Type>(values, |x| x.to_bits().into()), 4),
        ValueType::Float64 => (present::<Float64Type>(values, |x| x.to_bits() as i64), 8),
    })
}

fn string_dictionary(values: &ArrayRef) -> Dictionary {
    match values.as_dictionary_opt::<Int32Type>() {
        Some(strings) => Dictionary::of_keys(strings.keys(), strings.values().as_string()),
        None => Dictionary::of_strings(values.as_string()),
    }
}

/// Writes the low `size` bytes of each of `values`.
fn write_numbers(
    out: &mut Vec<u8>,
    values: &[i64],
    size: usize,
    is_float: bool,
    format: Format,
) -> Written {
    let (count, has_patterns) = (values.len(), format >= Format::SPANNING);
    let narrow = (has_patterns && size == 8 && !is_float)
        .then(|| numbers::narrow_len(values))
        .flatten();
    let (pattern, value_len) = (
        narrow.map(|len| Pattern::Narrow { len }),
        narrow.unwrap_or(size),
    );

    let few = count / USES_THAT_SPARE_WORK;
    let limit = MAX_NUMBER_ENTRIES.min(if has_patterns { count * 2 / 3 } else { few });
    let dictionary = Dictionary::of_numbers(values, size, limit);
    let dictionary = match dictionary {
        Some(dictionary) if dictionary.entries <= few => {
            return write_indices(out, dictionary, pattern);
        }
        other => other,
    };

    // Deltas must be summed, and narrow values only copied, which is worth a quarter more bytes.
    let plain_len = count * value_len;
    let deltas_must_beat = narrow.map_or(plain_len, |_| plain_len * 4 / 5);
    let deltas = (!is_float).then(|| delta::encode(values, size)).flatten();
    let deltas = deltas.filter(|deltas| deltas.len() < deltas_must_beat);

    let flat_len = deltas.as_ref().map_or(plain_len, Vec::len);
    let is_smaller =
        |found: &Dictionary| found.entries * value_len + found.indices_len() < flat_len * 15 / 16;
    if let Some(dictionary) = dictionary.filter(is_smaller) {
        return write_indices(out, dictionary, pattern);
    }
    if let Some(deltas) = deltas {
        out.extend(deltas);
        return Written {
            encoding: Encoding::DELTA_BINARY_PACKED,
            ..Written::PLAIN
        };
    }
    write_plain(out, values, size);
    Written {
        pattern,
        ..Written::PLAIN
    }
}

/// `pattern` is that of the dictionary's entries.
fn write_indices(out: &mut Vec<u8>, dictionary: Dictionary, pattern: Option<Pattern>) -> Written {
    dictionary.write_indices(out);
    Written {
        encoding: Encoding::RLE_DICTIONARY,
        pattern: None,
        dictionary: Some(dictionary.into_page(pattern)),
    }
}

/// The bits of the values that are not null.
fn present<T: ArrowPrimitiveType>(array: &ArrayRef, bits: impl Fn(T::Native) -> i64) -> Vec<i64> {
    let values = array.as_primitive::<T>().values();
    let mut present = Vec::with_capacity(array.len() - array.null_count());
    match array.nulls() {
        Some(nulls) => present.extend(nulls.valid_indices().map(|row| bits(values[row]))),
        None => present.extend(values.iter().copied().map(bits)),
    }
    present
}
