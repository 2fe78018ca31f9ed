//! Chooses an encoding for a column and writes its pages.
//!
//! Strings always get a dictionary, and numbers when they repeat, so that a reader can work on
//! each distinct value once. Other integers are stored as deltas where those are small.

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
use super::{Page, Pages, delta, levels};
use crate::{ColumnType, Format, ValueType};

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
    _format: Format,
) -> Result<Pages<Vec<u8>>, ArrowError> {
    let mut bytes = Vec::new();
    let (count, values) = if ty.is_list() {
        let lists = array.as_list();
        (levels::write_lists(&mut bytes, lists), items_of(lists)?)
    } else {
        levels::write_validity(&mut bytes, array);
        (array.len(), array.clone())
    };
    let (encoding, dictionary) = write_values(&mut bytes, &values, ty.value_type());
    let data = Page {
        encoding,
        count,
        bytes,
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

/// The data page's encoding, and the dictionary page if it needs one.
type Written = (Encoding, Option<Page<Vec<u8>>>);

fn write_values(out: &mut Vec<u8>, values: &ArrayRef, ty: ValueType) -> Written {
    if values.null_count() == values.len() {
        return (Encoding::PLAIN, None);
    }
    let (numbers, size) = match ty {
        ValueType::String => {
            let dictionary = match values.as_dictionary_opt::<Int32Type>() {
                Some(strings) => Dictionary::of_keys(strings.keys(), strings.values().as_string()),
                None => Dictionary::of_strings(values.as_string()),
            };
            return write_indices(out, dictionary);
        }
        ValueType::Bool => {
            let bits: BooleanBuffer = values.as_boolean().iter().flatten().collect();
            out.extend(levels::packed_bits(&bits));
            return (Encoding::PLAIN, None);
        }
        ValueType::Int32 => (present::<Int32Type>(values, i64::from), 4),
        ValueType::Int64 => (present::<Int64Type>(values, |n| n), 8),
        ValueType::UInt64 => (present::<UInt64Type>(values, |n| n as i64), 8),
        ValueType::Timestamp => (present::<TimestampMicrosecondType>(values, |n| n), 8),
        ValueType::Float32 => (present::<Float32Type>(values, |x| x.to_bits().into()), 4),
        ValueType::Float64 => (present::<Float64Type>(values, |x| x.to_bits() as i64), 8),
    };
    if let Some(dictionary) = Dictionary::of_numbers(&numbers, size) {
        return write_indices(out, dictionary);
    }
    if !matches!(ty, ValueType::Float32 | ValueType::Float64)
        && let Some(deltas) = delta::encode(&numbers, size)
        && deltas.len() < numbers.len() * size
    {
        out.extend(deltas);
        return (Encoding::DELTA_BINARY_PACKED, None);
    }
    write_plain(out, &numbers, size);
    (Encoding::PLAIN, None)
}

fn write_indices(out: &mut Vec<u8>, dictionary: Dictionary) -> Written {
    dictionary.write_indices(out);
    let page = Page {
        encoding: Encoding::PLAIN,
        count: dictionary.entries,
        bytes: dictionary.page,
    };
    (Encoding::RLE_DICTIONARY, Some(page))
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
