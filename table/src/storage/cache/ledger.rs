//! Decides what the cache keeps. Pure: it is given the time, and does no I/O.
//!
//! A job reads each block once, so by the time that another job comes, LRU has usually evicted the
//! block in favour of others that it will evict too. But the master knows who will come, and how
//! soon. So a block is kept only for a reader that has still to read it, and it gives way only to
//! one that will be read sooner: Belady's rule, with distance in blocks for time.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::{Duration, Instant};

use lru::LruCache;
use serde::Deserialize;

use super::pack::{Pack, PackId, Piece};
use crate::{BlockId, ColumnId};

/// What is kept for a reader that has not been heard of for this long gives way to anything.
const READER_TIMEOUT: Duration = Duration::from_secs(120);
/// Splits are read out of order, so a reader has passed a block only once it is this far beyond.
const OVERTAKING_BLOCKS: u64 = 256;

/// What the cache takes in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Admission {
    /// What another running job has still to read. The soonest wanted stays.
    #[default]
    Planned,
    /// All that is read. The most recently read stays.
    All,
}

/// A run of a job, by the master's name for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ReaderId(pub u64);

/// Who is reading a block now, and who will.
#[derive(Clone, Debug, Default)]
pub struct Demand {
    pub readers: Vec<ReaderId>,
    pub later: Vec<LaterRead>,
}

#[derive(Clone, Debug)]
pub struct LaterRead {
    pub reader: ReaderId,
    /// How many blocks it has to read first.
    pub blocks_behind: u64,
    /// Ascending.
    pub columns: Vec<ColumnId>,
}

pub(super) struct Ledger {
    admission: Admission,
    capacity: u64,
    bytes: u64,
    held: LruCache<BlockId, Held>,
    readers: BTreeMap<ReaderId, Reader>,
    dropped: Vec<PackId>,
}

struct Held {
    file: String,
    packs: Vec<Pack>,
    kept_for: Option<ReaderId>,
}

struct Reader {
    at: u64,
    heard: Instant,
    /// The held blocks whose next reader this is.
    awaited: BTreeSet<BlockId>,
}

