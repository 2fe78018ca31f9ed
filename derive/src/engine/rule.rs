//! What an index computes, and the types that it gives.
//!
//! A row's *horizon* is its time less `delay`. An earlier row is *visible* to it if it has the
//! same key and a time strictly before that horizon.

use std::time::Duration;

use headrace_table::{ColumnType, ValueType};
use serde::Serialize;

use super::error::{EngineError, Result};

/// The longest history.
pub const MAX_LAST: usize = 1024;
/// The most that a history's `last` times its number of columns may be. With this, only long
/// strings can make a block pass [`MAX_OUTPUT_BYTES`].
pub const MAX_HISTORY_ITEMS: usize = 4096;
/// The most that the values from one call may take, as plain Arrow arrays.
pub const MAX_OUTPUT_BYTES: usize = 2 << 30;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Rule {
    pub kind: Kind,
    /// A lookup ignores it.
    pub delay: Duration,
    /// The types of [`Rows::values`](super::Rows::values).
    pub values: Vec<ColumnType>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub enum Kind {
    /// A list for each value column: the `last` visible rows, oldest first by (time, position),
    /// none of them older than the horizon less `within`. Null items stay, so a row's lists are of
    /// equal length. A list is empty rather than null.
    History {
        last: usize,
        within: Option<Duration>,
    },
    /// A column for each aggregate, over the visible rows from a start on. The start is the horizon
    /// less `over`, rounded down to a multiple of `hop` since 1970.
    Window {
        over: Duration,
        hop: Duration,
        aggregates: Vec<Aggregate>,
    },
    /// Each value column of the key's last row by (time, position) whose time is not after the
    /// asking row's. Without `by_time`, of its last row by position. Columns may be lists.
    Lookup { by_time: bool },
}

/// The number is a place in [`Rule::values`]. Null values are left out, and no result depends on
/// the order of the rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Aggregate {
    /// `count(*)`, an int64.
    CountRows,
    /// An int64: how many values are not null.
    Count(usize),
    /// 0 for no values. Integers and bools give an int64, which is null if the sum does not fit.
    /// Floats give a float64: the exact sum, rounded once. It is NaN if a value is, or if there are
    /// infinities of both signs.
    Sum(usize),
    /// A float64: the exact sum, rounded, over the count. Null for no values.
    Avg(usize),
    /// Of the input's type, and null for no values. Strings are ordered by their bytes. NaN is
    /// above every other float, and -0 below 0.
    Min(usize),
    /// As [`Self::Min`].
    Max(usize),
}

impl Aggregate {
    /// The value column that it reads.
    pub fn column(self) -> Option<usize> {
        match self {
            Self::CountRows => None,
            Self::Count(at) | Self::Sum(at) | Self::Avg(at) | Self::Min(at) | Self::Max(at) => {
                Some(at)
            }
        }
    }

    /// The type that it gives, or why it cannot take its column of `values`.
    pub fn output_type(self, values: &[ColumnType]) -> Result<ValueType> {
        use ValueType::{Float32, Float64, Int64, String, Timestamp};
        let Some(column) = self.column() else {
            return Ok(Int64);
        };
        let Some(&input) = values.get(column) else {
            return invalid(format!("there is no value column {column} to aggregate"));
        };
        match (self, input) {
            (Self::CountRows | Self::Count(_), _) => Ok(Int64),
            (_, ColumnType::List(_)) => invalid(format!("only count can take a {input} column")),
            (Self::Min(_) | Self::Max(_), ColumnType::Single(ty)) => Ok(ty),
            (_, ColumnType::Single(String | Timestamp)) => {
                invalid(format!("sum and avg need numbers or bools, not a {input}"))
            }
            (Self::Avg(_), _) | (_, ColumnType::Single(Float32 | Float64)) => Ok(Float64),
            (Self::Sum(_), _) => Ok(Int64),
        }
    }
}

impl Rule {
    /// The types of the columns that it gives, in order, or why the rule cannot be used.
    pub fn output_types(&self) -> Result<Vec<ColumnType>> {
        match &self.kind {
            Kind::History { last, .. } => self.history_types(*last),
            Kind::Window {
                over,
                hop,
                aggregates,
            } => {
                if micros(*over) == 0 || micros(*hop) == 0 {
                    return invalid("`over` and `hop` must be at least a microsecond".into());
                }
                let types = aggregates.iter().map(|each| each.output_type(&self.values));
                types.map(|ty| ty.map(ColumnType::Single)).collect()
            }
            Kind::Lookup { .. } => Ok(self.values.clone()),
        }
    }

    fn history_types(&self, last: usize) -> Result<Vec<ColumnType>> {
        if !(1..=MAX_LAST).contains(&last) {
            return invalid(format!("`last` is {last}, but must be 1 to {MAX_LAST}"));
        }
        if last * self.values.len() > MAX_HISTORY_ITEMS {
            return invalid(format!(
                "`last` times the number of columns is {}, but may be at most \
                 {MAX_HISTORY_ITEMS}; lower it, or split the columns among several histories",
                last * self.values.len()
            ));
        }
        let list_of = |ty: &ColumnType| match *ty {
            ColumnType::Single(item) => Ok(ColumnType::List(item)),
            ColumnType::List(_) => invalid(format!(
                "a history cannot hold a {ty} column, since there are no lists of lists"
            )),
        };
        self.values.iter().map(list_of).collect()
    }

    /// The first and last time of the rows that count for a row of this time, if any can.
    pub fn times_seen(&self, time: i64) -> Option<(i64, i64)> {
        // No time or duration can overflow 128 bits.
        let horizon = i128::from(time) - micros(self.delay);
        let start = match &self.kind {
            Kind::History { within: None, .. } => i128::MIN,
            Kind::History {
                within: Some(within),
                ..
            } => horizon - micros(*within),
            Kind::Window { over, hop, .. } => round_down(horizon - micros(*over), micros(*hop)),
            Kind::Lookup { by_time: true } => return Some((i64::MIN, time)),
            Kind::Lookup { by_time: false } => return Some((i64::MIN, i64::MAX)),
        };
        let first = i64::try_from(start).unwrap_or(i64::MIN);
        let last = i64::try_from(horizon - 1).ok()?;
        (first <= last).then_some((first, last))
    }
}

fn micros(span: Duration) -> i128 {
    span.as_micros() as i128
}

fn round_down(time: i128, step: i128) -> i128 {
    // A division of 64 bits is several times as quick.
    match (i64::try_from(time), i64::try_from(step.max(1))) {
        (Ok(short), Ok(step)) => time - i128::from(short.rem_euclid(step)),
        _ => time - time.rem_euclid(step.max(1)),
    }
}

fn invalid<T>(reason: String) -> Result<T> {
    Err(EngineError::Invalid(reason))
}
