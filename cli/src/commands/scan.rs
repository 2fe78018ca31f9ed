//! Reads a range of the table as plain rows, a row group at a time, for commands that need no workers.

use std::collections::VecDeque;
use std::ops::Range;

use anyhow::{Result, ensure};
use arrow_array::{RecordBatch, cast::AsArray, types::Int64Type};
use headrace_settings::Size;
use headrace_table::{BlockId, BlockReader, ColumnId, Position, Schema, Span, Table, Timestamp};
use headrace_transform::Bound;

const BLOCKS_PER_LISTING: usize = 256;
const LEAST_MEMORY: u64 = 1 << 20;

/// Checks the `--memory` of a command that makes up for having less by scanning more times.
pub fn check_memory(memory: Size) -> Result<()> {
    ensure!(
        memory.0 >= LEAST_MEMORY,
        "--memory is too small; give at least 1MiB"
    );
    Ok(())
}

/// The positions from `start` up to `end`; by default, all that the table has.
pub async fn positions(
    table: &Table,
    start: Option<Bound>,
    end: Option<Bound>,
) -> Result<Range<u64>> {
    let start = position(table, start.unwrap_or(Bound::Earliest)).await?;
    Ok(start..position(table, end.unwrap_or(Bound::Latest)).await?)
}

async fn position(table: &Table, bound: Bound) -> Result<u64> {
    let end = table.head().next_position.0;
    Ok(match bound {
        Bound::Earliest => table.head().oldest_position.0,
        Bound::Latest => end,
        Bound::Position(position) => position.min(end),
        Bound::Time(micros) => table
            .first_block_since(Timestamp(micros))
            .await?
            .map_or(end, |block| block.first.0),
    })
}

pub struct Scan<'a> {
    table: &'a Table,
    reader: &'a BlockReader,
    positions: Range<u64>,
    listed: VecDeque<Span>,
    unlisted: BlockId,
}

impl<'a> Scan<'a> {
    pub async fn start(
        table: &'a Table,
        reader: &'a BlockReader,
        positions: Range<u64>,
    ) -> Result<Self> {
        let first = match positions.is_empty() {
            true => None,
            false => table.block_at(Position(positions.start)).await?,
        };
        let first = first.ok_or_else(|| {
            let Range { start, end } = positions;
            anyhow::anyhow!(
                "there are no rows from position {start} to {end}; add rows, or give --start and --end"
            )
        })?;
        Ok(Self {
            table,
            reader,
            positions,
            listed: VecDeque::new(),
            unlisted: first.id,
        })
    }

    /// The next span's rows that lie in the range. `columns` must include the position. It waits
    /// for derived ones, as long as a deriver is at work on them.
    pub async fn next(
        &mut self,
        schema: &Schema,
        columns: &[ColumnId],
    ) -> Result<Option<RecordBatch>> {
        if self.listed.is_empty() {
            self.listed = (self.table.spans(self.unlisted, BLOCKS_PER_LISTING).await?).into();
        }
        let in_range = |span: &Span| span.first().first.0 < self.positions.end;
        let Some(span) = self.listed.pop_front().filter(in_range) else {
            return Ok(None);
        };
        self.unlisted = span.ids().end;
        // The listing may be older than the fill, and name a file that a rebuild has since replaced.
        let span = match columns.iter().any(|&id| schema.section_of(id).is_some()) {
            true => {
                self.table.await_derived(columns, self.unlisted).await?;
                self.table.span_at(span.ids()).await?
            }
            false => span,
        };
        let fetched = self.reader.fetch_span_latest(&span, schema, columns);
        let fetched = fetched.await?;
        self.check_not_rebuilt(schema, columns)?;
        let rows = fetched.decode(columns)?;
        let positions = rows["_position"].as_primitive::<Int64Type>().values();
        let [from, to] = [self.positions.start, self.positions.end]
            .map(|bound| positions.partition_point(|&position| (position as u64) < bound));
        Ok(Some(rows.slice(from, to - from)))
    }

    /// A rebuilt column keeps its id, so its new values would follow the old ones unnoticed.
    fn check_not_rebuilt(&self, schema: &Schema, columns: &[ColumnId]) -> Result<()> {
        let current = self.table.schema();
        for section in columns.iter().filter_map(|&id| schema.section_of(id)) {
            anyhow::ensure!(
                current
                    .section(&section.name)
                    .is_some_and(|now| now.id == section.id),
                "`{}` was rebuilt or removed while it was being read; run the command again",
                section.name
            );
        }
        Ok(())
    }
}
