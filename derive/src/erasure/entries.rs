//! The values of other rows that a history, `min` or `max` shows.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, ListArray};
use arrow_buffer::OffsetBuffer;
use headrace_table::{ColumnId, Result, Schema};

use super::fingerprint::{Fingerprinter, NULL, Prints};
use super::selection::{extremes, ids_of};
use crate::definition::Bound;
use crate::engine::Kind;

/// The sets of a section's columns that are replaced together: all of a history's, or one `min` or
/// `max`. Each comes as its places in the section, with the columns whose values they show.
pub(super) fn groups_of(bound: &Bound, schema: &Schema) -> Vec<(Vec<usize>, Vec<ColumnId>)> {
    let values = ids_of(schema, bound.own.value_names());
    if let Kind::History { .. } = bound.rule.kind {
        return vec![(Vec::from_iter(0..values.len()), values)];
    }
    let extremes = extremes(&bound.rule).into_iter();
    Vec::from_iter(extremes.map(|(column, value)| (vec![column], vec![values[value]])))
}

/// The other rows that some columns show: each item of a history, or a `min` or `max` itself.
pub(super) struct Entries {
    pub cells: Prints,
    /// A history's.
    offsets: Option<OffsetBuffer<i32>>,
}

impl Entries {
    pub fn new(prints: Fingerprinter, arrays: &[ArrayRef], columns: &[usize]) -> Result<Self> {
        let arrays = columns.iter().map(|&column| &arrays[column]);
        let Some(lists) = arrays
            .clone()
            .map(|it| it.as_list_opt::<i32>())
            .collect::<Option<Vec<_>>>()
        else {
            let cells = prints.of_each(arrays)?;
            return Ok(Self {
                cells,
                offsets: None,
            });
        };
        // The lists of one row are equally long, but their arrays need not start alike.
        let used = |list: &ListArray| {
            let (start, end) = (list.offsets()[0], list.offsets()[list.len()]);
            list.values().slice(start as usize, (end - start) as usize)
        };
        Ok(Self {
            cells: prints.of_each(&Vec::from_iter(lists.iter().map(|list| used(list))))?,
            offsets: lists.first().map(|list| list.offsets().clone()),
        })
    }

    pub fn of_row(&self, row: usize) -> Range<usize> {
        match &self.offsets {
            Some(offsets) => {
                (offsets[row] - offsets[0]) as usize..(offsets[row + 1] - offsets[0]) as usize
            }
            None if self.cells.row(row).all(|cell| cell == NULL) => 0..0,
            None => row..row + 1,
        }
    }
}
