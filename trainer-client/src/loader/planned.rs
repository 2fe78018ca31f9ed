//! A span of blocks, as the master planned it for one stretch.

use std::ops::Range;
use std::sync::Arc;

use headrace_master::bulletin::{BlockNotice, Notices, Roster, SplitNotice};
use headrace_proto::v1::{PlanReply, PlannedBlock, RevisedBlock, SpanName};
use headrace_table::wire::{Wire, WireError};
use headrace_table::{Block, BlockId, Position, Timestamp};
use tokio::sync::OnceCell;

use super::stretch::Stretch;

/// Its rows are numbered from 0 among those that the job keeps, in stream order.
pub struct Planned {
    pub stretch: Arc<Stretch>,
    pub worker: String,
    /// Of workers' time, when it was planned.
    pub storage_share: f64,
    pub name: SpanName,
    /// Its one block in full, for a worker that cannot find it by name.
    pub description: OnceCell<Block>,
    /// Never empty. Each comes with the number of its first row.
    notices: Vec<(BlockNotice, usize)>,
    decoded_bytes: u64,
}

/// Two stretches of a replay can share a span, and each has its own `Planned`.
impl PartialEq for Planned {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

/// What a reply tells of, whichever form it has.
#[derive(Default)]
pub struct News {
    pub spans: Vec<Arc<Planned>>,
    /// Their blocks that have changed since the run began, ascending.
    pub revised: Vec<RevisedBlock>,
}

impl News {
    /// `reply` begins at block `from`, in a run that began at the table's `revision`.
    pub fn read(
        reply: &mut PlanReply,
        (mut from, revision): (BlockId, u64),
        stretch: &Arc<Stretch>,
        roster: &mut Roster,
    ) -> Result<Self, WireError> {
        let (mut news, storage_share) = (Self::default(), reply.storage_share);
        for planned in std::mem::take(&mut reply.blocks) {
            let PlannedBlock { counts, worker, .. } = planned;
            let block = Block::from_either(planned.block, &planned.block_json)?;
            let notice = BlockNotice {
                counts: counts.unwrap_or_default(),
                ..BlockNotice::of(&block)
            };
            let split = SplitNotice {
                blocks: &[notice],
                revision: block.revision,
                decoded_bytes: block.decoded_bytes,
                worker: 0,
            };
            news.revised
                .extend((block.revision > revision).then_some(RevisedBlock {
                    block: block.id.0,
                    is_contested: planned.is_contested,
                }));
            news.spans.push(Arc::new(Planned {
                description: block.into(),
                ..Planned::new(stretch, split, worker, storage_share)
            }));
        }
        if !reply.bulletins.is_empty() {
            roster.update(reply);
            news.revised = std::mem::take(&mut reply.revised);
        }
        for bulletin in &reply.bulletins {
            let notices = Notices::read(bulletin, from)?;
            from.0 += notices.blocks().len() as u64;
            for split in notices.splits() {
                let worker = roster.address(split.worker)?.to_owned();
                (news.spans).push(Arc::new(Planned::new(
                    stretch,
                    split,
                    worker,
                    storage_share,
                )));
            }
        }
        Ok(news)
    }
}

impl Planned {
    fn new(stretch: &Arc<Stretch>, split: SplitNotice, worker: String, storage_share: f64) -> Self {
        let mut next_row = 0usize;
        let numbered = split.blocks.iter().map(|block| {
            let first_row = next_row;
            next_row = next_row.saturating_add(block.counts.kept as usize);
            (*block, first_row)
        });
        Self {
            stretch: stretch.clone(),
            worker,
            storage_share,
            name: split.name(),
            description: OnceCell::new(),
            notices: numbered.collect(),
            decoded_bytes: split.decoded_bytes,
        }
    }

    pub fn ids(&self) -> Range<BlockId> {
        let first = self.name.first_block;
        BlockId(first)..BlockId(first.saturating_add(self.name.blocks.into()))
    }

    /// Each block, with its rows.
    pub fn blocks(&self) -> impl Iterator<Item = (&BlockNotice, Range<usize>)> {
        let notices = self.notices.iter();
        notices.map(|(block, first)| {
            (
                block,
                *first..first.saturating_add(block.counts.kept as usize),
            )
        })
    }

    pub fn block_of(&self, row: usize) -> &BlockNotice {
        &self.notices[self.index_of(row)].0
    }

    /// The places, among its blocks, of those that have any of `rows`.
    pub fn blocks_with(&self, rows: Range<usize>) -> impl Iterator<Item = usize> {
        let places = self.index_of(rows.start)..=self.index_of(rows.end.saturating_sub(1));
        places.filter(|&place| self.notices[place].0.counts.kept > 0)
    }

    /// The blocks at `places` as a span of their own, and the numbers that its rows have here.
    pub fn part(self: &Arc<Self>, places: Range<usize>) -> (Arc<Self>, Range<usize>) {
        let notices = &self.notices[places];
        let ((_, start), (last, last_start)) = (notices[0], notices[notices.len() - 1]);
        let rows = start..last_start + last.counts.kept as usize;
        if notices.len() == self.notices.len() {
            return (self.clone(), rows);
        }
        let split = SplitNotice {
            blocks: &Vec::from_iter(notices.iter().map(|(block, _)| *block)),
            revision: self.name.revision,
            decoded_bytes: self.bytes_of(rows.len()),
            worker: 0,
        };
        let part = Self::new(
            &self.stretch,
            split,
            self.worker.clone(),
            self.storage_share,
        );
        (Arc::new(part), rows)
    }

    pub fn commit_time_at(&self, position: Position) -> Timestamp {
        let begun = (self.notices).partition_point(|(block, _)| block.first <= position);
        self.notices[begun.saturating_sub(1)].0.commit_time
    }

    pub fn first_position(&self) -> Position {
        self.notices[0].0.first
    }

    /// About what so many of its rows take in the table, with all their columns.
    pub fn bytes_of(&self, rows: usize) -> u64 {
        let end = self.notices[self.notices.len() - 1].0.end();
        let positions = end.0.saturating_sub(self.first_position().0);
        self.decoded_bytes.saturating_mul(rows as u64) / positions.max(1)
    }

    fn index_of(&self, row: usize) -> usize {
        let begun = self.notices.partition_point(|(_, first)| *first <= row);
        begun.saturating_sub(1)
    }
}
