//! Visits the nodes that are in memory, in steps that are short even if one key fills the cache.
//!
//! The trees may change between steps. Every node that stays unchanged is still visited.

use foldhash::HashMap;

use super::entry::Place;
use super::key::KeyHash;
use super::node::{Body, Node};

const NODES_PER_STEP: usize = 1024;
const START: Place = Place {
    time: i64::MIN,
    position: 0,
};

pub(super) struct Walk {
    pub shard: usize,
    /// Of the trees that are left. The last is the current one.
    keys: Vec<KeyHash>,
    /// Where to go on in the current tree.
    from: Place,
    /// How many more nodes this step may visit.
    allowance: usize,
}

impl Walk {
    pub fn over(shard: usize, keys: Vec<KeyHash>) -> Self {
        Self {
            shard,
            keys,
            from: START,
            allowance: 0,
        }
    }

    pub fn is_done(&self) -> bool {
        self.keys.is_empty()
    }

    /// Visits nodes with their key and id, each after those below it. `visit` returns whether the
    /// step should end.
    pub fn step(
        &mut self,
        roots: &mut HashMap<KeyHash, Node>,
        mut visit: impl FnMut(KeyHash, u64, &mut Node) -> bool,
    ) {
        self.allowance = NODES_PER_STEP;
        while let Some(&key) = self.keys.last()
            && self.allowance > 0
        {
            let mut visit = |id, node: &mut Node| visit(key, id, node);
            if (roots.get_mut(&key)).is_none_or(|root| self.finishes(0, root, &mut visit)) {
                self.keys.pop();
                self.from = START;
            }
        }
    }

    /// Returns whether it got as far as the node itself.
    fn finishes(
        &mut self,
        id: u64,
        node: &mut Node,
        visit: &mut impl FnMut(u64, &mut Node) -> bool,
    ) -> bool {
        if let Body::Branch(branch) = &mut node.body {
            let start = branch.child_for(self.from);
            for child in &mut branch.children[start..] {
                let Some(below) = &mut child.node else {
                    continue;
                };
                if self.allowance == 0 {
                    self.from = child.first;
                    return false;
                }
                if !self.finishes(child.id, below, visit) {
                    return false;
                }
            }
        }
        self.allowance = match visit(id, node) {
            true => 0,
            false => self.allowance.saturating_sub(1),
        };
        true
    }
}
