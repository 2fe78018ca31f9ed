//! What the master knows that workers' read caches cannot: who will read a block next, and who has it.

use std::collections::{BTreeMap, BTreeSet};

use headrace_proto::v1::{JobSpec, LaterRead};
use headrace_table::BlockId;

use super::demand::{SplitId, Wanted};
use super::fleet::WorkerId;
use super::stream::Stream;

const MAX_HINTS: usize = 8;
/// Enough for terabytes of cache, in about 20 MB.
const MAX_CACHED_BLOCKS: usize = 1 << 18;

/// The worker that has each span in its cache, by its first block. It is only a guess, since caches evict.
#[derive(Default)]
pub struct Holders(BTreeMap<BlockId, WorkerId>);

impl Holders {
    pub fn of(&self, block: BlockId) -> Option<&WorkerId> {
        self.0.get(&block)
    }

    pub fn set(&mut self, block: BlockId, worker: &WorkerId) {
        self.0.insert(block, worker.clone());
        if self.0.len() > MAX_CACHED_BLOCKS {
            self.0.pop_last();
        }
    }

    pub fn unset(&mut self, block: BlockId, worker: &str) {
        if self.of(block).is_some_and(|holder| **holder == *worker) {
            self.0.remove(&block);
        }
    }

    /// Forgets the blocks that every reader has passed.
    pub fn forget_before(&mut self, block: BlockId) {
        self.0 = self.0.split_off(&block);
    }
}

pub fn runs_wanting(id: SplitId, stream: &Stream) -> Vec<u64> {
    let wanting = (stream.windows()).filter(|(_, window)| window.blocks().contains(&id.first));
    let runs: BTreeSet<_> = wanting.map(|(key, _)| key.run).collect();
    runs.into_iter().take(MAX_HINTS).collect()
}

/// Who else will read the columns that `job` is about to read of `span`, nearest first.
/// Workers have `room` bytes for each stream's results.
pub fn later_reads<'a>(
    streams: impl Iterator<Item = &'a Stream>,
    job: &JobSpec,
    span: &Wanted,
    room: u64,
) -> Vec<LaterRead> {
    let mut reads = Vec::new();
    for stream in streams {
        let distances = distances_to(span, stream, room);
        if distances.is_empty() {
            continue;
        }
        let mut columns = stream.job.columns.clone();
        columns.retain(|column| job.columns.binary_search(column).is_ok());
        if !columns.is_empty() {
            reads.extend(
                distances
                    .into_iter()
                    .map(|(blocks_behind, reader)| LaterRead {
                        columns: columns.clone(),
                        blocks_behind,
                        reader,
                    }),
            );
        }
    }
    reads.sort_by_key(|read| read.blocks_behind);
    reads.truncate(MAX_HINTS);
    reads
}

/// How far `span` lies ahead of each run of `stream` that will not find its result in memory.
fn distances_to(span: &Wanted, stream: &Stream, room: u64) -> Vec<(u64, u64)> {
    let (id, block, splits) = (span.id(), &span.blocks[0], &stream.splits);
    let coming = stream.windows().filter(|(key, window)| {
        window.blocks().start <= id.first && !key.end.excludes(block.first, block.commit_time)
    });
    let mut windows: Vec<_> = coming
        .map(|(key, window)| (id.first.0 - window.blocks().start.0, key.run, window.len()))
        .collect();
    windows.sort_unstable();
    let is_begun = match splits.pending.get(&id) {
        Some(pending) => !pending.leases.is_empty(),
        None => splits.all.contains_key(&id),
    };
    let in_memory = room / splits.usual.result_bytes_of(span.bytes).max(1);
    // Jobs that are close together make one read between them.
    let mut last_read = is_begun.then_some(0);
    let mut distances = Vec::new();
    for (distance, run, in_window) in windows {
        let shared_within = (in_memory.max(in_window as u64)).saturating_mul(id.blocks.into());
        if last_read.is_none_or(|last| distance - last > shared_within) {
            distances.push((distance, run));
            last_read = Some(distance);
        }
    }
    distances
}
