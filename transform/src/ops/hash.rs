//! TorchArrow's `sigrid_hash`, and remainders without a division.

use crate::series::{Values, fits_narrow};
use crate::simd;

/// `h` of the job reference: a bijection of `id` for each salt.
#[inline(always)]
pub(crate) fn mix(id: u64, salt: u64) -> u64 {
    const K: u64 = 0x9ddf_ea08_eb38_2d69;
    let mut k = (!id).wrapping_add(id << 21);
    k = (k ^ (k >> 24)).wrapping_mul(265);
    k = (k ^ (k >> 14)).wrapping_mul(21);
    k ^= k >> 28;
    k = k.wrapping_add(k << 31);
    let a = (k ^ salt).wrapping_mul(K);
    let b = (salt ^ a ^ (a >> 47)).wrapping_mul(K);
    (b ^ (b >> 47)).wrapping_mul(K)
}

/// A divisor from 1 to 2^63 - 1, with its reciprocal.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Modulus {
    divisor: u64,
    reciprocal: u64,
}

impl Modulus {
    pub fn new(divisor: u64) -> Self {
        Self {
            divisor,
            reciprocal: u64::MAX / divisor,
        }
    }

    /// Barrett's reduction: the estimated quotient is right or one too small.
    #[inline(always)]
    fn of_unsigned(self, value: u64) -> u64 {
        let quotient = ((u128::from(value) * u128::from(self.reciprocal)) >> 64) as u64;
        let rest = value - quotient * self.divisor;
        rest.min(rest.wrapping_sub(self.divisor))
    }

    /// Never negative. For a negative value, `!value` is not, and mirrors the remainder.
    #[inline(always)]
    pub fn of_signed(self, value: i64) -> u64 {
        let sign = (value >> 63) as u64;
        (self.of_unsigned(value as u64 ^ sign) ^ sign).wrapping_add(self.divisor & sign)
    }
}

pub(super) fn hash(values: &Values, buckets: u64, salt: u64) -> Values {
    let modulus = Modulus::new(buckets);
    reduce(
        &values.ids(),
        buckets,
        #[inline(always)]
        move |id| modulus.of_signed(mix(id as u64, salt) as i64),
    )
}

pub(super) fn modulo(values: &Values, buckets: u64) -> Values {
    let modulus = Modulus::new(buckets);
    match values {
        Values::Unsigned(ids) => reduce(ids, buckets, move |id| modulus.of_unsigned(id)),
        _ => reduce(&values.ids(), buckets, move |id| modulus.of_signed(id)),
    }
}

fn reduce<T: Copy>(ids: &[T], buckets: u64, bucket: impl Fn(T) -> u64 + Copy) -> Values {
    if fits_narrow(buckets) {
        Values::Narrow(
            simd::map(
                ids,
                #[inline(always)]
                move |id| bucket(id) as u32,
            )
            .into(),
        )
    } else {
        Values::Int(
            simd::map(
                ids,
                #[inline(always)]
                move |id| bucket(id) as i64,
            )
            .into(),
        )
    }
}
