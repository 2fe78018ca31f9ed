//! The loops that are written out for AVX-512. Each does whole vectors, and says how far it got.

use std::arch::x86_64::*;
use std::mem::MaybeUninit;

use bytemuck::{Pod, cast, cast_slice};

#[inline]
#[target_feature(enable = "avx512f,avx512bw")]
pub(super) fn top_bits(bytes: [u8; 64]) -> u64 {
    _mm512_movepi8_mask(load(&bytes))
}

/// Reads a vector from the start of `values`.
#[inline]
#[target_feature(enable = "avx512f")]
fn load<T: Pod>(values: &[T]) -> __m512i {
    assert!(size_of_val(values) >= size_of::<__m512i>());
    // SAFETY: there are that many bytes.
    unsafe { _mm512_loadu_si512(values.as_ptr().cast()) }
}

/// Writes `vector` at the start of `out`.
#[inline]
#[target_feature(enable = "avx512f")]
fn store<T: Pod>(out: &mut [MaybeUninit<T>], vector: __m512i) {
    assert!(size_of_val(out) >= size_of::<__m512i>());
    // SAFETY: there is room, and any bits are a `T`.
    unsafe { _mm512_storeu_si512(out.as_mut_ptr().cast(), vector) }
}

/// `T` has 1, 2, 4 or 8 bytes. This compresses in a register and stores all of it, because Zen 4
/// takes over 100 cycles to compress straight to memory.
#[target_feature(enable = "avx512f,avx512bw,avx512vbmi2,popcnt")]
pub(super) fn keep<T: Pod>(chunks: &[[T; 64]], words: &[u64], out: &mut [MaybeUninit<T>]) -> usize {
    let (lanes, mut count) = (64 / size_of::<T>(), 0);
    for (chunk, &word) in chunks.iter().zip(words) {
        for first in (0..size_of::<T>()).map(|part| part * lanes) {
            let values = load(&chunk[first..]);
            let bits = (word >> first) & (u64::MAX >> (64 - lanes));
            let kept = match size_of::<T>() {
                1 => _mm512_mask_compress_epi8(values, bits, values),
                2 => _mm512_mask_compress_epi16(values, bits as u32, values),
                4 => _mm512_mask_compress_epi32(values, bits as u16, values),
                _ => _mm512_mask_compress_epi64(values, bits as u8, values),
            };
            store(&mut out[count..], kept);
            count += bits.count_ones() as usize;
        }
    }
    count
}

/// `T` has 1, 2, 4 or 8 bytes.
#[target_feature(enable = "avx512f,avx512bw")]
pub(super) fn blend<'a, T: Pod>(
    chunks: impl Iterator<Item = (&'a [T; 64], u64)>,
    filler: T,
    out: &mut [[MaybeUninit<T>; 64]],
) -> usize {
    let (lanes, filler, mut count) = (64 / size_of::<T>(), load(&[filler; 64]), 0);
    for ((chunk, word), slots) in chunks.zip(out) {
        for first in (0..size_of::<T>()).map(|part| part * lanes) {
            let (values, bits) = (load(&chunk[first..]), word >> first);
            let blended = match size_of::<T>() {
                1 => _mm512_mask_blend_epi8(bits, filler, values),
                2 => _mm512_mask_blend_epi16(bits as u32, filler, values),
                4 => _mm512_mask_blend_epi32(bits as u16, filler, values),
                _ => _mm512_mask_blend_epi64(bits as u8, filler, values),
            };
            store(&mut slots[first..], blended);
        }
        count += 64;
    }
    count
}

/// `table` has at most 256 values of 4 bytes, and every key lies within it.
#[target_feature(enable = "avx512f")]
pub(super) fn look_up<T: Pod>(table: &[T], keys: &[u8], out: &mut [MaybeUninit<T>]) -> usize {
    match table.len() {
        ..=32 => permute::<T, 1>(table, keys, out),
        33..=64 => permute::<T, 2>(table, keys, out),
        65..=128 => permute::<T, 4>(table, keys, out),
        _ => permute::<T, 8>(table, keys, out),
    }
}

/// A key's low five bits choose within each pair of registers, and its other bits among the pairs.
#[target_feature(enable = "avx512f")]
fn permute<T: Pod, const PAIRS: usize>(
    table: &[T],
    keys: &[u8],
    out: &mut [MaybeUninit<T>],
) -> usize {
    let mut padded = [[[0u8; 64]; 2]; PAIRS];
    padded.as_flattened_mut().as_flattened_mut()[..size_of_val(table)]
        .copy_from_slice(cast_slice(table));
    let pairs = padded.map(|[low, high]| [load(&low), load(&high)]);
    let mut done = 0;
    for (&keys, slots) in keys
        .as_chunks::<16>()
        .0
        .iter()
        .zip(out.as_chunks_mut::<16>().0)
    {
        let keys = _mm512_cvtepu8_epi32(cast(keys));
        let mut found = [keys; PAIRS];
        for pair in 0..PAIRS {
            found[pair] = _mm512_permutex2var_epi32(pairs[pair][0], keys, pairs[pair][1]);
        }
        for bit in 0..PAIRS.ilog2() {
            let is_odd = _mm512_test_epi32_mask(keys, _mm512_set1_epi32(32 << bit));
            for at in 0..PAIRS >> (bit + 1) {
                found[at] = _mm512_mask_blend_epi32(is_odd, found[2 * at], found[2 * at + 1]);
            }
        }
        store(slots, found[0]);
        done += 16;
    }
    done
}

/// Does from 1 to 16 columns, 16 rows at a time.
#[target_feature(enable = "avx512f")]
pub(super) fn transpose(matrix: &mut [f32], stride: usize, columns: &[&[f32]]) -> usize {
    let (width, squares) = (columns.len(), columns[0].len() / 16);
    // The last column stands in for missing ones, whose lanes are not stored.
    let sources: [&[[f32; 16]]; 16] =
        std::array::from_fn(|at| &columns[at.min(width - 1)].as_chunks().0[..squares]);
    let stored = u16::MAX >> (16 - width);
    let low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
    let high = _mm512_add_epi32(low, _mm512_set1_epi32(8));
    for square in 0..squares {
        let mut lines = [_mm512_setzero_ps(); 16];
        for (line, source) in lines.iter_mut().zip(&sources) {
            *line = _mm512_castsi512_ps(load(&source[square]));
        }
        // Four perfect shuffles of 16 registers transpose them.
        for _ in 0..4 {
            let before = lines;
            for at in 0..8 {
                lines[2 * at] = _mm512_permutex2var_ps(before[at], low, before[at + 8]);
                lines[2 * at + 1] = _mm512_permutex2var_ps(before[at], high, before[at + 8]);
            }
        }
        let rows = &mut matrix[square * 16 * stride..][..15 * stride + width];
        for (row, &line) in lines.iter().enumerate() {
            // SAFETY: only `width` floats are stored, and `rows` ends with those of the last row.
            unsafe { _mm512_mask_storeu_ps(rows.as_mut_ptr().add(row * stride), stored, line) };
        }
    }
    squares * 16
}
