//! Spans: consecutive blocks that share a row group, and so are fetched and decoded at once.
//!
//! A merge joins small blocks into one row group, up to the limits of a single block. Row groups are
//! never split, so a span stays a span in whichever file it comes to lie.

use std::ops::Range;
use std::sync::Arc;

use crate::{Block, BlockId, ColumnId, Position, Timestamp};

/// All the blocks of a row group, or a run of them. It is never empty, and cheap to clone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Span(Arc<[Block]>);

impl From<Block> for Span {
    fn from(block: Block) -> Self {
        Self(Arc::new([block]))
    }
}

impl Span {
    /// Cuts `blocks` into the longest spans that they make.
    pub fn cut(blocks: impl IntoIterator<Item = Block>) -> Vec<Self> {
        let (mut spans, mut run) = (Vec::new(), Vec::<Block>::new());
        for block in blocks {
            if run.last().is_some_and(|last| !last.adjoins(&block)) {
                spans.push(Self(run.drain(..).collect()));
            }
            run.push(block);
        }
        spans.extend((!run.is_empty()).then(|| Self(run.into())));
        spans
    }

    pub fn blocks(&self) -> &[Block] {
        &self.0
    }

    pub fn first(&self) -> &Block {
        &self.0[0]
    }

    pub fn last(&self) -> &Block {
        &self.0[self.0.len() - 1]
    }

    pub fn ids(&self) -> Range<BlockId> {
        self.first().id..BlockId(self.last().id.0 + 1)
    }

    /// Whether it has all the blocks of its row group. If not, it costs as much to read as they do.
    pub fn is_whole(&self) -> bool {
        self.ids() == self.first().row_group_blocks()
    }

    /// Those of its blocks that are among `ids`, if any are.
    pub fn slice(&self, ids: Range<BlockId>) -> Option<Self> {
        let [start, end] = [ids.start, ids.end].map(|id| self.0.partition_point(|b| b.id < id));
        match end.saturating_sub(start) {
            0 => None,
            all if all == self.0.len() => Some(self.clone()),
            _ => Some(Self(self.0[start..end].into())),
        }
    }

    /// With each block [as a reader of `columns` sees it](Block::as_read_by).
    #[must_use]
    pub fn as_read_by(&self, columns: &[ColumnId]) -> Self {
        let blocks = self.0.iter().cloned();
        Self(blocks.map(|block| block.as_read_by(columns)).collect())
    }

    /// How many rows have not been erased.
    pub fn stored_rows(&self) -> u32 {
        self.0.iter().map(Block::stored_rows).sum()
    }

    pub fn decoded_bytes(&self) -> u64 {
        self.0.iter().map(|block| block.decoded_bytes).sum()
    }

    /// The highest of its blocks'. A change to any of them raises it, since revisions only rise.
    pub fn revision(&self) -> u64 {
        self.0.iter().map(|block| block.revision).fold(0, u64::max)
    }

    /// Rises whenever a block loses rows, or the values of any of `columns` change in one.
    pub fn revision_for(&self, columns: &[ColumnId]) -> u64 {
        let revisions = self.0.iter().map(|block| block.revision_for(columns));
        revisions.fold(0, u64::max)
    }

    /// The earliest and the latest; `None` if the table has no event time or all are null.
    pub fn event_times(&self) -> Option<(Timestamp, Timestamp)> {
        let ranges = self.0.iter().filter_map(|block| block.event_times);
        ranges.reduce(|(min, max), (earliest, latest)| (min.min(earliest), max.max(latest)))
    }

    /// The positions of the rows that have not been erased, as the file orders them.
    pub fn positions(&self) -> impl Iterator<Item = Position> {
        self.0.iter().flat_map(Block::positions)
    }

    /// Each block, and where its rows lie among the span's stored rows.
    pub fn row_ranges(&self) -> impl Iterator<Item = (&Block, Range<usize>)> {
        self.0.iter().scan(0, |next, block| {
            let start = *next;
            *next += block.stored_rows() as usize;
            Some((block, start..*next))
        })
    }
}
