//! Looks values up by their places in a table.
//!
//! A table that fits in registers is permuted. A larger one is read a value at a time: gather
//! instructions are no faster than that on AMD, and far slower on Intel CPUs with patched microcode.

use bytemuck::Pod;

#[cfg(target_arch = "x86_64")]
use super::level::Level;
use super::loops::greatest;
#[cfg(target_arch = "x86_64")]
use super::{avx2, avx512};

/// Indices whose greatest is known. One check then covers them all, which frees the loops that use
/// them to be unrolled.
#[derive(Clone, Copy)]
pub(crate) struct Indices<'a, K = u32> {
    indices: &'a [K],
    /// The shortest table that they can index.
    reach: usize,
}

impl<'a, K: Copy + Ord + Into<u32>> Indices<'a, K> {
    #[inline]
    pub fn new(indices: &'a [K]) -> Self {
        let reach = greatest(indices).map_or(0, |greatest| greatest.into() as usize + 1);
        Self { indices, reach }
    }

    /// # Safety
    /// Every index is below `reach`.
    pub(super) unsafe fn below(indices: &'a [K], reach: usize) -> Self {
        Self { indices, reach }
    }

    pub fn as_slice(self) -> &'a [K] {
        self.indices
    }

    /// `table[i]` for each index `i`.
    pub fn gather<T: Copy>(self, table: &[T]) -> Vec<T> {
        let mut out = Vec::with_capacity(self.indices.len());
        self.extend(&mut out, table);
        out
    }

    /// Appends `table[i]` for each index `i`.
    pub(super) fn extend<T: Copy>(self, out: &mut Vec<T>, table: &[T]) {
        let (reach, len) = (self.reach, table.len());
        assert!(reach <= len, "index {} is not below {len}", reach - 1);
        // SAFETY: every index was checked above.
        let value = |i: K| unsafe { *table.get_unchecked(i.into() as usize) };
        out.reserve(self.indices.len());
        let (eights, rest) = self.indices.as_chunks::<8>();
        for (slots, eight) in out
            .spare_capacity_mut()
            .as_chunks_mut::<8>()
            .0
            .iter_mut()
            .zip(eights)
        {
            for lane in 0..8 {
                slots[lane].write(value(eight[lane]));
            }
        }
        // SAFETY: the loop wrote that many.
        unsafe { out.set_len(out.len() + eights.len() * 8) };
        out.extend(rest.iter().map(|&i| value(i)));
    }
}

impl Indices<'_, u8> {
    /// As [`extend`](Self::extend), but in registers if the table fits.
    #[cfg_attr(not(target_arch = "x86_64"), allow(unused_mut))]
    pub(super) fn extend_by_permuting<T: Pod>(mut self, out: &mut Vec<T>, table: &[T]) {
        #[cfg(target_arch = "x86_64")]
        if size_of::<T>() == 4 && self.indices.len() >= 64 && self.reach <= table.len() {
            out.reserve(self.indices.len());
            let (table, spare) = (&table[..self.reach], out.spare_capacity_mut());
            let done = match Level::current() {
                // SAFETY: the CPU has this level.
                Level::Avx512 => unsafe { avx512::look_up(table, self.indices, spare) },
                // SAFETY: the CPU has this level.
                Level::Avx2 => unsafe { avx2::look_up(table, self.indices, spare) },
                Level::Portable => 0,
            };
            // SAFETY: each of those writes as many values as it returns.
            unsafe { out.set_len(out.len() + done) };
            self.indices = &self.indices[done..];
        }
        self.extend(out, table);
    }
}

/// `table[i]` for each `i` of `indices`.
pub(crate) fn gather<T: Copy>(table: &[T], indices: &[u32]) -> Vec<T> {
    Indices::new(indices).gather(table)
}
