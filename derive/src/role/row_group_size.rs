//! Holds a section's values for a row group to the limit that the engine sets for one block.
//!
//! Past it, a column could be stored but no longer be made a plain array, as a repair must.

use std::collections::BTreeMap;

use arrow_array::cast::AsArray;
use arrow_array::types::Int32Type;
use arrow_array::{Array, ArrayRef};
use headrace_table::{BlockId, SectionId};

use crate::engine::EngineError;

pub(super) struct RowGroupSize {
    limit: usize,
    /// The row group's first block.
    first: BlockId,
    /// Each section's rows and bytes so far.
    sections: BTreeMap<SectionId, (usize, usize)>,
}

impl RowGroupSize {
    pub fn new(limit: usize) -> Self {
        Self {
            limit,
            first: BlockId(0),
            sections: BTreeMap::new(),
        }
    }

    /// Adds the columns of `section` for one block of the row group that begins with block `first`.
    pub fn add(
        &mut self,
        first: BlockId,
        section: SectionId,
        columns: &[ArrayRef],
    ) -> Result<(), EngineError> {
        if std::mem::replace(&mut self.first, first) != first {
            self.sections.clear();
        }
        let (rows, bytes) = self.sections.entry(section).or_default();
        *rows += columns.first().map_or(0, |column| column.len());
        *bytes += columns.iter().map(plain_bytes).sum::<usize>();
        let (rows, limit) = (*rows, self.limit);
        match *bytes > limit {
            true => Err(EngineError::TooLarge { rows, limit }),
            false => Ok(()),
        }
    }
}

/// What the values take with no dictionary, less their offsets.
fn plain_bytes(array: &ArrayRef) -> usize {
    if let Some(lists) = array.as_list_opt::<i32>() {
        return plain_bytes(lists.values());
    }
    if let Some(dictionary) = array.as_dictionary_opt::<Int32Type>()
        && let Some(entries) = dictionary.values().as_string_opt::<i32>()
    {
        let keys = dictionary.keys().iter().flatten();
        return keys.map(|key| entries.value(key as usize).len()).sum();
    }
    match array.as_string_opt::<i32>() {
        Some(strings) => strings.value_data().len(),
        None => array.len() * array.data_type().primitive_width().unwrap_or(1),
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow_array::DictionaryArray;

    use super::*;

    #[test]
    fn each_use_of_an_entry_counts_until_the_row_group_ends() {
        let forty_bytes = DictionaryArray::<Int32Type>::from_iter(["0123456789"; 4]);
        let columns: [ArrayRef; 1] = [Arc::new(forty_bytes)];
        let mut size = RowGroupSize::new(100);
        let mut add = |first, section| size.add(BlockId(first), SectionId(section), &columns);
        for (first, section) in [(0, 1), (0, 1), (0, 2), (2, 1), (2, 1)] {
            add(first, section).unwrap();
        }
        assert!(matches!(
            add(2, 1),
            Err(EngineError::TooLarge { rows: 12, .. })
        ));
    }
}
