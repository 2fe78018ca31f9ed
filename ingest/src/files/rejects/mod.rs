//! Keeps rejects, encrypted, in the table's store until they are replayed, discarded or too old.
//!
//! Rejects are stored in *records*, each a [`RejectBatch`] from one file, request or partition. A
//! reject is identified as a file's row is, by its origin's id and its row number, which the table
//! has not claimed. Whatever later brings the row in, a replay or a second import, makes that claim.
//! So the row arrives once, and a claimed row is no longer a reject, even if its record remains.

mod batch;
mod expiry;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use headrace_table::{Keys, RangeSet, Table, Timestamp};
use serde::Serialize;

pub(crate) use batch::RejectBatch;

use super::{FileError, Origin, Stream, claim_key, fresh_id};
use crate::decode::{Form, Rejected};
use crate::metrics::Tally;

const FOLDER: &str = "rejects";
const PURPOSE: &str = "rejects";

#[derive(Clone)]
pub struct RejectStore {
    pub(super) table: Table,
    pub(super) keys: Arc<Keys>,
    tally: Tally,
}

/// A bad row, as `headrace rejects` shows it.
#[derive(Debug, Clone, Serialize)]
pub struct Reject {
    pub id: String,
    /// RFC 3339.
    pub time: String,
    /// The file's name or the producer's id; empty for a producer that gave none.
    pub source: String,
    pub stream: Stream,
    pub line: u64,
    pub column: Option<String>,
    pub reason: String,
    /// The row's text; empty if it was too large to keep.
    pub row: String,
}

/// A stored record, and those of its rows that are still rejects.
pub(super) struct Pending {
    pub path: String,
    pub time: Timestamp,
    rows: RangeSet,
}

impl RejectStore {
    pub fn new(table: Table, keys: Arc<Keys>) -> Self {
        let tally = Tally::default();
        Self { table, keys, tally }
    }

    pub(crate) fn counted_in(mut self, tally: &Tally) -> Self {
        self.tally = tally.clone();
        self
    }

    /// Keeps a request's bad rows. Those of a request resent under the same producer id and
    /// sequence are kept once.
    pub async fn keep_request(
        &self,
        stream: Stream,
        producer: Option<(&str, u64)>,
        mut rows: Vec<Rejected>,
    ) -> Result<(), FileError> {
        rows.sort_by_key(|row| row.row);
        let origin = match producer {
            None => Origin {
                id: fresh_id(),
                name: String::new(),
            },
            Some((name, sequence)) => {
                // The rows count too: a sequence may be used again once the table forgets it.
                let mut id = blake3::Hasher::new_derive_key("headrace rejected request");
                id.update(&[stream as u8]).update(&sequence.to_le_bytes());
                for part in [name.as_bytes()]
                    .into_iter()
                    .chain(rows.iter().map(|row| &row.raw[..]))
                {
                    id.update(&(part.len() as u64).to_le_bytes()).update(part);
                }
                Origin {
                    id: id.finalize().into(),
                    name: name.into(),
                }
            }
        };
        self.keep(RejectBatch::new(origin, stream, Form::default(), rows))
            .await
    }

    /// Keeps the bad rows of a request that carried the rows `numbers` of a file.
    pub async fn keep_file_rows(
        &self,
        stream: Stream,
        content_hash: [u8; 32],
        name: &str,
        numbers: &[Range<u64>],
        mut rows: Vec<Rejected>,
    ) -> Result<(), FileError> {
        rows.sort_by_key(|row| row.row);
        renumber(&mut rows, numbers);
        let origin = Origin {
            id: content_hash,
            name: name.into(),
        };
        self.keep(RejectBatch::new(origin, stream, Form::default(), rows))
            .await
    }

    /// Keeps the rows that `send` rejected on its own side.
    pub async fn keep_encoded(&self, report: &[u8]) -> Result<(), FileError> {
        self.keep(RejectBatch::decode(report, "the report")?).await
    }

    pub(super) async fn keep(&self, mut record: RejectBatch) -> Result<(), FileError> {
        if record.rows.is_empty() {
            return Ok(());
        }
        record.time = self.table.now();
        (self.tally).count(&record.rows, &self.table.schema(), record.time);
        // The same rows rejected again replace their earlier record.
        let numbers = record.rows.iter().flat_map(|row| row.row.to_le_bytes());
        let identity: Vec<u8> = record.origin.id.into_iter().chain(numbers).collect();
        let name = hex::encode(&self.keys.keyed_hash(PURPOSE, &identity)[..16]);
        self.put(&format!("{FOLDER}/{name}"), record).await
    }

