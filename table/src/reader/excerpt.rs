//! Cuts some rows out of a decoded column, as if they had been stored alone.
//!
//! A slice would keep the whole row group's dictionary, so whatever works on each entry once would
//! do the row group's work for every block.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int32Type;
use arrow_array::{
    Array, ArrayRef, DictionaryArray, Int32Array, ListArray, UInt32Array, new_null_array,
};
use arrow_buffer::{BooleanBuffer, NullBuffer, OffsetBuffer};
use arrow_schema::ArrowError;
use arrow_select::take::take;
use foldhash::HashMap;

/// It takes time in proportion to `rows`, and shares no memory with `array`.
pub(super) fn excerpt(array: &dyn Array, rows: Range<usize>) -> Result<ArrayRef, ArrowError> {
    if let Some(dictionary) = array.as_dictionary_opt::<Int32Type>() {
        return of_dictionary(dictionary, rows);
    }
    if let Some(lists) = array.as_list_opt::<i32>() {
        return of_lists(lists, rows);
    }
    let rows = UInt32Array::from_iter_values(rows.start as u32..rows.end as u32);
    take(array, &rows, None)
}

fn of_dictionary(
    array: &DictionaryArray<Int32Type>,
    rows: Range<usize>,
) -> Result<ArrayRef, ArrowError> {
    let (mut new_keys, mut used) = (HashMap::default(), Vec::new());
    let mut renumber = |key: i32| {
        *new_keys.entry(key).or_insert_with(|| {
            used.push(key);
            used.len() as i32 - 1
        })
    };
    let keys = array.keys().slice(rows.start, rows.len());
    let keys = Vec::from_iter(keys.iter().map(|key| key.map_or(0, &mut renumber)));
    if used.is_empty() {
        return Ok(new_null_array(array.values().data_type(), rows.len()));
    }
    let entries = take(array.values(), &Int32Array::from(used), None)?;
    let keys = Int32Array::new(keys.into(), nulls_of(array, rows));
    Ok(Arc::new(DictionaryArray::try_new(keys, entries)?))
}

fn of_lists(lists: &ListArray, rows: Range<usize>) -> Result<ArrayRef, ArrowError> {
    let offsets = &lists.offsets()[rows.start..=rows.end];
    let (first, end) = (offsets[0], offsets[rows.len()]);
    let items = excerpt(lists.values(), first as usize..end as usize)?;
    let offsets = OffsetBuffer::new(offsets.iter().map(|offset| offset - first).collect());
    let (field, ..) = lists.clone().into_parts();
    let field = Arc::new((*field).clone().with_data_type(items.data_type().clone()));
    let lists = ListArray::try_new(field, offsets, items, nulls_of(lists, rows))?;
    Ok(Arc::new(lists))
}

fn nulls_of(array: &dyn Array, rows: Range<usize>) -> Option<NullBuffer> {
    let nulls = array.nulls()?;
    let valid = BooleanBuffer::collect_bool(rows.len(), |row| nulls.is_valid(rows.start + row));
    Some(NullBuffer::new(valid)).filter(|nulls| nulls.null_count() > 0)
}
