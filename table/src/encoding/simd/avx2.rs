//! The loops of [`Simd`](super::Simd) on 32 bytes at a time.

use std::arch::x86_64::*;
use std::mem::MaybeUninit;
use std::ptr;

use super::{Word, portable};

pub(super) fn is_available() -> bool {
    is_x86_feature_detected!("avx2") && is_x86_feature_detected!("popcnt")
}

#[target_feature(enable = "avx2")]
pub(super) fn unpack<W: Word>(out: &mut Vec<W>, packed: &[u8], width: u32, count: usize) -> W {
    // A value starts in one 32-bit word of its group and may end in the next.
    let lanes = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
    let bits = _mm256_mullo_epi32(lanes, _mm256_set1_epi32(width as i32));
    let low_words = _mm256_srli_epi32::<5>(bits);
    let high_words = _mm256_add_epi32(low_words, _mm256_set1_epi32(1));
    let low_shifts = _mm256_and_si256(bits, _mm256_set1_epi32(31));
    let high_shifts = _mm256_sub_epi32(_mm256_set1_epi32(32), low_shifts);
    let mask = _mm256_set1_epi32(((1u64 << width) - 1) as i32);

    let (whole, mut max) = (count / 8 * 8, _mm256_setzero_si256());
    out.reserve(count);
    for (index, slots) in out.spare_capacity_mut()[..whole]
        .chunks_exact_mut(8)
        .enumerate()
    {
        let group = load(packed, index * width as usize);
        let low = _mm256_srlv_epi32(_mm256_permutevar8x32_epi32(group, low_words), low_shifts);
        let high = _mm256_sllv_epi32(_mm256_permutevar8x32_epi32(group, high_words), high_shifts);
        let values = _mm256_and_si256(_mm256_or_si256(low, high), mask);
        max = _mm256_max_epu32(max, values);
        store(slots, narrowed::<W>(values));
    }
    // SAFETY: the loop wrote the first `whole` spare values.
    unsafe { out.set_len(out.len() + whole) };

    let rest = packed.get(whole / 8 * width as usize..).unwrap_or_default();
    // SAFETY: both types are 32 bytes of plain integers.
    let maxima: [u32; 8] = unsafe { std::mem::transmute(max) };
    let max = W::truncate(maxima.into_iter().fold(0, u32::max).into());
    max.max(portable::unpack(out, rest, width, count - whole))
}

/// Eight 32-bit `values` as eight `W`s, at the start of the vector.
#[inline]
#[target_feature(enable = "avx2")]
fn narrowed<W>(values: __m256i) -> __m256i {
    let halves = _mm256_permute4x64_epi64::<0b1000>(_mm256_packus_epi32(values, values));
    match size_of::<W>() {
        1 => _mm256_packus_epi16(halves, halves),
        2 => halves,
        _ => values,
    }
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

/// For words of up to four bytes.
#[target_feature(enable = "avx2,popcnt")]
pub(super) fn spread<W: Word>(out: &mut Vec<W>, dense: &[u8], validity: &[u8], slots: usize) {
    let (padded, mut at) = (slots.next_multiple_of(8), 0);
    out.reserve(padded);
    for (index, slots) in out.spare_capacity_mut()[..padded]
        .chunks_exact_mut(8)
        .enumerate()
    {
        let valid = validity.get(index).copied().unwrap_or(0);
        // SAFETY: both types are 32 bytes of plain integers.
        let sources: __m256i = unsafe { std::mem::transmute(SOURCE_LANES[usize::from(valid)]) };
        let next = load(dense, at);
        let next = match size_of::<W>() {
            1 => _mm256_cvtepu8_epi32(_mm256_castsi256_si128(next)),
            2 => _mm256_cvtepu16_epi32(_mm256_castsi256_si128(next)),
            _ => next,
        };
        let values = _mm256_permutevar8x32_epi32(next, sources);
        let values = _mm256_andnot_si256(_mm256_srai_epi32::<31>(sources), values);
        store(slots, narrowed::<W>(values));
        at += size_of::<W>() * valid.count_ones() as usize;
    }
    // SAFETY: the loop wrote `padded` spare values, and any bits are a valid `Word`.
    unsafe { out.set_len(out.len() + slots) };
}

#[target_feature(enable = "avx2")]
pub(super) fn spell(out: &mut Vec<u8>, nibbles: &[u8], alphabet: &[u8; 16]) {
    // SAFETY: both types are 16 bytes of plain integers.
    let vector = |bytes: [u8; 16]| -> __m128i { unsafe { std::mem::transmute(bytes) } };
    let characters = _mm256_broadcastsi128_si256(vector(*alphabet));
    let backwards = _mm_setr_epi8(15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0);

    let (rest, groups) = nibbles.as_rchunks::<16>();
    out.reserve(nibbles.len() * 2);
    let spare = out.spare_capacity_mut()[..groups.len() * 32].chunks_exact_mut(32);
    for (slots, &group) in spare.zip(groups.iter().rev()) {
        let bytes = _mm256_cvtepu8_epi16(_mm_shuffle_epi8(vector(group), backwards));
        let pairs = _mm256_or_si256(_mm256_srli_epi16::<4>(bytes), _mm256_slli_epi16::<8>(bytes));
        let codes = _mm256_and_si256(pairs, _mm256_set1_epi8(15));
        store(slots, _mm256_shuffle_epi8(characters, codes));
    }
    // SAFETY: the loop wrote 32 spare bytes for each group.
    unsafe { out.set_len(out.len() + groups.len() * 32) };
    portable::spell(out, rest, alphabet);
}

/// The 32 bytes from `at`, with zeros for those past the end.
#[inline]
#[target_feature(enable = "avx2")]
fn load(bytes: &[u8], at: usize) -> __m256i {
    let rest = bytes.get(at..).unwrap_or_default();
    let window: [u8; 32] = match rest.first_chunk() {
        Some(window) => *window,
        None => padded(rest),
    };
    // SAFETY: both types are 32 bytes of plain integers.
    unsafe { std::mem::transmute(window) }
}

#[cold]
fn padded(bytes: &[u8]) -> [u8; 32] {
    let mut window = [0; 32];
    window[..bytes.len()].copy_from_slice(bytes);
    window
}

/// Fills `slots` from the start of `values`.
#[inline]
#[target_feature(enable = "avx2")]
fn store<T>(slots: &mut [MaybeUninit<T>], values: __m256i) {
    let len = size_of_val(slots);
    assert!(len <= 32);
    // SAFETY: `values` is at least `len` readable bytes, and `slots` that many writable ones.
    unsafe {
        ptr::copy_nonoverlapping(
            (&raw const values).cast::<u8>(),
            slots.as_mut_ptr().cast(),
            len,
        )
    }
}
