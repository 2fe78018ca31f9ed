//! What readers ask of the scheduler.

use headrace_proto::v1::{BlockInfo, JobSpec, SpanName};
use headrace_table::wire::Wire;
use headrace_table::{BlockId, ColumnId, Span};

use crate::RunEnd;
use crate::bulletin::BlockNotice;

/// One rank's reading of one job.
pub struct Reading<'a> {
    pub id: &'a str,
    /// The same for all ranks of a run.
    pub run: u64,
    pub job: &'a JobSpec,
    pub end: RunEnd,
    pub is_urgent: bool,
    /// It cannot read bulletins, and is told of each block in full.
    pub is_older: bool,
}

/// The blocks of a split. Splits of one stream overlap if their runs begin or end inside a row
/// group, or if a merge came between them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SplitId {
    pub first: BlockId,
    pub blocks: u32,
}

impl SplitId {
    /// Sorts just before the splits that begin at `first`.
    pub fn before(first: BlockId) -> Self {
        Self { first, blocks: 0 }
    }

    pub fn end(self) -> BlockId {
        BlockId(self.first.0 + u64::from(self.blocks))
    }
}

/// A span that a reader wants.
#[derive(Clone, Debug, Default)]
pub struct Wanted {
    /// Never empty.
    pub blocks: Vec<BlockNotice>,
    /// The blocks whose revision is not 0, with it.
    pub revised: Vec<(BlockId, u64)>,
    /// Decoded.
    pub bytes: u64,
    /// A lone block goes to its worker in full, so that a live row need not wait for the worker to
    /// read the log.
    pub description: Option<BlockInfo>,
}

impl Wanted {
    /// For a job that reads `columns`.
    pub fn of(span: &Span, columns: &[ColumnId]) -> Self {
        let span = span.as_read_by(columns);
        let revised = span.blocks().iter().filter(|block| block.revision > 0);
        Self {
            blocks: span.blocks().iter().map(BlockNotice::of).collect(),
            revised: revised.map(|block| (block.id, block.revision)).collect(),
            bytes: span.decoded_bytes(),
            description: (span.blocks().len() == 1).then(|| span.first().to_message()),
        }
    }

    pub fn id(&self) -> SplitId {
        SplitId {
            first: self.blocks[0].id,
            blocks: self.blocks.len() as u32,
        }
    }

    pub fn revision(&self) -> u64 {
        let revisions = self.revised.iter().map(|&(_, revision)| revision);
        revisions.max().unwrap_or(0)
    }

    pub fn name(&self) -> SpanName {
        SpanName {
            first_block: self.id().first.0,
            blocks: self.id().blocks,
            revision: self.revision(),
        }
    }

    pub fn rows(&self) -> u64 {
        self.blocks.iter().map(|block| u64::from(block.rows)).sum()
    }

    /// None for a lone block.
    pub fn halves(&self) -> Option<[Self; 2]> {
        let (front, back) = self.blocks.split_at(self.blocks.len() / 2);
        let last = front.last()?.id;
        let (early, late) = self.revised.iter().partition(|&&(id, _)| id <= last);
        let half = |(blocks, revised): (&[BlockNotice], _)| Self {
            blocks: blocks.to_vec(),
            revised,
            bytes: self.bytes / 2,
            description: None,
        };
        Some([(front, early), (back, late)].map(half))
    }
}
