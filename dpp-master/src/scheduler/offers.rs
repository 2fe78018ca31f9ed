//! One stream's splits that wait for a worker, in the order that they should go.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Instant;

use headrace_table::BlockId;

use super::fleet::WorkerId;

/// A reader that is no further than this behind another goes first, so that it catches up and they
/// share results. Readers that are further apart take turns.
const CATCH_UP_BLOCKS: u64 = 256;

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
    places: HashMap<BlockId, (Queue, u64)>,
    urgent: BTreeSet<BlockId>,
    open: BTreeSet<BlockId>,
    open_by_turn: BTreeMap<u64, BlockId>,
    reserved: BTreeSet<(WorkerId, BlockId)>,
}

impl Offers {
    pub fn put(&mut self, id: BlockId, queue: Queue, turn: u64) {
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

    pub fn remove(&mut self, id: BlockId) {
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

    pub fn queue_of(&self, id: BlockId) -> Option<&Queue> {
        self.places.get(&id).map(|(queue, _)| queue)
    }

    pub fn has_any_for_all(&self) -> bool {
        !self.urgent.is_empty() || !self.open.is_empty()
    }

    pub fn next_urgent(&self, suits: impl Fn(BlockId) -> bool) -> Option<BlockId> {
        self.urgent.iter().copied().find(|&id| suits(id))
    }

    pub fn next_ordinary(
        &self,
        worker: &WorkerId,
        suits: impl Fn(BlockId) -> bool,
    ) -> Option<BlockId> {
        let own = (worker.clone(), BlockId(0))..=(worker.clone(), BlockId(u64::MAX));
        let mut reserved = self.reserved.range(own).map(|&(_, id)| id);
        reserved.find(|&id| suits(id)).or_else(|| {
            let oldest = self.open_by_turn.values().copied().find(|&id| suits(id))?;
            let near = BlockId(oldest.0.saturating_sub(CATCH_UP_BLOCKS))..=oldest;
            self.open.range(near).copied().find(|&id| suits(id))
        })
    }
}
