//! `ngram` and `cross`: one id for each combination of ids. Null ids take no part.

use arrow_buffer::{BooleanBuffer, NullBuffer};
use serde::{Deserialize, Serialize};

use super::checks::{require, require_ids, require_lists, require_size, require_unweighted};
use crate::literal::Names;
use crate::ops::effect::Effect;
use crate::ops::fast_path::{Binding, FastPath, Kernel};
use crate::ops::hash::{extend_pairs, mix};
use crate::series::{Series, Values, ranges};
use crate::simd;
use crate::types::{Kind, Shape, Type};

/// The longest list that a table holds, and so the most that a row may cross into.
pub(crate) const MAX_CROSS: usize = 65_536;
/// 1 GiB of ids.
pub(crate) const MAX_CROSS_PER_BLOCK: usize = 1 << 27;

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Ngram {
    n: usize,
}

impl FastPath for Ngram {
    fn check(&self) -> Result<(), String> {
        require_size("n", self.n, 1)
    }

    fn bind(&self, input: Type, _: &[Type]) -> Result<Binding, String> {
        require_lists(input)?;
        require_ids(input)?;
        require_unweighted(input)?;
        let n = self.n;
        Ok(Kernel::on_series(move |series| ngram(series, n))
            .giving(Type::new(Kind::Int64, Shape::List)))
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Cross {
    with: Names,
}

impl FastPath for Cross {
    fn check(&self) -> Result<(), String> {
        require(!self.with.0.is_empty(), "name a feature in `with`")
    }

    fn operands(&self) -> &[String] {
        &self.with.0
    }

    fn bind(&self, input: Type, operands: &[Type]) -> Result<Binding, String> {
        let types = || operands.iter().copied().chain([input]);
        types().try_for_each(require_ids)?;
        require_unweighted(input)?;
        let shape = match types().all(|ty| ty.shape == Shape::Single) {
            true => Shape::Single,
            false => Shape::List,
        };
        let kernel = Kernel::new(|series, operands, matters| {
            operands
                .into_iter()
                .try_fold(series, |a, b| cross(a, b, matters))
        });
        Ok((kernel.with_effect(Effect::Cross)).giving(Type::new(Kind::Int64, shape)))
    }
}

/// One id for an ordered pair.
#[inline(always)]
fn pair(first: i64, second: i64) -> i64 {
    mix(second as u64, first as u64) as i64
}

/// One id for each run of `n` neighbours.
fn ngram(series: Series, n: usize) -> Series {
    let series = series.without_nulls();
    let ids = series.item_ids();
    // Fold all windows at once, which vectorises, and then drop those that span two rows.
    let mut folded = ids.to_vec();
    for ahead in 1..n.min(ids.len()) {
        simd::update_zip(&mut folded, &ids[ahead..], pair);
    }
    let (mut offsets, mut kept) = (vec![0], 0);
    for items in ranges(&series.offsets()) {
        let count = items.len().saturating_sub(n - 1);
        folded.copy_within(items.start..items.start + count, kept);
        kept += count;
        offsets.push(kept as i32);
    }
    folded.truncate(kept);
    Series::lists(offsets, Values::Int(folded.into()))
}

/// One id for each pair of an id from `a` and an id from `b`, with `b` varying fastest.
fn cross(a: Series, b: Series, matters: &BooleanBuffer) -> Result<Series, String> {
    if a.offsets.is_none() && b.offsets.is_none() {
        let mut ids = Vec::with_capacity(a.items());
        extend_pairs(&mut ids, &a.item_ids(), &b.item_ids());
        let nulls = NullBuffer::union(a.item_nulls().as_ref(), b.item_nulls().as_ref());
        return Ok(Series::single(Values::Int(ids.into()), nulls));
    }
    let (a, b) = (a.without_nulls(), b.without_nulls());
    let (a_offsets, b_offsets) = (a.offsets(), b.offsets());
    let rows = || ranges(&a_offsets).zip(ranges(&b_offsets)).zip(matters);
    let (mut offsets, mut total) = (vec![0], 0);
    for ((a, b), matters) in rows() {
        let count = if matters { a.len() * b.len() } else { 0 };
        if count > MAX_CROSS {
            return Err(format!(
                "a row would cross into {count} ids, and the limit is {MAX_CROSS}; shorten the lists with `first` or `last`"
            ));
        }
        total += count;
        offsets.push(total as i32);
    }
    if total > MAX_CROSS_PER_BLOCK {
        return Err(format!(
            "a block would cross into {total} ids, and the limit is {MAX_CROSS_PER_BLOCK}; shorten the lists with `first` or `last`"
        ));
    }
    let (a_ids, b_ids) = (a.item_ids(), b.item_ids());
    // Pairs are gathered a few rows at a time, so that hashing them vectorises.
    let (mut ids, mut firsts, mut seconds) = (Vec::with_capacity(total), Vec::new(), Vec::new());
    for ((a, b), _) in rows().filter(|(_, matters)| *matters) {
        for &first in &a_ids[a] {
            firsts.resize(firsts.len() + b.len(), first);
            seconds.extend_from_slice(&b_ids[b.clone()]);
        }
        if firsts.len() >= 512 || ids.len() + firsts.len() == total {
            extend_pairs(&mut ids, &firsts, &seconds);
            firsts.clear();
            seconds.clear();
        }
    }
    Ok(Series::lists(offsets, Values::Int(ids.into())))
}
