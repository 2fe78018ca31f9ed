//! Adds rows to a key's B-tree, and removes them.
//!
//! Nodes are never merged. Expiry empties whole leaves, and other removals are too few to matter.

use super::entry::{Place, Run};
use super::error::Result;
use super::node::{Body, Child, Node};
use super::pager::Pager;

pub(super) struct Tree<'a> {
    pub root: &'a mut Node,
    pub pager: Pager<'a>,
}

struct Inserted {
    /// Whether the row follows all the others of its key.
    is_last: bool,
    /// The later part of a node that grew too large.
    split_off: Option<Child>,
}

impl Tree<'_> {
    /// Inserts a run of one entry, and returns whether it follows all the others.
    #[inline]
    pub fn insert(&mut self, row: Run) -> Result<bool> {
        let inserted = insert(&mut self.pager, self.root, row, true)?;
        self.pager.ledger.counts.rows += 1;
        if let Some(right) = inserted.split_off {
            self.forget_last_window();
            let left = self.pager.adopt(std::mem::take(self.root));
            self.root.body = Body::branch(vec![left, right]);
            self.pager.changed(self.root);
        } else if let Body::Branch(branch) = &mut self.root.body
            && let Some(window) = &mut branch.last_window
            && (window.times.0..=window.times.1).contains(&Place::of(row.words).time)
        {
            window.summary.add(&self.pager.home.shape.aggregators, row);
        }
        Ok(inserted.is_last)
    }

    /// Does nothing if there is no row there.
    pub fn remove(&mut self, place: Place) -> Result<()> {
        if !remove(&mut self.pager, self.root, place)? {
            return Ok(());
        }
        self.pager.ledger.counts.rows -= 1;
        self.forget_last_window();
        // A root keeps two children or more, so a removal never leaves an empty branch here.
        while let [only] = self.root.children_mut() {
            let node = self.pager.visit(only.id, &mut only.node)?;
            self.pager.discard(only.id, node);
            self.root.body = std::mem::take(node).body;
            self.pager.changed(self.root);
        }
        Ok(())
    }

    fn forget_last_window(&mut self) {
        if let Body::Branch(branch) = &mut self.root.body {
            branch.last_window = None;
        }
    }
}

/// `is_last` says whether the node holds its tree's last row.
fn insert(pager: &mut Pager, node: &mut Node, row: Run, is_last: bool) -> Result<Inserted> {
    let shape = pager.home.shape;
    let branch = match &mut node.body {
        Body::Branch(branch) => branch,
        Body::Leaf(leaf) => {
            let is_last = leaf.insert(&shape.layout, row) && is_last;
            let split_off = leaf.is_too_large(&shape.layout, &shape.limits).then(|| {
                let kept = kept_of(leaf.all(&shape.layout).rows(), is_last);
                pager.adopt(Node::new(Body::Leaf(leaf.split_off(&shape.layout, kept))))
            });
            pager.changed(node);
            return Ok(Inserted { is_last, split_off });
        }
    };
    let place = Place::of(row.words);
    let at = branch.child_for(place);
    let is_last = is_last && at + 1 == branch.children.len();
    let child = &mut branch.children[at];
    let below = pager.visit(child.id, &mut child.node)?;
    let Inserted { is_last, split_off } = insert(pager, below, row, is_last)?;
    // Most rows of a history change nothing in the branch, which then need not be written.
    node.is_dirty |= place < child.first || !shape.aggregators.is_empty();
    child.first = child.first.min(place);
    let Some(sibling) = split_off else {
        child.summary.add(&shape.aggregators, row);
        return Ok(Inserted {
            is_last,
            split_off: None,
        });
    };
    below.summarise(shape, &mut child.summary);
    branch.children.insert(at + 1, sibling);
    let split_off = (branch.children.len() > shape.limits.fanout).then(|| {
        let kept = kept_of(branch.children.len(), is_last);
        let later = branch.children.split_off(kept);
        branch.children.shrink_to_fit();
        pager.adopt(Node::new(Body::branch(later)))
    });
    pager.changed(node);
    Ok(Inserted { is_last, split_off })
}

/// How many of its items a node keeps when it splits. Rows that come in order leave full nodes.
fn kept_of(items: usize, is_last: bool) -> usize {
    if is_last { items - 1 } else { items / 2 }
}

/// Returns whether there was a row there.
fn remove(pager: &mut Pager, node: &mut Node, place: Place) -> Result<bool> {
    let shape = pager.home.shape;
    match &mut node.body {
        Body::Leaf(leaf) => {
            if !leaf.remove(&shape.layout, place) {
                return Ok(false);
            }
        }
        Body::Branch(branch) => {
            let at = branch.child_for(place);
            let child = &mut branch.children[at];
            let below = pager.visit(child.id, &mut child.node)?;
            if !remove(pager, below, place)? {
                return Ok(false);
            }
            if below.is_empty() {
                pager.discard(child.id, below);
                branch.children.remove(at);
            } else {
                // Both are made afresh, so that nothing of an erased row stays in them.
                child.first = below.first();
                below.summarise(shape, &mut child.summary);
            }
        }
    }
    pager.changed(node);
    Ok(true)
}
