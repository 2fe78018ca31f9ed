//! The inner loops, for the baseline CPU, AVX2 and AVX-512, chosen at run time.
//!
//! Most are one piece of source that is compiled for each level. Rust never fuses or reorders
//! floating-point operations, so all copies give the same bits. What a compiler cannot vectorise is
//! written out in `avx2` and `avx512`, beside a portable twin.
//!
//! This is the crate's only `unsafe` code. The tests compare each loop with a plain one, at every
//! level that the CPU has.
#![allow(unsafe_code)]

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
mod bits;
mod keys;
mod level;
mod lookup;
mod loops;
mod mask;
mod pick;
#[cfg(test)]
mod tests;
mod transpose;

pub(crate) use bits::{extend_bits, fill_invalid, test, test_zip};
pub(crate) use keys::{CheckedKeys, Keys};
#[cfg(test)]
pub(crate) use level::at_every_level;
pub(crate) use lookup::{Indices, gather};
pub(crate) use loops::{
    any, extend, extend_repeat, extend_zip, greatest, least, map, prefetch, update, update_zip,
};
pub(crate) use mask::Mask;
pub(crate) use pick::Pick;
pub(crate) use transpose::transpose;
