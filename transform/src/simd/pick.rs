//! Which of a column's values to take, in the form that is quickest for that choice.

use std::ops::Range;

use arrow_buffer::{ArrowNativeType, BooleanBuffer, ScalarBuffer};
use bytemuck::Pod;

use super::bits::{extend_bits, test};
use super::lookup::Indices;
use super::mask::Mask;

/// A copy of this fixed size, later overwritten in part, is much faster than an exact one.
const COPIED_AT_ONCE: usize = 64;

/// Arrays from this size on are filtered where they lie, if most of their values stay.
const LEAST_BYTES_IN_PLACE: usize = 512 << 10;

pub(crate) enum Pick<'a> {
    All,
    /// Some, in their order.
    Kept(Mask),
    /// Any, in any order.
    Places(Indices<'a>),
    /// Stretches, in any order.
    Runs(Vec<Range<usize>>),
}

impl Pick<'_> {
    pub fn kept(mask: Mask) -> Self {
        match mask.keeps_all() {
            true => Self::All,
            false => Self::Kept(mask),
        }
    }

    /// How many are picked of `len` values.
    pub fn count(&self, len: usize) -> usize {
        match self {
            Self::All => len,
            Self::Kept(mask) => mask.count(),
            Self::Places(places) => places.as_slice().len(),
            Self::Runs(runs) => runs.iter().map(Range::len).sum(),
        }
    }

    pub fn of<T: ArrowNativeType + Pod>(&self, values: ScalarBuffer<T>) -> ScalarBuffer<T> {
        match self {
            Self::All => values,
            Self::Kept(mask) => keep(mask, values).into(),
            Self::Places(places) => places.gather(&values).into(),
            Self::Runs(runs) => join_runs(&values, runs, self.count(values.len())).into(),
        }
    }

    pub fn of_bits(&self, bits: &BooleanBuffer) -> BooleanBuffer {
        if let Self::All = self {
            return bits.clone();
        }
        let mut bytes = Vec::<u8>::new();
        extend_bits(&mut bytes, bits);
        test(&self.of(bytes.into()), |byte| byte != 0)
    }
}

fn keep<T: ArrowNativeType + Pod>(mask: &Mask, values: ScalarBuffer<T>) -> Vec<T> {
    if size_of_val(&*values) < LEAST_BYTES_IN_PLACE || mask.count() < values.len() / 4 * 3 {
        return mask.keep(&values);
    }
    match values.into_inner().into_vec() {
        Ok(mut own) => {
            mask.retain(&mut own);
            own
        }
        Err(shared) => mask.keep(shared.typed_data()),
    }
}

fn join_runs<T: Pod>(values: &[T], runs: &[Range<usize>], count: usize) -> Vec<T> {
    let step = COPIED_AT_ONCE / size_of::<T>();
    let (mut out, mut at) = (vec![T::zeroed(); count + step], 0);
    for run in runs {
        match values.get(run.start..run.start + step) {
            Some(more) if run.len() <= step => out[at..at + step].copy_from_slice(more),
            _ => out[at..at + run.len()].copy_from_slice(&values[run.clone()]),
        }
        at += run.len();
    }
    out.truncate(count);
    out
}
