//! Commits a file's rows straight to the table, together with the claim on their numbers.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, StringArray, TimestampMicrosecondArray};
use arrow_schema::SchemaRef;
use headrace_table::{
    EncodedRows, Keys, MAX_BLOCK_ROWS, Progress, RangeSet, Schema, Table, TableError,
};

use super::batch::{BatchSize, Delivered, Numbered};
use super::dedupe::Dedupe;
use super::retries::{ATTEMPTS, with_retries};
use super::{FileError, Origin, RejectBatch, RejectStore, Stream, claim_key};
use crate::decode::{Form, Rejected};
use crate::metrics::Tally;

pub(super) struct Importer {
    pub(super) table: Table,
    pub(super) keys: Arc<Keys>,
    /// Fixed for the run: a table takes files of any of its schema's versions.
    pub(super) schema: Arc<Schema>,
    rejected: Tally,
    dedupe: Option<Dedupe>,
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
    const READ_AHEAD_BYTES: usize = 256 << 20;

    pub(super) fn new(table: Table, keys: Arc<Keys>) -> Self {
        Self {
            schema: table.schema(),
            table,
            keys,
            rejected: Tally::default(),
            dedupe: None,
        }
    }

    pub(super) fn deduping_on(&self, columns: &[String]) -> Result<Self, FileError> {
        let mut importer = Self::new(self.table.clone(), self.keys.clone());
        let dedupe = Dedupe::new(columns, &self.table, &importer.schema, &self.keys)?;
        importer.dedupe = Some(dedupe);
        Ok(importer)
    }

    /// If so, which rows are added is known only in their turn, and they cannot be encoded before.
    pub(super) fn dedupes(&self) -> bool {
        self.dedupe.is_some()
    }

    pub(super) fn dedupe_columns(&self) -> Vec<String> {
        self.dedupe.as_ref().map_or(Vec::new(), Dedupe::columns)
    }

    /// Dropping duplicates makes a second copy of the rows.
    pub(super) fn batches_per_file(&self) -> usize {
        if self.dedupes() {
            1
        } else {
            Self::BATCHES_PER_FILE
        }
    }

    pub(super) fn read_ahead_bytes(&self) -> usize {
        Self::READ_AHEAD_BYTES - usize::from(self.dedupes()) * Dedupe::MEMORY_BYTES
    }

    pub(super) fn schema(&self) -> SchemaRef {
        self.schema.to_arrow()
    }

    pub(super) async fn arrived(&self, origin: &Origin) -> Result<RangeSet, FileError> {
        with_retries(|| self.table.refresh()).await?;
        self.table.check_clock().await;
        Ok(self.table.claimed(claim_key(&self.keys, &origin.id)))
    }

    pub(super) async fn keep_rejects(&self, mut record: RejectBatch) -> Result<(), FileError> {
        record.dedupe_on = self.dedupe_columns();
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

    /// Adds several origins' rows in one commit, less those whose keys are null or known. Known
    /// ones are claimed too, so that the next load of their file passes over them.
    pub(super) async fn commit_decoded(
        &self,
        origins: Vec<(Origin, Vec<Numbered>)>,
    ) -> Result<Vec<Delivered>, FileError> {
        let (mut all, mut pending) = (Vec::new(), Vec::new());
        for (place, (origin, parts)) in origins.into_iter().enumerate() {
            let mut delivered = Delivered::default();
            for part in parts {
                let (rows, rejected) = self.reject_null_keys(&origin, part).await?;
                delivered.refused += rejected.len() as u64;
                delivered.first_refused.extend(rejected);
                pending.push((place, origin.clone(), rows));
            }
            all.push(delivered);
        }
        let (mut fruitless, mut offered) = (0, 0);
        let is_added = loop {
            let mut progress = Progress::default();
            let unclaimed = |(place, origin, rows): (usize, Origin, Numbered)| {
                let key = claim_key(&self.keys, &origin.id);
                // Two of the origins may be copies of one file.
                let claims = progress.permanent_claims.entry(key.into()).or_default();
                let rows = rows.without(&self.table.claimed(key)).without(claims);
                claims.union_with(&rows.numbers.iter().cloned().collect());
                (rows.len() > 0).then_some((place, origin, rows))
            };
            pending = pending.into_iter().filter_map(unclaimed).collect();
            (progress.permanent_claims).retain(|_, numbers| !numbers.is_empty());
            if pending.is_empty() {
                return Ok(all);
            }
            let left: u64 = pending.iter().map(|(_, _, rows)| rows.len()).sum();
            fruitless += usize::from(std::mem::replace(&mut offered, left) == left);
            let batches = (pending.iter()).map(|(_, origin, rows)| self.stamp(&rows.batch, origin));
            match self.commit_stamped(batches.collect(), progress).await {
                Err(FileError::Table(TableError::Conflict(_))) if fruitless < ATTEMPTS => {}
                outcome => break outcome?,
            }
        };
        let mut is_added = is_added.into_iter();
        for (place, _, rows) in pending {
            let verdicts = is_added.by_ref().take(rows.batch.num_rows());
            let added = verdicts.filter(|&is_added| is_added).count() as u64;
            all[place].added += added;
            all[place].duplicates += rows.len() - added;
        }
        Ok(all)
    }

    /// Keeps as rejects the rows that `--dedupe-on` cannot identify. Returns the others, and them.
    pub(super) async fn reject_null_keys(
        &self,
        origin: &Origin,
        rows: Numbered,
    ) -> Result<(Numbered, Vec<Rejected>), FileError> {
        let Some(dedupe) = &self.dedupe else {
            return Ok((rows, Vec::new()));
        };
        let (rows, rejected) = dedupe.split_null_keys(rows);
        if !rejected.is_empty() {
            let (origin, form) = (origin.clone(), Form::default());
            let record = RejectBatch::new(origin, Stream::Rows, form, rejected.clone());
            self.keep_rejects(record).await?;
        }
        Ok((rows, rejected))
    }

    /// Publishes [stamped](Self::stamp) rows, none with a null key, together with `progress`.
    /// Returns whether each was added, or [`TableError::Conflict`] if `progress` no longer fits.
    pub(super) async fn commit_stamped(
        &self,
        rows: Vec<RecordBatch>,
        progress: Progress,
    ) -> Result<Vec<bool>, FileError> {
        let write = |rows| async move {
            let encoded = self.table.encode_rows(&self.schema, rows).await?;
            Ok::<_, FileError>(with_retries(|| encoded.accept(&self.keys)).await?)
        };
        if let Some(dedupe) = &self.dedupe {
            return dedupe.commit(&rows, &progress, write).await;
        }
        let file = write(rows).await?;
        with_retries(|| self.table.commit(vec![file.clone()], progress.clone())).await?;
        Ok(vec![true; file.rows() as usize])
    }

    /// Appends `_producer`, and an `_accept_time` that is replaced when the rows' turn comes.
    pub(super) fn stamp(&self, batch: &RecordBatch, origin: &Origin) -> RecordBatch {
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
