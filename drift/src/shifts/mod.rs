//! Finds shifts in one column's samples. `docs/drift.md` gives the rules.
//!
//! Each rule walks through the samples in *steps*: a sample, or as many as make enough rows to judge.
//! A step that is like those before it joins the *baseline*. Steps in a row that are not make an
//! *episode*, which stays out of the baseline, so a shift does not become normal by lasting an hour.

mod nulls;
mod scale;
#[cfg(test)]
mod tests;
mod zeros;

use std::ops::Range;
use std::time::Duration;

use headrace_table::{Column, Timestamp, ValueType};
use serde::{Deserialize, Serialize};

use crate::DriftConfig;
use crate::samples::Sample;
use crate::tally::Tally;

/// Nothing is judged until the baseline has this many rows or values.
const LEAST_BASELINE: u64 = 100;
/// A shift is reported for this long after its last row. Good rows may follow a bad import at once.
const LINGERS: Duration = Duration::from_secs(30);
/// How long ago "this time yesterday" is.
pub const YESTERDAY: Range<Duration> = Duration::from_hours(23)..Duration::from_hours(25);

/// It holds shares and a ratio, and no value, so it may be stored in the clear.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Change {
    /// The null share rose.
    Null { before: f64, after: f64 },
    /// Nearly every value is now zero or empty.
    Zero,
    /// The typical magnitude was multiplied by this, to one significant figure.
    Scale { factor: f64 },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shift {
    pub column: String,
    pub change: Change,
    /// The commit time and the position of about the first shifted row.
    pub since: Timestamp,
    pub position: u64,
    /// The commit time of the last shifted row, if ordinary ones have followed it.
    pub until: Option<Timestamp>,
}

impl Shift {
    /// Whether it is still to be reported.
    pub fn is_current(&self, now: Timestamp) -> bool {
        self.until.is_none_or(|until| now.since(until) < LINGERS)
    }
}

#[derive(Clone, Debug)]
struct Step {
    tally: Tally,
    positions: Range<u64>,
    first_commit: Timestamp,
    last_commit: Timestamp,
}

impl Step {
    /// Makes `later` part of the step in `slot`, or else that step.
    fn extend(slot: &mut Option<Self>, later: Self) {
        let Some(step) = slot else {
            *slot = Some(later);
            return;
        };
        step.tally.append(&later.tally);
        (step.positions.end, step.last_commit) = (later.positions.end, later.last_commit);
    }
}

struct Episode {
    rows: Step,
    change: Change,
    is_over: bool,
}

/// One column's part of the samples.
#[derive(Clone, Copy)]
struct Series<'a> {
    samples: &'a [Sample],
    column: usize,
    skips_amended: bool,
}

impl Series<'_> {
    /// Rows at the end that are too few for a step are left for later.
    fn steps(self, is_enough: fn(&Tally) -> bool) -> impl Iterator<Item = Step> {
        let mut open = None;
        self.samples.iter().filter_map(move |sample| {
            let step = Step {
                tally: sample.columns[self.column],
                positions: sample.positions.clone(),
                first_commit: sample.first_commit,
                last_commit: sample.last_commit,
            };
            if step.tally.rows > 0 && !(self.skips_amended && step.tally.is_amended) {
                Step::extend(&mut open, step);
            }
            open.take_if(|step| is_enough(&step.tally))
        })
    }
}

/// The latest shift of the column at `place` in the schema. It may be long over.
pub fn latest(
    samples: &[Sample],
    place: usize,
    column: &Column,
    config: &DriftConfig,
) -> Option<Shift> {
    if config.ignore.contains(&column.name) {
        return None;
    }
    let series = Series {
        samples,
        column: place,
        skips_amended: false,
    };
    // A label that is filled in each night is missing from the newest rows, and that is no shift.
    let as_sent = Series {
        skips_amended: true,
        ..series
    };
    let (ty, is_outcome) = (
        column.ty.value_type(),
        config.outcomes.contains(&column.name),
    );
    let found = [
        (!is_outcome).then(|| nulls::episodes(as_sent)),
        (!is_outcome && ty != ValueType::Bool).then(|| zeros::episodes(as_sent, ty)),
        has_scale(column).then(|| scale::episodes(series, ty)),
    ];
    let episode = (found.into_iter().flatten())
        .filter_map(last_unless_daily)
        .max_by_key(|episode| (!episode.is_over, episode.rows.last_commit))?;
    Some(Shift {
        column: column.name.clone(),
        change: episode.change,
        since: episode.rows.first_commit,
        position: episode.rows.positions.start,
        until: episode.is_over.then_some(episode.rows.last_commit),
    })
}

/// An id's magnitude means nothing: a new shard may number its users from anywhere.
fn has_scale(column: &Column) -> bool {
    let name = column.name.strip_suffix('s').unwrap_or(&column.name);
    let last_word = name.rsplit(['_', '.', '-', ' ']).next().unwrap_or(name);
    let is_id =
        last_word.eq_ignore_ascii_case("id") || name.ends_with("Id") || name.ends_with("ID");
    match column.ty.value_type() {
        ValueType::Bool | ValueType::String => false,
        ValueType::Int32 | ValueType::Int64 | ValueType::UInt64 => !is_id,
        ValueType::Float32 | ValueType::Float64 | ValueType::Timestamp => true,
    }
}

/// What was also so at this time yesterday is a daily cycle, or the new normal.
fn last_unless_daily(mut episodes: Vec<Episode>) -> Option<Episode> {
    let is_fall = |change| matches!(change, Change::Scale { factor } if factor < 1.0);
    let last = episodes.last()?;
    let [from, to] =
        [YESTERDAY.end, YESTERDAY.start].map(|ago| last.rows.last_commit.saturating_sub(ago));
    let is_daily = episodes.iter().any(|earlier| {
        is_fall(earlier.change) == is_fall(last.change)
            && earlier.rows.first_commit <= to
            && earlier.rows.last_commit >= from
    });
    episodes.pop().filter(|_| !is_daily)
}
