//! The rows and claims that wait for the next commit.

use std::sync::Arc;

use arrow_array::{RecordBatch, StringArray, TimestampMicrosecondArray};
use headrace_table::{Progress, Schema, Table, Timestamp};

use super::screen::Arrival;
use crate::entry::Rows;
use crate::error::Result;
use crate::shape::ColumnsById;

/// What one claim costs in memory and in the commit, roughly.
const CLAIM_BYTES: usize = 64;

#[derive(Default)]
pub(crate) struct Draft {
    rows: Vec<(Timestamp, Rows)>,
    pub progress: Progress,
    pub bytes: usize,
}

impl Draft {
    pub fn add(&mut self, arrival: Arrival) {
        for claim in arrival.claims {
            let claims = match claim.permanent {
                true => &mut self.progress.permanent_claims,
                false => &mut self.progress.claims,
            };
            let numbers = claims.entry(claim.key).or_default();
            numbers.union_with(&claim.numbers);
            self.bytes += CLAIM_BYTES;
        }
        if let Some(rows) = arrival.rows {
            let system_columns = rows.len() * (rows.producer.len() + 12);
            self.bytes += rows.byte_size() + system_columns;
            self.rows.push((arrival.time, rows));
        }
    }

    pub fn has_rows(&self) -> bool {
        !self.rows.is_empty()
    }

    /// The rows as the table stores them under `schema`, which must be no older than any of them.
    pub fn take_batches(&mut self, table: &Table, schema: &Schema) -> Result<Vec<RecordBatch>> {
        let stored = schema.to_arrow_stored();
        let batch = |(time, rows): (Timestamp, Rows)| {
            let mut columns = ColumnsById::new(&rows, table)?.get_all(&schema.columns)?;
            let times = TimestampMicrosecondArray::from_value(time.0, rows.len());
            columns.push(Arc::new(times.with_timezone("UTC")));
            columns.push(Arc::new(match rows.producer.as_str() {
                "" => StringArray::new_null(rows.len()),
                name => StringArray::new_repeated(name, rows.len()),
            }));
            Ok(RecordBatch::try_new(Arc::clone(&stored), columns)?)
        };
        self.rows.drain(..).map(batch).collect()
    }
}
