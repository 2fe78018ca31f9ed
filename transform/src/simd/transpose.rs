//! Turns columns into rows, a square of registers at a time.

#[cfg(target_arch = "x86_64")]
use super::level::Level;
#[cfg(target_arch = "x86_64")]
use super::{avx2, avx512};

/// Sets `matrix[row * stride + column]` to `columns[column][row]`. The columns are equally long.
pub(crate) fn transpose(mut matrix: &mut [f32], stride: usize, mut columns: &[&[f32]]) {
    while columns.first().is_some_and(|first| !first.is_empty()) {
        let (width, rows_done) = squares(matrix, stride, columns);
        let (group, rest) = columns.split_at(width);
        if rows_done < group[0].len() {
            by_rows(&mut matrix[rows_done * stride..], stride, group, rows_done);
        }
        (matrix, columns) = (&mut matrix[width..], rest);
    }
}

/// Does some of the first columns, up to some row. Returns how many columns and rows.
#[cfg(target_arch = "x86_64")]
fn squares(matrix: &mut [f32], stride: usize, columns: &[&[f32]]) -> (usize, usize) {
    match (Level::current(), columns.first_chunk()) {
        (Level::Avx512, _) if columns.len() > 4 => {
            let width = columns.len().min(16);
            // SAFETY: the CPU has this level.
            (width, unsafe {
                avx512::transpose(matrix, stride, &columns[..width])
            })
        }
        // SAFETY: the CPU has this level.
        (Level::Avx2, Some(eight)) => (8, unsafe { avx2::transpose(matrix, stride, eight) }),
        _ => (columns.len().min(4), 0),
    }
}

#[cfg(not(target_arch = "x86_64"))]
fn squares(_: &mut [f32], _: usize, columns: &[&[f32]]) -> (usize, usize) {
    (columns.len().min(4), 0)
}

/// Does the rows from `first` on, with which `matrix` begins.
fn by_rows(matrix: &mut [f32], stride: usize, columns: &[&[f32]], first: usize) {
    if let [a, b, c, d] = columns {
        // Four at once make one 16-byte store.
        let fours = a[first..]
            .iter()
            .zip(&b[first..])
            .zip(&c[first..])
            .zip(&d[first..]);
        for (line, (((&a, &b), &c), &d)) in matrix.chunks_mut(stride).zip(fours) {
            line[..4].copy_from_slice(&[a, b, c, d]);
        }
        return;
    }
    for (at, column) in columns.iter().enumerate() {
        for (row, &value) in column[first..].iter().enumerate() {
            matrix[row * stride + at] = value;
        }
    }
}
