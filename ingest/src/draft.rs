//! The draft of a compactor's next commit: the rows and claims that wait for it.

use std::sync::Arc;

use arrow_array::{RecordBatch, StringArray, TimestampMicrosecondArray};
use headrace_table::{Progress, Schema, Table, Timestamp};

use crate::arrival::{Arrival, Claim};
use crate::decode::{bytes_saved, sparse_batch};
use crate::entry::Rows;
use crate::error::Result;
use crate::shape::ColumnsById;

/// What one claim costs in memory and in the commit, roughly.
const CLAIM_BYTES: usize = 64;

#[derive(Default)]
pub(crate) struct Draft {
    rows: Vec<(Timestamp, Rows)>,
    row_count: u64,
    pub progress: Progress,
    pub bytes: usize,
}

impl Draft {
    pub fn add(&mut self, arrival: Arrival) {
        self.add_claims(arrival.claims);
        if let Some(rows) = arrival.rows {
            self.add_rows(arrival.time, rows);
        }
    }

    /// Claims and their rows must be added with no commit between them.
    pub fn add_claims(&mut self, claims: Vec<Claim>) {
        for claim in claims {
            let claims = match claim.permanent {
                true => &mut self.progress.permanent_claims,
                false => &mut self.progress.claims,
            };
            let numbers = claims.entry(claim.key).or_default();
            numbers.union_with(&claim.numbers);
            self.bytes += CLAIM_BYTES;
        }
    }

    pub fn add_rows(&mut self, accepted: Timestamp, rows: Rows) {
        let system_columns = rows.len() * (rows.producer.len() + 12);
        self.bytes += rows.byte_size() + bytes_saved(&rows.batch) + system_columns;
        self.row_count += rows.len() as u64;
        self.rows.push((accepted, rows));
    }

    /// How many have been added.
    pub fn row_count(&self) -> u64 {
        self.row_count
    }

    pub fn has_rows(&self) -> bool {
        !self.rows.is_empty()
    }

    /// The rows as the table stores them under `schema`, which must be no older than any of them.
    pub fn take_batches(&mut self, table: &Table, schema: &Schema) -> Result<Vec<RecordBatch>> {
        let stored = schema.to_arrow_stored();
        let batch = |(time, rows): (Timestamp, Rows)| {
            let by_id = ColumnsById::new(&rows, table)?;
            let columns = schema.columns.iter().map(|column| by_id.get_sparse(column));
            let mut columns = columns.collect::<Result<Vec<_>>>()?;
            let times = TimestampMicrosecondArray::from_value(time.0, rows.len());
            columns.push(Arc::new(times.with_timezone("UTC")));
            columns.push(Arc::new(match rows.producer.as_str() {
                "" => StringArray::new_null(rows.len()),
                name => StringArray::new_repeated(name, rows.len()),
            }));
            Ok(sparse_batch(&stored, columns, rows.len())?)
        };
        self.rows.drain(..).map(batch).collect()
    }
}
