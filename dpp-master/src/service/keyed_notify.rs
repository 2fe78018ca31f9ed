//! Wakes only the requests that wait for one key, out of thousands.
//!
//! Keys are hashed onto a fixed number of [`Notify`]s, so nothing is added or removed as they come
//! and go. Keys that share one wake each other needlessly, which is harmless.

use std::hash::{BuildHasher, Hash, RandomState};

use tokio::sync::Notify;

const BUCKETS: usize = 1024;

pub struct KeyedNotify {
    buckets: Vec<Notify>,
    hasher: RandomState,
}

impl KeyedNotify {
    pub fn new() -> Self {
        Self {
            buckets: (0..BUCKETS).map(|_| Notify::new()).collect(),
            hasher: RandomState::new(),
        }
    }

    pub fn of(&self, key: impl Hash) -> &Notify {
        &self.buckets[self.hasher.hash_one(key) as usize % BUCKETS]
    }

    pub fn notify_all(&self) {
        self.buckets.iter().for_each(Notify::notify_waiters);
    }
}
