//! The loops of [`Simd`](super::Simd) on 64 bytes at a time.

use std::arch::x86_64::*;
use std::mem::MaybeUninit;

use super::super::bits::word_at;
use super::{ListLevels, ListShape, PADDING, Word};

pub(super) fn is_available() -> bool {
    is_x86_feature_detected!("avx512f")
        && is_x86_feature_detected!("avx512bw")
        && is_x86_feature_detected!("avx512vbmi")
        && is_x86_feature_detected!("avx512vbmi2")
        && is_x86_feature_detected!("avx512vpopcntdq")
        && is_x86_feature_detected!("bmi2")
        && is_x86_feature_detected!("popcnt")
}

#[target_feature(enable = "avx512f,avx512bw,avx512vbmi,avx512vbmi2")]
pub(super) fn unpack<W: Word>(out: &mut Vec<W>, packed: &[u8], width: u32, count: usize) -> W {
    let (size, lanes, step) = (size_of::<W>(), 64 / size_of::<W>(), width as usize);
    // Narrow values: each 64-bit word gets the bytes that hold its values, and each byte of the
    // result picks its bits from those.
    let first_bit = |byte: usize| byte / 8 * (8 / size) * step;
    let bytes = vector(|byte| first_bit(byte) / 8 + byte % 8);
    let picks = vector(|byte| first_bit(byte) % 8 + byte % 8 / size * step + byte % size * 8);
    // Wide values: each starts in one 32-bit word of its group, and may end in the next.
    let bits = _mm512_mullo_epi32(lane_numbers(), _mm512_set1_epi32(width as i32));
    let low_words = _mm512_srli_epi32::<5>(bits);
    let high_words = _mm512_add_epi32(low_words, _mm512_set1_epi32(1));

    let mask = vector(|byte| ((1 << width) - 1) >> (byte % size * 8));
    let group = |index: usize| {
        let input = load(packed, index * (lanes / 8) * step);
        let values = if size < 4 {
            _mm512_multishift_epi64_epi8(picks, _mm512_permutexvar_epi8(bytes, input))
        } else {
            let low = _mm512_permutexvar_epi32(low_words, input);
            _mm512_shrdv_epi32(low, _mm512_permutexvar_epi32(high_words, input), bits)
        };
        _mm512_and_si512(values, mask)
    };
    let larger = |a, b| match size {
        1 => _mm512_max_epu8(a, b),
        2 => _mm512_max_epu16(a, b),
        _ => _mm512_max_epu32(a, b),
    };

    let (groups, mut max) = (count / lanes, _mm512_setzero_si512());
    out.reserve(count + lanes);
    let (whole, last) = out.spare_capacity_mut().split_at_mut(groups * lanes);
    for (index, slots) in whole.chunks_exact_mut(lanes).enumerate() {
        let values = group(index);
        max = larger(max, values);
        store(slots, values);
    }
    let values = _mm512_maskz_mov_epi8((1 << (count % lanes * size)) - 1, group(groups));
    store(&mut last[..lanes], values);
    // SAFETY: more than `count` spare values have been written.
    unsafe { out.set_len(out.len() + count) };

    max = larger(max, values);
    // Bring the largest of each 32-bit word to its top, where it decides the word's order.
    if size < 4 {
        max = larger(max, _mm512_slli_epi32::<16>(max));
    }
    if size < 2 {
        max = larger(max, _mm512_slli_epi32::<8>(max));
    }
    W::truncate((_mm512_reduce_max_epu32(max) >> (32 - 8 * size.min(4))).into())
}

#[target_feature(enable = "avx512f,avx512bw,avx512vbmi2,popcnt")]
pub(super) fn spread<W: Word>(out: &mut Vec<W>, dense: &[u8], validity: &[u8], slots: usize) {
    let (lanes, padded, mut at) = (64 / size_of::<W>(), slots.next_multiple_of(64), 0);
    out.reserve(padded);
    for (index, slots) in out.spare_capacity_mut()[..padded]
        .chunks_exact_mut(64)
        .enumerate()
    {
        let valid = word_at(validity, index * 8);
        for (part, slots) in slots.chunks_exact_mut(lanes).enumerate() {
            let (next, valid) = (
                load(dense, at),
                valid >> (part * lanes) & u64::MAX >> (64 - lanes),
            );
            let values = match size_of::<W>() {
                1 => _mm512_maskz_expand_epi8(valid, next),
                2 => _mm512_maskz_expand_epi16(valid as u32, next),
                4 => _mm512_maskz_expand_epi32(valid as u16, next),
                _ => _mm512_maskz_expand_epi64(valid as u8, next),
            };
            store(slots, values);
            at += size_of::<W>() * valid.count_ones() as usize;
        }
    }
    // SAFETY: the loop wrote `padded` spare values, and any bits are a valid `Word`.
    unsafe { out.set_len(out.len() + slots) };
}

