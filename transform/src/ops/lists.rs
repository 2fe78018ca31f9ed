//! Operators on the shape of one feature's lists.

use std::ops::Range;

use crate::job::MAX_WIDTH;
use crate::output::{Picked, dense};
use crate::series::{Series, Values, ranges};

/// Cuts each list of more than `n` items down to `part` of them.
pub(super) fn truncate(
    series: Series,
    n: usize,
    part: impl Fn(Range<usize>) -> Range<usize>,
) -> Series {
    match &series.offsets {
        Some(offsets) if ranges(offsets).any(|items| items.len() > n) => {
            series.keep_ranges(|_, items| if items.len() > n { part(items) } else { items })
        }
        _ => series,
    }
}

pub(super) fn length(series: &Series) -> Series {
    let lengths = ranges(&series.offsets())
        .map(|items| items.len() as u32)
        .collect();
    Series::single(Values::Narrow(lengths), None)
}

/// Each item's place in its list, from 0. A null stays null, so places line up with the ids.
pub(super) fn enumerate(series: Series) -> Series {
    let mut places = Vec::with_capacity(series.items());
    for items in ranges(&series.offsets()) {
        places.extend(0..items.len() as u32);
    }
    Series {
        nulls: series.item_nulls(),
        keys: None,
        values: Values::Narrow(places.into()),
        ..series
    }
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
pub(super) fn one_hot(series: Series, size: usize) -> Result<Series, String> {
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
pub(super) fn fixed_length(series: Series, n: usize) -> Result<Series, String> {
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

/// A single weight goes to every id of its row, and a list of them goes item by item. A list of the
/// wrong length gives NaNs, which get counted.
pub(super) fn attach_weights(series: Series, weights: &Series) -> Series {
    let given = dense::floats(weights.clone(), 0.0, &Picked::new(None));
    let offsets = series.offsets();
    let mut attached = Vec::with_capacity(series.items());
    for (items, own) in ranges(&offsets).zip(ranges(&weights.offsets())) {
        match weights.offsets {
            _ if own.len() == items.len() => attached.extend_from_slice(&given[own]),
            None => attached.resize(items.end, given[own.start]),
            Some(_) => attached.resize(items.end, f32::NAN),
        }
    }
    Series {
        weights: Some(attached.into()),
        ..series
    }
}
