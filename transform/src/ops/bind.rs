//! Checks an operator against the types of its inputs, and works out the type of its result.

use std::sync::Arc;

use super::calendar::{Calendar, Field};
use super::numeric::Formula;
use super::{IdMap, Operator};
use crate::job::{Literal, MAX_WIDTH, Number, Op};
use crate::types::{Kind, Shape, Type};

const DEFAULT_LOGIT_EPS: f64 = 1e-6;

/// `op` must have come through [`Op::for_column`]. The operator is `None` if it has yet to be fitted,
/// and then a vocabulary's bucket count is unknown too.
pub(crate) fn bind(
    op: &Op,
    input: Type,
    operands: &[Type],
) -> Result<(Option<Operator>, Type), String> {
    check_kinds(op, input, operands)?;
    let or = |number: &Option<Number>, default: f64| number.map_or(default, Number::get);
    let formula = |formula| (Operator::Formula(formula), input.floats());
    let calendar = |field: Field, zone: &Option<String>| -> Result<_, String> {
        Ok((
            Operator::Calendar(Calendar::new(field, zone.as_deref())?),
            input.ids(Some(field.count())),
        ))
    };
    let shortened = input.with_shape(if input.shape == Shape::Single {
        Shape::Single
    } else {
        Shape::List
    });
    let floats = |shape| Type::new(Kind::Float64, shape);

    let (operator, output) = match op {
        Op::FillNull { value } => (Operator::FillNull(value.clone()), filled(input, value)?),
        Op::Clamp { min, max } => clamp(input, *min, *max),
        Op::Log1p {} => formula(Formula::Log1p),
        Op::Log { offset } => formula(Formula::Log {
            offset: or(offset, 0.0),
        }),
        Op::Logit { eps } => formula(Formula::Logit {
            eps: or(eps, DEFAULT_LOGIT_EPS),
        }),
        Op::BoxCox { lambda, offset } => formula(Formula::BoxCox {
            lambda: lambda.get(),
            offset: or(offset, 0.0),
        }),
        Op::Normalize {
            mean: Some(mean),
            std: Some(std),
        } => formula(Formula::Normalize {
            mean: mean.get(),
            std: std.get(),
        }),
        Op::Normalize { .. } => return Ok((None, input.floats())),
        Op::Hour { zone } => calendar(Field::Hour, zone)?,
        Op::Weekday { zone } => calendar(Field::Weekday, zone)?,
        Op::Hash { buckets, salt } => {
            let buckets = buckets.counts()[0];
            (
                Operator::Hash {
                    buckets,
                    salt: salt.0,
                },
                input.ids(Some(buckets)),
            )
        }
        Op::Modulo { buckets } => {
            let buckets = buckets.counts()[0];
            (Operator::Modulo(buckets), input.ids(Some(buckets)))
        }
        Op::Bucketize {
            borders: Some(borders),
            ..
        } => {
            let borders: Arc<[f64]> = borders.iter().map(|border| border.get()).collect();
            let output = input.ids(Some(borders.len() as u64 + 1));
            (Operator::Bucketize(borders), output)
        }
        Op::Bucketize { quantiles, .. } => {
            return Ok((None, input.ids(quantiles.map(|n| n as u64))));
        }
        Op::Vocabulary { .. } => return Ok((None, input.ids(None))),
        Op::MapId { map, default } => {
            let ids = || {
                map.values()
                    .chain(default)
                    .map(|&id| u64::try_from(id).ok())
            };
            let buckets = ids().try_fold(1, |buckets, id| Some(buckets.max(id? + 1)));
            (
                Operator::Map(Arc::new(IdMap::written(map, *default, input.kind)?)),
                input.ids(buckets),
            )
        }
        Op::OneHot { size } => {
            let known = input.buckets.filter(|&buckets| buckets <= MAX_WIDTH as u64);
            let size = size.or(known.map(|buckets| buckets as usize));
            let size = size.ok_or_else(|| {
                format!(
                    "give a `size`, or first bring the ids down to {MAX_WIDTH} buckets or fewer"
                )
            })?;
            (Operator::OneHot(size), floats(Shape::Fixed(size)))
        }
        Op::Length {} => (Operator::Length, Type::new(Kind::Int64, Shape::Single)),
        Op::FixedLength { n } => (Operator::FixedLength(*n), floats(Shape::Fixed(*n))),
        Op::First { n } => (Operator::First(*n), shortened),
        Op::Last { n } => (Operator::Last(*n), shortened),
        Op::Enumerate {} => (Operator::Enumerate, input.ids(None)),
        Op::Ngram { n } => (Operator::Ngram(*n), Type::new(Kind::Int64, Shape::List)),
        Op::Cross { .. } => {
            let all_single = [input]
                .iter()
                .chain(operands)
                .all(|ty| ty.shape == Shape::Single);
            (
                Operator::Cross,
                Type::new(
                    Kind::Int64,
                    if all_single {
                        Shape::Single
                    } else {
                        Shape::List
                    },
                ),
            )
        }
        Op::Intersect { .. } => (Operator::Intersect, input.with_shape(Shape::List)),
        Op::Overlap { score, .. } => (Operator::Overlap(*score), floats(Shape::Single)),
        Op::Weights { .. } => (
            Operator::Weights,
            Type {
                is_weighted: true,
                ..input
            },
        ),
    };
    if input.is_weighted && matches!(op, Op::Ngram { .. } | Op::Cross { .. }) {
        return Err("this would lose the ids' weights; move `weights` after it".into());
    }
    Ok((Some(operator), output))
}

