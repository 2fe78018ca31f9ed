//! Parquet's DELTA_BINARY_PACKED, for times and for ids too varied for a dictionary.

use super::bits::{Input, pack, packed_len, push_varint, push_zigzag, unpack, width_of};
use super::spread::{PADDING, Word};
use super::{Malformed, Parsed};

const MINIBLOCK: usize = 512;
const MINIBLOCKS: usize = 4;
const BLOCK: usize = MINIBLOCK * MINIBLOCKS;

/// Encodes `values`, or returns `None` if a step between two of them does not fit an `i32`.
pub(super) fn encode(values: &[i64]) -> Option<Vec<u8>> {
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
        let min = i32::try_from(*steps.iter().min()?).ok()?;
        i32::try_from(*steps.iter().max()?).ok()?;
        push_zigzag(&mut out, min.into());

        let widths_at = out.len();
        out.extend([0; MINIBLOCKS]);
        for (index, miniblock) in steps.chunks(MINIBLOCK).enumerate() {
            above_min.clear();
            above_min.extend(miniblock.iter().map(|step| (step - i64::from(min)) as u32));
            above_min.resize(MINIBLOCK, 0);
            let width = width_of(above_min.iter().fold(0, |all, step| all | step).into());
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
    let mut last = input.zigzag()?;
    let mut values = Vec::with_capacity(count + PADDING);
    values.extend((count > 0).then(|| W::truncate(last)));

    let mut above_min = Vec::with_capacity(MINIBLOCK);
    while values.len() < count {
        let min = input.zigzag()?;
        for width in input.take(MINIBLOCKS)?.iter().copied().map(u32::from) {
            if width > 32 {
                return Err(Malformed("a delta is too wide"));
            }
            let from_here = input.0;
            input.take(packed_len(MINIBLOCK, width))?;
            above_min.clear();
            unpack(
                &mut above_min,
                from_here,
                width,
                MINIBLOCK.min(count - values.len()),
            );
            last = add_up(&mut values, last, min, &above_min);
        }
    }
    Ok(values)
}

fn add_up<W: Word>(values: &mut Vec<W>, mut last: i64, min: i64, above_min: &[u32]) -> i64 {
    // Through `extend`, the running sum would live in memory rather than in a register.
    let start = values.len();
    values.resize(start + above_min.len(), W::default());
    for (value, &above) in values[start..].iter_mut().zip(above_min) {
        last = last.wrapping_add(min.wrapping_add(above.into()));
        *value = W::truncate(last);
    }
    last
}
