//! The order of rows within a block.

use crate::ops::hash::mix;
use crate::simd;

/// A row's place within its block: rows are streamed by rising key.
///
/// ```
/// use headrace_transform::order_key;
///
/// assert!(order_key(None, 1) < order_key(None, 2));
/// assert!(order_key(Some(7), 1) != order_key(Some(8), 1));
/// ```
pub fn order_key(seed: Option<u64>, position: u64) -> (u64, u64) {
    (seed.map_or(0, |seed| mix(position, seed)), position)
}

/// Sorts `rows` by the keys of their `positions`, which rise with the row.
pub(super) fn shuffle(rows: &[u32], positions: &[i64], seed: u64) -> Vec<u32> {
    let keys = simd::map(
        &simd::gather(positions, rows),
        #[inline(always)]
        move |position| mix(position as u64, seed),
    );
    // Keys are uniform, so a counting sort on their top bits leaves each within a few places of its own.
    let bits = rows.len().max(2).ilog2() + 1;
    let bucket = |key: u64| (key >> (64 - bits)) as usize;
    let mut starts = vec![0u32; 1 << bits];
    for &key in &keys {
        starts[bucket(key)] += 1;
    }
    let mut total = 0;
    for start in &mut starts {
        total += std::mem::replace(start, total);
    }
    let mut order = vec![0u32; rows.len()];
    for (i, &key) in keys.iter().enumerate() {
        let start = &mut starts[bucket(key)];
        order[*start as usize] = i as u32;
        *start += 1;
    }
    for sorted in 1..order.len() {
        let mut at = sorted;
        while at > 0 && keys[order[at - 1] as usize] > keys[order[at] as usize] {
            order.swap(at - 1, at);
            at -= 1;
        }
    }
    simd::gather(rows, &order)
}
