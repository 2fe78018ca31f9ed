//! The two inner loops of decoding, eight values at a time. Each returns `None`, having done
//! nothing, on a CPU without AVX2; each has a portable twin that tests compare it with.

#![allow(unsafe_code)]

use std::arch::x86_64::*;
use std::array;
use std::mem::MaybeUninit;

/// Does the work of [`super::bits::unpack`] for whole groups of eight, while 32 bytes are left.
/// Returns how many values it appended, and the largest.
pub(super) fn unpack(
    out: &mut Vec<u32>,
    packed: &[u8],
    width: u32,
    count: usize,
) -> Option<(usize, u32)> {
    // SAFETY: the CPU has AVX2.
    is_x86_feature_detected!("avx2").then(|| unsafe { unpack_avx2(out, packed, width, count) })
}

/// See [`super::spread::Word::spread`]. `dense` must end with eight values of padding.
pub(super) fn spread(dense: &[u32], validity: &[u8], len: usize) -> Option<Vec<u32>> {
    let supported = is_x86_feature_detected!("avx2") && is_x86_feature_detected!("popcnt");
    // SAFETY: the CPU has AVX2 and POPCNT.
    supported.then(|| unsafe { spread_avx2(dense, validity, len) })
}

#[target_feature(enable = "avx2")]
fn unpack_avx2(out: &mut Vec<u32>, packed: &[u8], width: u32, count: usize) -> (usize, u32) {
    // A value starts in one 32-bit word of its group and may end in the next.
    let lanes = |of_bit: fn(u32) -> u32| load(&array::from_fn(|i| of_bit(i as u32 * width)));
    let (low_words, high_words) = (lanes(|bit| bit / 32), lanes(|bit| bit / 32 + 1));
    let (low_shifts, high_shifts) = (lanes(|bit| bit % 32), lanes(|bit| 32 - bit % 32));
    let mask = _mm256_set1_epi32(((1u64 << width) - 1) as i32);

    out.reserve(count);
    let (slots, _) = out.spare_capacity_mut()[..count].as_chunks_mut::<8>();
    let (mut rest, mut done, mut max) = (packed, 0, _mm256_setzero_si256());
    for slot in slots {
        let Some(group) = rest.first_chunk::<32>() else {
            break;
        };
        // SAFETY: `group` is 32 readable bytes.
        let group = unsafe { _mm256_loadu_si256(group.as_ptr().cast()) };
        let low = _mm256_srlv_epi32(_mm256_permutevar8x32_epi32(group, low_words), low_shifts);
        let high = _mm256_sllv_epi32(_mm256_permutevar8x32_epi32(group, high_words), high_shifts);
        let values = _mm256_and_si256(_mm256_or_si256(low, high), mask);
        max = _mm256_max_epu32(max, values);
        store(slot, values);
        rest = &rest[width as usize..];
        done += 8;
    }
    // SAFETY: the loop wrote the first `done` spare values.
    unsafe { out.set_len(out.len() + done) };

    // SAFETY: both types are 32 bytes of plain integers.
    let maxima: [u32; 8] = unsafe { std::mem::transmute(max) };
    (done, maxima.into_iter().fold(0, u32::max))
}

/// For each byte of a validity bitmap, the dense value that each lane takes; all ones for a null.
static SOURCE_LANES: [[u32; 8]; 256] = {
    let mut table = [[u32::MAX; 8]; 256];
    let mut entry = 0;
    while entry < 256 * 8 {
        let (byte, lane) = (entry / 8, entry % 8);
        if byte >> lane & 1 == 1 {
            table[byte][lane] = (byte & ((1usize << lane) - 1)).count_ones();
        }
        entry += 1;
    }
    table
};

#[target_feature(enable = "avx2,popcnt")]
fn spread_avx2(dense: &[u32], validity: &[u8], len: usize) -> Vec<u32> {
    let validity = &validity[..len.div_ceil(8)];
    let mut out = Vec::with_capacity(validity.len() * 8);
    let (slots, _) = out.spare_capacity_mut()[..validity.len() * 8].as_chunks_mut::<8>();
    let mut rest = dense;
    for (slot, &byte) in slots.iter_mut().zip(validity) {
        let sources = load(&SOURCE_LANES[usize::from(byte)]);
        let next = load(rest.first_chunk().expect("dense values are padded"));
        let values = _mm256_permutevar8x32_epi32(next, sources);
        store(
            slot,
            _mm256_andnot_si256(_mm256_srai_epi32::<31>(sources), values),
        );
        rest = &rest[byte.count_ones() as usize..];
    }
    // SAFETY: the loop wrote eight values for each byte of `validity`, which is at least `len`.
    unsafe { out.set_len(len) };
    out
}

#[inline]
#[target_feature(enable = "avx2")]
fn load(values: &[u32; 8]) -> __m256i {
    // SAFETY: `values` is 32 readable bytes.
    unsafe { _mm256_loadu_si256(values.as_ptr().cast()) }
}

#[inline]
#[target_feature(enable = "avx2")]
fn store(slot: &mut [MaybeUninit<u32>; 8], values: __m256i) {
    // SAFETY: `slot` is 32 writable bytes.
    unsafe { _mm256_storeu_si256(slot.as_mut_ptr().cast(), values) }
}
