//! Loops that are compiled twice, for the baseline CPU and for AVX2, and chosen at run time.
//!
//! Both copies come from the same source, and Rust never fuses or reorders floating-point
//! operations, so they give the same bits. This is the crate's only `unsafe` code; the tests compare
//! each loop with its plain twin.
#![allow(unsafe_code)]

use std::hint::select_unpredictable;
use std::ops::Range;

use arrow_buffer::BooleanBuffer;

/// Runs `work`, which must be inlined to gain anything, with AVX2 if the CPU has it.
#[inline(always)]
pub(crate) fn vectorised<R>(work: impl FnOnce() -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        #[target_feature(enable = "avx2")]
        fn with_avx2<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        // SAFETY: the CPU has AVX2.
        return unsafe { with_avx2(work) };
    }
    work()
}

/// `out.extend(a.iter().zip(b).map(f))`
#[inline]
pub(crate) fn extend_zip<A: Copy, B: Copy, T>(
    out: &mut Vec<T>,
    a: &[A],
    b: &[B],
    f: impl Fn(A, B) -> T,
) {
    let len = a.len().min(b.len());
    out.reserve(len);
    let (spare, a, b) = (&mut out.spare_capacity_mut()[..len], &a[..len], &b[..len]);
    vectorised(
        #[inline(always)]
        move || {
            for ((slot, &a), &b) in spare.iter_mut().zip(a).zip(b) {
                slot.write(f(a, b));
            }
        },
    );
    // SAFETY: the loop wrote the first `len` spare slots.
    unsafe { out.set_len(out.len() + len) };
}

/// `out.extend(values.iter().map(f))`
#[inline]
pub(crate) fn extend<A: Copy, T>(out: &mut Vec<T>, values: &[A], f: impl Fn(A) -> T) {
    extend_zip(
        out,
        values,
        values,
        #[inline(always)]
        move |value, _| f(value),
    );
}

/// `values.iter().map(f).collect()`
#[inline]
pub(crate) fn map<A: Copy, T>(values: &[A], f: impl Fn(A) -> T) -> Vec<T> {
    let mut out = Vec::with_capacity(values.len());
    extend(&mut out, values, f);
    out
}

/// `values.iter_mut().for_each(|value| *value = f(*value))`
#[inline]
pub(crate) fn update<T: Copy>(values: &mut [T], f: impl Fn(T) -> T) {
    vectorised(
        #[inline(always)]
        move || {
            for value in values {
                *value = f(*value);
            }
        },
    );
}

/// `values.iter().any(test)`, for a test that seldom holds.
#[inline]
pub(crate) fn any<T: Copy>(values: &[T], test: impl Fn(T) -> bool) -> bool {
    vectorised(
        #[inline(always)]
        move || {
            let mut found = 0u32;
            for &value in values {
                found |= u32::from(test(value));
            }
            found != 0
        },
    )
}

/// `out.extend(values.iter().filter(|v| v != skip).map(f))`, with no branch on the values.
#[inline]
pub(crate) fn extend_except<T>(
    out: &mut Vec<T>,
    values: &[u32],
    skip: u32,
    f: impl Fn(u32) -> T + Copy,
) {
    if !any(values, |value| value == skip) {
        return extend(out, values, f);
    }
    let mut kept = [0; 1024];
    for chunk in values.chunks(kept.len()) {
        let count = compact(chunk, skip, &mut kept);
        extend(out, &kept[..count], f);
    }
}

