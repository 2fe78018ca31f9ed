//! A batch of a file's rows: its size, the rows' numbers, and what came of delivering it.

use std::ops::Range;

use arrow_array::{BooleanArray, RecordBatch};
use headrace_table::RangeSet;

use crate::decode::{Rejected, push_number};

/// How much to decode at a time.
#[derive(Debug, Clone, Copy)]
pub(super) struct BatchSize {
    pub(super) rows: usize,
    pub(super) bytes: usize,
}

/// Good rows, with their numbers in their origin.
pub(super) struct Numbered {
    pub(super) batch: RecordBatch,
    pub(super) numbers: Vec<Range<u64>>,
}

#[derive(Default)]
pub(super) struct Delivered {
    pub(super) added: u64,
    /// Rows that were dropped because the table has had their key.
    pub(super) duplicates: u64,
    /// Rows that the destination refused and has kept as rejects itself: how many, and the first ones.
    pub(super) refused: u64,
    pub(super) first_refused: Vec<Rejected>,
}

impl Numbered {
    pub(super) fn len(&self) -> u64 {
        self.batch.num_rows() as u64
    }

    pub(super) fn halve(self) -> (Self, Self) {
        let (rows, half) = (self.batch.num_rows(), self.batch.num_rows() / 2);
        let mut numbers = [Vec::new(), Vec::new()];
        for (row, number) in self.numbers.into_iter().flatten().enumerate() {
            push_number(&mut numbers[usize::from(row >= half)], number);
        }
        let [first, second] = numbers;
        (
            Self {
                batch: self.batch.slice(0, half),
                numbers: first,
            },
            Self {
                batch: self.batch.slice(half, rows - half),
                numbers: second,
            },
        )
    }

    /// The rows whose numbers are not in `arrived`.
    pub(super) fn without(self, arrived: &RangeSet) -> Self {
        if self
            .numbers
            .iter()
            .all(|range| arrived.missing(range.clone()) == [range.clone()])
        {
            return self;
        }
        let mut numbers = Vec::new();
        let is_new = self.numbers.into_iter().flatten().map(|number| {
            let is_new = !arrived.contains(number);
            if is_new {
                push_number(&mut numbers, number);
            }
            is_new
        });
        let is_new = BooleanArray::from(is_new.collect::<Vec<_>>());
        let batch = arrow_select::filter::filter_record_batch(&self.batch, &is_new);
        Self {
            batch: batch.expect("every row has one number"),
            numbers,
        }
    }
}
