//! A table whose rows feed an index, and how lately its log was read.
//!
//! An index may answer only within a *lease* of a look at the log that showed no erasure which it
//! lacks. `erase` outwaits the lease of any deriver that does not confirm. So not even a deriver that
//! was frozen meanwhile answers from an erased row.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use arrow_array::RecordBatch;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use headrace_table::{
    Block, BlockReader, ColumnId, Keys, LogWatch, Result, Schema, Span, Table, TableError,
};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::blocking::blocking;
use crate::definition::Reader;

const SPANS_READ_AT_ONCE: usize = 2;
pub(super) const LEASE: Duration = Duration::from_secs(3);
/// This is for serving only. Every fill reads the source's log first.
const SOURCE_POLL: Duration = Duration::from_millis(200);

pub(super) struct Followed {
    pub table: Table,
    reader: BlockReader,
    /// For a lookup's source, the deriver's table as it is registered there.
    registration: Option<Reader>,
    /// Each recent [`last_change`](Self::last_change), with when the last look that saw it began.
    looks: Mutex<VecDeque<(u64, Instant)>>,
}

impl Followed {
    pub fn new(table: Table, keys: Arc<Keys>, registration: Option<Reader>) -> Arc<Self> {
        Arc::new(Self {
            reader: BlockReader::new(table.clone(), keys),
            table,
            registration,
            looks: Mutex::default(),
        })
    }

    /// The last revision that an index must have followed.
    pub fn last_change(&self) -> u64 {
        match self.registration {
            None => self.table.last_edit(),
            // A table that derives nothing itself keeps no note of its last edit.
            Some(_) => self.table.head().revision,
        }
    }

    /// Whether an index that has followed the table to `revision` may answer now.
    pub fn vouches_for(&self, revision: u64) -> bool {
        let looks = self.looks.lock();
        (looks.iter()).any(|&(change, began)| change <= revision && began.elapsed() < LEASE)
    }

    pub fn is_answering(&self) -> bool {
        self.vouches_for(u64::MAX)
    }

    /// Reads every commit that was made before the call.
    pub async fn catch_up(&self) -> Result<()> {
        let began = Instant::now();
        self.table.catch_up().await?;
        self.note_look(began).await
    }

    /// Keeps reading the log. A failure shows as a lease that runs out.
    pub async fn watch(self: Arc<Self>) {
        let mut log = LogWatch::new(&self.table);
        loop {
            let began = Instant::now();
            if self.table.refresh().await.is_ok() {
                _ = self.note_look(began).await;
            }
            match self.registration {
                None => log.wait().await,
                Some(_) => sleep(SOURCE_POLL).await,
            }
        }
    }

    async fn note_look(&self, began: Instant) -> Result<()> {
        // A folder that was moved or unmounted looks just like a log with no new commits.
        if let Some(reader) = &self.registration
            && !reader.is_registered(&self.table).await?
        {
            let name = self.table.name();
            return Err(TableError::Invalid(format!(
                "the table `{name}` is no longer where it was opened"
            )));
        }
        let (change, mut looks) = (self.last_change(), self.looks.lock());
        looks.retain(|&(_, earlier)| earlier.elapsed() < LEASE);
        match looks.back_mut() {
            Some((seen, earlier)) if *seen == change => *earlier = began.max(*earlier),
            _ => looks.push_back((change, began)),
        }
        Ok(())
    }

    /// Each block of `spans`, with its `columns`. A span is decoded once for all its blocks.
    pub fn read(
        self: Arc<Self>,
        spans: Vec<Span>,
        schema: Arc<Schema>,
        columns: Vec<ColumnId>,
    ) -> BoxStream<'static, Result<(Block, RecordBatch)>> {
        let read = move |span| {
            self.clone()
                .read_span(span, schema.clone(), columns.clone())
        };
        let spans = stream::iter(spans).map(read).buffered(SPANS_READ_AT_ONCE);
        spans.try_flatten().boxed()
    }

    async fn read_span(
        self: Arc<Self>,
        span: Span,
        schema: Arc<Schema>,
        columns: Vec<ColumnId>,
    ) -> Result<BoxStream<'static, Result<(Block, RecordBatch)>>> {
        let fetched = self.reader.fetch_span(&span, &schema, &columns).await?;
        let rows = blocking(move || fetched.decode_blocks(&columns)).await?;
        let with_rows = move |block: Block| rows.of_block(block.id).map(|it| (block, it));
        Ok(stream::iter(span.blocks().to_vec()).map(with_rows).boxed())
    }
}
