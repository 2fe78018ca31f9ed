//! Measures what a column's rows will take once decoded. Dictionaries and views can name one long
//! value many times, so an array's own size says little.

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use arrow_schema::DataType;

use super::flatten::item_type;
use crate::MAX_REQUEST_BYTES;

/// A view of an entry's key, and its place if the table wants it.
const MAP_ENTRY_BYTES: usize = 24;

/// Adds each row's bytes of text and list items to `sizes`, and returns their sum.
/// `None` if there are too many items even to measure.
pub fn row_sizes(array: &ArrayRef, sizes: &mut [usize]) -> Option<usize> {
    fn add(sizes: &mut [usize], lengths: impl Iterator<Item = usize>) -> Option<usize> {
        let mut total = 0;
        for (size, length) in sizes.iter_mut().zip(lengths) {
            *size += length;
            total += length;
        }
        Some(total)
    }
    match array.data_type() {
        DataType::Utf8 => add(sizes, array.as_string::<i32>().offsets().lengths()),
        DataType::LargeUtf8 => add(sizes, array.as_string::<i64>().offsets().lengths()),
        DataType::Utf8View => add(sizes, array.as_string_view().lengths().map(|n| n as usize)),
        DataType::Binary => add(sizes, array.as_binary::<i32>().offsets().lengths()),
        DataType::LargeBinary => add(sizes, array.as_binary::<i64>().offsets().lengths()),
        DataType::BinaryView => add(sizes, array.as_binary_view().lengths().map(|n| n as usize)),
        DataType::FixedSizeBinary(width) => add(sizes, std::iter::repeat(*width as usize)),
        DataType::Dictionary(..) => {
            let dictionary = array.as_any_dictionary();
            if dictionary.values().is_empty() {
                return Some(0);
            }
            let values = sizes_of(dictionary.values())?;
            let keys = dictionary.normalized_keys().into_iter().enumerate();
            let lengths = keys.map(|(row, key)| if array.is_null(row) { 0 } else { values[key] });
            // Count the dictionary's entries too. Otherwise a stream of many tiny batches could
            // make us measure a large dictionary again and again without reaching the limit.
            Some(add(sizes, lengths)? + values.len())
        }
        DataType::List(item) => {
            let lists = array.as_list::<i32>();
            let width = item.data_type().primitive_width().unwrap_or(4);
            if has_one_size(item.data_type()) {
                return add(
                    sizes,
                    lists.offsets().lengths().map(|length| length * width),
                );
            }
            let items = sizes_of(lists.values())?;
            let ranges = lists
                .offsets()
                .windows(2)
                .map(|pair| pair[0] as usize..pair[1] as usize);
            add(
                sizes,
                ranges.map(|range| items[range].iter().map(|size| size + width).sum()),
            )
        }
        _ => Some(0),
    }
}

fn has_one_size(data_type: &DataType) -> bool {
    data_type.is_primitive() || matches!(data_type, DataType::Null | DataType::Boolean)
}

/// The memory that taking a column apart and measuring it needs, beside the column itself.
pub(super) fn measuring_bytes(array: &ArrayRef) -> usize {
    let items = match array.data_type() {
        DataType::List(_) => array.as_list::<i32>().values(),
        DataType::LargeList(_) => array.as_list::<i64>().values(),
        DataType::FixedSizeList(..) => array.as_fixed_size_list().values(),
        DataType::Map(..) => return array.as_map().keys().len() * MAP_ENTRY_BYTES,
        DataType::Struct(_) => {
            let fields = array.as_struct().columns().iter();
            return fields.map(measuring_bytes).max().unwrap_or(0);
        }
        _ => return 0,
    };
    match has_one_size(items.data_type()) {
        true => 0,
        false => items.len() * size_of::<usize>() + measuring_bytes(items),
    }
}

/// What converting a column takes.
pub(super) struct Cost {
    /// The bytes of the result.
    pub held: usize,
    /// The bytes that are needed only while converting.
    pub scratch: usize,
}

impl Cost {
    /// How much more than `held` the result took. Only converting tells how many items a cell of
    /// text holds, or how long a number's text is.
    pub(super) fn overrun(&self, output: &ArrayRef) -> usize {
        if self.scratch == 0 {
            return 0;
        }
        let bytes = output.to_data().get_slice_memory_size().unwrap_or(0);
        bytes.saturating_sub(self.held)
    }
}

/// `size` is `input`'s total from [`row_sizes`].
pub(super) fn conversion_cost(input: &ArrayRef, size: usize, target: &DataType) -> Cost {
    const OFFSET: usize = size_of::<i32>();
    /// A value as a wide number, and the flag that says whether it is null.
    const CELL: usize = 9;
    let lists = input.as_list_opt::<i32>();
    let values = lists.map_or(input, |lists| lists.values());
    let (value_type, is_list) = item_type(target).map_or((target, false), |item| (item, true));
    let offsets = usize::from(is_list || *target == DataType::Utf8) * OFFSET * input.len();
    let held = match value_type {
        DataType::Utf8 => size,
        fixed => values.len() * fixed.primitive_width().unwrap_or(1),
    };
    let scratch = match (is_list, lists) {
        // A cell of text may hold an item in every other byte.
        (true, None) => CELL * values.len() + size + CELL * size / 2,
        _ if values.data_type() == value_type => 0,
        _ => CELL * values.len() + size,
    };
    Cost {
        held: offsets + held,
        scratch,
    }
}

fn sizes_of(array: &ArrayRef) -> Option<Vec<usize>> {
    if array.len() > MAX_REQUEST_BYTES / 4 {
        return None;
    }
    let mut sizes = vec![0; array.len()];
    row_sizes(array, &mut sizes)?;
    Some(sizes)
}
