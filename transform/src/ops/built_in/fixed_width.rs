//! `one_hot` and `fixed_length`: the same number of dense columns for every row.

use serde::{Deserialize, Serialize};

use super::checks::{require, require_integers, require_lists, require_numbers};
use crate::ops::fast_path::{Binding, FastPath, Kernel};
use crate::series::{Series, Values, ranges};
use crate::types::{Kind, Shape, Type};

/// The most dense columns that one operator makes: 1 GiB for a full block.
const MAX_WIDTH: usize = 4096;

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct OneHot {
    size: Option<usize>,
}

impl FastPath for OneHot {
    fn check(&self) -> Result<(), String> {
        self.size.map_or(Ok(()), check_width)
    }

    fn bind(&self, input: Type, _: &[Type]) -> Result<Binding, String> {
        require_integers(input)?;
        let known = input.buckets.filter(|&buckets| buckets <= MAX_WIDTH as u64);
        let size = self.size.or(known.map(|buckets| buckets as usize));
        let size = size.ok_or_else(|| {
            format!("give a `size`, or first bring the ids down to {MAX_WIDTH} buckets or fewer")
        })?;
        let kernel = Kernel::new(move |series, _, _| one_hot(series, size));
        Ok(kernel.giving(Type::new(Kind::Float64, Shape::Fixed(size))))
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct FixedLength {
    n: usize,
}

impl FastPath for FixedLength {
    fn check(&self) -> Result<(), String> {
        check_width(self.n)
    }

    fn bind(&self, input: Type, _: &[Type]) -> Result<Binding, String> {
        require_lists(input)?;
        require_numbers(input)?;
        let n = self.n;
        let kernel = Kernel::new(move |series, _, _| fixed_length(series, n));
        Ok(kernel.giving(Type::new(Kind::Float64, Shape::Fixed(n))))
    }
}

fn check_width(n: usize) -> Result<(), String> {
    require(
        (1..=MAX_WIDTH).contains(&n),
        &format!("this makes {n} dense columns; use 1 to {MAX_WIDTH}"),
    )
}

/// A block always fits, but serving may be given any number of rows.
fn check_items(items: usize) -> Result<(), String> {
    if items > MAX_WIDTH * 65_536 {
        return Err(format!(
            "these rows would make {items} values; pass fewer rows at a time"
        ));
    }
    Ok(())
}

fn even_offsets(rows: usize, width: usize) -> Vec<i32> {
    (0..=rows).map(|row| (row * width) as i32).collect()
}

/// 1 in the column of each id from 0 to below `size`.
fn one_hot(series: Series, size: usize) -> Result<Series, String> {
    let rows = series.rows();
    check_items(rows * size)?;
    let series = series.without_nulls();
    let ids = series.item_ids();
    let mut cells = vec![0f32; rows * size];
    for (line, items) in cells.chunks_exact_mut(size).zip(ranges(&series.offsets())) {
        for &id in ids[items].iter().filter(|&&id| (id as u64) < size as u64) {
            line[id as usize] = 1.0;
        }
    }
    Ok(Series::lists(
        even_offsets(rows, size),
        Values::Float32(cells.into()),
    ))
}

/// An empty list becomes `n` nulls. Any other wrong length becomes `n` NaNs, which get counted.
fn fixed_length(series: Series, n: usize) -> Result<Series, String> {
    let (rows, offsets) = (series.rows(), series.offsets());
    check_items(rows * n)?;
    let series = Series {
        weights: None,
        ..series
    };
    if ranges(&offsets).all(|items| items.len() == n) {
        return Ok(match series.values {
            Values::Float32(_) => series,
            _ => series.map_values(|values| Values::Float(values.into_floats().into())),
        });
    }
    let (floats, nulls) = (series.item_floats(), series.item_nulls());
    let mut values = Vec::with_capacity(rows * n);
    let mut valid = arrow_buffer::BooleanBufferBuilder::new(rows * n);
    for items in ranges(&offsets) {
        if items.len() != n {
            values.resize(values.len() + n, f64::NAN);
            valid.append_n(n, !items.is_empty());
            continue;
        }
        values.extend_from_slice(&floats[items.clone()]);
        match &nulls {
            Some(nulls) => valid.append_buffer(&nulls.inner().slice(items.start, n)),
            None => valid.append_n(n, true),
        }
    }
    Ok(
        Series::lists(even_offsets(rows, n), Values::Float(values.into()))
            .null_unless(valid.finish()),
    )
}
