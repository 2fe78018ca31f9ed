//! Reads a key's B-tree. `times` are always a first and a last, both included.

use super::entry::Run;
use super::error::Result;
use super::node::{Body, LastWindow, Node};
use super::pager::Pager;
use super::summary::Summary;
use super::tree::Tree;

impl Tree<'_> {
    /// Lends `read` the last `rows` entries within `times`, oldest first, in runs that are not empty.
    #[inline]
    pub fn newest<T>(
        &mut self,
        times: (i64, i64),
        mut rows: usize,
        read: impl FnOnce(&[Run]) -> T,
    ) -> Result<T> {
        // Most keys have a single leaf, and need no list of runs.
        if let Body::Leaf(leaf) = &self.root.body {
            let run = (leaf.between(&self.pager.home.shape.layout, times)).newest(rows);
            return Ok(read((!run.words.is_empty()).then_some(run).as_slice()));
        }
        let mut runs = Vec::new();
        newest(&mut self.pager, self.root, times, &mut rows, &mut runs)?;
        runs.reverse();
        Ok(read(&runs))
    }

    /// The summary of the entries within `times`. `empty` is used for it unless the tree has one.
    #[inline]
    pub fn window<'s>(
        &'s mut self,
        times: (i64, i64),
        empty: &'s mut Summary,
    ) -> Result<&'s Summary> {
        let shape = self.pager.home.shape;
        let last = match &mut self.root.body {
            Body::Leaf(leaf) => {
                empty.add(&shape.aggregators, leaf.between(&shape.layout, times));
                return Ok(empty);
            }
            Body::Branch(branch) => branch.last_window.take(),
        };
        let (mut summary, missing) = match last {
            Some(last) if last.times == times => (last.summary, None),
            Some(last) if last.times.0 == times.0 && last.times.1 < times.1 => {
                (last.summary, Some((last.times.1 + 1, times.1)))
            }
            Some(LastWindow { mut summary, .. }) => {
                summary.clear();
                (summary, Some(times))
            }
            None => (Summary::empty(&shape.aggregators), Some(times)),
        };
        if let Some(missing) = missing {
            summarise(&mut self.pager, self.root, i64::MAX, missing, &mut summary)?;
        }
        let Body::Branch(branch) = &mut self.root.body else {
            unreachable!("reading a tree does not change its shape");
        };
        let kept = branch.last_window.insert(LastWindow { times, summary });
        Ok(&kept.summary)
    }
}

/// Appends runs, newest first, until `wanted` more entries have been found.
fn newest<'n>(
    pager: &mut Pager,
    node: &'n mut Node,
    times: (i64, i64),
    wanted: &mut usize,
    runs: &mut Vec<Run<'n>>,
) -> Result<()> {
    match &mut node.body {
        Body::Leaf(leaf) => {
            let run = (leaf.between(&pager.home.shape.layout, times)).newest(*wanted);
            if !run.words.is_empty() {
                *wanted -= run.rows();
                runs.push(run);
            }
        }
        Body::Branch(branch) => {
            let end = branch.children_while(|first| first.time <= times.1);
            for child in branch.children[..end].iter_mut().rev() {
                let below = pager.visit(child.id, &mut child.node)?;
                newest(pager, below, times, wanted, runs)?;
                if *wanted == 0 || child.first.time < times.0 {
                    break;
                }
            }
        }
    }
    Ok(())
}

/// Adds the node's entries within `times` to `total`. None of the node's is later than `latest`.
fn summarise(
    pager: &mut Pager,
    node: &mut Node,
    latest: i64,
    times: (i64, i64),
    total: &mut Summary,
) -> Result<()> {
    let shape = pager.home.shape;
    match &mut node.body {
        Body::Leaf(leaf) => total.add(&shape.aggregators, leaf.between(&shape.layout, times)),
        Body::Branch(branch) => {
            let start = branch.children_while(|first| first.time < times.0);
            let end = branch.children_while(|first| first.time <= times.1);
            for at in start.saturating_sub(1)..end {
                let latest = (branch.children.get(at + 1)).map_or(latest, |next| next.first.time);
                let child = &mut branch.children[at];
                if times.0 <= child.first.time && latest <= times.1 {
                    total.merge(&shape.aggregators, &child.summary);
                } else {
                    let below = pager.visit(child.id, &mut child.node)?;
                    summarise(pager, below, latest, times, total)?;
                }
            }
        }
    }
    Ok(())
}
