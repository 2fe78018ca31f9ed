//! Knows the commonest list columns by their levels, a word at a time and without offsets: those
//! whose lists all have one length, and those whose lists have one item at most.

use arrow_buffer::BooleanBuffer;

use super::Shape;
use crate::encoding::bits::word_at;
use crate::encoding::simd::ListLevels;

/// The shape of `rows` such lists, and how many are null. No item is null.
pub(super) fn regular_shape(levels: ListLevels, rows: usize) -> Option<(Shape, usize)> {
    let length = levels.count.checked_div(rows)?;
    match levels.definitions {
        _ if length == 0 || length * rows != levels.count => None,
        None => start_every(levels, length).then_some((Shape::Even { rows, length }, 0)),
        Some(definitions) if length == 1 && levels.repetitions.is_empty() => {
            // The high bit says that there is an item; the low one, without it, an empty list.
            let [low, flags] = [0, 1].map(|bit| every_other_bit(definitions, bit, rows));
            let nulls = rows - (&low | &flags).count_set_bits();
            ((&low & &flags) == flags).then_some((Shape::Flagged { flags, length }, nulls))
        }
        Some(_) => None,
    }
}

fn start_every(levels: ListLevels, length: usize) -> bool {
    // The pattern comes round again after `length` words.
    let mut pattern = vec![0u64; length.min(levels.count.div_ceil(64))];
    for start in (0..64 * pattern.len()).step_by(length) {
        pattern[start / 64] |= 1 << (start % 64);
    }
    let mut words = (0..levels.count).step_by(64).zip(pattern.iter().cycle());
    words.all(|(base, expected)| {
        levels.starts(base) == expected & u64::MAX >> (base + 64).saturating_sub(levels.count)
    })
}

fn every_other_bit(pairs: &[u8], first: u32, len: usize) -> BooleanBuffer {
    const STEPS: [(u32, u64); 5] = [
        (1, 0x3333_3333_3333_3333),
        (2, 0x0f0f_0f0f_0f0f_0f0f),
        (4, 0x00ff_00ff_00ff_00ff),
        (8, 0x0000_ffff_0000_ffff),
        (16, 0x0000_0000_ffff_ffff),
    ];
    let half = |word: usize| {
        let spread = word_at(pairs, 8 * word) >> first & 0x5555_5555_5555_5555;
        (STEPS.iter()).fold(spread, |bits, (shift, mask)| (bits | bits >> shift) & mask) as u32
    };
    BooleanBuffer::new(
        Vec::from_iter((0..len.div_ceil(32)).map(half)).into(),
        0,
        len,
    )
}
