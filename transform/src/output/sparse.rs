//! Turns a series of ids into one sparse feature of [`Tensors`](super::Tensors), and that into a
//! batch's arrays.

use std::ops::Range;

use arrow_buffer::ScalarBuffer;

use super::column::{Column, held_bytes};
use super::lengths::{Counts, Lengths};
use super::picked::PickedRows;
use super::{SparseFeature, dense};
use crate::IdType;
use crate::series::{Series, Values};
use crate::simd::{self, Mask, Pick};
use crate::types::Kind;

/// Sparse ids, in the job's `id_type`.
#[derive(Clone, Debug, PartialEq)]
pub enum Ids {
    I32(Vec<i32>),
    I64(Vec<i64>),
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum StoredIds {
    Narrow(Column<u32>),
    Wide(Column<i64>),
}

/// One sparse feature's rows. A null has no id.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct SparseColumn {
    pub(super) lengths: Lengths,
    pub(super) ids: StoredIds,
    pub(super) weights: Option<ScalarBuffer<f32>>,
}

impl SparseColumn {
    /// Also returns how many NaN or infinite weights became 0.
    pub fn new(feature: &SparseFeature, series: Series, picked: &PickedRows) -> (Self, u64) {
        let series = series.map_values(|values| match feature.is_narrow() {
            true => Values::Narrow(values.into_narrow()),
            false => Values::Int(values.ids()),
        });
        let (counts, items) = match series.offsets {
            Some(_) => pick_lists(series, picked),
            None => pick_singles(series, picked),
        };
        let ids = match items.values {
            Values::Narrow(ids) => StoredIds::Narrow(Column::new(ids, items.keys)),
            wide => StoredIds::Wide(Column::new(wide.ids(), items.keys)),
        };
        let finite = |weights| dense::finite(Column::plain(weights));
        let (weights, replaced) = items.weights.map(finite).unzip();
        let column = Self {
            lengths: counts.into(),
            ids,
            weights: weights.map(|weights| weights.values),
        };
        (column, replaced.unwrap_or(0))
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
            StoredIds::Wide(ids) => ids.count(|id| id < least || id > i32::MAX.into()) > 0,
        }
    }

    /// Where `rows` lie in `ids`.
    pub(super) fn items(&self, rows: &Range<usize>) -> Range<usize> {
        self.lengths.start(rows.start)..self.lengths.start(rows.end)
    }

    pub(super) fn append_lengths(&self, out: &mut Vec<i32>, rows: &Range<usize>) {
        self.lengths.append(out, rows.clone());
    }

    /// `Plan::apply` has checked that the ids fit the job's type.
    pub(super) fn append_ids(&self, out: &mut Ids, rows: &Range<usize>) {
        let items = self.items(rows);
        match (&self.ids, out) {
            (StoredIds::Narrow(ids), Ids::I32(out)) => ids.append(out, items),
            (StoredIds::Narrow(ids), Ids::I64(out)) => ids.append_converted(out, items, i64::from),
            (StoredIds::Wide(ids), Ids::I32(out)) => {
                ids.append_converted(out, items, |id| id as i32)
            }
            (StoredIds::Wide(ids), Ids::I64(out)) => ids.append(out, items),
        }
    }

    /// Appends 1 for each id if the feature has no weights.
    pub(super) fn append_weights(&self, out: &mut Vec<f32>, rows: &Range<usize>) {
        match &self.weights {
            Some(weights) => out.extend_from_slice(&weights[self.items(rows)]),
            None => simd::extend_repeat(out, 1.0, self.items(rows).len()),
        }
    }

    pub(super) fn byte_size(&self) -> usize {
        let ids = match &self.ids {
            StoredIds::Narrow(ids) => ids.byte_size(),
            StoredIds::Wide(ids) => ids.byte_size(),
        };
        let weights = self
            .weights
            .as_ref()
            .map_or(0, |all| held_bytes(all.inner()));
        self.lengths.byte_size() + ids + weights
    }
}

/// The values, lengths and weights of `features`. `columns` gives all rows of one, then of the next.
pub(super) fn join<'a>(
    features: &[SparseFeature],
    id_type: IdType,
    columns: impl Iterator<Item = (&'a SparseColumn, &'a Range<usize>)> + Clone,
) -> (Ids, Vec<i32>, Option<Vec<f32>>) {
    let ids = columns
        .clone()
        .map(|(column, rows)| column.items(rows).len());
    let ids = ids.sum();
    let mut lengths = Vec::with_capacity(columns.clone().map(|(_, rows)| rows.len()).sum());
    let mut values = match id_type {
        IdType::Int32 => Ids::I32(Vec::with_capacity(ids)),
        IdType::Int64 => Ids::I64(Vec::with_capacity(ids)),
    };
    let is_weighted = features.iter().any(|feature| feature.is_weighted);
    let mut weights = is_weighted.then(|| Vec::with_capacity(ids));
    for (column, rows) in columns {
        column.append_lengths(&mut lengths, rows);
        column.append_ids(&mut values, rows);
        if let Some(weights) = &mut weights {
            column.append_weights(weights, rows);
        }
    }
    (values, lengths, weights)
}

fn pick_lists(series: Series, picked: &PickedRows) -> (Counts, Series) {
    let series = series.without_nulls();
    (
        Counts::of_lists(&series.offsets(), &picked.rows),
        picked.items(series),
    )
}

fn pick_singles(series: Series, picked: &PickedRows) -> (Counts, Series) {
    let mut items = picked.items(series);
    let Some(nulls) = items.item_nulls() else {
        let rows = items.items();
        return (Counts::Same { length: 1, rows }, items);
    };
    items.nulls = None;
    let present = Pick::kept(Mask::new(nulls.inner()));
    (Counts::Flags(nulls.into_inner()), items.flattened(&present))
}
