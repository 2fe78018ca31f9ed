//! Parquet's DELTA_BINARY_PACKED, for times and for ids too varied for a dictionary.

use super::bits::{
    Input, MAX_WIDTH, pack, packed_len, push_varint, push_zigzag, value_at, width_of,
};
use super::simd::{PADDING, Simd, Word};
use super::{Malformed, Parsed};

const MINIBLOCK: usize = 512;
const MINIBLOCKS: usize = 4;
const BLOCK: usize = MINIBLOCK * MINIBLOCKS;

/// Encodes `values` of `size` bytes, or returns `None` if their steps are too large.
pub(super) fn encode(values: &[i64], size: usize) -> Option<Vec<u8>> {
    let step_bits = MAX_WIDTH.min(8 * size as u32);
    let allowed = -(1 << (step_bits - 1))..1 << (step_bits - 1);
    let mut out = Vec::with_capacity(values.len() * 4 + 32);
    for field in [BLOCK, MINIBLOCKS, values.len()] {
        push_varint(&mut out, field as u64);
    }
    push_zigzag(&mut out, *values.first()?);

    let mut steps = Vec::with_capacity(BLOCK);
    let mut above_min = Vec::with_capacity(MINIBLOCK);
    for (befores, afters) in values.chunks(BLOCK).zip(values[1..].chunks(BLOCK)) {
        steps.clear();
        steps.extend(afters.iter().zip(befores).map(|(a, b)| a.wrapping_sub(*b)));
        let (min, max) = (*steps.iter().min()?, *steps.iter().max()?);
        if !allowed.contains(&min) || !allowed.contains(&max) {
            return None;
        }
        push_zigzag(&mut out, min);

        let widths_at = out.len();
        out.extend([0; MINIBLOCKS]);
        for (index, miniblock) in steps.chunks(MINIBLOCK).enumerate() {
            above_min.clear();
            above_min.extend(miniblock.iter().map(|step| (step - min) as u64));
            above_min.resize(MINIBLOCK, 0);
            let width = width_of(above_min.iter().fold(0, |all, step| all | step));
            out[widths_at + index] = width as u8;
            pack(&mut out, &above_min, width);
        }
    }
    Some(out)
}

pub(super) fn decode<W: Word>(mut input: Input, count: usize) -> Parsed<Vec<W>> {
    for field in [BLOCK, MINIBLOCKS, count] {
        if input.varint()? != field as u64 {
            return Err(Malformed("a delta page has an unknown layout"));
        }
    }
    let mut last = input.zigzag()? as u64;
    let mut values = Vec::with_capacity(count);
    values.extend((count > 0).then(|| W::truncate(last)));

    let mut narrow: Vec<u32> = Vec::with_capacity(MINIBLOCK + PADDING);
    while values.len() < count {
        let min = input.zigzag()? as u64;
        for width in input.take(MINIBLOCKS)?.iter().copied().map(u32::from) {
            let (len, packed) = (MINIBLOCK.min(count - values.len()), input.0);
            input.take(packed_len(MINIBLOCK, width))?;
            let mut sum = last;
            let mut add = move |above_min: u64| {
                sum = sum.wrapping_add(min.wrapping_add(above_min));
                W::truncate(sum)
            };
            if width <= 32 {
                narrow.clear();
                Simd::best().unpack(&mut narrow, packed, width, len);
                values.extend(narrow.iter().map(move |&above| add(above.into())));
            } else if width <= MAX_WIDTH {
                values.extend((0..len).map(move |at| add(value_at(packed, width, at))));
            } else {
                return Err(Malformed("a delta is too wide"));
            }
            last = values.last().map_or(0, |&value| value.into());
        }
    }
    Ok(values)
}
