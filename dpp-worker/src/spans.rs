//! Finds the blocks that a request means.
//!
//! A split comes either described, as one block with all that is needed to read it, or named. A name
//! is looked up in the table's log, but only if its result is not held.

use std::ops::Range;

use headrace_proto::v1::{JobSpec, SpanName, Split};
use headrace_table::wire::Wire;
use headrace_table::{Block, BlockId, ColumnId, Span, Table, TableError};

use crate::error::{WorkerError, WorkerErrorCause};

/// What a split is of.
#[derive(Clone)]
pub(crate) enum Subject {
    Named(SpanName),
    /// As the job reads it.
    Described(Span),
}

impl Subject {
    pub fn unpack(split: Split) -> Result<(JobSpec, Self), WorkerError> {
        let subject = match split.span {
            Some(name) => (name.blocks > 0).then_some(Self::Named(name)),
            None => (Block::from_either(split.block, &split.block_json).ok())
                .map(|block| Self::Described(block.into())),
        };
        Ok((split.job.zip(subject)).ok_or(WorkerErrorCause::UnreadableSplit)?)
    }

    pub fn blocks(&self) -> Range<BlockId> {
        match self {
            Self::Named(name) => {
                let end = name.first_block.saturating_add(name.blocks.into());
                BlockId(name.first_block)..BlockId(end)
            }
            Self::Described(span) => span.ids(),
        }
    }

    pub fn revision(&self) -> u64 {
        match self {
            Self::Named(name) => name.revision,
            Self::Described(span) => span.revision(),
        }
    }

    /// The blocks as a reader of `columns` sees them.
    pub async fn resolve(&self, table: &Table, columns: &[ColumnId]) -> Result<Span, WorkerError> {
        if let Self::Described(span) = self {
            return Ok(span.clone());
        }
        if let Some(span) = self.look_up(table, columns).await? {
            return Ok(span);
        }
        table.catch_up().await?;
        let span = self.look_up(table, columns).await?;
        Ok(span.ok_or(WorkerErrorCause::NoSuchSpan)?)
    }

    /// None if the log has yet to show the blocks, their merge, or their revision.
    async fn look_up(
        &self,
        table: &Table,
        columns: &[ColumnId],
    ) -> Result<Option<Span>, TableError> {
        let (ids, revision) = (self.blocks(), self.revision());
        if table.head().revision < revision {
            return Ok(None);
        }
        let listed = table.spans(ids.start, 1).await?;
        let span = listed.first().and_then(|span| span.slice(ids.clone()));
        let Some(span) = span.map(|span| span.as_read_by(columns)) else {
            return Ok(None);
        };
        match span.blocks().iter().find(|block| block.revision > revision) {
            Some(changed) => Err(TableError::Erased { block: changed.id }),
            None => Ok((span.ids() == ids).then_some(span)),
        }
    }
}
