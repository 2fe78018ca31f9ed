//! The rows of one rule: adding blocks, asking for values, and retracting.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use arrow_array::ArrayRef;
use headrace_table::{BlockId, RangeSet, Timestamp};

use super::answers::Answers;
use super::entry::Place;
use super::error::{EngineError, Result};
use super::forest::{Access, Forest};
use super::pool::Pool;
use super::record::{Trace, read_traces, write_traces};
use super::rows::{Additions, Questions, Rows};
use super::rule::Kind;
use super::store::{RecordKey, Store};
use super::tree::Tree;

/// Blocks are listed this many at a time to be retracted.
const BLOCKS_PER_SCAN: usize = 1024;

/// The state of one rule. Each block in it has a *tag*, which is the caller's to choose.
///
/// Calls that change an index take turns. Different indexes may be changed in parallel.
#[derive(Clone)]
pub struct Index {
    pub(super) pool: Arc<Pool>,
    pub(super) forest: Arc<Forest>,
}

impl Index {
    /// Gives each row its values, and then adds it. The block must not be before
    /// [`Self::next_block`]. A lookup's rows are added with [`Self::absorb`] instead.
    ///
    /// There is an array for each of the rule's output types. Strings are in dictionaries.
    pub fn advance(&self, block: BlockId, tag: u64, rows: &Rows) -> Result<Vec<ArrayRef>> {
        let (rule, shape) = (&self.forest.rule, &self.forest.shape);
        if matches!(rule.kind, Kind::Lookup { .. }) {
            let reason = "a lookup is not asked with the rows that it holds";
            return Err(EngineError::Invalid(reason.into()));
        }
        let questions = Questions::of(rows, &self.pool.hasher)?;
        let additions = Additions::of(rows, &questions, rule, &shape.layout)?;
        let mut answers = Answers::new(rule, shape, questions.keys.len())?;
        self.change(|| {
            let next = self.next_block();
            if block < next {
                return Err(EngineError::Invalid(format!(
                    "block {block} cannot be derived from a state that has reached block {next}"
                )));
            }
            let (mut late_rows, traces) = (0, additions.traces());
            let (pool, keys) = (&self.pool, &questions.keys);
            let visited = pool.visit(&self.forest, keys, Access::Change, |at, mut tree| {
                answers.push(tree.as_deref_mut(), questions.times[at])?;
                if let Some(tree) = tree.filter(|_| additions.keys[at].is_some())
                    && !tree.insert(additions.entry(at))?
                {
                    late_rows += u64::from(was_missed(tree, questions.times[at], rule.delay)?);
                }
                Ok(())
            });
            let arrays = visited.and_then(|()| answers.finish(&questions.rows));
            if arrays.is_ok() {
                self.record(block, tag, &traces)?;
                self.forest.late_rows.fetch_add(late_rows, Relaxed);
            } else {
                self.remove(&traces)?;
            }
            arrays
        })
    }

    /// Adds a block's rows without computing anything. Blocks may come in any order. One that is
    /// already held is replaced, and [`Self::ask`] meanwhile misses no row that stays.
    pub fn absorb(&self, block: BlockId, tag: u64, rows: &Rows) -> Result<()> {
        let (rule, shape) = (&self.forest.rule, &self.forest.shape);
        let questions = Questions::of(rows, &self.pool.hasher)?;
        let additions = Additions::of(rows, &questions, rule, &shape.layout)?;
        let traces = additions.traces();
        self.change(|| {
            let mut gone = self.traces(block)?.unwrap_or_default();
            let replaces = !gone.is_empty();
            gone.retain(|old| {
                let at = traces.binary_search_by_key(&old.order(), Trace::order);
                !at.is_ok_and(|at| traces[at] == *old)
            });
            self.remove(&gone)?;
            let (pool, keys) = (&self.pool, &additions.keys);
            pool.visit(&self.forest, keys, Access::Change, |row, tree| {
                let Some(tree) = tree else { return Ok(()) };
                let entry = additions.entry(row);
                if replaces {
                    tree.remove(Place::of(entry.words))?;
                }
                tree.insert(entry).map(drop)
            })?;
            self.record(block, tag, &traces)
        })
    }

    /// What each row would get if it came next, as [`Self::advance`] gives it. Nothing is added,
    /// so these rows do not see each other.
    ///
    /// It does not wait for a call that is changing the index, and sees those of each key's rows
    /// that have been added so far.
    pub fn ask(&self, rows: &Rows) -> Result<Vec<ArrayRef>> {
        self.check()?;
        let questions = Questions::of(rows, &self.pool.hasher)?;
        let (forest, keys) = (&self.forest, &questions.keys);
        let mut answers = Answers::new(&forest.rule, &forest.shape, keys.len())?;
        self.pool.visit(forest, keys, Access::Read, |row, tree| {
            answers.push(tree, questions.times[row])
        })?;
        answers.finish(&questions.rows)
    }

    /// Takes out a block, if it is held. [`Self::next_block`] stays.
    pub fn retract(&self, block: BlockId) -> Result<()> {
        self.change(|| self.remove_block(block))
    }

    /// Takes out a block's rows at these positions in the table, and gives the block a new tag.
    /// Does nothing if the block is not held.
    pub fn retract_rows(&self, block: BlockId, tag: u64, positions: &RangeSet) -> Result<()> {
        self.change(|| {
            let Some(traces) = self.traces(block)? else {
                return Ok(());
            };
            let is_gone = |trace: &Trace| positions.contains(trace.place.position);
            let (gone, kept): (Vec<_>, Vec<_>) = traces.into_iter().partition(is_gone);
            self.remove(&gone)?;
            self.record(block, tag, &kept)
        })
    }

