//! Feature operators, bound to the types of their inputs.
//!
//! A row's result depends on that row alone: never on its neighbours, on how the block was encoded,
//! or on the CPU. What lies under a null is arbitrary, so no operator may fail on any value.

mod bind;
mod calendar;
mod combine;
pub(crate) mod hash;
mod ids;
mod lists;
pub(crate) mod math;
mod numeric;

use std::sync::Arc;

use arrow_buffer::BooleanBuffer;

pub(crate) use bind::bind;
use calendar::Calendar;
pub(crate) use ids::IdMap;
use numeric::Formula;

use crate::job::{Literal, Number, Score};
use crate::series::Series;

#[derive(Clone, Debug)]
pub(crate) enum Operator {
    FillNull(Literal),
    /// Bounds on integers, which stay integers.
    ClampIntegers {
        min: i64,
        max: Option<i64>,
    },
    Formula(Formula),
    Calendar(Calendar),
    Hash {
        buckets: u64,
        salt: u64,
    },
    Modulo(u64),
    Bucketize(Arc<[f64]>),
    Map(Arc<IdMap>),
    OneHot(usize),
    Length,
    FixedLength(usize),
    First(usize),
    Last(usize),
    Enumerate,
    Ngram(usize),
    Cross,
    Intersect,
    Overlap(Score),
    Weights,
}

impl Operator {
    pub fn normalize(mean: f64, std: f64) -> Self {
        Self::Formula(Formula::Normalize { mean, std })
    }

    /// Rows that are not among `matters` may be given any result.
    pub fn run(
        &self,
        input: Series,
        operands: Vec<Series>,
        matters: &BooleanBuffer,
    ) -> Result<Series, String> {
        Ok(match self {
            Self::FillNull(Literal::Text(text)) => numeric::fill_text(input, text),
            Self::FillNull(Literal::Number(Number::Int(value))) => {
                numeric::fill_integer(input, *value)
            }
            Self::FillNull(Literal::Number(Number::Float(value))) => {
                numeric::fill_float(input, *value)
            }
            Self::ClampIntegers { min, max } => {
                input.map_values(|v| numeric::clamp_integers(v, *min, *max))
            }
            Self::Formula(formula) => input.map_values(|values| formula.apply(values)),
            Self::Calendar(calendar) => calendar.apply(input),
            Self::Hash { buckets, salt } => input.map_values(|v| hash::hash(&v, *buckets, *salt)),
            Self::Modulo(buckets) => input.map_values(|values| hash::modulo(&values, *buckets)),
            Self::Bucketize(borders) => ids::bucketize(input, borders),
            Self::Map(map) => map.apply(input),
            Self::OneHot(size) => lists::one_hot(input, *size)?,
            Self::Length => lists::length(&input),
            Self::FixedLength(n) => lists::fixed_length(input, *n)?,
            Self::First(n) => lists::truncate(input, *n, |items| items.start..items.start + n),
            Self::Last(n) => lists::truncate(input, *n, |items| items.end - n..items.end),
            Self::Enumerate => lists::enumerate(input),
            Self::Ngram(n) => combine::ngram(input, *n),
            Self::Cross => operands
                .into_iter()
                .try_fold(input, |a, b| combine::cross(a, b, matters))?,
            Self::Intersect => combine::intersect(input, &operands[0]),
            Self::Overlap(score) => combine::overlap(input, &operands[0], *score),
            Self::Weights => lists::attach_weights(input, &operands[0]),
        })
    }
}
