//! A block as it was listed, which shares what it reads with the other blocks of its row group.

use std::ops::Deref;
use std::sync::Arc;

use headrace_table::{Block, ColumnId, Span, SpanRows, TableFile};
use parking_lot::Mutex;

#[derive(Clone)]
pub(crate) struct ListedBlock {
    shared: Arc<Shared>,
    index: usize,
}

/// It is freed with the last of the span's blocks.
struct Shared {
    span: Span,
    decoded: Mutex<Vec<(Reading, Arc<SpanRows>)>>,
}

/// What was asked of a span.
#[derive(Clone, PartialEq)]
pub(super) struct Reading {
    pub columns: Vec<ColumnId>,
    /// Whether rows that have changed since the listing will do.
    pub takes_latest: bool,
}

impl ListedBlock {
    pub fn all_of(span: Span) -> impl Iterator<Item = Self> + use<> {
        let count = span.blocks().len();
        let shared = Arc::new(Shared {
            span,
            decoded: Mutex::default(),
        });
        (0..count).map(move |index| Self {
            shared: shared.clone(),
            index,
        })
    }

    /// Drop each before the next row group's, so that one row group is in memory at a time.
    pub fn all_in(file: &TableFile) -> Box<dyn Iterator<Item = Self> + Send> {
        Box::new(file.spans().into_iter().flat_map(Self::all_of))
    }

    pub(super) fn span(&self) -> &Span {
        &self.shared.span
    }

    pub(super) fn decoded(&self, reading: &Reading) -> Option<Arc<SpanRows>> {
        let decoded = self.shared.decoded.lock();
        let found = decoded.iter().find(|(earlier, _)| earlier == reading);
        found.map(|(_, rows)| rows.clone())
    }

    /// Keeps `rows` for the span's other blocks, if it has any.
    pub(super) fn keep(&self, reading: Reading, rows: &Arc<SpanRows>) {
        if self.span().blocks().len() > 1 {
            self.shared.decoded.lock().push((reading, rows.clone()));
        }
    }
}

impl Deref for ListedBlock {
    type Target = Block;

    fn deref(&self) -> &Block {
        &self.shared.span.blocks()[self.index]
    }
}
