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

/// Sorts each block's `rows` by the keys of their `positions`, which rise with the row. `blocks` says
/// how many of `rows` each has.
pub(super) fn shuffle(
    rows: &[u32],
    blocks: impl Iterator<Item = usize>,
    positions: &[i64],
    seed: u64,
) -> Vec<u32> {
    let keys = simd::map(
        &simd::gather(positions, rows),
        #[inline(always)]
        move |position| mix(position as u64, seed),
    );
    let (mut order, mut starts, mut first) = (vec![0u32; rows.len()], Vec::new(), 0);
    for count in blocks {
        let block = first..first + count;
        sort(&keys, block.start, &mut order[block], &mut starts);
        first += count;
    }
    simd::gather(rows, &order)
}

/// Fills `order` with the indices from `first` on, by rising key. `starts` is scratch space.
fn sort(keys: &[u64], first: usize, order: &mut [u32], starts: &mut Vec<u32>) {
    let own = &keys[first..first + order.len()];
    // Keys are uniform, so a counting sort on their top bits leaves each within a few places of its own.
    let bits = own.len().max(2).ilog2() + 1;
    let bucket = |key: u64| (key >> (64 - bits)) as usize;
    starts.clear();
    starts.resize(1 << bits, 0);
    for &key in own {
        starts[bucket(key)] += 1;
    }
    let mut total = 0;
    for start in starts.iter_mut() {
        total += std::mem::replace(start, total);
    }
    for (i, &key) in own.iter().enumerate() {
        let start = &mut starts[bucket(key)];
        order[*start as usize] = (first + i) as u32;
        *start += 1;
    }
    for sorted in 1..order.len() {
        let mut at = sorted;
        while at > 0 && keys[order[at - 1] as usize] > keys[order[at] as usize] {
            order.swap(at - 1, at);
            at -= 1;
        }
    }
}
