//! Logarithm and exponential from additions, multiplications and divisions alone.
//!
//! IEEE 754 fixes the result of each, so these give the same bits on every CPU and with every C
//! library, which the platform's own functions do not. They have no branches or tables, so loops over
//! them vectorise. They are good to a few float64 ulps. Changing them changes users' features.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};

use crate::simd;

const MANTISSA_BITS: u32 = 52;
const MANTISSA: u64 = (1 << MANTISSA_BITS) - 1;
const EXPONENT_BIAS: u64 = 1023;
/// Floats from here to twice this are exactly the integers, so their low bits are one.
const TWO_TO_52: f64 = (1u64 << MANTISSA_BITS) as f64;

/// NaN stays NaN.
#[inline(always)]
pub(crate) fn clamp(x: f64, min: f64, max: f64) -> f64 {
    let x = if x < min { min } else { x };
    if x > max { max } else { x }
}

/// Writes a positive, normal `x` as m × 2^k with m from √½ to √2. Returns m and the biased k.
#[inline(always)]
fn split(x: f64) -> (f64, u64) {
    let lowest = FRAC_1_SQRT_2.to_bits();
    let shifted = x.to_bits().wrapping_add(1f64.to_bits() - lowest);
    (
        f64::from_bits((shifted & MANTISSA) + lowest),
        shifted >> MANTISSA_BITS,
    )
}

/// The `s` for which ln(1 + f) = 2 atanh(s) = 2 (s + s³/3 + s⁵/5 + …).
#[inline(always)]
fn atanh_argument(f: f64) -> f64 {
    f / (2.0 + f)
}

/// ln(1 + f), for 1 + f from √½ to √2.
#[inline(always)]
fn ln_near_one(f: f64, s: f64) -> f64 {
    let z = s * s;
    let (z2, z4) = (z * z, (z * z) * (z * z));
    let low = (2.0 / 3.0 + z * (2.0 / 5.0)) + z2 * (2.0 / 7.0 + z * (2.0 / 9.0));
    let high = (2.0 / 11.0 + z * (2.0 / 13.0)) + z2 * (2.0 / 15.0 + z * (2.0 / 17.0));
    // 2s = f - sf, which keeps a tiny f exact.
    f - s * (f - z * (low + z4 * high))
}

/// ln(2^k)
#[inline(always)]
fn ln_power_of_two(biased_k: u64) -> f64 {
    let k = f64::from_bits(TWO_TO_52.to_bits() | biased_k) - (TWO_TO_52 + EXPONENT_BIAS as f64);
    k * LN_2
}

/// `ordinary` where ln(x) is finite.
#[inline(always)]
fn with_ln_limits(x: f64, ordinary: f64) -> f64 {
    let finite_or_not = if x < f64::INFINITY { ordinary } else { x };
    let at_or_below_zero = if x == 0.0 {
        f64::NEG_INFINITY
    } else {
        f64::NAN
    };
    if x > 0.0 {
        finite_or_not
    } else {
        at_or_below_zero
    }
}

#[inline(always)]
pub(crate) fn ln(x: f64) -> f64 {
    let is_subnormal = x < f64::MIN_POSITIVE;
    let (m, k) = split(if is_subnormal { x * TWO_TO_52 } else { x });
    let scaling = if is_subnormal {
        f64::from(MANTISSA_BITS) * LN_2
    } else {
        0.0
    };
    let ln_m = ln_near_one(m - 1.0, atanh_argument(m - 1.0));
    with_ln_limits(x, ln_power_of_two(k) + ln_m - scaling)
}

