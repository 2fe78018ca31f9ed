//! Turns a series of ids into one sparse feature of [`Tensors`](super::Tensors).

use std::ops::Range;

use arrow_buffer::ScalarBuffer;

use super::picked::{PickedRows, take_runs};
use super::{SparseFeature, dense};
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
    /// Also returns how many NaN or infinite weights became 0.
    pub fn new(feature: &SparseFeature, series: Series, picked: &PickedRows) -> (Self, u64) {
        if !feature.is_jagged() {
            let ids = Values::filled(series.values.into_narrow(), series.nulls.as_ref(), ABSENT);
            let ids = StoredIds::Narrow(picked.singles(ids, series.keys.as_deref()));
            return (
                Self {
                    offsets: None,
                    ids,
                    weights: None,
                },
                0,
            );
        }
        let series = series.without_nulls();
        let (offsets, runs) = picked.lists(series.offsets());
        let keys = series.keys.as_deref();
        let ids = if feature.is_narrow() {
            StoredIds::Narrow(take_runs(series.values.into_narrow(), keys, &runs))
        } else {
            StoredIds::Wide(take_runs(series.values.ids(), keys, &runs))
        };
        let (weights, replaced) = series
            .weights
            .map(|weights| dense::finite(take_runs(weights, None, &runs)))
            .unzip();
        (
            Self {
                offsets: Some(offsets),
                ids,
                weights,
            },
            replaced.unwrap_or(0),
        )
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
