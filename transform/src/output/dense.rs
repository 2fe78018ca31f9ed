//! Turns series of numbers into a row-major float32 matrix.

use arrow_buffer::ScalarBuffer;

use crate::series::{Series, Values};
use crate::simd;

/// The matrix is filled a tile at a time, so that each cache line is complete before it is evicted.
const TILE_BYTES: usize = 16 << 10;
const MIN_TILE_ROWS: usize = 16;

/// A feature's float32 values, still dictionary-encoded if its series was.
pub(crate) struct DenseColumn {
    values: ScalarBuffer<f32>,
    keys: Option<ScalarBuffer<u32>>,
    /// Items in each row.
    width: usize,
}

impl DenseColumn {
    /// Rounds `series`, which has `width` items in every row, and puts `null` for its nulls.
    pub fn new(series: &Series, width: usize, null: f32) -> Self {
        Self {
            values: Values::filled(series.values.rounded(), series.nulls.as_ref(), null),
            keys: series.keys.clone(),
            width,
        }
    }

    /// Replaces NaN and infinities with 0, and returns how many of them `rows` held.
    pub fn zero_non_finite(&mut self, rows: Option<&[u32]>, all_rows: usize) -> u64 {
        if !simd::any(&self.values, |value| !value.is_finite()) {
            return 0;
        }
        let in_row = |row: usize| {
            let items = row * self.width..(row + 1) * self.width;
            items.filter(|&item| !self.get(item).is_finite()).count() as u64
        };
        let count = match rows {
            Some(rows) => rows.iter().map(|&row| in_row(row as usize)).sum(),
            None => (0..all_rows).map(in_row).sum(),
        };
        self.values = simd::map(&self.values, |v| if v.is_finite() { v } else { 0.0 }).into();
        count
    }

    /// Gives every NaN the same bits: CPUs disagree on the sign of those that they make.
    pub fn with_one_nan(mut self) -> Self {
        self.values = simd::map(&self.values, |v| if v.is_nan() { f32::NAN } else { v }).into();
        self
    }

    /// The value of each item.
    pub fn per_item(&self) -> ScalarBuffer<f32> {
        match &self.keys {
            Some(keys) => simd::gather(&self.values, keys).into(),
            None => self.values.clone(),
        }
    }

    fn get(&self, item: usize) -> f32 {
        self.values[self.keys.as_ref().map_or(item, |keys| keys[item] as usize)]
    }

    /// Writes `rows` into `tile` from column `at` on.
    fn write(&self, rows: &[u32], tile: &mut [f32], stride: usize, at: usize) {
        let (values, width) = (&*self.values, self.width);
        let lines = tile.chunks_exact_mut(stride).zip(rows);
        match (self.keys.as_deref(), width) {
            (None, 1) => lines.for_each(|(line, &row)| line[at] = values[row as usize]),
            (Some(keys), 1) => {
                lines.for_each(|(line, &row)| line[at] = values[keys[row as usize] as usize]);
            }
            (None, _) => lines.for_each(|(line, &row)| {
                line[at..at + width].copy_from_slice(&values[row as usize * width..][..width]);
            }),
            (Some(keys), _) => lines.for_each(|(line, &row)| {
                let keys = &keys[row as usize * width..][..width];
                for (cell, &key) in line[at..].iter_mut().zip(keys) {
                    *cell = values[key as usize];
                }
            }),
        }
    }
}

/// Lays `rows` of `columns` side by side.
pub(crate) fn interleave(columns: &[DenseColumn], rows: &[u32]) -> Vec<f32> {
    let stride: usize = columns.iter().map(|column| column.width).sum();
    if stride == 0 {
        return Vec::new();
    }
    let tile_rows = (TILE_BYTES / (stride * size_of::<f32>())).max(MIN_TILE_ROWS);
    let mut matrix = Vec::with_capacity(rows.len() * stride);
    for rows in rows.chunks(tile_rows) {
        let start = matrix.len();
        matrix.resize(start + rows.len() * stride, 0.0);
        let mut at = 0;
        for column in columns {
            column.write(rows, &mut matrix[start..], stride, at);
            at += column.width;
        }
    }
    matrix
}