/// Replaces each x with ln(1 + x). Nearly every job does this, so it is done in several short loops
/// over a chunk in the first-level cache: one long loop would mostly wait on its own results.
pub(crate) fn ln_1p(values: &mut [f64]) {
    const CHUNK: usize = 512;
    let (mut reduced, mut arguments) = (Vec::with_capacity(CHUNK), Vec::with_capacity(CHUNK));
    for chunk in values.chunks_mut(CHUNK) {
        reduced.clear();
        arguments.clear();
        simd::extend(&mut reduced, chunk, reduce_1p);
        simd::extend(&mut arguments, &reduced, atanh_argument);
        simd::update_zip(&mut reduced, &arguments, ln_near_one);
        simd::update_zip(chunk, &reduced, |x, ln_m| {
            with_ln_limits(1.0 + x, ln_power_of_two(split(1.0 + x).1) + ln_m)
        });
    }
}

/// The f for which 1 + x = (1 + f) × 2^k.
#[inline(always)]
fn reduce_1p(x: f64) -> f64 {
    let sum = 1.0 + x;
    let (m, k) = split(sum);
    // Put back what rounding the sum lost, scaled by 2^-k as the sum was.
    let twice_scale = f64::from_bits((2 * EXPONENT_BIAS + 1).wrapping_sub(k) << MANTISSA_BITS);
    (m - 1.0) + (x - (sum - 1.0)) * (0.5 * twice_scale)
}

/// e^x - 1, as 2^k (e^r - 1) + (2^k - 1) with r within ±ln(2)/2.
#[inline(always)]
pub(crate) fn exp_m1(x: f64) -> f64 {
    // The high part has 32 significant bits, so its product with k is exact.
    const LN_2_HIGH: f64 = f64::from_bits(0x3fe6_2e42_fee0_0000);
    const LN_2_LOW: f64 = f64::from_bits(0x3dea_39ef_3579_3c76);
    const ROUNDER: f64 = 1.5 * TWO_TO_52;
    const LARGEST: f64 = 709.0;

    let bounded = if x < -64.0 { -64.0 } else { x };
    let rounded = bounded * LOG2_E + ROUNDER;
    let k = rounded - ROUNDER;
    let r = (bounded - k * LN_2_HIGH) - k * LN_2_LOW;
    let mut series = 1.0;
    let mut term = 13.0;
    while term > 1.0 {
        series = 1.0 + r * (1.0 / term) * series;
        term -= 1.0;
    }
    let scale = f64::from_bits(rounded.to_bits().wrapping_add(EXPONENT_BIAS) << MANTISSA_BITS);
    if x > LARGEST {
        f64::INFINITY
    } else {
        scale * (r * series) + (scale - 1.0)
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::proptest;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;
    use crate::simd::map;

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn vector_and_scalar_mathematics_agree_with_each_other_and_the_platform(bits in vec(0..=u64::MAX, 64), near in vec(-2.0..40.0, 64)) {
            let x: Vec<f64> = bits.into_iter().map(f64::from_bits).chain(near).collect();
            let check = |vector: Vec<f64>, scalar: fn(f64) -> f64, platform: fn(f64) -> f64| {
                for (&x, vector) in x.iter().zip(vector) {
                    let (scalar, platform) = (std::hint::black_box(scalar)(x), platform(x));
                    let are_nan = vector.is_nan() && scalar.is_nan() && platform.is_nan();
                    let is_close = scalar == platform || (scalar / platform - 1.0).abs() < 1e-14;
                    assert!(are_nan || (vector.to_bits() == scalar.to_bits() && is_close), "{x:e}: {vector:e}, {scalar:e}, {platform:e}");
                }
            };
            let scalar_ln_1p = |x| {
                let f = reduce_1p(x);
                with_ln_limits(1.0 + x, ln_power_of_two(split(1.0 + x).1) + ln_near_one(f, atanh_argument(f)))
            };
            simd::at_every_level(|| {
                check(map(&x, ln), ln, f64::ln);
                let mut logs = x.clone();
                ln_1p(&mut logs);
                check(logs, scalar_ln_1p, f64::ln_1p);
                check(map(&x, exp_m1), exp_m1, f64::exp_m1);
            });
        }
    }
}