#[target_feature(enable = "avx512f,avx512bw,avx512vbmi2,avx512vpopcntdq,bmi2,popcnt")]
pub(super) fn list_shape(levels: ListLevels, rows: usize) -> ListShape {
    const LOW_BITS: u64 = 0x5555_5555_5555_5555;
    let byte_numbers = vector(|byte| byte);
    let one = _mm512_set1_epi32(1);
    let earlier_lanes = _mm512_sub_epi32(_mm512_sllv_epi32(one, lane_numbers()), one);

    let mut offsets: Vec<i32> = Vec::with_capacity(rows + 1 + PADDING);
    let mut validity = Vec::with_capacity(levels.definitions.map_or(0, |_| rows / 64 + 1));
    // A list without items has a level all the same, which the offsets must not count.
    let (mut pending_validity, mut itemless_so_far) = (0, 0);
    for base in (0..levels.count).step_by(64) {
        let starts = levels.starts(base);
        let (lists, mut itemless) = (starts.count_ones() as usize, 0);
        if let Some(definitions) = levels.definitions {
            let (first, second) = (
                word_at(definitions, base / 4),
                word_at(definitions, base / 4 + 8),
            );
            let bits = |mask: u64| _pext_u64(first, mask) | _pext_u64(second, mask) << 32;
            let (low, high) = (bits(LOW_BITS), bits(LOW_BITS << 1));
            itemless = _pext_u64(!high, starts);

            let (valid, used) = (_pext_u64(low | high, starts), offsets.len() % 64);
            pending_validity |= valid << used;
            if used + lists >= 64 {
                validity.push(pending_validity);
                pending_validity = valid.unbounded_shr(64 - used as u32);
            }
        }

        let mut places = _mm512_maskz_compress_epi8(starts, byte_numbers);
        offsets.reserve(64);
        for (index, slots) in offsets.spare_capacity_mut()[..64]
            .chunks_exact_mut(16)
            .enumerate()
        {
            let earlier = _mm512_and_si512(_mm512_set1_epi32(itemless as i32), earlier_lanes);
            let first = _mm512_set1_epi32(base as i32 - itemless_so_far);
            let level =
                _mm512_add_epi32(first, _mm512_cvtepu8_epi32(_mm512_castsi512_si128(places)));
            store(slots, _mm512_sub_epi32(level, _mm512_popcnt_epi32(earlier)));
            itemless_so_far += (itemless as u16).count_ones() as i32;
            if lists <= (index + 1) * 16 {
                break;
            }
            itemless >>= 16;
            places = _mm512_alignr_epi32::<4>(places, places);
        }
        // SAFETY: the loop went on until it had written `lists` spare values.
        unsafe { offsets.set_len(offsets.len() + lists) };
    }
    if levels.definitions.is_some() && !offsets.len().is_multiple_of(64) {
        validity.push(pending_validity);
    }
    offsets.push(levels.count as i32 - itemless_so_far);
    ListShape { offsets, validity }
}

#[inline]
#[target_feature(enable = "avx512f")]
fn lane_numbers() -> __m512i {
    _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15)
}

/// The low byte of what `byte` gives for each of the 64 places.
#[inline]
#[target_feature(enable = "avx512f,avx512bw")]
fn vector(byte: impl Fn(usize) -> usize) -> __m512i {
    load(&std::array::from_fn::<u8, 64, _>(|at| byte(at) as u8), 0)
}

/// The 64 bytes from `at`, with zeros for those past the end.
#[inline]
#[target_feature(enable = "avx512f,avx512bw")]
fn load(bytes: &[u8], at: usize) -> __m512i {
    if let Some(window) = bytes.get(at..at + 64) {
        // SAFETY: `window` is 64 readable bytes.
        return unsafe { _mm512_loadu_si512(window.as_ptr().cast()) };
    }
    let rest = &bytes[at.min(bytes.len())..];
    // SAFETY: a masked load touches only the bytes in its mask, which are those of `rest`.
    unsafe { _mm512_maskz_loadu_epi8((1 << rest.len()) - 1, rest.as_ptr().cast()) }
}

#[inline]
#[target_feature(enable = "avx512f")]
fn store<T>(slots: &mut [MaybeUninit<T>], values: __m512i) {
    assert_eq!(size_of_val(slots), 64);
    // SAFETY: `slots` is 64 writable bytes.
    unsafe { _mm512_storeu_si512(slots.as_mut_ptr().cast(), values) }
}