    pub(super) async fn put(&self, path: &str, record: RejectBatch) -> Result<(), FileError> {
        let sealed = self.keys.seal(PURPOSE, path.as_bytes(), &record.encode());
        Ok(self.table.put_side(path, sealed.into()).await?)
    }

    /// `None` if someone else has just removed it.
    pub(super) async fn get(&self, path: &str) -> Result<Option<RejectBatch>, FileError> {
        let Some(sealed) = self.table.get_side(path).await? else {
            return Ok(None);
        };
        let plain = self.keys.open(PURPOSE, path.as_bytes(), &sealed);
        let plain = plain.map_err(|error| FileError::Input(format!("{path}: {error}")))?;
        Ok(Some(RejectBatch::decode(&plain, path)?))
    }

    /// Every record from `source`, oldest first. Only row numbers are held, never rows.
    pub(super) async fn survey(&self, source: Option<&str>) -> Result<Vec<Pending>, FileError> {
        self.table.refresh().await?;
        let mut records = Vec::new();
        for path in self.table.list_side(FOLDER).await? {
            let Some(record) = self.get(&path).await? else {
                continue;
            };
            if source.is_none_or(|source| source == record.origin.name) {
                let numbers: Vec<u64> = record.rows.iter().map(|row| row.row).collect();
                records.push((record.time, path, record.origin.id, numbers));
            }
        }
        records.sort_unstable();
        // Of several records of one row, the newest has the reason that still applies.
        let mut settled = HashMap::new();
        let mut pending = Vec::new();
        for (time, path, id, numbers) in records.into_iter().rev() {
            let settled = settled
                .entry(id)
                .or_insert_with(|| self.table.claimed(claim_key(&self.keys, &id)));
            let mut rows = RangeSet::default();
            numbers
                .into_iter()
                .filter(|&row| !settled.contains(row))
                .for_each(|row| rows.insert_one(row));
            settled.union_with(&rows);
            pending.push(Pending { path, time, rows });
        }
        pending.reverse();
        Ok(pending)
    }

    /// The record with only its pending rows.
    pub(super) async fn load(&self, pending: &Pending) -> Result<Option<RejectBatch>, FileError> {
        let mut record = self.get(&pending.path).await?;
        if let Some(record) = &mut record {
            record.rows.retain(|row| pending.rows.contains(row.row));
        }
        Ok(record)
    }

    /// Shows `visit` the newest `limit` rejects from `source` or from anywhere, oldest first.
    /// Returns how many there are in all.
    pub async fn list(
        &self,
        source: Option<&str>,
        limit: u64,
        mut visit: impl FnMut(Reject),
    ) -> Result<u64, FileError> {
        let records = self.survey(source).await?;
        let total: u64 = records.iter().map(|pending| pending.rows.len()).sum();
        let mut to_skip = total.saturating_sub(limit);
        for pending in &records {
            let skipped = to_skip.min(pending.rows.len());
            to_skip -= skipped;
            if skipped == pending.rows.len() {
                continue;
            }
            let Some(record) = self.load(pending).await? else {
                continue;
            };
            let prefix = self.id_prefix(&record.origin);
            for row in record.rows.into_iter().skip(skipped as usize) {
                visit(Reject {
                    id: format!("{prefix}{}", row.row),
                    time: pending.time.to_string(),
                    source: record.origin.name.clone(),
                    stream: record.stream,
                    line: row.line,
                    column: row.column,
                    reason: row.reason,
                    row: String::from_utf8_lossy(&row.raw).into_owned(),
                });
            }
        }
        Ok(total)
    }

    /// Deletes the rejects from `source` or from anywhere, and returns how many there were.
    pub async fn discard(&self, source: Option<&str>) -> Result<u64, FileError> {
        let mut discarded = 0;
        for pending in self.survey(source).await? {
            self.table.delete_side(&pending.path).await?;
            discarded += pending.rows.len();
        }
        Ok(discarded)
    }

    /// A reject's id is this, then its row number.
    pub(super) fn id_prefix(&self, origin: &Origin) -> String {
        format!("{}-", hex::encode(&claim_key(&self.keys, &origin.id)[..8]))
    }
}

/// Turns ascending places in a batch into the numbers that the batch's rows have in their file.
pub(super) fn renumber(rows: &mut [Rejected], numbers: &[Range<u64>]) {
    let mut numbers = numbers.iter().cloned().flatten();
    let mut next_place = 0;
    for row in rows {
        let number = numbers.nth(row.row.saturating_sub(next_place) as usize);
        next_place = row.row + 1;
        row.row = number.unwrap_or(row.row);
        row.line = row.row + 1;
    }
}
