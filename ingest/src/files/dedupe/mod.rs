//! `--dedupe-on`: drops the rows whose key the table has ever had.
//!
//! The table stores a hash of each key in a [`Chain`]. An importer copies them into an [`Index`]
//! on its own disk, and adds the keys of any rows that reached the table by another way.

mod chain;
mod index;
mod key;
mod run;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use arrow_array::{BooleanArray, RecordBatch};
use arrow_select::filter::filter_record_batch;
use headrace_table::{
    BlockId, BlockReader, Keys, MAX_BLOCK_ROWS, Progress, Schema, Span, StagedFile, Table,
    TableError, Verification,
};
use tokio::sync::Mutex;

use self::chain::Chain;
use self::index::Index;
use self::key::{KeyColumns, KeyHash};
use super::FileError;
use super::batch::Numbered;
use super::retries::with_retries;
use crate::blocking::blocking;
use crate::decode::Rejected;

/// At 100 million keys, one new key in a hundred is looked up on disk.
const FILTER_BYTES: usize = 128 << 20;
/// How long replaced keys are kept, for readers and backups that began before.
const GRACE: Duration = Duration::from_secs(3600);
/// How many blocks are listed at a time, to read their keys.
const BLOCKS_AT_ONCE: usize = 64;

pub(super) struct Dedupe {
    table: Table,
    schema: Arc<Schema>,
    reader: BlockReader,
    key: KeyColumns,
    known: Mutex<Known>,
}

struct Known {
    chain: Chain,
    /// Has at least the chain's hashes, and none that the table lacks.
    index: Index,
    /// The file of the last commit, whose keys need not be read.
    own_file: Option<String>,
}

impl Dedupe {
    /// The filter, the runs' directories at 100 million keys, and the hashes of one commit's rows.
    pub const MEMORY_BYTES: usize = FILTER_BYTES + (64 << 20);

    pub fn new(
        columns: &[String],
        table: &Table,
        schema: &Arc<Schema>,
        keys: &Arc<Keys>,
    ) -> Result<Self, FileError> {
        let key = KeyColumns::new(columns, schema, keys)?;
        let known = Known {
            chain: Chain::new(table.clone(), keys.clone(), &Vec::from_iter(key.names())),
            index: Index::new(FILTER_BYTES),
            own_file: None,
        };
        Ok(Self {
            table: table.clone(),
            schema: schema.clone(),
            reader: BlockReader::new(table.clone(), keys.clone()),
            key,
            known: known.into(),
        })
    }

    pub fn columns(&self) -> Vec<String> {
        self.key.names().map(String::from).collect()
    }

    /// Takes out the rows that have a null in their key.
    pub fn split_null_keys(&self, rows: Numbered) -> (Numbered, Vec<Rejected>) {
        let Some(whole) = self.key.whole(&rows.batch) else {
            return (rows, Vec::new());
        };
        let numbers = rows.numbers.iter().cloned().flatten().enumerate();
        let lacking = numbers.filter(|&(row, _)| whole.is_null(row));
        let rejected = Vec::from_iter(lacking.map(|(row, number)| {
            let null = (self.key.of(&rows.batch)).find(|(_, array)| array.is_null(row));
            let reason = format!(
                "row {} of the data has no value here, and --dedupe-on needs one to identify it",
                number + 1
            );
            let column = null.map(|(column, _)| column.name.clone());
            Rejected {
                row: number,
                line: number + 1,
                ..Rejected::from_batch(&rows.batch, row, column, reason)
            }
        }));
        let numbers = rejected.iter().map(|row| row.row..row.row + 1).collect();
        (rows.without(&numbers), rejected)
    }

    /// Commits `progress` with those of `rows` whose keys are new, which `write` makes into a file.
    /// Every key must be whole. Returns whether each row was added.
    pub async fn commit<F: Future<Output = Result<StagedFile, FileError>>>(
        &self,
        rows: &[RecordBatch],
        progress: &Progress,
        write: impl Fn(Vec<RecordBatch>) -> F,
    ) -> Result<Vec<bool>, FileError> {
        let mut hashes = Vec::new();
        blocking(|| {
            rows.iter()
                .for_each(|rows| self.key.hash(rows, &mut hashes))
        });
        let known = &mut *self.known.lock().await;
        loop {
            let attempt = async {
                self.catch_up(known).await?;
                let (is_new, new) = known.screen(&hashes)?;
                let file = write(keep_rows(rows, &is_new)).await?;
                known.own_file = Some(file.path().into());
                let next_block = known.chain.next_block;
                (self.publish(known, &new, vec![file], progress, next_block)).await?;
                Ok(is_new)
            };
            match attempt.await {
                // Another importer added keys first.
                Err(FileError::Table(TableError::Conflict(_))) if known.chain.unread() > 0 => {}
                Err(FileError::Table(TableError::Expired { .. })) => {}
                outcome => return outcome,
            }
        }
    }

