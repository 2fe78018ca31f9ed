//! Which rows an amendment changed in one file, stored beside the log. It holds no value.
//!
//! A record is written before its commit, and counts only once the table has that commit's claim.

use std::collections::BTreeSet;
use std::ops::Range;

use headrace_table::{ClaimKey, ColumnId, RangeSet, Result, Table, TableError};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::patch::invalid;

const FOLDER: &str = "amendments/rows";
const FORMAT: u32 = 1;
/// Scattered rows can make more runs of positions than anyone could read.
const MAX_RUNS_LISTED: usize = 100_000;

#[derive(Serialize, Deserialize)]
pub(crate) struct Record {
    format: u32,
    /// The table's, just before the commit.
    revision: u64,
    pub(crate) schema_version: u32,
    pub(crate) columns: Vec<ColumnId>,
    /// From position 0, the lengths of runs of other rows and of amended rows, in turns.
    runs: Vec<u64>,
}

impl Record {
    /// Stores that the amendment `id` is about to change `columns` at `positions`. Returns the path.
    pub(super) async fn put(
        table: &Table,
        id: ClaimKey,
        columns: Vec<ColumnId>,
        positions: &RangeSet,
    ) -> Result<String> {
        let (mut runs, mut end) = (Vec::new(), 0);
        for run in positions.iter() {
            runs.extend([run.start() - end, run.end() - run.start() + 1]);
            end = run.end() + 1;
        }
        let (start, id) = (runs.first().copied().unwrap_or(0), String::from(id));
        let attempt = table.unique_id();
        let path = format!("{FOLDER}/{start:020}-{end:020}-{id}-{attempt:x}");
        let head = table.head();
        let record = Self {
            format: FORMAT,
            revision: head.revision,
            schema_version: head.schema_version,
            columns,
            runs,
        };
        let mut packer = zstd::bulk::Compressor::new(0).map_err(invalid)?;
        packer.include_checksum(true).map_err(invalid)?;
        let packed = packer.compress(&serde_json::to_vec(&record).map_err(invalid)?);
        table
            .put_side(&path, packed.map_err(invalid)?.into())
            .await?;
        Ok(path)
    }

    /// The path of each record whose commit has landed, with the positions that it spans, in order
    /// of the first.
    pub(crate) async fn list(table: &Table) -> Result<Vec<(String, Range<u64>)>> {
        let landed = |path: String| {
            let mut parts = path.rsplit('/').next()?.split('-');
            let span = parts.next()?.parse().ok()?..parts.next()?.parse().ok()?;
            let id = ClaimKey::try_from(parts.next()?.to_owned()).ok()?;
            (table.unclaimed(id, span.clone()).is_empty()).then_some((path, span))
        };
        let paths = table.list_side(FOLDER).await?;
        Ok(paths.into_iter().filter_map(landed).collect())
    }

    pub(crate) async fn get(table: &Table, path: &str) -> Result<Option<Self>> {
        let packed = table.get_side(path).await?;
        packed.map(|packed| Self::parse(path, &packed)).transpose()
    }

    pub(super) fn parse(path: &str, packed: &[u8]) -> Result<Self> {
        let json = zstd::decode_all(packed).map_err(|error| damaged(path, error))?;
        parse_versioned(path, &json, FORMAT)
    }

    pub(crate) fn positions(&self) -> impl Iterator<Item = Range<u64>> {
        let pairs = self.runs.as_chunks::<2>().0.iter();
        pairs.scan(0_u64, |end, &[others, amended]| {
            let start = end.saturating_add(others);
            *end = start.saturating_add(amended);
            Some(start..*end)
        })
    }
}

/// The rows of a range that have been amended.
#[derive(Debug, Default)]
pub struct Amended {
    pub rows: u64,
    /// The first and last of each run of their positions: all, or the first 100,000.
    pub positions: Vec<(u64, u64)>,
    pub columns: BTreeSet<String>,
}

impl Amended {
    /// Those of the rows `within` that have been amended since the table had `revision`.
    pub async fn since(table: &Table, revision: u64, within: Range<u64>) -> Result<Self> {
        let (mut amended, mut open) = (Self::default(), RangeSet::default());
        let mut open_end = 0;
        for (path, span) in Record::list(table).await? {
            if span.end <= within.start || within.end <= span.start {
                continue;
            }
            let record = Record::get(table, &path).await?;
            let Some(record) = record.filter(|record| record.revision >= revision) else {
                continue;
            };
            // No later record reaches back before this one, so what lies there can be let go.
            if open_end < span.start {
                amended.add(std::mem::take(&mut open));
            }
            open_end = open_end.max(span.end);
            let clipped = |run: Range<u64>| run.start.max(within.start)..run.end.min(within.end);
            let runs = RangeSet::from_iter(record.positions().map(clipped));
            if let Some(schema) =
                (table.schema_at(record.schema_version)).filter(|_| !runs.is_empty())
            {
                let columns = record.columns.iter().filter_map(|&id| schema.column(id));
                (amended.columns).extend(columns.map(|column| column.name.clone()));
            }
            open.union_with(&runs);
        }
        amended.add(open);
        Ok(amended)
    }

    fn add(&mut self, positions: RangeSet) {
        self.rows += positions.len();
        let room = MAX_RUNS_LISTED - self.positions.len();
        (self.positions).extend(positions.iter().take(room).map(|run| run.into_inner()));
    }
}

/// Reads JSON that has a `format`, unless that is above `supported`.
pub(crate) fn parse_versioned<T: DeserializeOwned>(
    path: &str,
    json: &[u8],
    supported: u32,
) -> Result<T> {
    #[derive(Deserialize)]
    struct Versioned {
        format: u32,
    }
    let Versioned { format } = serde_json::from_slice(json).map_err(|it| damaged(path, it))?;
    if format > supported {
        return Err(TableError::NewerFormat {
            what: format!("side/{path}"),
            found: format,
            supported,
        });
    }
    serde_json::from_slice(json).map_err(|error| damaged(path, error))
}

fn damaged(path: &str, reason: impl ToString) -> TableError {
    TableError::Damaged {
        path: format!("side/{path}"),
        reason: reason.to_string(),
    }
}
