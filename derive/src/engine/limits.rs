//! How a state divides its memory, and how large its nodes grow.

use super::rule::MAX_OUTPUT_BYTES;

/// A state that is given less memory uses this much.
pub const MIN_MEMORY: usize = 8 << 20;

/// No value depends on these. Tests make them tiny, to reach every path with few rows.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// For the nodes of all indexes.
    pub cache_bytes: usize,
    /// For RocksDB's memtables and block cache, which holds its filters and indexes too.
    pub store_bytes: usize,
    pub leaf_rows: usize,
    /// A leaf splits when its strings and lists pass this.
    pub leaf_heap_bytes: usize,
    /// The most children of a branch; at least 3.
    pub fanout: usize,
    pub output_bytes: usize,
}

impl Limits {
    /// The rest is left for compactions, the rows in hand, and what the allocator holds back.
    pub fn within(memory: usize) -> Self {
        let percent = memory.max(MIN_MEMORY) / 100;
        Self {
            cache_bytes: 52 * percent,
            store_bytes: 22 * percent,
            leaf_rows: 64,
            leaf_heap_bytes: 8 << 10,
            fanout: 16,
            output_bytes: MAX_OUTPUT_BYTES,
        }
    }
}

/// About what the allocator takes to give out `bytes`, since it rounds up to a size class.
pub(super) fn allocated(bytes: usize) -> usize {
    (bytes + bytes / 8).next_multiple_of(16)
}
