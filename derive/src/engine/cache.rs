//! One index's nodes in memory.
//!
//! Roots are kept in shards by their key's first bits, so that no step of growing or sweeping takes
//! long. A *sweep* of a shard evicts the nodes that have not been used since its last one, as the
//! CLOCK algorithm does. Dirty nodes must first be collected, and written.

use std::collections::hash_map::Entry;

use foldhash::HashMap;

use super::error::Result;
use super::key::KeyHash;
use super::node::{Body, Node, Shape};
use super::pager::{Home, Ledger, Pager};
use super::record::Counts;
use super::store::{NodeBatch, NodeKey};
use super::tree::Tree;
use super::walk::Walk;
use super::warm::warm;

const SHARD_BYTES: usize = 512 << 10;
const MOST_SHARDS: usize = 1 << 16;

pub(super) struct Cache {
    shards: Vec<Shard>,
    /// The shard to sweep next.
    hand: usize,
    pub ledger: Ledger,
}

#[derive(Default)]
struct Shard {
    roots: HashMap<KeyHash, Node>,
    /// What is charged for the map itself.
    map_bytes: usize,
    /// The tick of its last sweep.
    swept: u64,
    /// Whether the store may have roots that are not here. Until then no read is needed.
    is_partial: bool,
}

impl Cache {
    pub fn new(shape: &Shape, counts: Counts) -> Self {
        let shards = (shape.limits.cache_bytes / SHARD_BYTES).clamp(2, MOST_SHARDS);
        let shard = |_| Shard {
            is_partial: counts.rows > 0,
            ..Shard::default()
        };
        Self {
            shards: (0..shards).map(shard).collect(),
            hand: 0,
            ledger: Ledger {
                counts,
                ..Ledger::default()
            },
        }
    }

    pub fn shards(&self) -> usize {
        self.shards.len()
    }

    pub fn bytes(&self) -> usize {
        self.ledger.bytes + self.ledger.dropped.capacity() * size_of::<NodeKey>()
    }

    /// A shard's keys are neighbours in the store, which makes writing them cheaper.
    #[inline]
    fn shard_of(&self, key: KeyHash) -> usize {
        ((u64::from(key.prefix()) * self.shards.len() as u64) >> 32) as usize
    }

    /// The keys whose roots must be read from the store, sorted.
    pub fn missing(&self, keys: &[Option<KeyHash>]) -> Vec<KeyHash> {
        let is_missing = |key: &KeyHash| {
            let shard = &self.shards[self.shard_of(*key)];
            shard.is_partial && !shard.roots.contains_key(key)
        };
        let mut missing: Vec<_> = keys.iter().flatten().copied().filter(is_missing).collect();
        missing.sort_unstable();
        missing.dedup();
        missing
    }

    /// Takes in a root that was read from the store, unless another thread has done so since.
    pub fn admit(&mut self, key: KeyHash, mut root: Node) {
        let at = self.shard_of(key);
        let shard = &mut self.shards[at];
        if let Entry::Vacant(vacant) = shard.roots.entry(key) {
            self.ledger.charge(&mut root);
            vacant.insert(root);
            shard.charge(&mut self.ledger);
        }
    }

    /// Makes the next visits to these keys' trees quicker.
    pub fn warm(&self, shape: &Shape, keys: &[Option<KeyHash>]) {
        let root = |key: &KeyHash| self.shards[self.shard_of(*key)].roots.get(key);
        let distinct = keys
            .chunk_by(|a, b| a == b)
            .filter_map(|same| same[0].as_ref());
        warm(shape, distinct.filter_map(root));
    }

    #[inline]
    pub fn tree<'a>(&'a mut self, home: Home<'a>, key: KeyHash) -> Result<Tree<'a>> {
        let at = self.shard_of(key);
        let (shard, ledger) = (&mut self.shards[at], &mut self.ledger);
        if shard.roots.len() == shard.roots.capacity() {
            shard.roots.reserve(1);
            shard.charge(ledger);
        }
        let root = match shard.roots.entry(key) {
            Entry::Occupied(occupied) => occupied.into_mut(),
            Entry::Vacant(vacant) => {
                let stored = match shard.is_partial {
                    true => home.node(NodeKey::root(home.index, key))?,
                    false => None,
                };
                let root = vacant.insert(stored.unwrap_or_default());
                ledger.charge(root);
                root
            }
        };
        root.used = ledger.tick;
        let pager = Pager { home, key, ledger };
        Ok(Tree { root, pager })
    }

    /// The shard to sweep next, and the tick since which its nodes must have been used to stay.
    pub fn next_sweep(&mut self) -> (usize, u64) {
        let shard = self.hand;
        self.hand = (shard + 1) % self.shards.len();
        self.ledger.tick += 1;
        let swept = std::mem::replace(&mut self.shards[shard].swept, self.ledger.tick);
        (shard, swept)
    }

    /// A walk over the shard's trees that have a branch, or else a root that is wanted.
    pub fn walk(&self, shard: usize, is_wanted: impl Fn(&Node) -> bool) -> Walk {
        let roots = self.shards[shard].roots.iter();
        let roots =
            roots.filter(|(_, root)| matches!(root.body, Body::Branch(_)) || is_wanted(root));
        Walk::over(shard, roots.map(|(&key, _)| key).collect())
    }

    /// Takes a step of the walk. It copies the dirty nodes that were last used before a tick, and
    /// marks them clean, so the batch must be written before any node is evicted.
    pub fn collect(&mut self, home: Home, walk: &mut Walk, before: u64) -> NodeBatch {
        let mut batch = NodeBatch::deleting(std::mem::take(&mut self.ledger.dropped));
        walk.step(&mut self.shards[walk.shard].roots, |key, id, node| {
            if node.is_dirty && node.used < before {
                let key = NodeKey::child(home.index, key, id);
                match node.is_empty() {
                    true => batch.delete(key),
                    false => batch.put(key, |out| node.write(home.shape, out)),
                }
                node.is_dirty = false;
            }
            batch.is_full()
        });
        batch
    }

    /// Takes a step of the walk, and evicts the unused nodes below roots.
    pub fn evict_children(&mut self, walk: &mut Walk, before: u64) {
        walk.step(&mut self.shards[walk.shard].roots, |_, _, node| {
            for child in node.children_mut() {
                (child.node).take_if(|below| release_unused(below, before, &mut self.ledger));
            }
            false
        });
    }

    pub fn evict_roots(&mut self, shard: usize, before: u64) {
        let (shard, ledger) = (&mut self.shards[shard], &mut self.ledger);
        shard.roots.retain(|_, root| {
            let is_evicted = release_unused(root, before, ledger);
            shard.is_partial |= is_evicted && !root.is_empty();
            !is_evicted
        });
        shard.roots.shrink_to_fit();
        shard.charge(ledger);
    }
}

impl Shard {
    fn charge(&mut self, ledger: &mut Ledger) {
        // The map has a power of two of buckets, each with a control byte.
        let buckets = match self.roots.capacity() {
            0 => 0,
            capacity => capacity.next_power_of_two(),
        };
        ledger.bytes -= self.map_bytes;
        self.map_bytes = buckets * (size_of::<(KeyHash, Node)>() + 1);
        ledger.bytes += self.map_bytes;
    }
}

/// Returns whether the node is to be evicted, in which case it is no longer counted.
fn release_unused(node: &mut Node, before: u64, ledger: &mut Ledger) -> bool {
    let is_evicted = !node.is_dirty
        && node.used < before
        && node.children_mut().iter().all(|child| child.node.is_none());
    if is_evicted {
        ledger.release(node);
    }
    is_evicted
}
