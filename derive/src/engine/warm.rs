//! Fetches the newest part of many trees into the processor's cache at once.
//!
//! Going down one tree waits for memory at every pointer, and that would be most of a row's cost.
//! Here each loop follows one pointer of every tree, so the processor overlaps the waits.

use super::node::{Body, Node, Shape};

/// The words in a line of the processor's cache.
const LINE_WORDS: usize = 8;

pub(super) fn warm<'a>(shape: &Shape, roots: impl Iterator<Item = &'a Node>) {
    // Each node, and how many of its newest rows are likely to be read.
    let mut nodes: Vec<_> = roots.map(|root| (root, shape.likely_rows)).collect();
    let (mut branches, mut children, mut touched) = (Vec::new(), Vec::new(), 0);
    while !nodes.is_empty() {
        nodes.iter().for_each(|(node, _)| touched ^= node.used);
        for (node, rows) in nodes.drain(..) {
            match &node.body {
                Body::Branch(branch) => branches.push((&**branch, rows)),
                Body::Leaf(leaf) => {
                    let all = leaf.all(&shape.layout);
                    let words = all.newest(rows).words.iter().rev().step_by(LINE_WORDS);
                    touched ^= words.fold(0, |all, word| all ^ word);
                    touched ^= all.words.first().unwrap_or(&0);
                    let bytes = all
                        .heap
                        .iter()
                        .rev()
                        .step_by(8 * LINE_WORDS)
                        .take(rows / 4 + 1);
                    touched ^= u64::from(bytes.fold(0, |all, byte| all ^ byte));
                }
            }
        }
        for (branch, rows) in branches.drain(..) {
            let mut newest = branch.children.iter().rev();
            children.extend(newest.next().map(|child| (child, rows)));
            // The last leaf is half full on average, so a long history reaches the one before.
            if rows > shape.limits.leaf_rows / 2 {
                children.extend(newest.next().map(|child| (child, rows / 2)));
            }
            touched ^= (branch.last_window.as_ref()).map_or(0, |last| last.summary.touch());
        }
        for (child, rows) in children.drain(..) {
            touched ^= child.summary.touch();
            nodes.extend(child.node.as_deref().map(|node| (node, rows)));
        }
    }
    std::hint::black_box(touched);
}