fn check_kinds(op: &Op, input: Type, operands: &[Type]) -> Result<(), String> {
    let refuse = |takes: &str, given: Type| Err(format!("this takes {takes}, not {given}"));
    let numbers = |ty: Type| match ty.kind {
        Kind::Text => {
            refuse("numbers", ty).map_err(|p| p + "; remove it, or make ids first, as with `hash`")
        }
        _ => Ok(()),
    };
    let ids = |ty: Type| match ty.kind.is_float() {
        true => {
            refuse("integers or strings", ty).map_err(|p| p + "; make ids first with `bucketize`")
        }
        false => Ok(()),
    };
    match op {
        Op::FillNull { .. } | Op::First { .. } | Op::Last { .. } => Ok(()),
        Op::Length {} | Op::Enumerate {} | Op::FixedLength { .. } | Op::Ngram { .. }
            if input.shape == Shape::Single =>
        {
            refuse("lists", input).map_err(|p| p + "; remove it")
        }
        Op::Length {} | Op::Enumerate {} => Ok(()),
        Op::Clamp { .. }
        | Op::Log1p {}
        | Op::Log { .. }
        | Op::Logit { .. }
        | Op::BoxCox { .. }
        | Op::Normalize { .. }
        | Op::Bucketize { .. }
        | Op::FixedLength { .. } => numbers(input),
        Op::Weights { .. } => numbers(operands[0]),
        Op::Hour { .. } | Op::Weekday { .. } if input.kind == Kind::Time => Ok(()),
        Op::Hour { .. } | Op::Weekday { .. } => {
            refuse("timestamps", input).map_err(|p| p + "; name a timestamp column")
        }
        Op::Modulo { .. } | Op::OneHot { .. } => ids(input).and(numbers(input)),
        Op::Hash { .. } | Op::MapId { .. } | Op::Vocabulary { .. } | Op::Ngram { .. } => ids(input),
        Op::Cross { .. } => operands.iter().copied().chain([input]).try_for_each(ids),
        Op::Intersect { .. } | Op::Overlap { .. } => {
            let other = operands[0];
            ids(input).and(ids(other))?;
            match (input.kind == Kind::Text) == (other.kind == Kind::Text) {
                true => Ok(()),
                false => Err(format!(
                    "ids of {input} and {other} never match; use two features of one type"
                )),
            }
        }
    }
}

fn filled(input: Type, value: &Literal) -> Result<Type, String> {
    match (input.kind, value) {
        (Kind::Text, Literal::Text(_)) => Ok(input),
        (Kind::Text, _) => Err(format!("{input} takes a string `value`; quote it")),
        (_, Literal::Text(_)) => Err(format!("{input} takes a number `value`; remove the quotes")),
        (Kind::Float32 | Kind::Float64, _) | (_, Literal::Number(Number::Float(_))) => {
            Ok(input.floats())
        }
        (Kind::UInt64, Literal::Number(Number::Int(..0))) => {
            Err("uint64 cannot hold a negative `value`; use 0 or more".into())
        }
        (Kind::UInt64 | Kind::Time, _) => Ok(input),
        (_, Literal::Number(Number::Int(value))) => {
            let buckets = input.buckets.zip(u64::try_from(*value).ok());
            Ok(input.ids(buckets.map(|(buckets, value)| buckets.max(value + 1))))
        }
    }
}

/// Integers stay integers between whole bounds, and may then have a bucket count.
fn clamp(input: Type, min: Option<Number>, max: Option<Number>) -> (Operator, Type) {
    let low = min.map_or(Some(i64::MIN), Number::whole);
    let high = max.map_or(Some(i64::MAX), Number::whole);
    let (Some(low), Some(high), true) = (low, high, input.kind.is_integer()) else {
        let (min, max) = (
            min.map_or(f64::NEG_INFINITY, Number::get),
            max.map_or(f64::INFINITY, Number::get),
        );
        return (
            Operator::Formula(Formula::Clamp { min, max }),
            input.floats(),
        );
    };
    let output = match (input.kind, input.buckets) {
        (Kind::UInt64, _) if max.is_none() => input,
        (_, Some(buckets)) if high >= 0 => {
            input.ids(Some(((buckets - 1) as i64).max(low).min(high) as u64 + 1))
        }
        _ if max.is_some() && high >= 0 && (low >= 0 || input.kind == Kind::UInt64) => {
            input.ids(Some(high as u64 + 1))
        }
        _ => input.ids(None),
    };
    (
        Operator::ClampIntegers {
            min: low,
            max: max.map(|_| high),
        },
        output,
    )
}
