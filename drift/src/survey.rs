//! Keeps the samples in step with the table: reads blocks into them, and forgets rows that have gone.
//!
//! The *window* is the rows committed in the 25 hours up to the newest, and some from before that,
//! so that a table that is imported once a week has a baseline too.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use headrace_table::{
    Block, BlockReader, FetchedSpan, Head, Keys, Position, Result, Schema, Span, Table, TableError,
};
use tokio::task::block_in_place;

use crate::DriftConfig;
use crate::counting::count;
use crate::pieces::Piece;
use crate::samples::{Sample, Samples};
use crate::shifts::{self, YESTERDAY};
use crate::stored::Accepted;
use crate::tally::Tally;
use crate::unread::Unread;
use crate::view::View;

const EARLIER_ROWS: u64 = 100_000;
/// What a fetch is charged, as if it were CPU time: this for its requests, and 5 ns for each byte.
const FETCH_COST: Duration = Duration::from_millis(2);
const NANOS_PER_BYTE: u64 = 5;
/// How many row groups must be read before the samples can be judged: at first, and after an erasure.
const FIRST_READS: u32 = 48;
const READS_AFTER_LOSS: u32 = 8;

/// It blocks while it decodes, so it needs Tokio's multi-threaded runtime.
pub struct Survey {
    table: Table,
    reader: BlockReader,
    config: DriftConfig,
    schema: Arc<Schema>,
    /// The samples hold no row that the table had lost or changed by this head.
    head: Head,
    samples: Samples,
    unread: Unread,
    accepted: Accepted,
    reads_owed: u32,
}

impl Survey {
    pub fn new(table: Table, keys: Arc<Keys>, config: DriftConfig) -> Self {
        Self {
            reader: BlockReader::new(table.clone(), keys),
            config,
            schema: table.schema(),
            head: table.head(),
            samples: Samples::default(),
            unread: Unread::default(),
            accepted: Accepted::default(),
            reads_owed: FIRST_READS,
            table,
        }
    }

    /// Takes note of new commits, and says whether they made it forget any sample.
    pub async fn follow(&mut self) -> Result<bool> {
        let head = self.table.refresh().await?;
        let start = self.window_start(&head).await?;
        let mut revised = self.table.blocks_revised_since(&self.head).await?;
        revised.sort_unstable_by_key(|block| block.first);

        let schema = self.table.schema();
        let has_other_columns = schema.columns != self.schema.columns;
        if has_other_columns {
            (self.samples, self.unread) = Default::default();
            self.reads_owed = FIRST_READS;
        }
        self.unread.slide_to(start..head.next_position.0);
        let forgotten = self.samples.remove(|positions| {
            let at = revised.partition_point(|block| block.end().0 <= positions.start);
            (revised.get(at)).is_some_and(|block| block.first.0 < positions.end)
                || positions.start < head.oldest_position.0
                || positions.end <= start
        });
        for positions in &forgotten {
            self.unread.add(positions.clone());
            if positions.end > start {
                self.reads_owed = self.reads_owed.max(READS_AFTER_LOSS);
            }
        }
        let has_lost_rows = head.revision != self.head.revision
            || head.oldest_position != self.head.oldest_position;
        if has_lost_rows {
            self.reader.forget_directories();
        }
        (self.head, self.schema) = (head, schema);
        Ok(has_other_columns || has_lost_rows || !forgotten.is_empty())
    }

    async fn window_start(&self, head: &Head) -> Result<u64> {
        let find = async {
            let last_row = Position(head.next_position.0.saturating_sub(1));
            let Some(newest) = self.table.block_at(last_row).await? else {
                return Ok(None);
            };
            let since = newest.commit_time.saturating_sub(YESTERDAY.end);
            self.table.first_block_since(since).await
        };
        let first = match find.await {
            Err(TableError::Expired { .. }) => 0,
            found => found?.map_or(0, |block| block.first.0),
        };
        let start = first.saturating_sub(EARLIER_ROWS);
        Ok(start.clamp(head.oldest_position.0, head.next_position.0))
    }

    /// Reads which shifts have been accepted, and says whether that has changed.
    pub async fn follow_accepted(&mut self) -> Result<bool> {
        let accepted = Accepted::load(&self.table).await?;
        Ok(std::mem::replace(&mut self.accepted, accepted) != self.accepted)
    }

