//! Serves loaders that ask for one block at a time from the result of its whole row group, which is
//! then decoded once, and not once for each block.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use headrace_proto::v1::JobSpec;
use headrace_table::{Block, ColumnId, Format, Span, Table};
use parking_lot::Mutex;

use crate::results::{Rows, SplitResult};

const SPANS_KEPT: usize = 16;

/// The row groups that such loaders are reading, each with the digest of the job.
#[derive(Default)]
pub(crate) struct RecentSpans(Mutex<VecDeque<(Bytes, Span)>>);

impl RecentSpans {
    /// The row group of `block` as `job` reads it, if it has other blocks too and this one unchanged.
    pub async fn around(&self, block: &Block, job: &JobSpec, table: &Table) -> Option<Span> {
        if table.format() < Format::SPANNING {
            return None;
        }
        let has_block = |span: &Span| {
            let own = index_of(block, span).map(|index| &span.blocks()[index]);
            own.is_some_and(|own| own.revision == block.revision)
        };
        let is_known = |(digest, span): &&(Bytes, Span)| *digest == job.digest && has_block(span);
        if let Some((_, span)) = self.0.lock().iter().find(is_known) {
            return Some(span.clone());
        }
        // Whatever goes wrong here, the block can still be read alone.
        let span = table.span_of(block.id).await.ok()??;
        let columns = Vec::from_iter(job.columns.iter().copied().map(ColumnId));
        let span = (span.blocks().len() > 1).then(|| span.as_read_by(&columns));
        let span = span.filter(has_block)?;
        let mut recent = self.0.lock();
        recent.truncate(SPANS_KEPT - 1);
        recent.push_front((job.digest.clone(), span.clone()));
        Some(span)
    }

    pub fn clear(&self) {
        self.0.lock().clear();
    }
}

fn index_of(block: &Block, span: &Span) -> Option<usize> {
    let blocks = span.blocks();
    blocks.binary_search_by_key(&block.id, |own| own.id).ok()
}

/// The `result` of `span` as it is sent for `block`, and where that block's rows are in it.
pub(crate) fn share_of(
    block: &Block,
    span: &Span,
    result: Arc<SplitResult>,
) -> Option<(Arc<SplitResult>, Range<usize>)> {
    let (before, from) = result.counts.split_at_checked(index_of(block, span)?)?;
    let start = before.iter().map(|counts| counts.kept as usize).sum();
    let rows = start..start + from.first()?.kept as usize;
    match &result.rows {
        // The loader adds up its blocks' replaced values, so only the first gives the span's.
        Rows::Computed(tensors) if start > 0 && !tensors.replaced().is_empty() => {
            let tensors = Rows::Computed(tensors.without_replaced());
            Some((Arc::new(SplitResult::new(Vec::new(), tensors)), rows))
        }
        _ => Some((result, rows)),
    }
}
