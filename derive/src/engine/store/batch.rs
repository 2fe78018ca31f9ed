//! Nodes on their way to the store. They are copied under the cache's lock, and sealed outside it.

use std::ops::Range;

use super::keys::NodeKey;

/// A batch is full at this size, which takes a fraction of a millisecond to copy.
const MOST_BYTES: usize = 64 << 10;

pub(in crate::engine) struct NodeBatch {
    pub(super) deleted: Vec<NodeKey>,
    /// Where each node lies in `bytes`.
    pub(super) nodes: Vec<(NodeKey, Range<usize>)>,
    pub(super) bytes: Vec<u8>,
}

impl NodeBatch {
    pub fn deleting(deleted: Vec<NodeKey>) -> Self {
        Self {
            deleted,
            nodes: Vec::new(),
            bytes: Vec::new(),
        }
    }

    pub fn put(&mut self, key: NodeKey, write: impl FnOnce(&mut Vec<u8>)) {
        let start = self.bytes.len();
        write(&mut self.bytes);
        self.nodes.push((key, start..self.bytes.len()));
    }

    pub fn delete(&mut self, key: NodeKey) {
        self.deleted.push(key);
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.bytes.len() >= MOST_BYTES
    }
}
