//! From values to bitmaps and back.

use std::hint::select_unpredictable;
use std::iter::repeat;
use std::mem::MaybeUninit;

use arrow_buffer::BooleanBuffer;
use bytemuck::Pod;

use super::level::{Level, with_level};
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
pub(crate) fn extend_bits<T: Pod + From<bool>>(out: &mut Vec<T>, bits: &BooleanBuffer) {
    let ones = [true.into(); 64];
    extend_or_filler(out, repeat(&ones), &ones, bits, false.into());
}

/// `values`, with `filler` wherever `valid` is false. Done in place, this would take masked stores,
/// which are very slow on AMD.
pub(crate) fn fill_invalid<T: Pod>(values: &[T], valid: &BooleanBuffer, filler: T) -> Vec<T> {
    assert_eq!(values.len(), valid.len());
    let (whole, rest) = values.as_chunks();
    let mut out = Vec::with_capacity(values.len());
    extend_or_filler(&mut out, whole.iter(), rest, valid, filler);
    out
}

/// For each bit, appends its value if it is set, and else `filler`. The values come as a chunk for each
/// whole word of `bits`, and then the `rest`.
fn extend_or_filler<'a, T: Pod>(
    out: &mut Vec<T>,
    chunks: impl Iterator<Item = &'a [T; 64]>,
    rest: &[T],
    bits: &BooleanBuffer,
    filler: T,
) {
    out.reserve(bits.len());
    let words = bits.bit_chunks();
    let (chunks, spare) = (
        chunks.zip(words.iter()),
        out.spare_capacity_mut().as_chunks_mut().0,
    );
    let count = match (Level::current(), size_of::<T>()) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: the CPU has this level.
        (Level::Avx512, 1 | 2 | 4 | 8) => unsafe { avx512::blend(chunks, filler, spare) },
        #[cfg(target_arch = "x86_64")]
        // SAFETY: the CPU has this level.
        (Level::Avx2, 1 | 2 | 4 | 8) => unsafe { avx2::blend(chunks, filler, spare) },
        _ => blend(chunks, filler, spare),
    };
    // SAFETY: each of those writes as many values as it returns.
    unsafe { out.set_len(out.len() + count) };
    let (word, rest) = (words.remainder_bits(), &rest[..words.remainder_len()]);
    let choose =
        |(bit, &value): (usize, &T)| select_unpredictable(word & (1u64 << bit) != 0, value, filler);
    out.extend(rest.iter().enumerate().map(choose));
}

fn blend<'a, T: Pod>(
    chunks: impl Iterator<Item = (&'a [T; 64], u64)>,
    filler: T,
    out: &mut [[MaybeUninit<T>; 64]],
) -> usize {
    let mut count = 0;
    for ((chunk, word), slots) in chunks.zip(out) {
        // Most bits are set, as a rule.
        slots.write_copy_of_slice(chunk);
        let mut clear = !word;
        while clear != 0 {
            slots[clear.trailing_zeros() as usize].write(filler);
            clear &= clear - 1;
        }
        count += 64;
    }
    count
}
