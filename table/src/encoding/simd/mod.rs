//! The inner loops of decoding, for AVX-512, AVX2 and any other CPU, chosen at run time.
//!
//! No loop reads past the end of its input, whatever its arguments: missing bytes count as zeros.
//! The tests compare every level that the CPU has with the portable one, which is safe code.

#![allow(unsafe_code)]

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
mod portable;

use std::sync::LazyLock;

use arrow_buffer::ArrowNativeType;

use super::bits::word_at;

/// The most values that a loop stores at once. This much spare capacity saves moving its output.
pub(super) const PADDING: usize = 64;

/// A set of instructions that this CPU has.
#[derive(Clone, Copy, Debug)]
pub(super) struct Simd(Level);

#[derive(Clone, Copy, Debug)]
enum Level {
    Portable,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    /// As on Ice Lake and Zen 4. It includes AVX2.
    #[cfg(target_arch = "x86_64")]
    Avx512,
}

/// The raw bits of a value or a dictionary key.
pub(super) trait Word: ArrowNativeType + Ord + Into<u64> {
    fn truncate(value: u64) -> Self;
}

macro_rules! words {
    ($($word:ty),*) => {$(
        impl Word for $word {
            #[inline]
            fn truncate(value: u64) -> Self {
                value as Self
            }
        }
    )*};
}
words!(u8, u16, u32, u64);

/// A list column's packed levels.
#[derive(Clone, Copy)]
pub(super) struct ListLevels<'a> {
    pub count: usize,
    /// One bit each. Empty if every level starts a list.
    pub repetitions: &'a [u8],
    /// Two bits each. `None` if every level is an item.
    pub definitions: Option<&'a [u8]>,
}

impl ListLevels<'_> {
    /// Which of the 64 levels from `base` start a list.
    #[inline]
    pub fn starts(&self, base: usize) -> u64 {
        !word_at(self.repetitions, base / 8) & u64::MAX >> (base + 64).saturating_sub(self.count)
    }
}

/// Where each list's items start, and then their end. The offsets never fall.
#[derive(Debug, PartialEq)]
pub(super) struct ListShape {
    pub offsets: Vec<i32>,
    /// A bit for each list, set unless it is null. Empty if there were no definitions.
    pub validity: Vec<u64>,
}

impl Simd {
    pub fn best() -> Self {
        static BEST: LazyLock<Simd> = LazyLock::new(|| Simd::available()[0]);
        *BEST
    }

    /// The fastest first.
    fn available() -> Vec<Self> {
        let levels = [
            #[cfg(target_arch = "x86_64")]
            (avx2::is_available() && avx512::is_available()).then_some(Level::Avx512),
            #[cfg(target_arch = "x86_64")]
            avx2::is_available().then_some(Level::Avx2),
            Some(Level::Portable),
        ];
        levels.into_iter().flatten().map(Self).collect()
    }

    /// Appends `count` values of `width` bits, which must fit a `W`, and returns the largest.
    pub fn unpack<W: Word>(self, out: &mut Vec<W>, packed: &[u8], width: u32, count: usize) -> W {
        const { assert!(size_of::<W>() <= 4) };
        match self.0 {
            // SAFETY: a `Simd` has this level only if the CPU has its instructions.
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 => unsafe { avx512::unpack(out, packed, width, count) },
            // SAFETY: as above.
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 => unsafe { avx2::unpack(out, packed, width, count) },
            Level::Portable => portable::unpack(out, packed, width, count),
        }
    }

    /// Appends `slots` values: the next of `dense`'s little-endian words for each bit that is set in
    /// `validity`, and zero for each that is not. Parquet stores only the values that are there,
    /// but Arrow keeps a slot for each null too.
    pub fn spread<W: Word>(self, out: &mut Vec<W>, dense: &[u8], validity: &[u8], slots: usize) {
        match self.0 {
            // SAFETY: a `Simd` has this level only if the CPU has its instructions.
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 => unsafe { avx512::spread(out, dense, validity, slots) },
            // SAFETY: as above.
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 if size_of::<W>() <= 4 => unsafe {
                avx2::spread(out, dense, validity, slots)
            },
            _ => portable::spread(out, dense, validity, slots),
        }
    }

    /// Appends two of `alphabet`'s characters for each of `nibbles`' bytes: from its last byte to its
    /// first, and the high half of each before the low.
    pub fn spell(self, out: &mut Vec<u8>, nibbles: &[u8], alphabet: &[u8; 16]) {
        match self.0 {
            // SAFETY: a `Simd` has either level only if the CPU has AVX2.
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 | Level::Avx2 => unsafe { avx2::spell(out, nibbles, alphabet) },
            Level::Portable => portable::spell(out, nibbles, alphabet),
        }
    }