/// Copies all `values` but `skip` to the front of `out`, and returns how many there are.
fn compact(values: &[u32], skip: u32, out: &mut [u32]) -> usize {
    let (mut rest, mut count) = (values, 0);
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("popcnt") {
        let eights;
        (eights, rest) = values.as_chunks();
        // SAFETY: the CPU has both features.
        count = unsafe { compact_eights(eights, skip, out) };
    }
    for &value in rest {
        out[count] = value;
        count += usize::from(value != skip);
    }
    count
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2,popcnt")]
fn compact_eights(eights: &[[u32; 8]], skip: u32, out: &mut [u32]) -> usize {
    use std::arch::x86_64::*;

    /// For each mask of lanes to skip, the other lanes in order.
    static LANES: [[u32; 8]; 256] = {
        let mut table = [[0; 8]; 256];
        let mut i = 0;
        while i < 256 * 8 {
            let (skipped, lane) = (i / 8, i % 8);
            table[skipped][(!skipped & ((1 << lane) - 1)).count_ones() as usize] = lane as u32;
            i += 1;
        }
        table
    };

    let mut count = 0;
    for &eight in eights {
        let values: __m256i = bytemuck::cast(eight);
        let is_skipped = _mm256_cmpeq_epi32(values, _mm256_set1_epi32(skip as i32));
        let skipped = _mm256_movemask_ps(_mm256_castsi256_ps(is_skipped)) as u8;
        let packed =
            _mm256_permutevar8x32_epi32(values, bytemuck::cast(LANES[usize::from(skipped)]));
        out[count..count + 8].copy_from_slice(&bytemuck::cast::<_, [u32; 8]>(packed));
        count += skipped.count_zeros() as usize;
    }
    count
}

/// Indices whose greatest is known. One check then covers them all, which frees the loops that use
/// them to be unrolled.
#[derive(Clone, Copy)]
pub(crate) struct Indices<'a> {
    indices: &'a [u32],
    greatest: u32,
}

impl<'a> Indices<'a> {
    pub fn new(indices: &'a [u32]) -> Self {
        let greatest = vectorised(
            #[inline(always)]
            || {
                let mut greatest = 0;
                for &index in indices {
                    greatest = index.max(greatest);
                }
                greatest
            },
        );
        Self { indices, greatest }
    }

    pub fn as_slice(self) -> &'a [u32] {
        self.indices
    }

    fn check(self, len: usize) {
        let greatest = self.greatest as usize;
        assert!(
            self.indices.is_empty() || greatest < len,
            "index {greatest} is not below {len}"
        );
    }

    /// `values[i]` for each index `i`.
    pub fn gather<T: Copy>(self, values: &[T]) -> Vec<T> {
        self.gather_runs(values, std::slice::from_ref(&(0..self.indices.len())))
    }

    /// `values[i]` for each index `i` within `runs`.
    pub fn gather_runs<T: Copy>(self, values: &[T], runs: &[Range<usize>]) -> Vec<T> {
        self.check(values.len());
        let mut out = Vec::with_capacity(runs.iter().map(Range::len).sum());
        for run in runs {
            // SAFETY: every index was checked above.
            let value = |&i: &u32| unsafe { *values.get_unchecked(i as usize) };
            out.extend(self.indices[run.clone()].iter().map(value));
        }
        out
    }

    /// `values[keys[i]]` for each index `i`.
    pub fn gather_twice<T: Copy>(self, values: &[T], keys: &[u32]) -> Vec<T> {
        self.check(keys.len());
        Indices::new(keys).check(values.len());
        // SAFETY: every index and every key was checked above.
        let value =
            |&i: &u32| unsafe { *values.get_unchecked(*keys.get_unchecked(i as usize) as usize) };
        self.indices.iter().map(value).collect()
    }
}

/// `values[i]` for each `i` of `indices`.
pub(crate) fn gather<T: Copy>(values: &[T], indices: &[u32]) -> Vec<T> {
    Indices::new(indices).gather(values)
}

