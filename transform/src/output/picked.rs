//! The rows of a block that go into its tensors.

use std::cell::OnceCell;
use std::ops::Range;

use arrow_buffer::BooleanBuffer;

use crate::series::Series;
use crate::simd::{Indices, Mask, Pick};

/// Rows, in stream order.
pub(crate) struct PickedRows<'a> {
    pub(super) rows: Pick<'a>,
    /// The same rows, as stretches of neighbours. Only lists need them.
    runs: OnceCell<Vec<Range<usize>>>,
}

impl<'a> PickedRows<'a> {
    /// Any rows in any order. `None`: every row, in order.
    pub fn new(rows: Option<&'a [u32]>) -> Self {
        Self {
            rows: rows.map_or(Pick::All, |rows| Pick::Places(Indices::new(rows))),
            runs: OnceCell::new(),
        }
    }

    /// The rows whose bit is set, in order. These are several times quicker to pick.
    pub fn kept(rows: &BooleanBuffer) -> Self {
        Self {
            rows: Pick::kept(Mask::new(rows)),
            runs: OnceCell::new(),
        }
    }

    /// The picked rows' items, end to end, as a series with one item a row.
    pub(super) fn items(&self, series: Series) -> Series {
        let Some(offsets) = series.offsets.clone() else {
            return series.flattened(&self.rows);
        };
        let items = |rows: &Range<usize>| offsets[rows.start] as usize..offsets[rows.end] as usize;
        let pick = match &self.rows {
            Pick::All => Pick::All,
            Pick::Kept(mask) => {
                let runs = self.runs.get_or_init(|| mask.runs());
                Pick::kept(Mask::of_ranges(series.items(), runs.iter().map(items)))
            }
            Pick::Places(rows) => {
                let runs = self.runs.get_or_init(|| {
                    let neighbours = rows.as_slice().chunk_by(|a, b| a + 1 == *b);
                    let run = |run: &[u32]| run[0] as usize..run[0] as usize + run.len();
                    neighbours.map(run).collect()
                });
                Pick::Runs(runs.iter().map(items).collect())
            }
            Pick::Runs(runs) => Pick::Runs(runs.iter().map(items).collect()),
        };
        series.flattened(&pick)
    }
}
