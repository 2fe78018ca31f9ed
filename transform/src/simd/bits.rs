//! From values to bitmaps and back.

use std::hint::select_unpredictable;

use arrow_buffer::BooleanBuffer;

use super::level::{Level, vectorised, with_level};
#[cfg(target_arch = "x86_64")]
use super::{avx2, avx512};

/// `a.iter().zip(b).map(test)` as bits. `b` is at least as long as `a`.
#[inline]
pub(crate) fn test_zip<A: Copy, B: Copy>(
    a: &[A],
    b: &[B],
    test: impl Fn(A, B) -> bool,
) -> BooleanBuffer {
    let mut words = vec![0u64; a.len().div_ceil(64)];
    let ((whole_a, rest_a), (whole_b, rest_b)) =
        (a.as_chunks::<64>(), b[..a.len()].as_chunks::<64>());
    with_level(
        #[inline(always)]
        |level| {
            for ((word, a), b) in words.iter_mut().zip(whole_a).zip(whole_b) {
                let mut flags = [0; 64];
                for lane in 0..64 {
                    flags[lane] = u8::from(test(a[lane], b[lane])).wrapping_neg();
                }
                *word = top_bits(level, flags);
            }
        },
    );
    for (bit, (&a, &b)) in rest_a.iter().zip(rest_b).enumerate() {
        words[whole_a.len()] |= u64::from(test(a, b)) << bit;
    }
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

/// The top bit of each byte.
#[inline(always)]
fn top_bits(level: Level, bytes: [u8; 64]) -> u64 {
    match level {
        Level::Portable => {
            // The product has each byte's top bit in its last byte.
            let of_eight = |eight: u64| {
                (eight & 0x8080_8080_8080_8080).wrapping_mul(0x0002_0408_1020_4081) >> 56
            };
            u64::from_le_bytes(
                bytemuck::cast::<_, [u64; 8]>(bytes).map(|eight| of_eight(eight) as u8),
            )
        }
        #[cfg(target_arch = "x86_64")]
        // SAFETY: the CPU has this level.
        Level::Avx2 => unsafe { avx2::top_bits(bytes) },
        #[cfg(target_arch = "x86_64")]
        // SAFETY: the CPU has this level.
        Level::Avx512 => unsafe { avx512::top_bits(bytes) },
    }
}

/// `out.extend(bits.iter().map(T::from))`
#[inline]
pub(crate) fn extend_bits<T: From<bool>>(out: &mut Vec<T>, bits: &BooleanBuffer) {
    extend_flagged(out, &vec![(); bits.len()], bits, |(), bit| bit.into());
}

/// `values`, with `filler` wherever `valid` is false. Done in place, this would compile to masked
/// stores, which are very slow on AMD.
#[inline]
pub(crate) fn fill_invalid<T: Copy>(values: &[T], valid: &BooleanBuffer, filler: T) -> Vec<T> {
    let mut out = Vec::with_capacity(values.len());
    extend_flagged(&mut out, values, valid, move |value, is_valid| {
        select_unpredictable(is_valid, value, filler)
    });
    out
}

/// `out.extend(values.iter().zip(bits).map(f))`
#[inline]
fn extend_flagged<A: Copy, T>(
    out: &mut Vec<T>,
    values: &[A],
    bits: &BooleanBuffer,
    f: impl Fn(A, bool) -> T + Copy,
) {
    assert_eq!(values.len(), bits.len());
    out.reserve(values.len());
    let (whole, rest) = values.as_chunks::<64>();
    let (spare, words) = (
        out.spare_capacity_mut().as_chunks_mut::<64>().0,
        bits.bit_chunks(),
    );
    let (last_word, words) = (words.remainder_bits(), words.iter());
    vectorised(
        #[inline(always)]
        move || {
            for ((slots, &values), word) in spare.iter_mut().zip(whole).zip(words) {
                for (start, half) in [(0, word as u32), (32, (word >> 32) as u32)] {
                    for bit in 0..32 {
                        slots[start + bit].write(f(values[start + bit], half & (1 << bit) != 0));
                    }
                }
            }
        },
    );
    // SAFETY: `bits` has a word for each whole chunk, so the loop wrote them all.
    unsafe { out.set_len(out.len() + whole.len() * 64) };
    let rest = rest.iter().enumerate();
    out.extend(rest.map(|(bit, &value)| f(value, last_word & (1 << bit) != 0)));
}