    /// Takes out this block and all later ones, so that it can be advanced again.
    pub fn retract_from(&self, block: BlockId) -> Result<()> {
        self.change(|| {
            self.remove_blocks(block..BlockId(u64::MAX))?;
            let mut progress = self.forest.progress.lock();
            progress.next_block = progress.next_block.min(block);
            Ok(())
        })
    }

    /// Takes out all the blocks before this one, and raises [`Self::next_block`] to it.
    pub fn retract_before(&self, block: BlockId) -> Result<()> {
        self.change(|| {
            self.remove_blocks(BlockId(0)..block)?;
            let mut progress = self.forest.progress.lock();
            progress.floor = progress.floor.max(block);
            progress.next_block = progress.next_block.max(block);
            Ok(())
        })
    }

    /// The block after the highest that was added, or 0.
    pub fn next_block(&self) -> BlockId {
        self.forest.progress.lock().next_block
    }

    /// `None` if the block is not held.
    pub fn tag_of(&self, block: BlockId) -> Result<Option<u64>> {
        let tags = self.tags(block..BlockId(block.0.saturating_add(1)))?;
        Ok(tags.first().map(|&(_, tag)| tag))
    }

    /// The held ones of these blocks, in order.
    pub fn tags(&self, blocks: Range<BlockId>) -> Result<Vec<(BlockId, u64)>> {
        self.check()?;
        (self.store()).tags(self.forest.id, self.possible(blocks), usize::MAX)
    }

    /// A few bytes of the caller's, which each checkpoint saves. Empty in a new index.
    pub fn note(&self) -> Vec<u8> {
        self.forest.progress.lock().note.clone()
    }

    pub fn set_note(&self, note: Vec<u8>) {
        let _gate = self.pool.gate.read();
        self.forest.progress.lock().note = note;
    }

    /// How many rows it holds. Those that are visible to none are not held.
    pub fn rows(&self) -> u64 {
        self.forest.counts().rows
    }

    /// How many rows [`Self::advance`] has added, since opening, whose time was before the horizon
    /// of a row that their key already had. Lateness that `delay` covers changes no value.
    pub fn late_rows(&self) -> u64 {
        self.forest.late_rows.load(Relaxed)
    }

    fn store(&self) -> &Store {
        &self.pool.store
    }

    fn check(&self) -> Result<()> {
        self.store().check()?;
        self.forest.check()
    }

    fn change<T>(&self, change: impl FnOnce() -> Result<T>) -> Result<T> {
        let (_gate, _changing) = (self.pool.gate.read(), self.forest.changing.lock());
        let _guard = FailOnPanic(self.store());
        self.check()?;
        change()
    }

    /// The part of `blocks` in which any can be held.
    fn possible(&self, blocks: Range<BlockId>) -> Range<BlockId> {
        let progress = self.forest.progress.lock();
        blocks.start.max(progress.floor)..blocks.end.min(progress.next_block)
    }

    fn traces(&self, block: BlockId) -> Result<Option<Vec<Trace>>> {
        match block < self.next_block() {
            true => (self.store()).get(RecordKey::Traces(self.forest.id, block), read_traces),
            false => Ok(None),
        }
    }

    fn record(&self, block: BlockId, tag: u64, traces: &[Trace]) -> Result<()> {
        let (store, id) = (self.store(), self.forest.id);
        store.put(RecordKey::Traces(id, block), &write_traces(traces))?;
        store.put(RecordKey::Tag(id, block), &tag.to_le_bytes())?;
        let mut progress = self.forest.progress.lock();
        progress.floor = progress.floor.min(block);
        progress.next_block = progress.next_block.max(BlockId(block.0.saturating_add(1)));
        Ok(())
    }

    fn remove(&self, traces: &[Trace]) -> Result<()> {
        self.check()?;
        let keys: Vec<_> = traces.iter().map(|trace| Some(trace.key)).collect();
        (self.pool).visit(&self.forest, &keys, Access::Change, |row, tree| {
            tree.map_or(Ok(()), |tree| tree.remove(traces[row].place))
        })
    }

    fn remove_block(&self, block: BlockId) -> Result<()> {
        let Some(traces) = self.traces(block)? else {
            return Ok(());
        };
        self.remove(&traces)?;
        (self.store()).delete(RecordKey::Traces(self.forest.id, block))?;
        self.store().delete(RecordKey::Tag(self.forest.id, block))
    }

    fn remove_blocks(&self, blocks: Range<BlockId>) -> Result<()> {
        let mut rest = self.possible(blocks);
        loop {
            let held = (self.store()).tags(self.forest.id, rest.clone(), BLOCKS_PER_SCAN)?;
            let Some(&(last, _)) = held.last() else {
                return Ok(());
            };
            (held.iter()).try_for_each(|&(block, _)| self.remove_block(block))?;
            rest.start = BlockId(last.0 + 1);
        }
    }
}

/// Whether the tree has a row that would have seen one of this time, had that come first.
fn was_missed(tree: &mut Tree, time: i64, delay: Duration) -> Result<bool> {
    match Timestamp(time).saturating_add(delay).0.checked_add(1) {
        Some(first) => tree.newest((first, i64::MAX), 1, |runs| !runs.is_empty()),
        None => Ok(false),
    }
}

/// Keeps a change that a panic cut short out of any checkpoint.
struct FailOnPanic<'a>(&'a Store);

impl Drop for FailOnPanic<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.0.damaged("a change to it was cut short");
        }
    }
}
