//! Fills one file for several sections, with one rewrite.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch};
use futures::future::join_all;
use futures::{TryStreamExt, stream};
use headrace_table::{
    Block, BlockId, ColumnId, CommitNumber, Edit, NewValues, Schema, SectionId, TableError,
    TableFile,
};
use tokio::sync::mpsc;

use super::blocking::in_bulk;
use super::error::{DeriveError, Result};
use super::parity::Matches;
use super::roster::Entry;
use super::row_group_size::RowGroupSize;
use super::session::{Session, Shared};
use crate::engine::MAX_OUTPUT_BYTES;

pub(super) struct Fill<'a> {
    pub session: &'a Session,
    /// Each after those that it reads. Their indexes hold just the rows before `frontier`.
    pub entries: Vec<Arc<Entry>>,
    pub frontier: BlockId,
    /// The table's revision from before the indexes were prepared.
    pub revision: u64,
    /// The commit of each lookup's source that its index has reached.
    pub sources: BTreeMap<String, CommitNumber>,
}

pub(super) struct Failure {
    /// The section at fault, unless it is all of them.
    pub section: Option<SectionId>,
    pub error: DeriveError,
}

impl From<TableError> for Failure {
    fn from(error: TableError) -> Self {
        Self {
            section: None,
            error: error.into(),
        }
    }
}

impl Fill<'_> {
    /// Returns the new frontier.
    pub async fn run(&self) -> Result<BlockId, Failure> {
        let Shared {
            table,
            keys,
            metrics,
            ..
        } = &*self.session.shared;
        let late = Vec::from_iter(self.entries.iter().map(|entry| entry.index.late_rows()));
        let mut file = self.next_file().await?;
        // One block is computed while the one before it is encoded.
        let (sender, mut receiver) = mpsc::channel(1);
        let values = stream::poll_fn(move |context| receiver.poll_recv(context));
        let editing = table.edit_file(keys, file.clone(), self.edit(), values);
        let (mut edited, kept) = tokio::join!(editing, self.compute(&file, sender));
        let kept = kept?;

        // A deriver of other sections changes the file, but not these values.
        while let (Err(TableError::Conflict(_)), Some(values)) = (&edited, &kept) {
            let now = self.next_file().await?;
            if now.path() == file.path() || now.end_block() != file.end_block() {
                break;
            }
            metrics.conflicts.inc();
            file = now;
            let values = stream::iter(Vec::from_iter(values.iter().cloned().map(Ok)));
            edited = table
                .edit_file(keys, file.clone(), self.edit(), values)
                .await;
        }
        edited?;
        metrics.replaced_bytes.inc_by(file.bytes());
        for (entry, late) in self.entries.iter().zip(late) {
            let counts = metrics.section(entry.name());
            counts.rows.inc_by(file.rows());
            (counts.out_of_order).inc_by(entry.index.late_rows().saturating_sub(late));
        }
        Ok(file.end_block())
    }

    fn edit(&self) -> Edit {
        Edit::Fill {
            sections: self.entries.iter().map(|entry| entry.id()).collect(),
            revision: self.revision,
            sources: self.sources.clone(),
        }
    }

    async fn next_file(&self) -> Result<TableFile, TableError> {
        let file = self.session.shared.table.file_from(self.frontier).await?;
        self.check_in_the_race()?;
        let file = file.filter(|file| file.first().id == self.frontier);
        file.ok_or_else(|| {
            TableError::Invalid(format!("no file begins with block {}", self.frontier))
        })
    }

    /// The commit checks this again. Checking now saves computing what would be refused.
    fn check_in_the_race(&self) -> Result<(), TableError> {
        let table = &self.session.shared.table;
        let is_next = |entry: &Arc<Entry>| table.filled_to(entry.id()) == Some(self.frontier);
        let is_in = self.entries.iter().all(is_next)
            && table.last_edit() <= self.revision
            && !self.session.halt.is_cancelled();
        is_in.then_some(()).ok_or_else(given_up)
    }

    /// Also returns all the values, if it has computed them and they are small enough to keep.
    async fn compute(
        &self,
        file: &TableFile,
        sender: mpsc::Sender<Result<NewValues, TableError>>,
    ) -> Result<Option<Vec<NewValues>>, Failure> {
        let own = self.session.own.clone();
        let mut reads = own.read(file.spans(), self.schema(), self.stored_inputs());
        let (mut kept, mut bytes) = (Some(Vec::new()), 0);
        let mut size = RowGroupSize::new(MAX_OUTPUT_BYTES);
        let sending = async {
            while let Some((block, batch)) = reads.try_next().await? {
                let Ok(place) = sender.reserve().await else {
                    return Ok(false);
                };
                self.check_in_the_race()?;
                let values = self.compute_block(block, batch, &mut size).await?;
                let sizes = values
                    .iter()
                    .map(|(_, array)| array.get_array_memory_size());
                bytes += sizes.sum::<usize>();
                kept.take_if(|_| bytes > self.session.shared.options.retry_memory());
                if let Some(kept) = &mut kept {
                    kept.push(values.clone());
                }
                place.send(Ok(values));
            }
            Ok::<_, Failure>(true)
        };
        match sending.await {
            Ok(is_whole) => Ok(kept.filter(|_| is_whole)),
            Err(failure) => {
                _ = sender.send(Err(given_up())).await;
                Err(failure)
            }
        }
    }

    /// Sections that do not read each other are computed side by side.
    async fn compute_block(
        &self,
        block: Block,
        mut batch: RecordBatch,
        size: &mut RowGroupSize,
    ) -> Result<NewValues, Failure> {
        let shared = &self.session.shared;
        let (mut waiting, mut values) = (self.entries.clone(), NewValues::new());
        let (mut served, row_group) = (Matches::default(), block.row_group_blocks());
        while !waiting.is_empty() {
            let ids = Vec::from_iter(waiting.iter().map(|entry| entry.id()));
            let is_free = |entry: &mut Arc<Entry>| !entry.needs.iter().any(|id| ids.contains(id));
            let wave = Vec::from_iter(waiting.extract_if(.., is_free));
            let computing = Vec::from_iter(wave.iter().map(|entry| {
                let (shared, entry) = (shared.clone(), entry.clone());
                let (block, batch) = (block.clone(), batch.clone());
                in_bulk(move || derive(&shared, &entry, &block, &batch))
            }));
            let outcomes = join_all(computing).await;
            for (entry, outcome) in wave.iter().zip(outcomes) {
                let section = Some(entry.id());
                let at_fault = |error: DeriveError| Failure { section, error };
                let (arrays, matches) = outcome.map_err(at_fault)?;
                // The engine has checked a block that is alone.
                if row_group.end.0 - row_group.start.0 > 1 {
                    let added = size.add(row_group.start, entry.id(), &arrays);
                    added.map_err(|error| at_fault(error.into()))?;
                }
                matches.count_in(&shared.metrics.section(entry.name()).served);
                served.merge(matches);
                batch = with_columns(&batch, entry, &arrays)?;
                values.extend(entry.bound.section.column_ids().zip(arrays));
            }
        }
        served.count_in(&shared.metrics.served);
        Ok(values)
    }

    /// The newest that any of the sections is bound to.
    fn schema(&self) -> Arc<Schema> {
        let schemas = self.entries.iter().map(|entry| entry.bound.own.schema());
        let newest = schemas.max_by_key(|schema| schema.version).cloned();
        newest.unwrap_or_else(|| self.session.shared.table.schema())
    }

    /// The columns that the sections read, less those that this fill computes.
    fn stored_inputs(&self) -> Vec<ColumnId> {
        let bounds = || self.entries.iter().map(|entry| &entry.bound);
        let computed = Vec::from_iter(bounds().flat_map(|bound| bound.section.column_ids()));
        let mut columns = Vec::from_iter(bounds().flat_map(|bound| bound.own.columns()).copied());
        columns.retain(|column| !computed.contains(column));
        columns.sort_unstable();
        columns.dedup();
        columns
    }
}