    /// Learns the keys that other importers have stored, and stores those of all other new rows.
    async fn catch_up(&self, known: &mut Known) -> Result<(), FileError> {
        let head = with_retries(|| self.table.refresh()).await?;
        let Known { chain, index, .. } = known;
        blocking(|| index.reserve(chain.unread())).map_err(no_room)?;
        (chain.catch_up(|hashes| blocking(|| index.add(hashes)).map_err(no_room))).await?;
        if let Err(error) = chain.sweep(GRACE).await {
            tracing::warn!(%error, "cannot delete replaced keys this time");
        }

        let (mut next, mut hashes) = (chain.next_block.max(head.oldest_block), Vec::new());
        while next < head.next_block {
            for span in with_retries(|| self.table.spans(next, BLOCKS_AT_ONCE)).await? {
                if known.own_file.as_deref() != Some(span.first().file()) {
                    self.read_keys(&span, &mut hashes).await?;
                }
                next = span.ids().end;
                if hashes.len() >= MAX_BLOCK_ROWS || next >= head.next_block {
                    let (_, new) = known.screen(&std::mem::take(&mut hashes))?;
                    if !new.is_empty() {
                        (self.publish(known, &new, Vec::new(), &Progress::default(), next)).await?;
                    }
                    known.chain.next_block = next;
                }
            }
        }
        Ok(())
    }

    async fn read_keys(&self, span: &Span, hashes: &mut Vec<KeyHash>) -> Result<(), FileError> {
        if span.stored_rows() > 0 {
            let columns = self.key.ids();
            let fetch = || self.reader.fetch_span_latest(span, &self.schema, &columns);
            let fetched = with_retries(fetch).await?;
            blocking(|| (fetched.decode(&columns)).map(|rows| self.key.hash(&rows, hashes)))?;
        }
        Ok(())
    }

    async fn publish(
        &self,
        known: &mut Known,
        new: &[KeyHash],
        files: Vec<StagedFile>,
        progress: &Progress,
        next_block: BlockId,
    ) -> Result<(), FileError> {
        let staged = with_retries(|| known.chain.stage(new, next_block, progress.clone())).await?;
        with_retries(|| self.table.commit(files.clone(), staged.progress.clone())).await?;
        blocking(|| known.index.add_asked(new)).map_err(no_room)?;
        known.chain.committed(staged);
        Ok(())
    }
}

impl Known {
    /// Whether each hash is new, and those that are.
    fn screen(&mut self, hashes: &[KeyHash]) -> Result<(Vec<bool>, Vec<KeyHash>), FileError> {
        let is_new = blocking(|| self.index.which_are_new(hashes)).map_err(no_room)?;
        let mut new = hashes.to_vec();
        let mut verdicts = is_new.iter();
        new.retain(|_| verdicts.next() == Some(&true));
        Ok((is_new, new))
    }
}

/// Continues a `verify`: reports any key of `--dedupe-on` that the log counts and the store lacks.
pub async fn verify_row_keys(
    table: &Table,
    keys: &Arc<Keys>,
    report: &mut Verification,
) -> Result<(), FileError> {
    for mut chain in Chain::all(table, keys) {
        match chain.catch_up(|_| Ok(())).await {
            Err(FileError::Table(lost @ TableError::Damaged { .. })) => report.problems.push(lost),
            outcome => outcome?,
        }
    }
    Ok(())
}

fn keep_rows(batches: &[RecordBatch], mut is_kept: &[bool]) -> Vec<RecordBatch> {
    let keep = |batch: &RecordBatch| {
        let mask;
        (mask, is_kept) = is_kept.split_at(batch.num_rows());
        filter_record_batch(batch, &BooleanArray::from(mask.to_vec())).expect("the mask fits")
    };
    batches.iter().map(keep).collect()
}

fn no_room(error: io::Error) -> FileError {
    FileError::Input(format!(
        "a temporary file for --dedupe-on: {error}; set TMPDIR to a folder with room for 32 bytes a key"
    ))
}
