//! Brings a tree's nodes into memory, and counts what they take there.

use super::error::Result;
use super::key::KeyHash;
use super::node::{Child, Node, Shape};
use super::record::Counts;
use super::store::{NodeKey, Store};
use super::summary::Summary;

/// Where an index's nodes are stored, and in what form.
#[derive(Clone, Copy)]
pub(super) struct Home<'a> {
    pub store: &'a Store,
    pub index: u64,
    pub shape: &'a Shape,
}

impl Home<'_> {
    /// The roots of `keys`, which must be sorted, in one batch. An unknown key's root is empty.
    pub fn roots(self, keys: &[KeyHash]) -> Result<Vec<Node>> {
        let keys: Vec<_> = (keys.iter().map(|&key| NodeKey::root(self.index, key))).collect();
        let found = (self.store).nodes(&keys, |bytes| Node::read(self.shape, bytes))?;
        Ok(found.into_iter().map(Option::unwrap_or_default).collect())
    }

    pub fn node(self, key: NodeKey) -> Result<Option<Node>> {
        self.store.node(key, |bytes| Node::read(self.shape, bytes))
    }
}

/// The accounts of one index's cache.
#[derive(Default)]
pub(super) struct Ledger {
    pub bytes: usize,
    /// A clock that the cache moves on as it sweeps.
    pub tick: u64,
    pub counts: Counts,
    /// Nodes that have left their trees, and are still to be deleted from the store.
    pub dropped: Vec<NodeKey>,
}

impl Ledger {
    /// Call it whenever a node has come into memory, or may have changed in size.
    #[inline]
    pub fn charge(&mut self, node: &mut Node) {
        self.release(node);
        node.charged = u32::try_from(node.heap_bytes()).unwrap_or(u32::MAX);
        node.used = self.tick;
        self.bytes += node.charged as usize;
    }

    #[inline]
    pub fn release(&mut self, node: &mut Node) {
        self.bytes -= std::mem::take(&mut node.charged) as usize;
    }
}

/// Serves the tree of one key.
pub(super) struct Pager<'a> {
    pub home: Home<'a>,
    pub key: KeyHash,
    pub ledger: &'a mut Ledger,
}

impl Pager<'_> {
    #[inline]
    pub fn visit<'n>(&mut self, id: u64, held: &'n mut Option<Box<Node>>) -> Result<&'n mut Node> {
        let node = match held {
            Some(node) => node,
            None => held.insert(self.load(id)?),
        };
        node.used = self.ledger.tick;
        Ok(node)
    }

    #[cold]
    fn load(&mut self, id: u64) -> Result<Box<Node>> {
        let found = (self.home).node(NodeKey::child(self.home.index, self.key, id))?;
        let mut node = found.ok_or_else(|| self.home.store.damaged("a node is missing"))?;
        self.ledger.charge(&mut node);
        Ok(Box::new(node))
    }

    #[inline]
    pub fn changed(&mut self, node: &mut Node) {
        node.is_dirty = true;
        self.ledger.charge(node);
    }

    /// Gives a node that is not empty an id of its own.
    pub fn adopt(&mut self, mut node: Node) -> Child {
        let mut summary = Summary::empty(&self.home.shape.aggregators);
        node.summarise(self.home.shape, &mut summary);
        self.changed(&mut node);
        self.ledger.counts.last_node += 1;
        Child {
            id: self.ledger.counts.last_node,
            first: node.first(),
            summary,
            node: Some(Box::new(node)),
        }
    }

    /// Call it when a node has left its tree, or has become the root.
    pub fn discard(&mut self, id: u64, node: &mut Node) {
        self.ledger.release(node);
        (self.ledger.dropped).push(NodeKey::child(self.home.index, self.key, id));
    }
}
