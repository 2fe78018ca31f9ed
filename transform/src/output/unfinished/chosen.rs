//! Which of some stored rows go into the stream, and in what order.

use std::ops::Range;

use arrow_buffer::{BooleanBuffer, BooleanBufferBuilder, ScalarBuffer};
use headrace_table::packed::Picks;

use crate::simd::{Indices, Mask, Pick};

/// Rows that are not wanted travel too, if at least this share is wanted. Picking rows out costs the
/// host several times as much as copying them all. It is over a half, so that two ranks do not each
/// get all of a shuffled span.
const LEAST_WANTED: f64 = 0.6;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ChosenRows {
    /// Each is below `stored`.
    rows: ScalarBuffer<u32>,
    /// The same as a bit for each stored row, unless they are shuffled.
    kept: Option<BooleanBuffer>,
    stored: usize,
}

impl ChosenRows {
    /// `rows` are those that are `kept`.
    pub fn new(rows: ScalarBuffer<u32>, kept: &BooleanBuffer, is_shuffled: bool) -> Self {
        Self {
            rows,
            kept: (!is_shuffled).then(|| kept.clone()),
            stored: kept.len(),
        }
    }

    pub fn in_order(kept: BooleanBuffer) -> Self {
        let all = Vec::from_iter(0..kept.len() as u32);
        Self::new(Pick::kept(Mask::new(&kept)).of(all.into()), &kept, false)
    }

    /// `None` if a row is not among the `stored`.
    pub fn shuffled(rows: ScalarBuffer<u32>, stored: usize) -> Option<Self> {
        let last = crate::simd::greatest(&rows);
        last.is_none_or(|last| (last as usize) < stored)
            .then_some(Self {
                rows,
                kept: None,
                stored,
            })
    }

    pub fn rows(&self) -> &[u32] {
        &self.rows
    }

    pub fn kept(&self) -> Option<&BooleanBuffer> {
        self.kept.as_ref()
    }

    pub fn stored(&self) -> usize {
        self.stored
    }

    pub fn are_all_in_order(&self) -> bool {
        self.kept.is_some() && self.rows.len() == self.stored
    }

    /// The stored rows from the first of `rows` to the last, if there is no shuffle.
    pub fn around(&self, rows: &Range<usize>) -> Range<usize> {
        self.rows[rows.start] as usize..self.rows[rows.end - 1] as usize + 1
    }

    pub fn pick(&self) -> Pick<'_> {
        match &self.kept {
            Some(kept) => Pick::kept(Mask::new(kept)),
            None => Pick::Places(Indices::new(&self.rows)),
        }
    }

    /// Chooses the rows in `ranges` among fewer stored rows, and says which those are. `None`: all.
    pub(super) fn cut(&self, ranges: &[Range<usize>]) -> (Self, Option<Picks>) {
        let ranges = Picks::joined(ranges.iter().cloned());
        let wanted: usize = ranges.iter().map(Range::len).sum();
        let is_enough_of = |stored: usize| wanted as f64 >= LEAST_WANTED * stored as f64;
        if matches!(&*ranges, [only] if only.len() == self.rows.len()) && is_enough_of(self.stored)
        {
            return (self.clone(), None);
        }
        let rows = || {
            let slices = Vec::from_iter(ranges.iter().map(|rows| &self.rows[rows.clone()]));
            slices.concat()
        };
        let around = |rows: &Range<usize>| self.around(rows);
        match &self.kept {
            Some(kept) if is_enough_of(ranges.iter().map(|rows| around(rows).len()).sum()) => {
                let mut joined = BooleanBufferBuilder::new(wanted);
                for window in ranges.iter().map(around) {
                    joined.append_buffer(&kept.slice(window.start, window.len()));
                }
                let windows = Picks::of_runs(ranges.iter().map(around));
                (Self::in_order(joined.finish()), Some(windows))
            }
            None if is_enough_of(self.stored) => {
                let rows = rows().into();
                (
                    Self {
                        rows,
                        ..self.clone()
                    },
                    None,
                )
            }
            _ => {
                let all = Self::in_order(BooleanBuffer::new_set(wanted));
                (all, Some(Picks::Places(rows())))
            }
        }
    }
}
