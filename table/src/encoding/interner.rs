//! Numbers distinct keys 0, 1, 2… in order of first use. This is the writer's hottest loop.
//!
//! It beats a general hash map because its table is kept so sparse that the first
//! slot tried is nearly always the answer, which the CPU predicts.

use std::hash::{BuildHasher, Hash};

use foldhash::fast::RandomState;

const EMPTY: u32 = u32::MAX;
const FIRST_SLOTS: usize = 1 << 12;
const SLOTS_PER_KEY: usize = 4;

pub(super) struct Interner<K> {
    keys: Vec<K>,
    /// Indices into `keys`, probed linearly. The length is a power of two.
    slots: Vec<u32>,
    hasher: RandomState,
}

impl<K: Hash + Eq + Copy> Interner<K> {
    pub fn new() -> Self {
        Self {
            keys: Vec::new(),
            slots: vec![EMPTY; FIRST_SLOTS],
            hasher: RandomState::default(),
        }
    }

    pub fn keys(&self) -> &[K] {
        &self.keys
    }

    #[inline]
    pub fn index_of(&mut self, key: K) -> u32 {
        let mut slot = self.home(key);
        loop {
            let index = self.slots[slot];
            match self.keys.get(index as usize) {
                Some(known) if *known == key => return index,
                Some(_) => slot = self.after(slot),
                None => return self.insert(slot, key),
            }
        }
    }

    #[inline]
    fn home(&self, key: K) -> usize {
        self.hasher.hash_one(key) as usize & (self.slots.len() - 1)
    }

    #[inline]
    fn after(&self, slot: usize) -> usize {
        (slot + 1) & (self.slots.len() - 1)
    }

    #[inline]
    fn insert(&mut self, slot: usize, key: K) -> u32 {
        let index = self.keys.len() as u32;
        self.slots[slot] = index;
        self.keys.push(key);
        if self.keys.len() * SLOTS_PER_KEY > self.slots.len() {
            self.grow();
        }
        index
    }

    #[cold]
    fn grow(&mut self) {
        self.slots = vec![EMPTY; self.slots.len() * 4];
        for (index, &key) in (0..).zip(&self.keys) {
            let mut slot = self.home(key);
            while self.slots[slot] != EMPTY {
                slot = self.after(slot);
            }
            self.slots[slot] = index;
        }
    }
}