/// `values`, with `filler` wherever `valid` is false. Done in place, this would compile to masked
/// stores, which are very slow on AMD.
#[inline]
pub(crate) fn fill_invalid<T: Copy>(values: &[T], valid: &BooleanBuffer, filler: T) -> Vec<T> {
    assert_eq!(values.len(), valid.len());
    let mut out = Vec::with_capacity(values.len());
    let (whole, rest) = values.as_chunks::<64>();
    let spare = out.spare_capacity_mut().as_chunks_mut::<64>().0;
    vectorised(
        #[inline(always)]
        || {
            for ((slots, values), word) in spare.iter_mut().zip(whole).zip(valid.bit_chunks()) {
                for (start, bits) in [(0, word as u32), (32, (word >> 32) as u32)] {
                    for bit in 0..32 {
                        let is_valid = bits & (1 << bit) != 0;
                        slots[start + bit].write(select_unpredictable(
                            is_valid,
                            values[start + bit],
                            filler,
                        ));
                    }
                }
            }
        },
    );
    // SAFETY: `valid` has a word for each whole chunk, so the loop wrote them all.
    unsafe { out.set_len(whole.len() * 64) };
    let rest = rest.iter().zip(out.len()..);
    out.extend(rest.map(|(&value, i)| if valid.value(i) { value } else { filler }));
    out
}

/// `a.iter().zip(b).map(test)` as bits.
#[inline]
pub(crate) fn test_zip<A: Copy, B: Copy>(
    a: &[A],
    b: &[B],
    test: impl Fn(A, B) -> bool,
) -> BooleanBuffer {
    let mut words = vec![0u64; a.len().div_ceil(64)];
    vectorised(
        #[inline(always)]
        || {
            for ((word, a), b) in words.iter_mut().zip(a.chunks(64)).zip(b.chunks(64)) {
                let mut bits = 0;
                for (bit, (&a, &b)) in a.iter().zip(b).enumerate() {
                    bits |= u64::from(test(a, b)) << bit;
                }
                *word = bits;
            }
        },
    );
    BooleanBuffer::new(words.into(), 0, a.len())
}

/// `values.iter().map(test)` as bits.
#[inline]
pub(crate) fn test<A: Copy>(values: &[A], test: impl Fn(A) -> bool) -> BooleanBuffer {
    test_zip(
        values,
        values,
        #[inline(always)]
        move |value, _| test(value),
    )
}

/// `values.iter_mut().zip(others).for_each(|(value, other)| *value = f(*value, other))`
#[inline]
pub(crate) fn update_zip<T: Copy, B: Copy>(values: &mut [T], others: &[B], f: impl Fn(T, B) -> T) {
    vectorised(
        #[inline(always)]
        move || {
            for (value, &other) in values.iter_mut().zip(others) {
                *value = f(*value, other);
            }
        },
    );
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::test_runner::{Config, RngSeed};
    use proptest::{prop_assert, prop_assert_eq, proptest};

    use super::*;

    #[test]
    #[should_panic(expected = "index 2 is not below 2")]
    fn gathering_checks_its_indices() {
        gather(&[1, 2], &[0, 2]);
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn loops_match_their_plain_twins(a in vec(0..6u32, 0..200), b in vec(0..=u32::MAX, 200), skip in 0..7u32) {
            let mut out = vec![9];
            extend_zip(&mut out, &a, &b, |a, b| a ^ b);
            extend_except(&mut out, &a, skip, |a| a + 1);
            let zipped = a.iter().zip(&b).map(|(a, b)| a ^ b);
            let kept = a.iter().filter(|&&a| a != skip).map(|a| a + 1);
            prop_assert_eq!(out, [9].into_iter().chain(zipped).chain(kept).collect::<Vec<_>>());

            prop_assert!(gather(&b, &a).into_iter().eq(a.iter().map(|&i| b[i as usize])));
            let keys = [199, 0, 5, 5, 80, 1];
            prop_assert!(Indices::new(&a).gather_twice(&b, &keys).into_iter().eq(a.iter().map(|&i| b[keys[i as usize] as usize])));

            let valid = test(&a, |a| a != skip);
            prop_assert!(valid.iter().eq(a.iter().map(|&a| a != skip)));
            prop_assert_eq!(any(&a, |a| a == skip), a.contains(&skip));
            let filled = fill_invalid(&a, &valid, 77);
            prop_assert_eq!(filled, map(&a, |a| if a == skip { 77 } else { a }));
        }
    }
}
