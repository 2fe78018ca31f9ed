//! The loops of [`Simd`](super::Simd) in safe code, for any CPU.

use std::array;

use super::super::bits::word_at;
use super::{ListLevels, ListShape, Word};

/// Eight values take at most 32 bytes, and the last is read as part of a word.
const GROUP_WINDOW: usize = 40;

pub(super) fn unpack<W: Word>(out: &mut Vec<W>, packed: &[u8], width: u32, count: usize) -> W {
    let (start, width, mask) = (out.len(), width as usize, (1u64 << width) - 1);
    let group = |bytes: &[u8; GROUP_WINDOW]| -> [W; 8] {
        array::from_fn(|lane| {
            let bit = lane * width;
            W::truncate(word_at(bytes, bit / 8 % 32) >> (bit % 8) & mask)
        })
    };
    out.extend((0..count.div_ceil(8)).flat_map(|index| {
        let rest = packed.get(index * width..).unwrap_or_default();
        match rest.first_chunk() {
            Some(bytes) => group(bytes),
            None => group(&array::from_fn(|at| rest.get(at).copied().unwrap_or(0))),
        }
    }));
    out.truncate(start + count);
    out[start..].iter().copied().fold(W::default(), W::max)
}

pub(super) fn spread<W: Word>(out: &mut Vec<W>, dense: &[u8], validity: &[u8], slots: usize) {
    let (start, mut at) = (out.len(), 0);
    out.resize(start + slots, W::default());
    for (index, slots) in out[start..].chunks_mut(64).enumerate() {
        let mut valid = word_at(validity, index * 8);
        while let Some(slot) = slots.get_mut(valid.trailing_zeros() as usize) {
            *slot = W::truncate(word_at(dense, at));
            at += size_of::<W>();
            valid &= valid - 1;
        }
    }
}

pub(super) fn spell(out: &mut Vec<u8>, nibbles: &[u8], alphabet: &[u8; 16]) {
    let pair = |byte: &u8| [byte >> 4, byte & 15].map(|nibble| alphabet[usize::from(nibble)]);
    out.extend(nibbles.iter().rev().flat_map(pair));
}

pub(super) fn list_shape(levels: ListLevels, rows: usize) -> ListShape {
    let mut offsets = Vec::with_capacity(rows + 1);
    for base in (0..levels.count).step_by(64) {
        let mut starts = levels.starts(base);
        offsets.extend((0..starts.count_ones()).map(|_| {
            let level = base as u32 + starts.trailing_zeros();
            starts &= starts - 1;
            level as i32
        }));
    }
    // A list without items has a level all the same, which the offsets must not count.
    let (mut validity, mut itemless) = (Vec::new(), 0);
    if let Some(definitions) = levels.definitions {
        validity.extend(offsets.chunks_mut(64).map(|offsets| {
            let mut valid = 0;
            for (row, offset) in offsets.iter_mut().enumerate() {
                let level = *offset as usize;
                let definition = definitions.get(level / 4).unwrap_or(&0) >> (level % 4 * 2);
                valid |= u64::from(definition & 3 != 0) << row;
                *offset -= itemless;
                itemless += i32::from(definition & 2 == 0);
            }
            valid
        }));
    }
    offsets.push(levels.count as i32 - itemless);
    ListShape { offsets, validity }
}
