//! RocksDB's keys. Numbers are big-endian, so that each index's keys lie together and in order.

use headrace_table::BlockId;

use crate::engine::key::KeyHash;

/// An index, a key's hash, and the node's id, which is 0 for a root.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::engine) struct NodeKey([u8; 32]);

impl NodeKey {
    #[inline]
    pub fn root(index: u64, key: KeyHash) -> Self {
        let mut bytes = [0; 32];
        bytes[..8].copy_from_slice(&index.to_be_bytes());
        bytes[8..24].copy_from_slice(&key.0);
        Self(bytes)
    }

    pub fn child(index: u64, key: KeyHash, id: u64) -> Self {
        Self::root(index, key).with_id(id)
    }

    #[inline]
    pub fn with_id(mut self, id: u64) -> Self {
        self.0[24..].copy_from_slice(&id.to_be_bytes());
        self
    }
}

impl AsRef<[u8]> for NodeKey {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

/// All that is not a node. The first number is an index's id.
#[derive(Clone, Copy)]
pub(in crate::engine) enum RecordKey {
    /// The only value that is not sealed.
    Format,
    /// The number of the last checkpoint.
    Checkpoint,
    Progress(u64),
    Tag(u64, BlockId),
    Traces(u64, BlockId),
}

impl RecordKey {
    pub(super) fn encode(self) -> Vec<u8> {
        let (kind, numbers) = match self {
            Self::Format => (b'f', vec![]),
            Self::Checkpoint => (b'c', vec![]),
            Self::Progress(index) => (b'p', vec![index]),
            Self::Tag(index, block) => (b't', vec![index, block.0]),
            Self::Traces(index, block) => (b'r', vec![index, block.0]),
        };
        let numbers = numbers.into_iter().flat_map(u64::to_be_bytes);
        [kind].into_iter().chain(numbers).collect()
    }
}

/// The number that an encoded key ends with.
pub(super) fn last_number(key: &[u8]) -> Option<u64> {
    key.last_chunk().copied().map(u64::from_be_bytes)
}
