//! Keeps the values whose bit is set.

use std::mem::MaybeUninit;
use std::ops::Range;

use arrow_buffer::BooleanBuffer;
use bytemuck::Pod;

use super::level::{Level, vectorised};
#[cfg(target_arch = "x86_64")]
use super::{avx2, avx512};

/// A bit for each of some values, ready to be used on many columns.
#[derive(Clone, Debug)]
pub(crate) struct Mask {
    /// Bits past `len` are clear.
    words: Vec<u64>,
    len: usize,
    count: usize,
}

impl Mask {
    pub fn new(bits: &BooleanBuffer) -> Self {
        Self::of_words(bits.bit_chunks().iter_padded().collect(), bits.len())
    }

    /// Keeps `ranges` of `len` values. They must not overlap.
    pub fn of_ranges(len: usize, ranges: impl Iterator<Item = Range<usize>>) -> Self {
        // A bit is flipped at each end of each range, and then each bit takes the parity of those up to
        // it. Nothing branches on a range's length.
        let mut words = vec![0u64; len / 64 + 1];
        for range in ranges {
            assert!(range.start <= range.end && range.end <= len);
            words[range.start / 64] ^= 1 << (range.start % 64);
            words[range.end / 64] ^= 1 << (range.end % 64);
        }
        let mut carried = 0;
        for word in &mut words {
            let parities = [1, 2, 4, 8, 16, 32]
                .iter()
                .fold(*word, |bits, shift| bits ^ (bits << shift));
            *word = parities ^ carried;
            carried = (word.cast_signed() >> 63).cast_unsigned();
        }
        Self::of_words(words, len)
    }

    fn of_words(mut words: Vec<u64>, len: usize) -> Self {
        words.resize(len / 64 + 1, 0);
        let count = vectorised(
            #[inline(always)]
            || {
                let mut count = 0;
                for word in &words {
                    count += word.count_ones() as usize;
                }
                count
            },
        );
        Self { words, len, count }
    }

    /// How many values are kept.
    pub fn count(&self) -> usize {
        self.count
    }

    pub fn keeps_all(&self) -> bool {
        self.count == self.len
    }

    /// The stretches of set bits.
    pub fn runs(&self) -> Vec<Range<usize>> {
        let (mut edges, mut carried) = (Vec::new(), 0);
        for (index, &word) in self.words.iter().enumerate() {
            let mut changes = word ^ (word << 1 | carried);
            while changes != 0 {
                edges.push(index * 64 + changes.trailing_zeros() as usize);
                changes &= changes - 1;
            }
            carried = word >> 63;
        }
        let pairs = edges.as_chunks().0.iter();
        pairs.map(|&[start, end]| start..end).collect()
    }

    /// How many values are kept before each of `places`, which rise.
    pub fn counts_before(&self, places: &[i32]) -> Vec<i32> {
        let (mut word, mut before) = (0, 0);
        let count_before = |&place: &i32| {
            let place = place as usize;
            while word < place / 64 {
                before += self.words[word].count_ones();
                word += 1;
            }
            (before + (self.words[word] & ((1 << (place % 64)) - 1)).count_ones()) as i32
        };
        places.iter().map(count_before).collect()
    }

    pub fn keep<T: Pod>(&self, values: &[T]) -> Vec<T> {
        assert_eq!(values.len(), self.len);
        let mut out = Vec::with_capacity(self.count + 64);
        keep_into(&mut out, values, &self.words);
        out
    }

    /// As [`keep`](Self::keep), for values that are too many for the cache: a second array would have
    /// to be read from memory before it was written.
    pub fn retain<T: Pod>(&self, values: &mut Vec<T>) {
        const WORDS_AT_ONCE: usize = 16;
        assert_eq!(values.len(), self.len);
        let (mut kept, mut count) = (Vec::with_capacity(64 * (WORDS_AT_ONCE + 1)), 0);
        for (part, words) in self.words.chunks(WORDS_AT_ONCE).enumerate() {
            let first = part * WORDS_AT_ONCE * 64;
            keep_into(
                &mut kept,
                &values[first..self.len.min(first + WORDS_AT_ONCE * 64)],
                words,
            );
            values[count..count + kept.len()].copy_from_slice(&kept);
            count += kept.len();
        }
        values.truncate(count);
    }
}

/// Replaces what `out` holds. It needs room for 64 more values than are kept, because each step writes
/// a whole vector, and moves on by as much as it keeps.
fn keep_into<T: Pod>(out: &mut Vec<T>, values: &[T], words: &[u64]) {
    out.clear();
    let ((whole, rest), spare) = (values.as_chunks::<64>(), out.spare_capacity_mut());
    let count = match (Level::current(), size_of::<T>()) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: the CPU has this level.
        (Level::Avx512, 1 | 2 | 4 | 8) => unsafe { avx512::keep(whole, words, spare) },
        #[cfg(target_arch = "x86_64")]
        // SAFETY: the CPU has this level.
        (Level::Avx2, 1 | 2 | 4) => unsafe { avx2::keep(whole, words, spare) },
        _ => keep(whole, words, spare),
    };
    // SAFETY: each of those writes as many values as it returns.
    unsafe { out.set_len(count) };
    let is_kept = |bit: usize| words[whole.len()] & (1 << bit) != 0;
    let rest = rest.iter().enumerate();
    out.extend(rest.filter_map(|(bit, &value)| is_kept(bit).then_some(value)));
}

fn keep<T: Copy>(chunks: &[[T; 64]], words: &[u64], out: &mut [MaybeUninit<T>]) -> usize {
    let mut count = 0;
    for (chunk, &word) in chunks.iter().zip(words) {
        let slots = &mut out[count..count + 64];
        if word == u64::MAX {
            slots.write_copy_of_slice(chunk);
        } else {
            let mut next = 0;
            for (bit, &value) in chunk.iter().enumerate() {
                slots[next % 64].write(value);
                next += (word >> bit) as usize & 1;
            }
        }
        count += word.count_ones() as usize;
    }
    count
}
