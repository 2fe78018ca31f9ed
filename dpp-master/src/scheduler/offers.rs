//! One stream's splits that wait for a worker, in the order that they should go.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Instant;

use headrace_table::BlockId;

use super::demand::SplitId;
use super::fleet::WorkerId;

/// A reader that is no more than this many splits behind another goes first, so that it catches up and they
/// share results. Readers that are further apart take turns.
const CATCH_UP_SPLITS: u64 = 256;

#[derive(Clone, Debug, PartialEq)]
pub enum Queue {
    /// Wanted by a job that follows the head under an SLA.
    Urgent,
    Open,
    /// Kept, since this time, for the worker that has the block in its cache.
    Reserved(WorkerId, Instant),
}

#[derive(Default)]
pub struct Offers {
    /// With each split's turn, which is the order in which they were first wanted.
    places: HashMap<SplitId, (Queue, u64)>,
    urgent: BTreeSet<SplitId>,
    open: BTreeSet<SplitId>,
    open_by_turn: BTreeMap<u64, SplitId>,
    reserved: BTreeSet<(WorkerId, SplitId)>,
}

impl Offers {
    pub fn put(&mut self, id: SplitId, queue: Queue, turn: u64) {
        self.remove(id);
        match &queue {
            Queue::Urgent => _ = self.urgent.insert(id),
            Queue::Open => {
                self.open.insert(id);
                self.open_by_turn.insert(turn, id);
            }
            Queue::Reserved(worker, _) => _ = self.reserved.insert((worker.clone(), id)),
        }
        self.places.insert(id, (queue, turn));
    }

    pub fn remove(&mut self, id: SplitId) {
        match self.places.remove(&id) {
            None => {}
            Some((Queue::Urgent, _)) => _ = self.urgent.remove(&id),
            Some((Queue::Open, turn)) => {
                self.open.remove(&id);
                self.open_by_turn.remove(&turn);
            }
            Some((Queue::Reserved(worker, _), _)) => _ = self.reserved.remove(&(worker, id)),
        }
    }

    pub fn queue_of(&self, id: SplitId) -> Option<&Queue> {
        self.places.get(&id).map(|(queue, _)| queue)
    }

    pub fn has_any_for_all(&self) -> bool {
        !self.urgent.is_empty() || !self.open.is_empty()
    }

    pub fn next_urgent(&self, suits: impl Fn(SplitId) -> bool) -> Option<SplitId> {
        self.urgent.iter().copied().find(|&id| suits(id))
    }

    pub fn next_ordinary(
        &self,
        worker: &WorkerId,
        suits: impl Fn(SplitId) -> bool,
    ) -> Option<SplitId> {
        let at = |block| (worker.clone(), SplitId::before(BlockId(block)));
        let own = at(0)..at(u64::MAX);
        let mut reserved = self.reserved.range(own).map(|&(_, id)| id);
        reserved.find(|&id| suits(id)).or_else(|| {
            let oldest = self.open_by_turn.values().copied().find(|&id| suits(id))?;
            let reach = CATCH_UP_SPLITS * u64::from(oldest.blocks);
            let near = SplitId::before(BlockId(oldest.first.0.saturating_sub(reach)))..=oldest;
            self.open.range(near).copied().find(|&id| suits(id))
        })
    }
}
