//! `first`, `last`, `length` and `enumerate`: the shape of one feature's lists.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::checks::{require, require_lists};
use crate::ops::effect::Effect;
use crate::ops::fast_path::{Binding, FastPath, Kernel};
use crate::series::{Series, Values, ranges};
use crate::simd;
use crate::types::{Kind, Shape, Type};

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct First {
    n: usize,
}

impl FastPath for First {
    fn check(&self) -> Result<(), String> {
        require(self.n > 0, "`n` must be 1 or more")
    }

    fn bind(&self, input: Type, _: &[Type]) -> Result<Binding, String> {
        let n = self.n;
        let kernel = Kernel::on_series(move |series| {
            truncate(series, n, |items| items.start..items.start + n)
        });
        let effect = Effect::Keep(i64::try_from(n).unwrap_or(i64::MAX));
        Ok(kernel.with_effect(effect).giving(truncated_type(input)))
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Last {
    n: usize,
}

impl FastPath for Last {
    fn check(&self) -> Result<(), String> {
        require(self.n > 0, "`n` must be 1 or more")
    }

    fn bind(&self, input: Type, _: &[Type]) -> Result<Binding, String> {
        let n = self.n;
        let kernel =
            Kernel::on_series(move |series| truncate(series, n, |items| items.end - n..items.end));
        let effect = Effect::Keep(-i64::try_from(n).unwrap_or(i64::MAX));
        Ok(kernel.with_effect(effect).giving(truncated_type(input)))
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Length {}

impl FastPath for Length {
    fn bind(&self, input: Type, _: &[Type]) -> Result<Binding, String> {
        require_lists(input)?;
        Ok(Kernel::on_series(|series| length(&series))
            .giving(Type::new(Kind::Int64, Shape::Single)))
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Enumerate {}

impl FastPath for Enumerate {
    fn bind(&self, input: Type, _: &[Type]) -> Result<Binding, String> {
        require_lists(input)?;
        Ok(Kernel::on_series(enumerate).giving(input.ids(None)))
    }
}

fn truncated_type(input: Type) -> Type {
    match input.shape {
        Shape::Single => input,
        Shape::List | Shape::Fixed(_) => input.with_shape(Shape::List),
    }
}

/// Cuts each list of more than `n` items down to `part` of them.
fn truncate(series: Series, n: usize, part: impl Fn(Range<usize>) -> Range<usize>) -> Series {
    match &series.offsets {
        Some(offsets) if ranges(offsets).any(|items| items.len() > n) => {
            series.keep_ranges(|_, items| if items.len() > n { part(items) } else { items })
        }
        _ => series,
    }
}

fn length(series: &Series) -> Series {
    let (offsets, mut lengths) = (series.offsets(), Vec::new());
    simd::extend_zip(&mut lengths, &offsets, &offsets[1..], |start, end| {
        (end - start) as u32
    });
    Series::single(Values::Narrow(lengths.into()), None)
}

/// Each item's place in its list, from 0. A null stays null, so places line up with the ids.
fn enumerate(series: Series) -> Series {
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
