//! TorchArrow's `sigrid_hash`, and remainders without a division.

use crate::series::{Values, fits_narrow, owned, reinterpret};
use crate::simd;

const K: u64 = 0x9ddf_ea08_eb38_2d69;

/// Ids are hashed this many at a time, in several short loops that stay in the first-level cache. One
/// long loop would mostly wait, since each step needs the one before.
const CHUNK: usize = 512;

/// `h` of the job reference: a bijection of `id` for each salt.
#[inline(always)]
pub(crate) fn mix(id: u64, salt: u64) -> u64 {
    finish(add_salt(scramble(id), salt))
}

#[inline(always)]
fn scramble(id: u64) -> u64 {
    let mut k = (!id).wrapping_add(id << 21);
    k = (k ^ (k >> 24)).wrapping_mul(265);
    k = (k ^ (k >> 14)).wrapping_mul(21);
    k ^= k >> 28;
    k.wrapping_add(k << 31)
}

#[inline(always)]
fn add_salt(k: u64, salt: u64) -> u64 {
    let a = (k ^ salt).wrapping_mul(K);
    salt ^ a ^ (a >> 47)
}

#[inline(always)]
fn finish(salted: u64) -> u64 {
    let b = salted.wrapping_mul(K);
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

    pub fn divisor(self) -> u64 {
        self.divisor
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

/// A divisor up to 2^31, in a form that vectorises: AVX2 cannot multiply into 128 bits.
///
/// The quotient is estimated in floating point from the value's top 52 bits, and the remainder is
/// then exact in 32-bit integers. The estimate is off by under 2^13 / divisor before it is rounded, so
/// a small divisor is first scaled up to 2^15, and that remainder is reduced again.
#[derive(Clone, Copy)]
struct NarrowModulus {
    divisor: u32,
    scaled: u32,
}

impl NarrowModulus {
    const LEAST_SCALED: u32 = 1 << 15;

    fn new(divisor: u64) -> Option<Self> {
        let divisor = u32::try_from(divisor)
            .ok()
            .filter(|&divisor| divisor <= 1 << 31)?;
        Some(Self {
            divisor,
            scaled: Self::LEAST_SCALED.next_multiple_of(divisor),
        })
    }

    /// Appends the remainder of each value read as signed; it is never negative.
    fn extend(self, out: &mut Vec<u32>, values: &[u64]) {
        /// Adding this to a float leaves the nearest integer in its low bits.
        const ROUNDER: f64 = (3u64 << 51) as f64;
        let Self { divisor, scaled } = self;
        let (start, inverse) = (out.len(), 4096.0 / f64::from(scaled));
        simd::extend(
            out,
            values,
            #[inline(always)]
            move |value| {
                let top_bits = f64::from_bits((value >> 12) ^ ROUNDER.to_bits()) - ROUNDER;
                let quotient = (top_bits * inverse + ROUNDER).to_bits() as u32;
                let rest = (value as u32).wrapping_sub(quotient.wrapping_mul(scaled));
                rest.min(rest.wrapping_add(scaled))
            },
        );
        if scaled != divisor {
            // Exact, because the remainder and the divisor are both below 2^16.
            let reciprocal = (1u64 << 32).div_ceil(divisor.into());
            simd::update(&mut out[start..], move |rest| {
                rest - ((u64::from(rest) * reciprocal) >> 32) as u32 * divisor
            });
        }
    }
}

pub(super) fn hash(values: Values, buckets: u64, salt: u64) -> Values {
    let Some(modulus) = NarrowModulus::new(buckets) else {
        let modulus = Modulus::new(buckets);
        return reduce(&values.ids(), buckets, |id| {
            modulus.of_signed(mix(id as u64, salt) as i64)
        });
    };
    let mut hashes = Vec::with_capacity(CHUNK);
    let Values::Narrow(ids) = values else {
        let ids = reinterpret::<_, u64>(&values.ids());
        let mut out = Vec::with_capacity(ids.len());
        for start in (0..ids.len()).step_by(CHUNK) {
            mix_chunk(&mut hashes, &ids[start..], salt);
            modulus.extend(&mut out, &hashes);
        }
        return Values::Narrow(out.into());
    };
    // Each id gives way to its bucket, so no other array goes through the cache.
    let (mut ids, mut out) = (owned(ids), Vec::with_capacity(CHUNK));
    for start in (0..ids.len()).step_by(CHUNK) {
        mix_chunk(&mut hashes, &ids[start..], salt);
        out.clear();
        modulus.extend(&mut out, &hashes);
        ids[start..start + out.len()].copy_from_slice(&out);
    }
    Values::Narrow(ids.into())
}

/// Sets `hashes` to [`mix`] of the first chunk of `ids`. The next chunk is fetched meanwhile.
fn mix_chunk<T: Copy + Into<u64>>(hashes: &mut Vec<u64>, ids: &[T], salt: u64) {
    let (chunk, rest) = ids.split_at(ids.len().min(CHUNK));
    hashes.clear();
    simd::extend(hashes, chunk, |id| scramble(id.into()));
    simd::prefetch(&rest[..rest.len().min(CHUNK)]);
    simd::update(hashes, move |k| add_salt(k, salt));
    simd::update(hashes, finish);
}

/// `mix(second, first)` for each pair: one id for two in order.
pub(super) fn extend_pairs(out: &mut Vec<i64>, firsts: &[i64], seconds: &[i64]) {
    let mut hashes = Vec::new();
    for (firsts, seconds) in firsts.chunks(CHUNK).zip(seconds.chunks(CHUNK)) {
        hashes.clear();
        simd::extend(&mut hashes, seconds, |id| scramble(id as u64));
        simd::update_zip(&mut hashes, firsts, |k, salt| add_salt(k, salt as u64));
        simd::extend(out, &hashes, |salted| finish(salted) as i64);
    }
}

pub(super) fn modulo(values: &Values, buckets: u64) -> Values {
    let modulus = Modulus::new(buckets);
    match (values, NarrowModulus::new(buckets)) {
        (Values::Unsigned(ids), _) => reduce(ids, buckets, |id| modulus.of_unsigned(id)),
        (_, None) => reduce(&values.ids(), buckets, |id| modulus.of_signed(id)),
        (_, Some(modulus)) => {
            let mut out = Vec::new();
            modulus.extend(&mut out, &reinterpret(&values.ids()));
            Values::Narrow(out.into())
        }
    }
}

fn reduce<T: Copy>(ids: &[T], buckets: u64, bucket: impl Fn(T) -> u64) -> Values {
    if fits_narrow(buckets) {
        Values::Narrow(ids.iter().map(|&id| bucket(id) as u32).collect())
    } else {
        Values::Int(ids.iter().map(|&id| bucket(id) as i64).collect())
    }
}

#[cfg(test)]
mod tests {
    use xxhash_rust::xxh3::xxh3_64;

    use super::*;

    #[test]
    fn every_level_hashes_as_the_definition_does() {
        let wide: Vec<i64> = (0..1100).map(|i| mix(i, 3) as i64).collect();
        let narrow: Vec<u32> = wide.iter().map(|&id| id as u32).collect();
        let texts: Vec<String> = narrow.iter().map(|id| format!("{id:08x}")).collect();
        let inputs = [
            (Values::Int(wide.clone().into()), wide.clone()),
            (
                Values::Narrow(narrow.clone().into()),
                narrow.iter().map(|&id| id.into()).collect(),
            ),
            (
                Values::Text(texts.iter().map(String::as_bytes).collect()),
                texts
                    .iter()
                    .map(|text| xxh3_64(text.as_bytes()) as i64)
                    .collect(),
            ),
        ];
        simd::at_every_level(|| {
            for (values, ids) in &inputs {
                for buckets in [1, 77, 1_000_003, 1 << 31, 1 << 40] {
                    let plain = |&id: &i64| (mix(id as u64, 9) as i64).rem_euclid(buckets);
                    let hashed = hash(values.clone(), buckets as u64, 9).ids();
                    assert!(hashed.iter().copied().eq(ids.iter().map(plain)));
                }
                let mut pairs = Vec::new();
                extend_pairs(&mut pairs, ids, &wide);
                let plain =
                    |(&first, &second): (&i64, &i64)| mix(second as u64, first as u64) as i64;
                assert!(pairs.into_iter().eq(ids.iter().zip(&wide).map(plain)));
            }
        });
    }

    #[test]
    fn remainders_are_exact_beside_multiples_and_at_the_extremes() {
        simd::at_every_level(check_remainders);
    }

    fn check_remainders() {
        let powers = (0..63).flat_map(|bits| [(1 << bits) - 1, 1 << bits, (1 << bits) + 1]);
        let random = (0..300).map(|i| mix(i, 1) >> (1 + i % 63));
        for divisor in powers.chain(random).filter(|&divisor| divisor > 0) {
            let signed = divisor as i64;
            let centres = (0..200)
                .map(|i| mix(i, divisor) as i64 >> (i % 4 * 16))
                .chain([0, i64::MIN, i64::MAX]);
            let offsets = [0, 1, -1, signed / 2, signed / 2 + 1, 4095, -4096];
            let values: Vec<i64> = centres
                .flat_map(|centre| {
                    offsets.map(|offset| (centre / signed * signed).saturating_add(offset))
                })
                .collect();
            let got = modulo(&Values::Int(values.clone().into()), divisor).ids();
            assert!(
                got.iter()
                    .copied()
                    .eq(values.iter().map(|value| value.rem_euclid(signed))),
                "{divisor}"
            );
        }
    }
}