impl Ledger {
    pub fn new(admission: Admission, capacity: u64) -> Self {
        Self {
            admission,
            capacity,
            bytes: 0,
            held: LruCache::unbounded(),
            readers: BTreeMap::new(),
            dropped: Vec::new(),
        }
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn holds(&self, block: BlockId) -> bool {
        self.held.contains(&block)
    }

    pub fn blocks(&self) -> Vec<(BlockId, String)> {
        let blocks = self.held.iter().map(|(&id, held)| (id, held.file.clone()));
        let mut blocks: Vec<_> = blocks.collect();
        blocks.sort_unstable();
        blocks
    }

    /// The packs that hold any of `pieces`.
    pub fn packs_with(&mut self, block: BlockId, file: &str, pieces: &[Piece]) -> Vec<Pack> {
        let Some(held) = self.held.get(&block).filter(|held| held.file == file) else {
            return Vec::new();
        };
        let wanted: HashSet<_> = pieces.iter().collect();
        let is_wanted = |pack: &&Pack| pack.pieces.iter().any(|piece| wanted.contains(piece));
        held.packs.iter().filter(is_wanted).cloned().collect()
    }

    /// Notes that `pieces` of a block have just been read, and returns the packs to store for it.
    pub fn offer(
        &mut self,
        (block, file): (BlockId, &str),
        mut pieces: Vec<Piece>,
        demand: &Demand,
        now: Instant,
        pack: impl FnOnce(Vec<Piece>) -> Vec<Pack>,
    ) -> Vec<Pack> {
        // Out of the books meanwhile, so that the block does not give way to itself.
        let mut packs = match self.remove(block) {
            Some(held) if held.file == file => held.packs,
            Some(moved) => self.drop_packs(moved.packs),
            None => Vec::new(),
        };
        let next = demand.later.iter().min_by_key(|later| later.blocks_behind);
        let next = next.filter(|_| self.admission == Admission::Planned);
        if self.admission == Admission::Planned {
            self.hear(block, demand, now);
            if next.is_none() {
                return self.drop_packs(packs);
            }
            pieces.retain(|piece| demand.later.iter().any(|later| later.wants(piece)));
        }
        let held: HashSet<_> = packs.iter().flat_map(|pack| pack.pieces.iter()).collect();
        pieces.retain(|piece| !held.contains(piece));

        let mut admitted = pack(pieces);
        let needed = packs.iter().chain(&admitted).map(Pack::charge).sum();
        if !self.make_room(needed, next.map(|next| next.blocks_behind), now) {
            admitted = self.drop_packs(admitted);
        }
        packs.extend(admitted.iter().cloned());
        let (file, kept_for) = (file.to_owned(), next.map(|next| next.reader));
        self.insert(
            block,
            Held {
                file,
                packs,
                kept_for,
            },
        );
        admitted
    }

    pub fn forget(&mut self, block: BlockId) {
        if let Some(held) = self.remove(block) {
            self.drop_packs(held.packs);
        }
    }

    /// Notes that the disk does not have a pack after all.
    pub fn lose(&mut self, block: BlockId, pack: PackId) {
        if let Some(mut held) = self.remove(block) {
            held.packs.retain(|held| held.id != pack);
            self.dropped.push(pack);
            self.insert(block, held);
        }
    }

    /// The packs that have left the books since the last call.
    pub fn take_dropped(&mut self) -> Vec<PackId> {
        std::mem::take(&mut self.dropped)
    }

    fn hear(&mut self, block: BlockId, demand: &Demand, now: Instant) {
        (self.readers).retain(|_, reader| !reader.awaited.is_empty() || !reader.has_gone(now));
        let here = demand.readers.iter().map(|&id| (id, 0));
        let behind = (demand.later.iter()).map(|later| (later.reader, later.blocks_behind));
        for (id, blocks_behind) in here.chain(behind) {
            let reader = self.readers.entry(id).or_insert_with(|| Reader {
                at: 0,
                heard: now,
                awaited: BTreeSet::new(),
            });
            (reader.at, reader.heard) = (block.0.saturating_sub(blocks_behind), now);
        }
    }

    /// Evicts until `bytes` fit, for a block that will be read in `distance` blocks' time.
    fn make_room(&mut self, bytes: u64, distance: Option<u64>, now: Instant) -> bool {
        while bytes <= self.capacity && self.bytes + bytes > self.capacity {
            let victim = match distance {
                None => self.held.peek_lru().map(|(&block, _)| block),
                // Trading a block for one that is only a little nearer just wears the SSD.
                Some(distance) => (self.readers.values())
                    .filter_map(|reader| reader.farthest(now))
                    .max()
                    .filter(|&(farthest, _)| farthest > distance.saturating_add(distance / 4 + 1))
                    .map(|(_, block)| block),
            };
            match victim {
                Some(block) => self.forget(block),
                None => return false,
            }
        }
        bytes <= self.capacity
    }

    fn insert(&mut self, block: BlockId, held: Held) {
        if held.packs.is_empty() {
            return;
        }
        if let Some(reader) = held.kept_for.and_then(|id| self.readers.get_mut(&id)) {
            reader.awaited.insert(block);
        }
        self.bytes += held.charge();
        self.held.put(block, held);
    }

    fn remove(&mut self, block: BlockId) -> Option<Held> {
        let held = self.held.pop(&block)?;
        if let Some(reader) = held.kept_for.and_then(|id| self.readers.get_mut(&id)) {
            reader.awaited.remove(&block);
        }
        self.bytes -= held.charge();
        Some(held)
    }

    /// Returns the emptied list.
    fn drop_packs(&mut self, mut packs: Vec<Pack>) -> Vec<Pack> {
        self.dropped.extend(packs.drain(..).map(|pack| pack.id));
        packs
    }
}

impl LaterRead {
    fn wants(&self, piece: &Piece) -> bool {
        self.columns.binary_search(&piece.column).is_ok()
    }
}

impl Held {
    fn charge(&self) -> u64 {
        self.packs.iter().map(Pack::charge).sum()
    }
}

impl Reader {
    fn has_gone(&self, now: Instant) -> bool {
        now.saturating_duration_since(self.heard) > READER_TIMEOUT
    }

    /// The awaited block that it will read last, or never, and how far off that is.
    fn farthest(&self, now: Instant) -> Option<(u64, BlockId)> {
        let (&first, &last) = (self.awaited.first()?, self.awaited.last()?);
        Some(match self.at.saturating_sub(first.0) > OVERTAKING_BLOCKS {
            true => (u64::MAX, first),
            false if self.has_gone(now) => (u64::MAX, last),
            false => (last.0.saturating_sub(self.at), last),
        })
    }
}

#[cfg(test)]
mod tests;
