//! Checks that bit-packed indices are below a limit, several times faster than unpacking them.
//!
//! Adding `2^width - limit` to an index carries out of its bits just if it is too large. That is done
//! to whole words of indices at once, and a carry shows in the lowest bit of the next index.

use crate::encoding::bits::value_at;

/// So many indices fill `width` words exactly.
const GROUP: usize = 64;
/// The patterns are repeated to about this many words, so that the loop over them is a long one.
const PATTERN_WORDS: usize = 256;

/// `packed` has `len` indices of 1 to 32 bits, and `limit` is below `2^width`.
pub(super) fn are_below(packed: &[u8], width: u32, len: usize, limit: u64) -> bool {
    let (groups, group_words) = (len / GROUP, width as usize);
    // The first word has none before it, and a carry out of the last would go unseen.
    let last = (groups * GROUP).saturating_sub(1);
    let mut at_the_ends = (0..len.min(GROUP)).chain(last..len);
    if !at_the_ends.all(|index| value_at(packed, width, index) < limit) {
        return false;
    }
    if groups < 2 {
        return true;
    }
    let copies = (PATTERN_WORDS / group_words).min(groups);
    let addends = in_each_index((1 << width) - limit, width).repeat(copies);
    let lowest_bits = in_each_index(1, width).repeat(copies);
    let mut halves_before = Vec::from_iter(addends.iter().map(|addend| addend >> 1));
    halves_before.rotate_right(1);

    let words = &packed.as_chunks::<8>().0[..groups * group_words];
    let (own, before) = (&words[group_words..], &words[group_words - 1..]);
    let mut carries = 0;
    for (own, before) in own.chunks(addends.len()).zip(before.chunks(addends.len())) {
        let patterns = addends.iter().zip(&halves_before).zip(&lowest_bits);
        for ((own, before), ((addend, half), lowest)) in own.iter().zip(before).zip(patterns) {
            let (own, before) = (u64::from_le_bytes(*own), u64::from_le_bytes(*before));
            // This misses only a carry that crossed the whole word, and that one is seen there.
            let carried_in = ((before >> 1) + half) >> 63;
            carries |= (own ^ addend ^ own.wrapping_add(*addend).wrapping_add(carried_in)) & lowest;
        }
    }
    carries == 0
}

/// A group's words, if each of its indices is `value`.
fn in_each_index(value: u64, width: u32) -> Vec<u64> {
    let mut words = vec![0; width as usize + 1];
    for bit in (0..GROUP).map(|index| index * width as usize) {
        let placed = u128::from(value) << (bit % 64);
        words[bit / 64] |= placed as u64;
        words[bit / 64 + 1] |= (placed >> 64) as u64;
    }
    words.pop();
    words
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;
    use crate::encoding::bits::pack;

    #[test]
    fn one_index_at_the_limit_is_found_at_any_place_and_width() {
        let rng = &mut StdRng::seed_from_u64(6);
        for (width, len) in
            (1..=32).flat_map(|width| [1, 64, 130, 192, 1100].map(|len| (width, len)))
        {
            let top = (1u64 << width) - 1;
            for limit in [1, top, rng.random_range(1..=top)] {
                let near = |_| {
                    rng.random_range(0..limit)
                        .max((limit - 1) * rng.random_range(0..2))
                };
                let indices = Vec::from_iter((0..len).map(near));
                let passes = |indices: &[u64]| {
                    let mut packed = Vec::new();
                    pack(&mut packed, indices, width);
                    are_below(&packed, width, len, limit)
                };
                assert!(passes(&indices), "{width} {len} {limit}");
                for place in (0..len).filter(|place| len < 140 || place % 64 == 63) {
                    let mut changed = indices.clone();
                    changed[place] = [limit, top][place % 2];
                    assert!(!passes(&changed), "{width} {len} {limit} {place}");
                }
            }
        }
    }
}
