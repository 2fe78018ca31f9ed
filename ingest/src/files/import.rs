//! Commits a file's rows straight to the table, together with the claim on their numbers.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use arrow_array::{ArrayRef, RecordBatch, StringArray, TimestampMicrosecondArray};
use arrow_schema::SchemaRef;
use headrace_retry::Policy;
use headrace_table::{
    EncodedRows, Keys, MAX_BLOCK_ROWS, Progress, RangeSet, Schema, Table, TableError,
};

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

/// Rows that only remain to be encrypted and committed.
pub(super) struct Encoded {
    rows: EncodedRows,
    numbers: RangeSet,
    /// The same numbers, in the rows' order.
    in_order: Vec<Range<u64>>,
}

impl Encoded {
    pub(super) fn len(&self) -> u64 {
        self.numbers.len()
    }

    pub(super) fn bytes(&self) -> usize {
        self.rows.bytes()
    }
}

impl Importer {
    /// A batch becomes a block, where its rows are narrow enough.
    pub(super) const BATCH: BatchSize = BatchSize {
        rows: MAX_BLOCK_ROWS,
        bytes: 24 << 20,
    };
    pub(super) const BATCHES_PER_FILE: usize = 2;
    /// Half of the usual budget. The rest is for the current file, and the encoders' own memory.
    pub(super) const READ_AHEAD_BYTES: usize = 256 << 20;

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

    pub(super) async fn encode(
        &self,
        origin: &Origin,
        rows: Vec<Numbered>,
    ) -> Result<Encoded, FileError> {
        let (mut numbers, mut batches) = (RangeSet::default(), Vec::new());
        let mut in_order = Vec::new();
        for part in rows {
            batches.push(self.stamp(&part.batch, origin));
            in_order.extend(part.numbers);
        }
        in_order
            .iter()
            .for_each(|range| numbers.insert(range.clone()));
        Ok(Encoded {
            rows: self.table.encode_rows(&self.schema, batches).await?,
            numbers,
            in_order,
        })
    }

    /// Adds those of `encoded`'s rows that no one else has, and returns how many that was.
    pub(super) async fn commit(
        &self,
        origin: &Origin,
        mut encoded: Encoded,
    ) -> Result<u64, FileError> {
        let key = claim_key(&self.keys, &origin.id);
        let mut fruitless = 0;
        loop {
            let arrived = self.table.claimed(key);
            let is_new = |range: &Range<u64>| arrived.missing(range.clone()) == [range.clone()];
            if encoded.in_order.iter().all(is_new) {
                fruitless += 1;
            } else {
                let batch = encoded.rows.decode().await?;
                let numbers = encoded.in_order;
                let rest = Numbered { batch, numbers }.without(&arrived);
                encoded = self.encode(origin, vec![rest]).await?;
            }
            if encoded.len() == 0 {
                return Ok(0);
            }

            let file = with_retries(|| encoded.rows.accept(&self.keys)).await?;
            let mut progress = Progress::default();
            (progress.permanent_claims).insert(key.into(), encoded.numbers.clone());
            match with_retries(|| self.table.commit(vec![file.clone()], progress.clone())).await {
                // Someone else brought some of these rows in first. The file is left for the sweep.
                Err(TableError::Conflict(_)) if fruitless < ATTEMPTS => {}
                outcome => return Ok(outcome.map(|_| encoded.len())?),
            }
        }
    }

    /// Appends `_producer`, and an `_accept_time` that is replaced when the rows' turn comes.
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
