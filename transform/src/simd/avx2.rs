//! The loops that are written out for AVX2. Each does whole vectors, and says how far it got.

use std::arch::x86_64::*;
use std::mem::MaybeUninit;

use bytemuck::{Pod, cast, cast_slice, pod_read_unaligned};

#[inline]
#[target_feature(enable = "avx2")]
pub(super) fn top_bits(bytes: [u8; 64]) -> u64 {
    let [low, high]: [__m256i; 2] = cast(bytes);
    u64::from(_mm256_movemask_epi8(low) as u32) | u64::from(_mm256_movemask_epi8(high) as u32) << 32
}

/// Writes `vector`, which holds eight `T`, at the start of `out`.
#[inline(always)]
fn store<T: Pod>(out: &mut [MaybeUninit<T>], vector: impl Pod) {
    out[..8].write_copy_of_slice(&cast::<_, [T; 8]>(vector));
}

/// For each mask of eight lanes, its set lanes in order.
static KEPT_LANES: [[u8; 8]; 256] = {
    let mut table = [[0; 8]; 256];
    let mut i = 0;
    while i < 256 * 8 {
        let (kept, lane) = (i / 8, i % 8);
        table[kept][(kept & ((1 << lane) - 1)).count_ones() as usize] = lane as u8;
        i += 1;
    }
    table
};

/// `T` has 1, 2 or 4 bytes.
#[target_feature(enable = "avx2,popcnt")]
pub(super) fn keep<T: Pod>(chunks: &[[T; 64]], words: &[u64], out: &mut [MaybeUninit<T>]) -> usize {
    let mut count = 0;
    for (chunk, word) in chunks.iter().zip(words) {
        for (eight, bits) in chunk.as_chunks::<8>().0.iter().zip(word.to_le_bytes()) {
            let lanes = _mm_cvtsi64_si128(cast(KEPT_LANES[usize::from(bits)]));
            let (bytes, out) = (cast_slice(eight), &mut out[count..]);
            match size_of::<T>() {
                1 => {
                    let values = _mm_cvtsi64_si128(pod_read_unaligned(bytes));
                    store(out, _mm_cvtsi128_si64(_mm_shuffle_epi8(values, lanes)));
                }
                2 => {
                    let firsts = _mm_add_epi8(lanes, lanes);
                    let pairs = _mm_unpacklo_epi8(firsts, _mm_add_epi8(firsts, _mm_set1_epi8(1)));
                    store(out, _mm_shuffle_epi8(pod_read_unaligned(bytes), pairs));
                }
                _ => {
                    let lanes = _mm256_cvtepu8_epi32(lanes);
                    store(
                        out,
                        _mm256_permutevar8x32_epi32(pod_read_unaligned(bytes), lanes),
                    );
                }
            }
            count += bits.count_ones() as usize;
        }
    }
    count
}

/// `T` has 1, 2, 4 or 8 bytes.
#[target_feature(enable = "avx2")]
pub(super) fn blend<'a, T: Pod>(
    chunks: impl Iterator<Item = (&'a [T; 64], u64)>,
    filler: T,
    out: &mut [[MaybeUninit<T>; 64]],
) -> usize {
    let (lanes, mut count) = (32 / size_of::<T>(), 0);
    let load = |values: &[T]| pod_read_unaligned::<__m256i>(cast_slice(&values[..lanes]));
    // For each byte of a vector, which byte of the bits has its lane's, and which bit of that.
    let lane_of: [u8; 32] = std::array::from_fn(|byte| (byte / size_of::<T>()) as u8);
    let (byte, bit) = (
        cast(lane_of.map(|lane| lane / 8)),
        cast(lane_of.map(|lane| 1u8 << (lane % 8))),
    );
    let filler = load(&[filler; 32]);
    for ((chunk, word), slots) in chunks.zip(out) {
        for first in (0..2 * size_of::<T>()).map(|part| part * lanes) {
            let bits = _mm256_shuffle_epi8(_mm256_set1_epi32((word >> first) as i32), byte);
            let is_set = _mm256_cmpeq_epi8(_mm256_and_si256(bits, bit), bit);
            let blended = [_mm256_blendv_epi8(filler, load(&chunk[first..]), is_set)];
            slots[first..first + lanes].write_copy_of_slice(cast_slice(&blended));
        }
        count += 64;
    }
    count
}

/// `table` has values of 4 bytes, and every key lies within it. Does nothing if it has over 16.
#[target_feature(enable = "avx2")]
pub(super) fn look_up<T: Pod>(table: &[T], keys: &[u8], out: &mut [MaybeUninit<T>]) -> usize {
    let mut padded = [0u8; 64];
    let Some(start) = padded.get_mut(..size_of_val(table)) else {
        return 0;
    };
    start.copy_from_slice(cast_slice(table));
    let [low, high]: [__m256; 2] = cast(padded);
    let mut done = 0;
    for (&keys, slots) in keys
        .as_chunks::<8>()
        .0
        .iter()
        .zip(out.as_chunks_mut::<8>().0)
    {
        let keys = _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(cast(keys)));
        let is_high = _mm256_castsi256_ps(_mm256_slli_epi32::<28>(keys));
        let (low, high) = (
            _mm256_permutevar8x32_ps(low, keys),
            _mm256_permutevar8x32_ps(high, keys),
        );
        store(slots, _mm256_blendv_ps(low, high, is_high));
        done += 8;
    }
    done
}

/// Does 8 columns, 8 rows at a time.
#[target_feature(enable = "avx2")]
pub(super) fn transpose(matrix: &mut [f32], stride: usize, columns: &[&[f32]; 8]) -> usize {
    let squares = columns[0].len() / 8;
    let sources = columns.map(|column| &column.as_chunks::<8>().0[..squares]);
    for square in 0..squares {
        let mut lines = [_mm256_setzero_ps(); 8];
        for (line, source) in lines.iter_mut().zip(&sources) {
            *line = cast(source[square]);
        }
        // Two perfect shuffles transpose each quarter, within its half of four registers.
        for _ in 0..2 {
            let before = lines;
            for (from, to) in [(0, 0), (1, 2), (4, 4), (5, 6)] {
                lines[to] = _mm256_unpacklo_ps(before[from], before[from + 2]);
                lines[to + 1] = _mm256_unpackhi_ps(before[from], before[from + 2]);
            }
        }
        for row in 0..4 {
            let upper = _mm256_permute2f128_ps::<0x20>(lines[row], lines[row + 4]);
            let lower = _mm256_permute2f128_ps::<0x31>(lines[row], lines[row + 4]);
            for (row, line) in [(row, upper), (row + 4, lower)] {
                matrix[(square * 8 + row) * stride..][..8]
                    .copy_from_slice(&cast::<_, [f32; 8]>(line));
            }
        }
    }
    squares * 8
}
