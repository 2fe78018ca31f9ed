//! Notices a job's `start` or `end`, which are commit times, that was meant as an event time.

use std::time::Duration;

use headrace_table::{BlockId, ColumnType, Table, TableError, Timestamp, ValueType};

/// A backfill's oldest events are near its start, so a long table is not listed whole.
const BLOCKS_EXAMINED: usize = 4096;
const DAY: Duration = Duration::from_secs(86_400);
/// Events that are this much older than the first commit were loaded from somewhere else.
const BACKFILL: Duration = Duration::from_secs(60);

/// The column that `time` was plainly meant to be compared with, if any.
///
/// It was if it comes before the table's first commit, where it cannot divide the rows, and after
/// some event, where a filter would. The log knows the range of no column but `event_time`, so without
/// one, any time from 1970 to a day before the first commit counts.
pub async fn event_time_meant(
    table: &Table,
    time: Timestamp,
) -> Result<Option<String>, TableError> {
    // Once rows have expired, such a time is an error that says so.
    if table.head().oldest_block != BlockId(0) {
        return Ok(None);
    }
    let first = table.blocks(BlockId(0), 1).await?.pop();
    let Some(first) = first.filter(|first| time < first.commit_time) else {
        return Ok(None);
    };
    let Some(column) = table.event_time_column() else {
        let schema = table.schema();
        let mut columns = schema.columns.iter();
        let column = columns.find(|column| column.ty == ColumnType::Single(ValueType::Timestamp));
        let is_plain = (1..first.commit_time.0 - DAY.as_micros() as i64).contains(&time.0);
        return Ok(column.filter(|_| is_plain).map(|found| found.name.clone()));
    };
    // A producer that lags a little does not make a recent commit time look like an event time.
    let lag = |earliest: Timestamp| first.commit_time.0.saturating_sub(earliest.0);
    let is_old = |earliest| earliest < time && lag(earliest) > BACKFILL.as_micros() as i64;
    let blocks = table.blocks(BlockId(0), BLOCKS_EXAMINED).await?;
    let mut ranges = blocks.iter().filter_map(|block| block.event_times);
    let is_plain = ranges.any(|(earliest, _)| is_old(earliest));
    Ok(is_plain.then(|| column.to_owned()))
}
