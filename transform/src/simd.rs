//! Loops that are compiled twice, for the baseline CPU and for AVX2, and chosen at run time.
//!
//! Both copies come from the same source, and Rust never fuses or reorders floating-point
//! operations, so they give the same bits. This is the crate's only `unsafe` code; the tests compare
//! each loop with its plain twin.
#![allow(unsafe_code)]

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
pub(crate) fn extend_except<T: Copy>(
    out: &mut Vec<T>,
    values: &[u32],
    skip: u32,
    f: impl Fn(u32) -> T,
) {
    if !any(values, |value| value == skip) {
        return extend(out, values, f);
    }
    out.reserve(values.len());
    let spare = &mut out.spare_capacity_mut()[..values.len()];
    let mut kept = 0;
    for &value in values {
        spare[kept].write(f(value));
        kept += usize::from(value != skip);
    }
    // SAFETY: `kept` moves past a slot only after the slot is written.
    unsafe { out.set_len(out.len() + kept) };
}

/// `values[i]` for each `i` of `indices`.
pub(crate) fn gather<T: Copy>(values: &[T], indices: &[u32]) -> Vec<T> {
    indices.iter().map(|&i| values[i as usize]).collect()
}

/// `values[keys[i]]` for each `i` of `indices`.
pub(crate) fn gather_twice<T: Copy>(values: &[T], keys: &[u32], indices: &[u32]) -> Vec<T> {
    (indices.iter())
        .map(|&i| values[keys[i as usize] as usize])
        .collect()
}

/// Puts `filler` wherever `valid` is false.
#[inline]
pub(crate) fn fill_invalid<T: Copy>(values: &mut [T], valid: &BooleanBuffer, filler: T) {
    let words = valid.bit_chunks();
    for (chunk, word) in values.chunks_mut(64).zip(words.iter_padded()) {
        let mut invalid = !word & (u64::MAX >> (64 - chunk.len()));
        while invalid != 0 {
            chunk[invalid.trailing_zeros() as usize] = filler;
            invalid &= invalid - 1;
        }
    }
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
