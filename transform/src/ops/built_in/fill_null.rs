//! `fill_null`: a given value in place of each null.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::literal::{Literal, Number};
use crate::ops::effect::{Effect, Instruction};
use crate::ops::fast_path::{Binding, FastPath, Kernel};
use crate::series::{Series, Values};
use crate::types::{Kind, Type};

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct FillNull {
    value: Literal,
}

impl FastPath for FillNull {
    fn bind(&self, input: Type, _: &[Type]) -> Result<Binding, String> {
        let kernel = match self.value.clone() {
            Literal::Text(text) => Kernel::on_series(move |series| fill_text(series, &text)),
            Literal::Number(Number::Int(value)) => {
                Kernel::on_series(move |series| fill_integer(series, value))
            }
            Literal::Number(Number::Float(value)) => {
                Kernel::on_series(move |series| fill_float(series, value))
            }
        };
        let effect = Effect::of([match &self.value {
            Literal::Text(text) => Instruction::FillId(xxh3_64(text.as_bytes()) as i64),
            Literal::Number(Number::Int(id)) if !input.kind.is_float() => Instruction::FillId(*id),
            Literal::Number(number) => Instruction::FillFloat(number.get()),
        }]);
        Ok(kernel
            .with_effect(effect)
            .giving(filled_type(input, &self.value)?))
    }
}

fn filled_type(input: Type, value: &Literal) -> Result<Type, String> {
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

fn fill_integer(mut series: Series, filler: i64) -> Series {
    let nulls = series.nulls.take();
    let nulls = nulls.as_ref();
    series.map_values(|values| match values {
        _ if nulls.is_none() => values,
        Values::Int(values) => Values::Int(Values::filled(values, nulls, filler)),
        Values::Unsigned(values) => Values::Unsigned(Values::filled(values, nulls, filler as u64)),
        Values::Narrow(_) => Values::Int(Values::filled(values.ids(), nulls, filler)),
        _ => Values::Float(Values::filled(
            values.into_floats().into(),
            nulls,
            filler as f64,
        )),
    })
}

fn fill_float(mut series: Series, filler: f64) -> Series {
    let nulls = series.nulls.take();
    series.map_values(|values| {
        Values::Float(Values::filled(
            values.into_floats().into(),
            nulls.as_ref(),
            filler,
        ))
    })
}

fn fill_text(mut series: Series, filler: &str) -> Series {
    if let (Some(nulls), Values::Text(texts)) = (series.nulls.take(), &series.values) {
        let fill = |(text, is_valid)| if is_valid { text } else { filler.as_bytes() };
        series.values = Values::Text(texts.iter().zip(&nulls).map(fill).collect());
    }
    series
}
