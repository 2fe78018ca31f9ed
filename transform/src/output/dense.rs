//! Labels and dense features: float32 columns in tensors, and a row-major matrix in a batch.

use arrow_buffer::ScalarBuffer;

use super::picked::{PickedRows, take_runs};
use crate::series::{Series, Values, owned};
use crate::simd;

/// The matrix is filled a tile at a time, so that each cache line is complete before it is evicted.
const TILE_BYTES: usize = 16 << 10;
const MIN_TILE_ROWS: usize = 32;

/// The picked rows of `series`, which has the same number of items in every row, with `null` for nulls.
pub(crate) fn floats(series: Series, null: f32, picked: &PickedRows) -> ScalarBuffer<f32> {
    let values = Values::filled(series.values.into_rounded(), series.nulls.as_ref(), null);
    match series.offsets {
        None => picked.singles(values, series.keys.as_deref()),
        Some(offsets) => take_runs(values, series.keys.as_deref(), &picked.lists(offsets).1),
    }
}

/// A missing label is NaN, and always the same NaN: CPUs disagree on the sign of those that they make.
pub(crate) fn labels(series: Series, picked: &PickedRows) -> ScalarBuffer<f32> {
    let mut labels = owned(floats(series, f32::NAN, picked));
    simd::update(
        &mut labels,
        |label| if label.is_nan() { f32::NAN } else { label },
    );
    labels.into()
}

/// Replaces NaN and infinities with 0, and counts them.
pub(crate) fn finite(values: ScalarBuffer<f32>) -> (ScalarBuffer<f32>, u64) {
    if !simd::any(&values, |value| !value.is_finite()) {
        return (values, 0);
    }
    let count = values.iter().filter(|value| !value.is_finite()).count() as u64;
    let mut values = owned(values);
    simd::update(
        &mut values,
        |value| if value.is_finite() { value } else { 0.0 },
    );
    (values.into(), count)
}

/// Appends `rows` rows to `matrix`, with `columns` side by side. Each is `widths` floats a row.
pub(super) fn interleave(matrix: &mut Vec<f32>, columns: &[&[f32]], widths: &[usize], rows: usize) {
    if let ([], _) | (_, 0) = (columns, rows) {
        return;
    }
    if let [only] = columns {
        return matrix.extend_from_slice(only);
    }
    let stride: usize = widths.iter().sum();
    let tile_rows = (TILE_BYTES / (stride * size_of::<f32>())).max(MIN_TILE_ROWS);
    for first in (0..rows).step_by(tile_rows) {
        let start = matrix.len();
        matrix.resize(start + tile_rows.min(rows - first) * stride, 0.0);
        let (mut next, mut at) = (0, 0);
        while next < columns.len() {
            let lines = matrix[start..].chunks_exact_mut(stride);
            let column = |ahead: usize| &columns[next + ahead][first * widths[next]..];
            let (count, width) = match widths[next..] {
                // Four at once make one 16-byte store.
                [1, 1, 1, 1, ..] => {
                    let fours = column(0)
                        .iter()
                        .zip(column(1))
                        .zip(column(2))
                        .zip(column(3));
                    for (line, (((&a, &b), &c), &d)) in lines.zip(fours) {
                        line[at..at + 4].copy_from_slice(&[a, b, c, d]);
                    }
                    (4, 4)
                }
                [1, ..] => {
                    lines
                        .zip(column(0))
                        .for_each(|(line, &value)| line[at] = value);
                    (1, 1)
                }
                _ => {
                    let width = widths[next];
                    for (line, values) in lines.zip(column(0).chunks_exact(width)) {
                        line[at..at + width].copy_from_slice(values);
                    }
                    (1, width)
                }
            };
            (next, at) = (next + count, at + width);
        }
    }
}