    pub fn has_read_all(&self) -> bool {
        self.unread.is_empty()
    }

    /// Whether enough has been read, all over the window, to say that there is no shift.
    pub fn can_judge(&self) -> bool {
        self.reads_owed == 0 || self.has_read_all()
    }

    /// Reads the row group that matters most, and returns what that cost. One that can never be read is
    /// passed over: jobs and `headrace verify` report damage.
    pub async fn read_block(&mut self) -> Result<Duration> {
        let Some((position, gap)) = self.unread.next() else {
            return Ok(Duration::ZERO);
        };
        let lost = || TableError::Invalid("the log has lost a block".into());
        let block = self.table.block_at(Position(position)).await?;
        let block = block.ok_or_else(lost)?;
        let span = self.table.span_of(block.id).await?.ok_or_else(lost)?;
        let positions = gap.start.max(span.first().first.0)..gap.end.min(span.last().end().0);
        let columns = Vec::from_iter(self.schema.columns.iter().map(|column| column.id));
        let fetched = self.reader.fetch_span(&span, &self.schema, &columns).await;
        let (began, mut cost) = (Instant::now(), FETCH_COST);
        let added = fetched.and_then(|fetched| {
            cost += Duration::from_nanos(fetched.bytes_read() * NANOS_PER_BYTE);
            block_in_place(|| self.add(&span, &fetched, &positions))
        });
        match added {
            Err(error @ (TableError::Damaged { .. } | TableError::Keys(_))) => {
                tracing::debug!("not watching block {}: {error}", block.id);
            }
            Err(TableError::Erased { .. }) => return Ok(cost),
            other => other?,
        }
        self.unread.remove(&positions);
        self.reads_owed = self.reads_owed.saturating_sub(1);
        Ok(cost + began.elapsed())
    }

    fn add(&mut self, span: &Span, fetched: &FetchedSpan, within: &Range<u64>) -> Result<()> {
        let pieces = Piece::cut(span, within);
        let rows = Vec::from_iter(pieces.iter().map(|piece| piece.rows.clone()));
        let mut samples = Vec::from_iter(pieces.iter().map(|piece| Sample {
            positions: piece.positions.clone(),
            positions_read: piece.positions.end - piece.positions.start,
            first_commit: piece.blocks[0].commit_time,
            last_commit: piece.blocks[piece.blocks.len() - 1].commit_time,
            columns: vec![Tally::default(); self.schema.columns.len()],
        }));
        let written_with = self.table.schema_at(span.first().schema_version());
        for (place, column) in self.schema.columns.iter().enumerate() {
            if (written_with.as_ref()).is_some_and(|schema| schema.column(column.id).is_none()) {
                continue;
            }
            let values = fetched.decode(&[column.id])?;
            let tallies = count(values.column(0).as_ref(), column.ty.value_type(), &rows);
            let is_amended = |block: &Block| block.amended_revision(&[column.id]) > 0;
            for ((sample, piece), tally) in samples.iter_mut().zip(&pieces).zip(tallies) {
                sample.columns[place] = Tally {
                    is_amended: piece.blocks.iter().any(is_amended),
                    ..tally
                };
            }
        }
        let borders = self.accepted.starts();
        for sample in samples {
            self.samples.add(sample, &borders);
        }
        Ok(())
    }

    /// The positions of the newest sample.
    pub(crate) fn newest(&self) -> Range<u64> {
        let oldest = self.head.oldest_position.0;
        let newest = self.samples.as_slice().last();
        newest.map_or(oldest..oldest, |sample| sample.positions.clone())
    }

    pub fn view(&self) -> View {
        let (samples, now) = (self.samples.as_slice(), self.table.now());
        let shifts = self.schema.columns.iter().enumerate();
        let shifts = shifts.map(|(place, column)| {
            let start = self.accepted.start_of(column);
            let first = samples.partition_point(|sample| sample.positions.start < start);
            let shift = shifts::latest(&samples[first..], place, column, &self.config);
            shift.filter(|shift| shift.is_current(now))
        });
        block_in_place(|| View::new(&self.schema, samples, shifts, self.head, now))
    }
}
