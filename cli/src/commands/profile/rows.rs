//! Which positions a profile reads.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use headrace_master::Mark;
use headrace_table::{Block, Position, RangeSet, Table, TableError};
use headrace_transform::profile::Profiler;

const BLOCKS_PER_LISTING: usize = 1024;

/// The positions that a model was trained on.
#[derive(Default)]
pub struct Reference {
    /// In order, and with no overlap.
    pub positions: Vec<Range<u64>>,
}

impl Reference {
    /// Under a shuffle they are whole blocks, the last of which may have been partly read.
    pub async fn of_mark(table: &Table, name: &str) -> Result<Self> {
        let mark = Mark::get(table, name).await?;
        let (is_shuffled, oldest) = (mark.shuffle_seed.is_some(), table.head().oldest_position);
        let (mut read, mut has_expired) = (RangeSet::default(), false);
        for (leg, last) in mark.legs.iter().filter_map(|leg| Some((leg, leg.last?))) {
            let first_block = unless_expired(leg.first_block(is_shuffled, table).await)?;
            has_expired |= first_block.is_none();
            let Some(last_block) = unless_expired(table.block_at(last).await)? else {
                continue;
            };
            let first = first_block.map(|b| leg.first_row(is_shuffled).unwrap_or(b.first));
            let end = match is_shuffled {
                true => last_block.end().0,
                false => last.0 + 1,
            };
            read.insert(first.unwrap_or(oldest).0..end);
        }
        let cause = match has_expired {
            true => "have all expired; `headrace lineage MARK --pin` keeps a mark's rows",
            false => "are none, as it was made before the first step",
        };
        ensure!(!read.is_empty(), "the rows of the mark {name:?} {cause}");
        if has_expired {
            eprintln!("warning: the mark's rows before position {oldest} have expired");
        }
        let positions = read.iter().map(|run| *run.start()..run.end() + 1).collect();
        Ok(Self { positions })
    }

    pub fn end(&self) -> u64 {
        self.positions.last().map_or(0, |last| last.end)
    }
}

fn unless_expired(found: Result<Option<Block>, TableError>) -> Result<Option<Block>> {
    match found {
        Err(TableError::Expired { .. }) => Ok(None),
        found => (found?.map(Some)).context("the mark names rows that the table does not have"),
    }
}

/// The parts of `positions` whose spans have times that the profiler's pass needs.
pub async fn needed(
    table: &Table,
    positions: &[Range<u64>],
    profiler: &Profiler,
) -> Result<Vec<Range<u64>>> {
    let is_needed = |block: &Block| {
        let times = match table.event_time_column() {
            Some(_) => block.event_times,
            None => Some(block.accept_times),
        };
        times.is_none_or(|(min, max)| profiler.needs_times(min.0, max.0))
    };
    let mut runs = RangeSet::default();
    for range in positions.iter().filter(|range| !range.is_empty()) {
        let first = table.block_at(Position(range.start)).await?;
        let mut unlisted = first.map(|block| block.id);
        while let Some(from) = unlisted.take() {
            for span in table.spans(from, BLOCKS_PER_LISTING).await? {
                let (first, end) = (span.first().first.0, span.last().end().0);
                if first >= range.end {
                    unlisted = None;
                    break;
                }
                unlisted = Some(span.ids().end);
                if span.blocks().iter().any(is_needed) {
                    runs.insert(first.max(range.start)..end.min(range.end));
                }
            }
        }
    }
    Ok(runs.iter().map(|run| *run.start()..run.end() + 1).collect())
}