    /// `levels.count` must fit an `i32`. `rows` is the number of lists expected.
    pub fn list_shape(self, levels: ListLevels, rows: usize) -> ListShape {
        match self.0 {
            // SAFETY: a `Simd` has this level only if the CPU has its instructions.
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 => unsafe { avx512::list_shape(levels, rows) },
            _ => portable::list_shape(levels, rows),
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::super::bits::{pack, packed_len};
    use super::*;

    fn bytes(rng: &mut StdRng, len: usize, share_of_ones: f64) -> Vec<u8> {
        let mut byte = || {
            (0..8).fold(0, |byte, _| {
                byte << 1 | u8::from(rng.random_bool(share_of_ones))
            })
        };
        (0..len).map(|_| byte()).collect()
    }

    fn undoes_packing<W: Word>() {
        let mut rng = StdRng::seed_from_u64(2);
        for width in 0..=8 * size_of::<W>() as u32 {
            for count in [0, 1, 7, 8, 9, 15, 16, 17, 32, 63, 64, 300] {
                let values: Vec<W> = (0..count)
                    .map(|_| W::truncate(rng.random_range(0..1 << width)))
                    .collect();
                let mut packed = Vec::new();
                pack(&mut packed, &values, width);
                assert_eq!(packed.len(), packed_len(count, width));
                for simd in Simd::available() {
                    // What follows the wanted values must not count towards the largest.
                    for wanted in [count, count / 5] {
                        let mut out = vec![W::truncate(7)];
                        let max = simd.unpack(&mut out, &packed, width, wanted);
                        assert_eq!(out[1..], values[..wanted], "{simd:?}, width {width}");
                        assert_eq!(max, out[1..].iter().copied().max().unwrap_or_default());
                    }
                }
            }
        }
    }

    #[test]
    fn every_level_undoes_packing_at_every_width() {
        undoes_packing::<u8>();
        undoes_packing::<u16>();
        undoes_packing::<u32>();
    }

    #[test]
    fn every_level_spreads_alike_even_when_values_are_missing() {
        fn spread<W: Word>(simd: Simd, dense: &[u8], validity: &[u8], slots: usize) -> Vec<W> {
            let mut out = vec![W::truncate(7)];
            simd.spread(&mut out, dense, validity, slots);
            out
        }
        fn compare<W: Word>(simd: Simd, dense: &[u8], validity: &[u8], slots: usize) {
            let expected = spread::<W>(Simd(Level::Portable), dense, validity, slots);
            assert_eq!(
                spread::<W>(simd, dense, validity, slots),
                expected,
                "{simd:?}"
            );
        }
        let portable = Simd(Level::Portable);
        assert_eq!(
            spread::<u32>(portable, &[1, 0, 0, 0, 2, 1, 0, 0], &[0b101], 4),
            [7, 1, 0, 258, 0]
        );
        let mut rng = StdRng::seed_from_u64(3);
        for slots in 0..200usize {
            let (share, len) = (rng.random(), rng.random_range(0..=slots * 8));
            let (validity, dense) = (
                bytes(&mut rng, slots.div_ceil(8), share),
                bytes(&mut rng, len, 0.5),
            );
            for simd in Simd::available() {
                compare::<u8>(simd, &dense, &validity, slots);
                compare::<u16>(simd, &dense, &validity, slots);
                compare::<u32>(simd, &dense, &validity, slots);
                compare::<u64>(simd, &dense, &validity, slots);
            }
        }
    }

    #[test]
    fn every_level_spells_nibbles_from_the_end() {
        let mut rng = StdRng::seed_from_u64(4);
        for len in 0..70 {
            let nibbles = bytes(&mut rng, len, 0.5);
            let expected = hex::encode(Vec::from_iter(nibbles.iter().rev().copied()));
            for simd in Simd::available() {
                let mut out = b"!".to_vec();
                simd.spell(&mut out, &nibbles, b"0123456789abcdef");
                assert_eq!(&out[1..], expected.as_bytes(), "{simd:?}");
            }
        }
    }

    #[test]
    fn every_level_finds_the_same_lists_in_any_bits() {
        let mut rng = StdRng::seed_from_u64(5);
        for count in 0..400usize {
            let (share, other_share) = (rng.random(), rng.random());
            let repetitions = bytes(&mut rng, count.div_ceil(8), share);
            let definitions = bytes(&mut rng, count.div_ceil(4), other_share);
            let levels = ListLevels {
                count,
                repetitions: if count % 5 == 0 { &[] } else { &repetitions },
                definitions: (count % 3 > 0).then_some(&definitions),
            };
            let expected = portable::list_shape(levels, 0);
            assert!(expected.offsets.is_sorted() && expected.offsets[0] >= 0);
            for simd in Simd::available() {
                assert_eq!(simd.list_shape(levels, 0), expected, "{simd:?}");
            }
        }
    }
}
