//! `log1p`, `log`, `logit`, `box_cox` and `normalize`: numbers to numbers, computed as float64.

use std::panic::RefUnwindSafe;

use serde::{Deserialize, Serialize};

use super::checks::{require, require_numbers};
use crate::literal::Number;
use crate::ops::effect::{Effect, Instruction};
use crate::ops::fast_path::{Binding, FastPath, Kernel};
use crate::ops::math;
use crate::series::Values;
use crate::simd;
use crate::types::Type;

const DEFAULT_LOGIT_EPS: f64 = 1e-6;

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Log1p {}

impl FastPath for Log1p {
    fn bind(&self, input: Type, _: &[Type]) -> Result<Binding, String> {
        bind_formula(input, [Instruction::Log1p], math::ln_1p)
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Log {
    offset: Option<Number>,
}

impl FastPath for Log {
    fn bind(&self, input: Type, _: &[Type]) -> Result<Binding, String> {
        let offset = self.offset.map_or(0.0, Number::get);
        bind_formula(input, [Instruction::Log(offset)], move |x| ln(x, offset))
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Logit {
    eps: Option<Number>,
}

impl FastPath for Logit {
    fn check(&self) -> Result<(), String> {
        require(
            self.eps.is_none_or(|eps| (0.0..0.5).contains(&eps.get())),
            "`eps` must be at least 0 and below 0.5",
        )
    }

    fn bind(&self, input: Type, _: &[Type]) -> Result<Binding, String> {
        let eps = self.eps.map_or(DEFAULT_LOGIT_EPS, Number::get);
        let clamp = Instruction::ClampFloat(eps, 1.0 - eps);
        let instructions = [clamp, Instruction::Odds, Instruction::Log(0.0)];
        bind_formula(input, instructions, move |x| logit(x, eps))
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct BoxCox {
    lambda: Number,
    offset: Option<Number>,
}

impl FastPath for BoxCox {
    fn bind(&self, input: Type, _: &[Type]) -> Result<Binding, String> {
        let (lambda, offset) = (self.lambda.get(), self.offset.map_or(0.0, Number::get));
        let mut instructions = vec![Instruction::Log(offset)];
        instructions.extend((lambda != 0.0).then_some(Instruction::Power(lambda)));
        bind_formula(input, instructions, move |x| box_cox(x, lambda, offset))
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Normalize {
    mean: Option<Number>,
    std: Option<Number>,
}

impl FastPath for Normalize {
    fn check(&self) -> Result<(), String> {
        let problem = "give both `mean` and `std`, or neither and run `headrace fit`";
        require(self.mean.is_some() == self.std.is_some(), problem)?;
        require(
            self.std.is_none_or(|std| std.get() > 0.0),
            "`std` must be above 0",
        )
    }

    fn bind(&self, input: Type, _: &[Type]) -> Result<Binding, String> {
        require_numbers(input)?;
        Ok(match self.mean.zip(self.std) {
            Some((mean, std)) => Self::kernel(mean.get(), std.get()).giving(input.floats()),
            None => Binding::unfitted(input.floats()),
        })
    }
}

impl Normalize {
    pub fn kernel(mean: f64, std: f64) -> Kernel {
        in_place(move |x| simd::update(x, move |x| (x - mean) / std))
            .with_effect(Effect::of([Instruction::Normalize(mean, std)]))
    }
}

fn bind_formula(
    input: Type,
    instructions: impl Into<Vec<Instruction>>,
    update: impl Fn(&mut [f64]) + Send + Sync + RefUnwindSafe + 'static,
) -> Result<Binding, String> {
    require_numbers(input)?;
    let kernel = in_place(update).with_effect(Effect::of(instructions));
    Ok(kernel.giving(input.floats()))
}

/// Reuses the input's buffer where it can, so a chain of formulas allocates once.
fn in_place(update: impl Fn(&mut [f64]) + Send + Sync + RefUnwindSafe + 'static) -> Kernel {
    Kernel::on_values(move |values| {
        let mut x = values.into_floats();
        update(&mut x);
        Values::Float(x.into())
    })
}

fn ln(x: &mut [f64], offset: f64) {
    simd::update(
        x,
        #[inline(always)]
        move |x| math::ln(x + offset),
    );
}

fn logit(x: &mut [f64], eps: f64) {
    simd::update(
        x,
        #[inline(always)]
        move |x| {
            let p = math::clamp(x, eps, 1.0 - eps);
            math::ln(p / (1.0 - p))
        },
    );
}

fn box_cox(x: &mut [f64], lambda: f64, offset: f64) {
    ln(x, offset);
    if lambda != 0.0 {
        simd::update(
            x,
            #[inline(always)]
            move |ln| math::exp_m1(lambda * ln) / lambda,
        );
    }
}
