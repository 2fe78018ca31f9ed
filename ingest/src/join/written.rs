//! The keys of the events written last, to tell an outcome that is late from one with no event.
//!
//! Each key has one slot, and takes it from whichever had it. So memory is fixed, and an old key
//! may be forgotten; an unknown one passes for known once in four billion times.

use crate::join_key::JoinKey;

pub(super) struct Written {
    fingerprints: Vec<u32>,
}

impl Written {
    pub fn new(bytes: usize) -> Self {
        Self {
            fingerprints: vec![0; (bytes / size_of::<u32>()).max(1)],
        }
    }

    pub fn insert(&mut self, key: JoinKey) {
        let (slot, fingerprint) = self.place(key);
        self.fingerprints[slot] = fingerprint;
    }

    pub fn contains(&self, key: JoinKey) -> bool {
        let (slot, fingerprint) = self.place(key);
        self.fingerprints[slot] == fingerprint
    }

    fn place(&self, key: JoinKey) -> (usize, u32) {
        let hash = u128::from_le_bytes(key.0);
        let slot = hash as u64 % self.fingerprints.len() as u64;
        (slot as usize, ((hash >> 64) as u32).max(1))
    }
}