fn given_up() -> TableError {
    TableError::Conflict("the fill was given up".into())
}

fn derive(
    shared: &Shared,
    entry: &Entry,
    block: &Block,
    batch: &RecordBatch,
) -> Result<(Vec<ArrayRef>, Matches)> {
    let inputs = &entry.bound.own;
    let rows = inputs.rows(batch)?;
    let arrays = match entry.is_lookup() {
        true => entry.index.ask(&rows)?,
        false => {
            (entry.index).advance(block.id, block.amended_revision(inputs.columns()), &rows)?
        }
    };
    let matches = shared
        .parity
        .compare(&entry.bound.section, &rows, &arrays)?;
    Ok((arrays, matches))
}

fn with_columns(
    batch: &RecordBatch,
    entry: &Entry,
    arrays: &[ArrayRef],
) -> Result<RecordBatch, TableError> {
    let old = batch.schema_ref().fields().iter().map(|field| field.name());
    let new = entry
        .bound
        .section
        .columns
        .iter()
        .map(|column| &column.name);
    let columns = old.chain(new).zip(batch.columns().iter().chain(arrays));
    let columns = columns.map(|(name, array)| (name, array.clone(), true));
    RecordBatch::try_from_iter_with_nullable(columns)
        .map_err(|error| TableError::Invalid(format!("`{}`: {error}", entry.name())))
}
