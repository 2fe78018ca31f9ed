//! The rows of a block that go into its tensors.

use std::cell::OnceCell;
use std::ops::Range;

use arrow_buffer::{ArrowNativeType, ScalarBuffer};

use crate::simd::{self, Indices};

/// Row numbers, in stream order.
pub(crate) struct PickedRows<'a> {
    /// `None`: every row, in order.
    rows: Option<Indices<'a>>,
    runs: OnceCell<Vec<Range<usize>>>,
}

impl<'a> PickedRows<'a> {
    pub fn new(rows: Option<&'a [u32]>) -> Self {
        Self {
            rows: rows.map(Indices::new),
            runs: OnceCell::new(),
        }
    }

    /// The picked rows' values, where each row has one item.
    pub(super) fn singles<T: ArrowNativeType>(
        &self,
        values: ScalarBuffer<T>,
        keys: Option<&[u32]>,
    ) -> ScalarBuffer<T> {
        match (keys, self.rows) {
            (None, None) => values,
            (Some(keys), None) => simd::gather(&values, keys).into(),
            (None, Some(rows)) => rows.gather(&values).into(),
            (Some(keys), Some(rows)) => rows.gather_twice(&values, keys).into(),
        }
    }

    /// The offsets of the picked rows once taken, and the runs of items that they cover.
    pub(super) fn lists(
        &self,
        offsets: ScalarBuffer<i32>,
    ) -> (ScalarBuffer<i32>, Vec<Range<usize>>) {
        let items = |rows: &Range<usize>| offsets[rows.start] as usize..offsets[rows.end] as usize;
        let Some(rows) = self.rows.map(Indices::as_slice) else {
            let all = items(&(0..offsets.len() - 1));
            return (offsets, vec![all]);
        };
        let (all, mut total) = (&*offsets, 0);
        let mut taken = Vec::with_capacity(rows.len() + 1);
        taken.push(0);
        taken.extend(rows.iter().map(move |&row| {
            total += all[row as usize + 1] - all[row as usize];
            total
        }));
        let runs = self.runs.get_or_init(|| {
            let neighbours = rows.chunk_by(|a, b| a + 1 == *b);
            neighbours
                .map(|run| run[0] as usize..run[0] as usize + run.len())
                .collect()
        });
        (taken.into(), runs.iter().map(items).collect())
    }
}

/// The values of the items in `runs`.
pub(super) fn take_runs<T: ArrowNativeType>(
    values: ScalarBuffer<T>,
    keys: Option<&[u32]>,
    runs: &[Range<usize>],
) -> ScalarBuffer<T> {
    match (keys, runs) {
        (Some(keys), _) => Indices::new(keys).gather_runs(&values, runs).into(),
        (None, [all]) if all.len() == values.len() => values,
        (None, _) => {
            let mut taken = Vec::with_capacity(runs.iter().map(Range::len).sum());
            runs.iter()
                .for_each(|run| taken.extend_from_slice(&values[run.clone()]));
            taken.into()
        }
    }
}
