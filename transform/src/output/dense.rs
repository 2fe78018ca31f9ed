//! Labels and dense features: float32 columns in tensors, and a row-major matrix in a batch.

use std::ops::Range;

use arrow_buffer::ScalarBuffer;

use super::column::Column;
use super::picked::PickedRows;
use crate::series::{Series, Values, owned};
use crate::simd;

/// The matrix is filled a tile at a time, so that each cache line is complete before it is evicted.
const TILE_BYTES: usize = 32 << 10;
pub(super) const MIN_TILE_ROWS: usize = 128;
/// The most columns that a CPU transposes at once.
const GROUP: usize = 16;

/// The picked rows of `series`, which has the same number of items in every row, with `null` for nulls.
pub(crate) fn floats(mut series: Series, null: f32, picked: &PickedRows) -> Column<f32> {
    let nulls = series.nulls.take();
    let series = picked.items(series.map_values(|values| {
        Values::Float32(Values::filled(values.into_rounded(), nulls.as_ref(), null))
    }));
    Column::new(series.values.into_rounded(), series.keys)
}

/// A missing label is NaN, and always the same NaN: CPUs disagree on the sign of those that they make.
pub(crate) fn labels(series: Series, picked: &PickedRows) -> ScalarBuffer<f32> {
    let is_nan = |label: f32| label.is_nan();
    replace(floats(series, f32::NAN, picked), is_nan, f32::NAN).expanded()
}

/// Replaces NaN and infinities with 0, and counts them.
pub(crate) fn finite(column: Column<f32>) -> (Column<f32>, u64) {
    let is_not_finite = |value: f32| !value.is_finite();
    match column.count(is_not_finite) {
        0 => (column, 0),
        count => (replace(column, is_not_finite, 0.0), count as u64),
    }
}

fn replace(column: Column<f32>, test: impl Fn(f32) -> bool, by: f32) -> Column<f32> {
    let mut values = owned(column.values);
    simd::update(
        &mut values,
        move |value| if test(value) { by } else { value },
    );
    Column {
        values: values.into(),
        keys: column.keys,
    }
}

/// Appends `rows` to `matrix`, with `columns` side by side. Each is `widths` floats a row.
pub(super) fn interleave(
    matrix: &mut Vec<f32>,
    columns: &[Column<f32>],
    widths: &[usize],
    rows: Range<usize>,
) {
    let stride: usize = widths.iter().sum();
    match columns {
        [] => return,
        [only] => return only.append(matrix, rows.start * stride..rows.end * stride),
        _ => {}
    }
    let tile_rows = (TILE_BYTES / (stride * size_of::<f32>()))
        .max(MIN_TILE_ROWS)
        .next_multiple_of(GROUP);
    let mut looked_up = Vec::with_capacity(GROUP.min(columns.len()) * tile_rows.min(rows.len()));
    for first in rows.clone().step_by(tile_rows) {
        let (tile, mut at) = (first..rows.end.min(first + tile_rows), matrix.len());
        simd::extend_repeat(matrix, 0.0, tile.len() * stride);
        let mut next = 0;
        while let Some(&width) = widths.get(next) {
            let singles = widths[next..]
                .iter()
                .take(GROUP)
                .take_while(|&&width| width == 1);
            let group = &columns[next..next + singles.count().max(1)];
            let slices = slices(group, tile.start * width..tile.end * width, &mut looked_up);
            // A CPU does not foresee so many short reads.
            for column in group {
                column.prefetch(tile.end * width..rows.end.min(tile.end + tile_rows) * width);
            }
            if width == 1 {
                simd::transpose(&mut matrix[at..], stride, &slices[..group.len()]);
            } else {
                for (line, values) in matrix[at..]
                    .chunks_mut(stride)
                    .zip(slices[0].chunks_exact(width))
                {
                    line[..width].copy_from_slice(values);
                }
            }
            (next, at) = (next + group.len(), at + group.len() * width);
        }
    }
}

/// `items` of each column: where they lie, or else in `looked_up`.
fn slices<'a>(
    columns: &'a [Column<f32>],
    items: Range<usize>,
    looked_up: &'a mut Vec<f32>,
) -> [&'a [f32]; GROUP] {
    looked_up.clear();
    for column in columns.iter().filter(|column| column.keys.is_some()) {
        column.append(looked_up, items.clone());
    }
    let (mut slices, mut rest) = ([&[][..]; GROUP], &looked_up[..]);
    for (slice, column) in slices.iter_mut().zip(columns) {
        match column.keys {
            Some(_) => (*slice, rest) = rest.split_at(items.len()),
            None => *slice = &column.values[items.clone()],
        }
    }
    slices
}
