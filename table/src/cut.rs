//! Cuts a writer's batches into blocks, each as full as the limits allow, and those into row groups.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::types::Int32Type;
use arrow_array::{Array, RecordBatch};
use arrow_schema::DataType;
use headrace_formats::run_lengths;

use crate::{Format, MAX_BLOCK_BYTES, MAX_BLOCK_ROWS};

/// Room for a full block and a short one, but not for two full ones.
const MAX_ROW_GROUP_BYTES: usize = MAX_BLOCK_BYTES * 3 / 2;

/// One block's rows, as slices of the batches.
#[derive(Default)]
pub(crate) struct Cut {
    pub parts: Vec<RecordBatch>,
    pub rows: usize,
    pub decoded_bytes: usize,
}

pub(crate) fn cut_into_blocks(batches: &[RecordBatch]) -> Vec<Cut> {
    let mut blocks = Vec::new();
    let mut block = Cut::default();
    for batch in batches {
        let mut start = 0;
        while start < batch.num_rows() {
            let rows = block.room_for(batch, start);
            if rows == 0 {
                blocks.push(std::mem::take(&mut block));
                continue;
            }
            block.parts.push(batch.slice(start, rows));
            block.rows += rows;
            block.decoded_bytes += batch_bytes(batch, start..start + rows);
            start += rows;
        }
    }
    blocks.extend((block.rows > 0).then_some(block));
    blocks
}

/// The blocks of each row group. Wide rows fill a block within a few thousand, and a short block
/// after it would cost readers nearly as much for each column as the full one does.
pub(crate) fn row_groups(mut blocks: &[Cut], format: Format) -> Vec<&[Cut]> {
    let mut groups = Vec::new();
    while !blocks.is_empty() {
        let (mut rows, mut bytes) = (0, 0);
        let fitting = blocks.iter().take_while(|block| {
            (rows, bytes) = (rows + block.rows, bytes + block.decoded_bytes);
            format >= Format::SPANNING && rows <= MAX_BLOCK_ROWS && bytes <= MAX_ROW_GROUP_BYTES
        });
        let (group, rest) = blocks.split_at(fitting.count().max(1));
        groups.push(group);
        blocks = rest;
    }
    groups
}

impl Cut {
    /// How many of `batch`'s rows from `start` fit. An empty block takes one row of any size.
    fn room_for(&self, batch: &RecordBatch, start: usize) -> usize {
        let fit =
            |rows| self.decoded_bytes + batch_bytes(batch, start..start + rows) <= MAX_BLOCK_BYTES;
        let mut most = (batch.num_rows() - start).min(MAX_BLOCK_ROWS - self.rows);
        if fit(most) {
            return most;
        }
        let mut least = usize::from(self.rows == 0);
        while least < most {
            let middle = (least + most).div_ceil(2);
            if fit(middle) {
                least = middle;
            } else {
                most = middle - 1;
            }
        }
        least
    }
}

fn batch_bytes(batch: &RecordBatch, rows: Range<usize>) -> usize {
    let columns = batch.columns().iter();
    columns.map(|array| array_bytes(array, rows.clone())).sum()
}

/// As a plain array, so that blocks are the same however their rows were encoded.
pub(crate) fn array_bytes(array: &dyn Array, rows: Range<usize>) -> usize {
    let covered = |offsets: &[i32]| offsets[rows.start] as usize..offsets[rows.end] as usize;
    let offset_bytes = rows.len() * size_of::<i32>();
    match array.data_type() {
        DataType::Utf8 => offset_bytes + covered(array.as_string::<i32>().value_offsets()).len(),
        DataType::List(_) => {
            let lists = array.as_list::<i32>();
            offset_bytes + array_bytes(lists.values(), covered(lists.value_offsets()))
        }
        DataType::RunEndEncoded(..) => {
            let runs = array.as_run::<Int32Type>().slice(rows.start, rows.len());
            let values = runs.values_slice();
            let bytes = |(run, rows)| rows * array_bytes(&values, run..run + 1);
            run_lengths(&runs).enumerate().map(bytes).sum()
        }
        DataType::Dictionary(..) => {
            let entries = array.as_any_dictionary().values();
            let coded = array.as_dictionary_opt::<Int32Type>();
            match coded.zip(entries.as_string_opt::<i32>()) {
                // The mean entry would mislead where a long string is also the commonest.
                Some((coded, strings)) => {
                    let keys = coded.keys().slice(rows.start, rows.len());
                    let length = |key: i32| strings.value_length(key as usize) as usize;
                    offset_bytes + keys.iter().flatten().map(length).sum::<usize>()
                }
                None => {
                    let all = array_bytes(entries, 0..entries.len());
                    rows.len() * all.div_ceil(entries.len().max(1))
                }
            }
        }
        fixed => rows.len() * fixed.primitive_width().unwrap_or(1),
    }
}

#[cfg(test)]
mod tests {
    use arrow_array::{DictionaryArray, StringArray};

    use super::*;

    #[test]
    fn a_dictionary_counts_as_its_strings_however_skewed_their_use() {
        let long = "x".repeat(2000);
        let mut strings = vec![Some("a"), None, Some("b"), Some("c")];
        strings.extend([Some(&*long); 90]);
        let coded = DictionaryArray::<Int32Type>::from_iter(strings.clone());
        let plain = StringArray::from(strings);
        for rows in [0..94, 1..3, 50..50] {
            assert_eq!(array_bytes(&coded, rows.clone()), array_bytes(&plain, rows));
        }
    }

    #[test]
    fn a_short_block_shares_a_row_group_within_the_limits_and_from_format_3() {
        let sizes = [
            (3000, 32),
            (3000, 32),
            (800, 16),
            (65_536, 1),
            (1, 1),
            (1, 50),
        ];
        let blocks = sizes.map(|(rows, mib)| Cut {
            parts: Vec::new(),
            rows,
            decoded_bytes: mib << 20,
        });
        let counts =
            |format| Vec::from_iter(row_groups(&blocks, format).into_iter().map(<[Cut]>::len));
        assert_eq!(counts(Format::SPANNING), [1, 2, 1, 1, 1]);
        assert_eq!(counts(Format::FIRST), [1; 6]);
    }
}
