//! Wakes only the requests that wait for one thing, out of thousands, with nothing to clean up.

use std::hash::{BuildHasher, Hash, RandomState};

use tokio::sync::Notify;

/// Keys that share a bell wake each other needlessly, which is harmless.
const BELLS: usize = 1024;

pub struct Bells {
    bells: Vec<Notify>,
    hasher: RandomState,
}

impl Bells {
    pub fn new() -> Self {
        Self {
            bells: (0..BELLS).map(|_| Notify::new()).collect(),
            hasher: RandomState::new(),
        }
    }

    pub fn of(&self, key: impl Hash) -> &Notify {
        &self.bells[self.hasher.hash_one(key) as usize % BELLS]
    }

    pub fn ring_all(&self) {
        self.bells.iter().for_each(Notify::notify_waiters);
    }
}
