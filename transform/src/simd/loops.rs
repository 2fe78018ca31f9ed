//! Loops over slices, each named for the iterator code that it stands for.

use super::level::vectorised;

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

/// `out.extend(repeat_n(value, count))`
#[inline]
pub(crate) fn extend_repeat<T: Copy>(out: &mut Vec<T>, value: T, count: usize) {
    extend(out, &vec![(); count], move |()| value);
}

/// Asks for `values` to be brought into cache, without waiting for them.
#[inline]
pub(crate) fn prefetch<T>(values: &[T]) {
    #[cfg(target_arch = "x86_64")]
    for line in values.chunks((64 / size_of::<T>()).max(1)) {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        // SAFETY: every x86-64 CPU has SSE.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(line.as_ptr().cast()) };
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = values;
}

/// `values.iter().max()`
#[inline]
pub(crate) fn greatest<T: Copy + Ord>(values: &[T]) -> Option<T> {
    reduce(values, T::max)
}

/// `values.iter().min()`
#[inline]
pub(crate) fn least<T: Copy + Ord>(values: &[T]) -> Option<T> {
    reduce(values, T::min)
}

#[inline]
fn reduce<T: Copy>(values: &[T], choose: impl Fn(T, T) -> T) -> Option<T> {
    let mut chosen = *values.first()?;
    vectorised(
        #[inline(always)]
        move || {
            for &value in values {
                chosen = choose(chosen, value);
            }
            Some(chosen)
        },
    )
}
