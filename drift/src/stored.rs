//! The objects under `side/columns`. They are in the clear, for the master, so they hold no value.
//! No row depends on them, and they may be deleted.

use std::collections::BTreeMap;

use headrace_table::{Column, ColumnId, Result, Table, TableError, Timestamp};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::shifts::Shift;
use crate::view::Shares;

const FORMAT: u32 = 1;
pub const SIDE_FOLDER: &str = "columns";
const REPORT: &str = "columns/report.json";
const SHARES: &str = "columns/shares.json";
const ACCEPTED: &str = "columns/accepted.json";

/// The watcher's findings. It is small, so that it can be written and read often.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    /// Tells a process its own report from another's.
    pub(crate) watcher: String,
    pub time: Timestamp,
    /// The watcher has stopped in good order, so another may take over at once.
    pub(crate) left: bool,
    /// The first position of the newest sample, and the position after its last.
    pub(crate) newest_sample: u64,
    pub watched_to: u64,
    /// The first few, in the schema's order.
    pub shifts: Vec<Shift>,
    pub shifted_columns: usize,
}

impl Report {
    pub async fn load(table: &Table) -> Result<Option<Self>> {
        load(table, REPORT).await
    }

    pub(crate) async fn store(&self, table: &Table) -> Result<()> {
        store(table, REPORT, self).await.map(drop)
    }
}

impl Shares {
    pub async fn load(table: &Table) -> Result<Option<Self>> {
        load(table, SHARES).await
    }

    /// Returns how many bytes that took.
    pub(crate) async fn store(&self, table: &Table) -> Result<usize> {
        store(table, SHARES, self).await
    }
}

/// Where baselines begin, for the columns whose shifts someone has accepted.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Accepted {
    every_column: u64,
    columns: Vec<(ColumnId, u64)>,
}

impl Accepted {
    /// Takes the latest rows as normal: for these columns, or with `None` for all.
    pub async fn add(table: &Table, columns: Option<&[ColumnId]>) -> Result<()> {
        let report = Report::load(table).await?;
        let from = report.map_or(table.head().next_position.0, |report| report.newest_sample);
        let mut accepted = Self::default();
        match columns {
            None => accepted.every_column = from,
            Some(columns) => {
                accepted = Self::load(table).await?;
                let mut by_id = BTreeMap::from_iter(accepted.columns);
                by_id.extend(columns.iter().map(|&id| (id, from)));
                accepted.columns = by_id.into_iter().collect();
            }
        }
        store(table, ACCEPTED, &accepted).await.map(drop)
    }

    pub(crate) async fn load(table: &Table) -> Result<Self> {
        Ok(load(table, ACCEPTED).await?.unwrap_or_default())
    }

    /// The position at which the column's baseline begins.
    pub(crate) fn start_of(&self, column: &Column) -> u64 {
        let own = (self.columns).binary_search_by_key(&column.id, |&(id, _)| id);
        own.map_or(self.every_column, |at| self.columns[at].1)
    }

    pub(crate) fn starts(&self) -> Vec<u64> {
        let own = self.columns.iter().map(|&(_, start)| start);
        let mut starts = Vec::from_iter(own.chain([self.every_column]));
        starts.sort_unstable();
        starts.dedup();
        starts
    }
}

/// Checks the object at `path` in [`SIDE_FOLDER`], for `headrace verify`.
pub fn check_stored(path: &str, json: &[u8]) -> Result<(), String> {
    let checked = match path {
        REPORT => parse::<Report>(path, json).map(drop),
        SHARES => parse::<Shares>(path, json).map(drop),
        ACCEPTED => parse::<Accepted>(path, json).map(drop),
        _ => parse::<serde::de::IgnoredAny>(path, json).map(drop),
    };
    checked.map_err(|error| error.to_string())
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    body: T,
}

async fn store(table: &Table, path: &str, body: &impl Serialize) -> Result<usize> {
    let stored = Versioned {
        format: FORMAT,
        body,
    };
    let json = serde_json::to_vec(&stored).expect("it is plain data");
    let bytes = json.len();
    table.put_side(path, json.into()).await?;
    Ok(bytes)
}

async fn load<T: DeserializeOwned>(table: &Table, path: &str) -> Result<Option<T>> {
    let json = table.get_side(path).await?;
    json.map(|json| parse(path, &json)).transpose()
}

fn parse<T: DeserializeOwned>(path: &str, json: &[u8]) -> Result<T> {
    #[derive(Deserialize)]
    struct Outline {
        format: u32,
    }
    let damaged =
        |error| TableError::Invalid(format!("side/{path} cannot be read ({error}); delete it"));
    let Outline { format } = serde_json::from_slice(json).map_err(damaged)?;
    if format > FORMAT {
        return Err(TableError::NewerFormat {
            what: format!("side/{path}"),
            found: format,
            supported: FORMAT,
        });
    }
    let stored: Versioned<T> = serde_json::from_slice(json).map_err(damaged)?;
    Ok(stored.body)
}
