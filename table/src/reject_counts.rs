//! How many rows were rejected, when and why. The counts outlast the process that rejected the
//! rows, and the rejects themselves, and need no master to be running.
//!
//! Each process keeps one object for each hour in which it rejects a row. The object's name ends
//! in its total, so a listing tells a reader what has changed. Objects are in the clear, so they
//! hold no value and no producer's id.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::stages::RejectReason;
use crate::{Result, Table, TableError, Timestamp};

/// How long a reject is counted.
pub const COUNTED_FOR: Duration = Duration::from_secs(24 * 3600);

const FORMAT: u32 = 1;
const FOLDER: &str = "reject-counts";
const MAX_REASONS: usize = 20;
const MINUTE_MICROS: i64 = 60_000_000;
const HOUR_MICROS: i64 = 60 * MINUTE_MICROS;
/// Longer than the counts are shown, so that a writer whose clock is a day fast deletes none of those.
const KEPT_FOR: Duration = Duration::from_secs(50 * 3600);
/// More than a writer adds in an hour, and few enough not to hold it up.
const EXPIRED_AT_ONCE: usize = 16;

/// What one process rejected in one hour.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RejectCounts {
    format: u32,
    /// The hour's start.
    hour: Timestamp,
    /// Rows, by the minute of the hour.
    minutes: Vec<u64>,
    reasons: Vec<RejectReason>,
}

/// Names stored counts. Of those with one hour and writer, the one with the most rows replaces the rest.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CountsName {
    pub hour: Timestamp,
    pub writer: u128,
    pub rows: u64,
}

impl RejectCounts {
    /// None yet, for the hour that `time` is in.
    pub fn new(time: Timestamp) -> Self {
        Self {
            format: FORMAT,
            hour: Timestamp(time.0 - time.0.rem_euclid(HOUR_MICROS)),
            minutes: Vec::new(),
            reasons: Vec::new(),
        }
    }

    pub fn hour(&self) -> Timestamp {
        self.hour
    }

    /// Counts rows that were rejected at `reason.last`, which must be in this hour.
    pub fn add(&mut self, reason: &RejectReason) {
        let minute = (reason.last.0.rem_euclid(HOUR_MICROS) / MINUTE_MICROS) as usize;
        self.minutes.resize(self.minutes.len().max(minute + 1), 0);
        self.minutes[minute] += reason.rows;
        add_to(&mut self.reasons, reason);
        keep_latest(&mut self.reasons);
    }

    /// The start of each minute in which rows were rejected, and how many were.
    pub fn by_minute(&self) -> impl Iterator<Item = (Timestamp, u64)> {
        let start = |minute: u64| self.hour.saturating_add(Duration::from_secs(60 * minute));
        let minutes = (0..60).map(start).zip(self.minutes.iter().copied());
        minutes.filter(|&(_, rows)| rows > 0)
    }

    /// The latest reasons of `all`, the latest last. A count may reach back an hour past the day.
    pub fn reasons<'a>(all: impl Iterator<Item = &'a Self>, now: Timestamp) -> Vec<RejectReason> {
        let (reasons, mut sums) = (all.flat_map(|counts| &counts.reasons), Vec::new());
        for reason in reasons.filter(|reason| now.since(reason.last) < COUNTED_FOR) {
            add_to(&mut sums, reason);
        }
        keep_latest(&mut sums);
        sums
    }

    pub fn name(&self, writer: u128) -> CountsName {
        CountsName {
            hour: self.hour,
            writer,
            rows: self.minutes.iter().sum(),
        }
    }

    /// Stores these counts in place of `last`, the writer's last for this hour. The first counts
    /// of an hour take the place of some that have expired, whoever wrote them.
    pub async fn publish(
        &self,
        table: &Table,
        writer: u128,
        last: Option<CountsName>,
    ) -> Result<()> {
        let json = serde_json::to_vec(self).expect("counts are plain data");
        let path = self.name(writer).path();
        table.put_side(&path, json.into()).await?;
        let replaced = match last {
            Some(last) => vec![last],
            None => {
                let names = Self::list(table).await?.into_iter();
                let expired = names.filter(|name| self.hour.since(name.hour) > KEPT_FOR);
                expired.take(EXPIRED_AT_ONCE).collect()
            }
        };
        for name in replaced {
            table.delete_side(&name.path()).await?;
        }
        Ok(())
    }

    pub async fn list(table: &Table) -> Result<Vec<CountsName>> {
        let paths = table.list_side(FOLDER).await?;
        let names = paths.iter().filter_map(|path| CountsName::parse(path));
        Ok(names.collect())
    }

    /// `None` if its writer has just replaced it.
    pub async fn load(table: &Table, name: &CountsName) -> Result<Option<Self>> {
        let path = name.path();
        let Some(json) = table.get_side(&path).await? else {
            return Ok(None);
        };
        Self::parse(&table.env().locate(&format!("side/{path}")), &json).map(Some)
    }

    fn parse(place: &str, json: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Outline {
            format: u32,
        }
        let damaged = |error| TableError::damaged(place, error);
        let outline: Outline = serde_json::from_slice(json).map_err(damaged)?;
        TableError::check_format(place, outline.format, FORMAT)?;
        serde_json::from_slice(json).map_err(damaged)
    }
}

/// Says why a side object in the folder `reject-counts` cannot be read.
pub fn check(_path: &str, json: &[u8]) -> Result<(), String> {
    match RejectCounts::parse("it", json) {
        Ok(_) => Ok(()),
        Err(TableError::Damaged { reason, .. }) => {
            Err(format!("it is damaged: {reason}; delete it"))
        }
        Err(error) => Err(error.to_string()),
    }
}

impl CountsName {
    fn path(&self) -> String {
        let Self { hour, writer, rows } = self;
        format!("{FOLDER}/{}_{writer:032x}_{rows}.json", hour.0)
    }

    fn parse(path: &str) -> Option<Self> {
        let stem = path.rsplit_once('/')?.1.strip_suffix(".json")?;
        let (hour, rest) = stem.split_once('_')?;
        let (writer, rows) = rest.split_once('_')?;
        Some(Self {
            hour: Timestamp(hour.parse().ok()?),
            writer: u128::from_str_radix(writer, 16).ok()?,
            rows: rows.parse().ok()?,
        })
    }
}

fn add_to(sums: &mut Vec<RejectReason>, reason: &RejectReason) {
    let is_same = |r: &&mut RejectReason| r.column == reason.column && r.kind == reason.kind;
    match sums.iter_mut().find(is_same) {
        None => sums.push(reason.clone()),
        Some(sum) => {
            sum.rows = sum.rows.saturating_add(reason.rows);
            sum.last = sum.last.max(reason.last);
        }
    }
}

fn keep_latest(reasons: &mut Vec<RejectReason>) {
    reasons.sort_by_key(|reason| reason.last);
    reasons.drain(..reasons.len().saturating_sub(MAX_REASONS));
}
