//! The built-in operators, a file for each small family. `docs/operators.md` says what each computes.

mod adapter;
mod checks;

pub(crate) mod bucketize;
pub(crate) mod buckets;
pub(crate) mod calendar;
pub(crate) mod clamp;
pub(crate) mod cross;
pub(crate) mod fill_null;
pub(crate) mod fixed_width;
pub(crate) mod formulas;
pub(crate) mod id_map;
pub(crate) mod lists;
pub(crate) mod overlap;
pub(crate) mod weights;

pub(super) use adapter::BuiltIn;
