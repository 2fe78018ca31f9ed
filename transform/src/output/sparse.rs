//! Turns a series of ids into one sparse feature of [`Tensors`](super::Tensors).

use std::ops::Range;

use arrow_buffer::{ArrowNativeType, ScalarBuffer};

use super::SparseFeature;
use crate::series::{Series, Values};
use crate::simd;
use crate::types::Kind;

/// Stands for a null where each row has one narrow id.
pub(super) const ABSENT: u32 = u32::MAX;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum StoredIds {
    Narrow(ScalarBuffer<u32>),
    Wide(ScalarBuffer<i64>),
}

/// One sparse feature's rows, stored as its [`SparseFeature`] says.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct SparseColumn {
    /// Starts at 0. Without offsets, each row has one id or [`ABSENT`].
    pub(super) offsets: Option<ScalarBuffer<i32>>,
    pub(super) ids: StoredIds,
    pub(super) weights: Option<ScalarBuffer<f32>>,
}

impl SparseColumn {
    /// Takes `rows` of `series`, or all. Also returns how many NaN or infinite weights became 0.
    pub fn new(feature: &SparseFeature, series: Series, rows: Option<&[u32]>) -> (Self, u64) {
        if !feature.is_jagged() {
            return (Self::one_per_row(&series, rows), 0);
        }
        let series = series.into_lists().without_nulls();
        let all_offsets = series.offsets();
        let (offsets, runs) = match rows {
            Some(rows) => item_runs(&all_offsets, rows),
            None => (all_offsets, std::iter::once(0..series.items()).collect()),
        };
        let keys = series.keys.as_deref();
        let ids = if feature.is_narrow() {
            StoredIds::Narrow(take_runs(&series.values.narrow(), keys, &runs))
        } else {
            StoredIds::Wide(take_runs(&series.values.ids(), keys, &runs))
        };
        let mut replaced = 0;
        let weights = series.weights.as_ref().map(|weights| {
            let weights = take_runs(weights, None, &runs);
            replaced = weights.iter().filter(|weight| !weight.is_finite()).count() as u64;
            simd::map(
                &weights,
                |weight| if weight.is_finite() { weight } else { 0.0 },
            )
            .into()
        });
        (
            Self {
                offsets: Some(offsets),
                ids,
                weights,
            },
            replaced,
        )
    }

    fn one_per_row(series: &Series, rows: Option<&[u32]>) -> Self {
        let ids = Values::filled(series.values.narrow(), series.nulls.as_ref(), ABSENT);
        let ids = match (series.keys.as_deref(), rows) {
            (None, None) => ids,
            (Some(index), None) | (None, Some(index)) => simd::gather(&ids, index).into(),
            (Some(keys), Some(rows)) => simd::gather_twice(&ids, keys, rows).into(),
        };
        Self {
            offsets: None,
            ids: StoredIds::Narrow(ids),
            weights: None,
        }
    }

    /// Whether there is an id that `id_type = "int32"` cannot hold.
    pub fn has_id_beyond_32_bits(&self, kind: Kind) -> bool {
        let least = if kind == Kind::UInt64 {
            0
        } else {
            i32::MIN.into()
        };
        match &self.ids {
            StoredIds::Narrow(_) => false,
            StoredIds::Wide(ids) => simd::any(ids, |id| id < least || id > i32::MAX.into()),
        }
    }

    /// Where `rows` lie in `ids`.
    pub(super) fn items(&self, rows: &Range<usize>) -> Range<usize> {
        match &self.offsets {
            Some(offsets) => offsets[rows.start] as usize..offsets[rows.end] as usize,
            None => rows.clone(),
        }
    }

    /// How many ids `rows` have, not counting absent ones.
    pub(super) fn id_count(&self, rows: &Range<usize>) -> usize {
        match (&self.offsets, &self.ids) {
            (None, StoredIds::Narrow(ids)) => {
                ids[rows.clone()].iter().filter(|&&id| id != ABSENT).count()
            }
            _ => self.items(rows).len(),
        }
    }

    /// The bytes that `ranges` of rows take, apart from padding.
    pub(super) fn encoded_size(&self, ranges: &[Range<usize>]) -> usize {
        let id_size = if matches!(self.ids, StoredIds::Narrow(_)) {
            4
        } else {
            8
        };
        let per_item = id_size + 4 * usize::from(self.weights.is_some());
        let per_row = 4 * usize::from(self.offsets.is_some());
        (ranges.iter())
            .map(|rows| per_row * rows.len() + per_item * self.items(rows).len())
            .sum()
    }

    pub(super) fn byte_size(&self) -> usize {
        let ids = match &self.ids {
            StoredIds::Narrow(ids) => ids.inner().len(),
            StoredIds::Wide(ids) => ids.inner().len(),
        };
        ids + 4 * self.offsets.as_ref().map_or(0, |offsets| offsets.len())
            + 4 * self.weights.as_ref().map_or(0, |weights| weights.len())
    }
}

/// The offsets of `rows` once taken, and the runs of items that they cover.
fn item_runs(offsets: &[i32], rows: &[u32]) -> (ScalarBuffer<i32>, Vec<Range<usize>>) {
    let mut taken = Vec::with_capacity(rows.len() + 1);
    let mut runs: Vec<Range<usize>> = Vec::new();
    let mut total = 0;
    taken.push(0);
    for &row in rows {
        let (start, end) = (offsets[row as usize], offsets[row as usize + 1]);
        total += end - start;
        taken.push(total);
        match runs.last_mut() {
            Some(run) if run.end == start as usize => run.end = end as usize,
            _ => runs.push(start as usize..end as usize),
        }
    }
    (taken.into(), runs)
}

fn take_runs<T: ArrowNativeType>(
    values: &ScalarBuffer<T>,
    keys: Option<&[u32]>,
    runs: &[Range<usize>],
) -> ScalarBuffer<T> {
    if keys.is_none() && runs.len() == 1 && runs[0].len() == values.len() {
        return values.clone();
    }
    let mut taken = Vec::with_capacity(runs.iter().map(Range::len).sum());
    for run in runs {
        match keys {
            Some(keys) => taken.extend(keys[run.clone()].iter().map(|&key| values[key as usize])),
            None => taken.extend_from_slice(&values[run.clone()]),
        }
    }
    taken.into()
}
