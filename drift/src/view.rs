//! The last day of each column, as people are shown it.

use std::time::Duration;

use headrace_table::{Column, ColumnType, Head, Schema, Timestamp, ValueType};
use serde::{Deserialize, Serialize};

use crate::samples::{HOUR_MICROS, Sample};
use crate::shifts::Shift;
use crate::tally::{SortKey, Tally};

const HOURS: usize = 24;
/// The latest null share is of at least this many rows.
const LATEST_ROWS: u64 = 100;

/// All that a process with the keys knows.
#[derive(Clone, Debug)]
pub struct View {
    pub shares: Shares,
    /// One for each column of `shares`. These are values: they are never stored or logged.
    ranges: Vec<Option<ValueRange>>,
    head: Head,
}

/// The part of a [`View`] that holds no value.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Shares {
    /// The rows that were committed in the last day, and how many of them have been read.
    pub rows: u64,
    pub rows_read: u64,
    pub columns: Vec<ColumnShares>,
}

/// A share is `None` where there were no rows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ColumnShares {
    pub name: String,
    #[serde(rename = "type")]
    pub ty: ColumnType,
    pub null_share: Option<f32>,
    pub latest_null_share: Option<f32>,
    /// For each of the last 24 hours, ending with this one.
    pub hourly_null_shares: Vec<Option<f32>>,
    pub shift: Option<Shift>,
}

/// The ends are text, since JSON's readers round 64-bit integers and have no infinity.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ValueRange {
    pub min: String,
    pub max: String,
    /// Whether they are strings' lengths in bytes, rather than values.
    pub of_lengths: bool,
}

impl View {
    /// `shifts` has an entry for each column.
    pub(crate) fn new(
        schema: &Schema,
        samples: &[Sample],
        shifts: impl Iterator<Item = Option<Shift>>,
        head: Head,
        now: Timestamp,
    ) -> Self {
        let day_began = now.saturating_sub(Duration::from_hours(HOURS as u64));
        let day = &samples[samples.partition_point(|sample| sample.last_commit < day_began)..];
        let starts = day.iter().map(|sample| sample.positions.start);
        let ends = starts.skip(1).chain([head.next_position.0]);
        let parts = Vec::from_iter(day.iter().zip(ends).map(|(sample, end)| {
            let hours_ago = now.0 / HOUR_MICROS - sample.last_commit.0 / HOUR_MICROS;
            Part {
                sample,
                weight: (end - sample.positions.start) as f64 / sample.positions_read as f64,
                hour: (HOURS - 1).saturating_sub(hours_ago.max(0) as usize),
            }
        }));
        let columns = schema.columns.iter().zip(shifts).enumerate();
        let (columns, ranges) = (columns
            .map(|(place, (column, shift))| describe(&parts, place, column, shift)))
        .unzip();
        let first = day.first().map(|sample| sample.positions.start);
        Self {
            shares: Shares {
                rows: first.map_or(0, |first| head.next_position.0 - first),
                rows_read: day.iter().map(|sample| sample.positions_read).sum(),
                columns,
            },
            ranges,
            head,
        }
    }

    /// `None` if rows have been erased, amended or expired since, and a range might hold one of them.
    pub fn ranges(&self, head: &Head) -> Option<&[Option<ValueRange>]> {
        let is_current = head.revision <= self.head.revision
            && head.oldest_position <= self.head.oldest_position;
        is_current.then_some(&self.ranges)
    }

    pub fn shifts(&self) -> impl Iterator<Item = &Shift> {
        (self.shares.columns.iter()).filter_map(|column| column.shift.as_ref())
    }
}

/// A sample of the last day.
struct Part<'a> {
    sample: &'a Sample,
    /// It stands also for the unread rows up to the next sample.
    weight: f64,
    hour: usize,
}

#[derive(Clone, Copy, Default)]
struct NullShare {
    nulls: f64,
    rows: f64,
}

impl NullShare {
    fn add(&mut self, tally: &Tally, weight: f64) {
        self.nulls += weight * tally.nulls as f64;
        self.rows += weight * tally.rows as f64;
    }

    fn share(self) -> Option<f32> {
        (self.rows > 0.0).then(|| (self.nulls / self.rows) as f32)
    }
}

fn describe(
    parts: &[Part],
    place: usize,
    column: &Column,
    shift: Option<Shift>,
) -> (ColumnShares, Option<ValueRange>) {
    let (mut day, mut latest) = (NullShare::default(), NullShare::default());
    let (mut hours, mut all) = ([NullShare::default(); HOURS], Tally::default());
    for part in parts.iter().rev() {
        let tally = &part.sample.columns[place];
        if all.rows < LATEST_ROWS {
            latest.add(tally, 1.0);
        }
        day.add(tally, part.weight);
        hours[part.hour].add(tally, part.weight);
        all.append(tally);
    }
    let in_thousandths = |hour: &NullShare| Some((hour.share()? * 1000.0).round() / 1000.0);
    let shares = ColumnShares {
        name: column.name.clone(),
        ty: column.ty,
        null_share: day.share(),
        latest_null_share: latest.share(),
        hourly_null_shares: hours.iter().map(in_thousandths).collect(),
        shift,
    };
    let ty = column.ty.value_type();
    let range = all.range().map(|(lowest, highest)| ValueRange {
        min: written(lowest, ty),
        max: written(highest, ty),
        of_lengths: ty == ValueType::String,
    });
    (shares, range)
}

fn written(key: SortKey, ty: ValueType) -> String {
    match ty {
        ValueType::Bool => (key.0 != 0).to_string(),
        ValueType::Int32 | ValueType::Int64 => key.signed().to_string(),
        ValueType::UInt64 | ValueType::String => key.0.to_string(),
        ValueType::Float32 => format!("{:?}", key.number(ty) as f32),
        ValueType::Float64 => format!("{:?}", key.number(ty)),
        ValueType::Timestamp => Timestamp(key.signed()).to_string(),
    }
}
