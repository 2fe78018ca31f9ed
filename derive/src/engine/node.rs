//! The nodes of a key's tree, in memory and as bytes.

use super::entry::{Layout, Place};
use super::leaf::Leaf;
use super::limits::{Limits, allocated};
use super::rule::{Kind, Rule};
use super::summary::{Aggregator, Summary};
use super::varint::{self, Reader};

const LEAF: u64 = 0;
const BRANCH: u64 = 1;

/// What all the nodes of one index have in common.
pub(super) struct Shape {
    pub layout: Layout,
    pub aggregators: Vec<Aggregator>,
    pub limits: Limits,
    /// About how many of its key's newest rows a row reads.
    pub likely_rows: usize,
}

impl Shape {
    /// The rule must have been checked.
    pub fn of(rule: &Rule, limits: Limits) -> Self {
        let layout = Layout::of(rule);
        Self {
            aggregators: Aggregator::all_of(rule, &layout),
            layout,
            limits,
            likely_rows: match rule.kind {
                Kind::History { last, .. } => last,
                Kind::Window { .. } => 8,
                Kind::Lookup { .. } => 1,
            },
        }
    }
}

/// Only a root is ever empty.
pub(super) struct Node {
    pub body: Body,
    /// The cache's tick when it was last used. A node is used whenever one below it is.
    pub used: u64,
    /// The bytes that the cache counts for it, without the nodes below it.
    pub charged: u32,
    /// Whether it differs from the store's copy.
    pub is_dirty: bool,
}

pub(super) enum Body {
    Leaf(Leaf),
    Branch(Box<Branch>),
}

pub(super) struct Branch {
    pub children: Vec<Child>,
    /// Only in a root, and never stored.
    pub last_window: Option<LastWindow>,
}

/// The window that was last asked for, kept up to date. A hot key's next one usually has the same
/// start and ends a little later, so only the rows between the two ends need adding.
pub(super) struct LastWindow {
    pub times: (i64, i64),
    pub summary: Summary,
}

pub(super) struct Child {
    pub id: u64,
    /// Of the first row below it.
    pub first: Place,
    /// Of all the rows below it.
    pub summary: Summary,
    /// `None` unless it is in memory.
    pub node: Option<Box<Node>>,
}

impl Body {
    pub fn branch(children: Vec<Child>) -> Self {
        Self::Branch(Box::new(Branch {
            children,
            last_window: None,
        }))
    }
}

impl Default for Node {
    fn default() -> Self {
        Self::new(Body::Leaf(Leaf::default()))
    }
}

impl Node {
    pub fn new(body: Body) -> Self {
        Self {
            body,
            used: 0,
            charged: 0,
            is_dirty: false,
        }
    }

    pub fn is_empty(&self) -> bool {
        match &self.body {
            Body::Leaf(leaf) => leaf.is_empty(),
            Body::Branch(branch) => branch.children.is_empty(),
        }
    }

    /// The node must not be empty.
    pub fn first(&self) -> Place {
        match &self.body {
            Body::Leaf(leaf) => leaf.first(),
            Body::Branch(branch) => branch.children[0].first,
        }
    }

    #[inline]
    pub fn children_mut(&mut self) -> &mut [Child] {
        match &mut self.body {
            Body::Leaf(_) => &mut [],
            Body::Branch(branch) => &mut branch.children,
        }
    }

    /// Makes `summary` that of all the rows below the node.
    pub fn summarise(&self, shape: &Shape, summary: &mut Summary) {
        summary.clear();
        match &self.body {
            Body::Leaf(leaf) => summary.add(&shape.aggregators, leaf.all(&shape.layout)),
            Body::Branch(branch) => (branch.children.iter())
                .for_each(|child| summary.merge(&shape.aggregators, &child.summary)),
        }
    }

    #[inline]
    pub fn heap_bytes(&self) -> usize {
        match &self.body {
            Body::Leaf(leaf) => leaf.heap_bytes(),
            Body::Branch(branch) => branch.heap_bytes(),
        }
    }

    pub fn write(&self, shape: &Shape, out: &mut Vec<u8>) {
        match &self.body {
            Body::Leaf(leaf) => {
                varint::push(out, LEAF);
                leaf.write(&shape.layout, out);
            }
            Body::Branch(branch) => {
                varint::push(out, BRANCH);
                varint::push(out, branch.children.len() as u64);
                let mut before = Place::default();
                for child in &branch.children {
                    varint::push(out, child.id);
                    varint::push_change(out, before.time as u64, child.first.time as u64);
                    varint::push_change(out, before.position, child.first.position);
                    child.summary.write(out);
                    before = child.first;
                }
            }
        }
    }

    pub fn read(shape: &Shape, bytes: &[u8]) -> Option<Self> {
        let mut reader = Reader(bytes);
        let body = match reader.number()? {
            LEAF => Body::Leaf(Leaf::read(&shape.layout, &mut reader)?),
            BRANCH => {
                let (count, mut first) = (reader.count()?, Place::default());
                let mut children = Vec::with_capacity(count);
                for _ in 0..count {
                    let id = reader.number()?;
                    first.time = reader.change(first.time as u64)? as i64;
                    first.position = reader.change(first.position)?;
                    children.push(Child {
                        id,
                        first,
                        summary: Summary::read(&shape.aggregators, &mut reader)?,
                        node: None,
                    });
                }
                Body::branch(children)
            }
            _ => return None,
        };
        let node = Self::new(body);
        (reader.0.is_empty() && !node.is_empty()).then_some(node)
    }
}

impl Branch {
    /// The child that holds `place`, or would.
    #[inline]
    pub fn child_for(&self, place: Place) -> usize {
        self.children_while(|first| first <= place)
            .saturating_sub(1)
    }

    /// How many children have a first place for which `is_before` holds. It is usually all.
    #[inline]
    pub fn children_while(&self, is_before: impl Fn(Place) -> bool) -> usize {
        match self.children.last() {
            Some(last) if is_before(last.first) => self.children.len(),
            _ => (self.children).partition_point(|child| is_before(child.first)),
        }
    }

    /// Counts each child's box and the last window whether or not they are there, so that it need
    /// not be asked again when they come and go.
    fn heap_bytes(&self) -> usize {
        let summaries = (self.children.iter()).chain(self.children.first());
        allocated(size_of::<Self>())
            + allocated(self.children.capacity() * size_of::<Child>())
            + self.children.len() * size_of::<Node>()
            + (summaries.map(|child| child.summary.heap_bytes())).sum::<usize>()
    }
}
