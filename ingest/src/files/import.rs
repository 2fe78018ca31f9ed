//! Commits a file's rows straight to the table, together with the claim on their numbers.

use std::sync::Arc;
use std::time::Duration;

use arrow_array::{ArrayRef, RecordBatch, StringArray, TimestampMicrosecondArray};
use arrow_schema::SchemaRef;
use headrace_retry::Policy;
use headrace_table::{Keys, MAX_BLOCK_ROWS, Progress, RangeSet, Schema, Table, TableError};

use super::batch::{BatchSize, Numbered};
use super::{FileError, Origin, RejectBatch, RejectStore, claim_key};
use crate::metrics::Tally;

/// How often to repeat a write after a failure of the store, or a conflict that changed nothing.
const ATTEMPTS: usize = 6;
const STORE_RETRIES: Policy =
    Policy::doubling(Duration::from_millis(200), Duration::from_millis(3_200)).attempts(ATTEMPTS);

pub(super) struct Importer {
    table: Table,
    keys: Arc<Keys>,
    /// Fixed for the run: a table takes files of any of its schema's versions.
    schema: Arc<Schema>,
    rejected: Tally,
}

impl Importer {
    /// A batch becomes a block, where its rows are narrow enough.
    pub(super) const BATCH: BatchSize = BatchSize {
        rows: MAX_BLOCK_ROWS,
        bytes: 24 << 20,
    };
    pub(super) const BATCHES_PER_FILE: usize = 2;

    pub(super) fn new(table: Table, keys: Arc<Keys>) -> Self {
        Self {
            schema: table.schema(),
            table,
            keys,
            rejected: Tally::default(),
        }
    }

    pub(super) fn schema(&self) -> SchemaRef {
        self.schema.to_arrow()
    }

    pub(super) async fn arrived(&self, origin: &Origin) -> Result<RangeSet, FileError> {
        with_retries(|| self.table.refresh()).await?;
        self.table.check_clock().await;
        Ok(self.table.claimed(claim_key(&self.keys, &origin.id)))
    }

    pub(super) async fn keep_rejects(&self, record: RejectBatch) -> Result<(), FileError> {
        RejectStore::new(self.table.clone(), self.keys.clone())
            .counted_in(&self.rejected)
            .keep(record)
            .await?;
        self.rejected.save(&self.table).await;
        Ok(())
    }

    /// Adds those of `rows` that no one else has, and returns how many that was.
    pub(super) async fn commit(
        &self,
        origin: &Origin,
        mut rows: Vec<Numbered>,
    ) -> Result<u64, FileError> {
        let key = claim_key(&self.keys, &origin.id);
        let mut fruitless = 0;
        loop {
            let before: u64 = rows.iter().map(Numbered::len).sum();
            let arrived = self.table.claimed(key);
            rows = rows
                .into_iter()
                .map(|part| part.without(&arrived))
                .collect();
            let mut numbers = RangeSet::default();
            rows.iter()
                .flat_map(|part| &part.numbers)
                .for_each(|range| numbers.insert(range.clone()));
            let count = numbers.len();
            if count == 0 {
                return Ok(0);
            }
            fruitless += usize::from(count == before);

            let batches: Vec<_> = rows
                .iter()
                .map(|part| self.stamp(&part.batch, origin))
                .collect();
            let file = with_retries(|| {
                self.table
                    .write_file(&self.keys, &self.schema, batches.clone())
            })
            .await?;
            let mut progress = Progress::default();
            progress.permanent_claims.insert(key.into(), numbers);
            match with_retries(|| self.table.commit(vec![file.clone()], progress.clone())).await {
                // Someone else brought some of these rows in first. The file is left for the sweep.
                Err(TableError::Conflict(_)) if fruitless < ATTEMPTS => {}
                outcome => return Ok(outcome.map(|_| count)?),
            }
        }
    }

    /// Appends `_accept_time` and `_producer`.
    fn stamp(&self, batch: &RecordBatch, origin: &Origin) -> RecordBatch {
        let rows = batch.num_rows();
        let times =
            TimestampMicrosecondArray::from_value(self.table.now().0, rows).with_timezone("UTC");
        let producers = match origin.name.as_str() {
            "" => StringArray::new_null(rows),
            name => StringArray::new_repeated(name, rows),
        };
        let stamps: [ArrayRef; 2] = [Arc::new(times), Arc::new(producers)];
        RecordBatch::try_new(
            self.schema.to_arrow_stored(),
            [batch.columns(), &stamps].concat(),
        )
        .expect("the rows were decoded to this schema")
    }
}

async fn with_retries<T, F>(attempt: impl FnMut() -> F) -> Result<T, TableError>
where
    F: Future<Output = Result<T, TableError>>,
{
    STORE_RETRIES
        .retry(attempt)
        .when(TableError::is_retryable)
        .await
}
