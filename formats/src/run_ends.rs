//! Run-end encoded arrays, in which a column that is mostly null travels to the writer.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int32Type;
use arrow_array::{Array, ArrayRef, ListArray, RunArray, UInt32Array, new_null_array};
use arrow_buffer::{NullBufferBuilder, OffsetBuffer};
use arrow_schema::ArrowError;

use crate::types::ColumnType;

impl ColumnType {
    /// `array`, which may be run-end encoded or of a narrower type, as a plain array of this type.
    pub fn plain(self, array: &ArrayRef) -> Result<ArrayRef, ArrowError> {
        let wanted = self.to_arrow();
        if *array.data_type() == wanted {
            return Ok(Arc::clone(array));
        }
        let Some(runs) = array.as_run_opt::<Int32Type>() else {
            return arrow_cast::cast(array, &wanted);
        };
        let values = runs.values_slice();
        if values.null_count() == values.len() {
            return Ok(new_null_array(&wanted, array.len()));
        }
        match values.as_list_opt() {
            Some(lists) => arrow_cast::cast(&repeat_lists(lists, runs)?, &wanted),
            None => arrow_cast::cast(array, &wanted),
        }
    }
}

/// How many rows each of [`RunArray::values_slice`] stands for.
#[inline]
pub fn run_lengths(runs: &RunArray<Int32Type>) -> impl Iterator<Item = usize> {
    let ends = runs.run_ends().sliced_values();
    ends.scan(0, |start, end| {
        Some((end - std::mem::replace(start, end)) as usize)
    })
}

/// Arrow's own cast reserves the average list for every row: gigabytes, for one long list among
/// many nulls.
fn repeat_lists(lists: &ListArray, runs: &RunArray<Int32Type>) -> Result<ListArray, ArrowError> {
    let (mut lengths, mut items) = (Vec::with_capacity(runs.len()), Vec::new());
    let mut nulls = NullBufferBuilder::new(runs.len());
    let bounds = lists.offsets().windows(2).enumerate();
    for ((run, bounds), rows) in bounds.zip(run_lengths(runs)) {
        let range = bounds[0] as u32..bounds[1] as u32;
        for _ in 0..rows {
            nulls.append(lists.is_valid(run));
            lengths.push(range.len());
            items.extend(range.clone());
        }
    }
    ListArray::try_new(
        Arc::clone(lists.value_field()),
        OffsetBuffer::from_lengths(lengths),
        arrow_select::take::take(lists.values(), &UInt32Array::from(items), None)?,
        nulls.finish(),
    )
}
