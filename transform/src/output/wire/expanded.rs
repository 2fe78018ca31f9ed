//! Sparse features in tensor format 1, which peers of wire versions 0 and 1 read and write.
//!
//! A jagged feature is its offsets, its ids, and its weights if it has any. Any other has one id for
//! each row, which may be [`ABSENT`].

use std::ops::Range;

use super::framing::{Reader, Writer, damaged};
use crate::TransformError;
use crate::output::column::Column;
use crate::output::layout::SparseFeature;
use crate::output::lengths::Counts;
use crate::output::sparse::{SparseColumn, StoredIds};
use crate::simd::{self, Mask, Pick};

const ABSENT: u32 = u32::MAX;

pub(super) fn write_sparse(
    out: &mut Writer,
    feature: &SparseFeature,
    column: &SparseColumn,
    ranges: &[Range<usize>],
) {
    let items: Vec<_> = ranges.iter().map(|rows| column.items(rows)).collect();
    let mut lengths = vec![0];
    for rows in ranges {
        column.append_lengths(&mut lengths, rows);
    }
    if feature.is_jagged() {
        let mut total = 0;
        for length in &mut lengths {
            total += *length;
            *length = total;
        }
        out.array(&lengths);
    }
    match &column.ids {
        StoredIds::Narrow(ids)
            if !feature.is_jagged() && simd::any(&lengths[1..], |length| length == 0) =>
        {
            out.array(&one_for_each_row(ids, &items, &lengths[1..]));
        }
        StoredIds::Narrow(ids) => out.expanded(ids, &items),
        StoredIds::Wide(ids) => out.expanded(ids, &items),
    }
    if let Some(weights) = &column.weights {
        out.rows(weights, 1, &items);
    }
}

/// Each of `lengths` is 0 or 1.
fn one_for_each_row(ids: &Column<u32>, items: &[Range<usize>], lengths: &[i32]) -> Vec<u32> {
    let mut present = Vec::<u32>::with_capacity(lengths.len() + 1);
    for items in items {
        ids.append(&mut present, items.clone());
    }
    present.push(ABSENT);
    let mut next = 0;
    let slot = |&length: &i32| {
        let id = present[next];
        next += length as usize;
        std::hint::select_unpredictable(length == 0, ABSENT, id)
    };
    lengths.iter().map(slot).collect()
}

pub(super) fn read_sparse(
    input: &mut Reader,
    feature: &SparseFeature,
    rows: usize,
) -> Result<SparseColumn, TransformError> {
    if !feature.is_jagged() {
        let slots = input.array::<u32>(rows)?;
        let present = simd::test(&slots, |id| id != ABSENT);
        return Ok(SparseColumn {
            ids: StoredIds::Narrow(Column::plain(Pick::kept(Mask::new(&present)).of(slots))),
            lengths: Counts::Flags(present).into(),
            weights: None,
        });
    }
    let offsets = input.array::<i32>(rows + 1)?;
    if offsets[0] != 0 || !offsets.is_sorted() {
        let name = &feature.name;
        return Err(damaged(format!("the offsets of `{name}` are out of order")));
    }
    let items = offsets[rows] as usize;
    Ok(SparseColumn {
        lengths: Counts::of_lists(&offsets, &Pick::All).into(),
        ids: match feature.is_narrow() {
            true => StoredIds::Narrow(Column::plain(input.array(items)?)),
            false => StoredIds::Wide(Column::plain(input.array(items)?)),
        },
        weights: feature
            .is_weighted
            .then(|| input.array(items))
            .transpose()?,
    })
}
