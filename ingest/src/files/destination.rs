//! Where a file's rows go: the table itself, at once or sorted, or an ingest service.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use arrow_schema::SchemaRef;
use headrace_table::{Keys, RangeSet, Table};

use super::batch::{BatchSize, Delivered, Numbered};
use super::import::{Encoded, Importer};
use super::order::{OnProgress, Sorting, Withheld, owed_rows};
use super::send::Sender;
use super::{FileError, Origin, RejectBatch, Stream};

#[derive(Clone)]
pub struct Destination(Way);

#[derive(Clone)]
enum Way {
    Import(Arc<Importer>),
    Sort(Arc<Sorting>),
    Send(Arc<Sender>),
}

/// Rows that are ready to be delivered.
pub(super) enum Rows {
    Decoded(Vec<Numbered>),
    /// Only an import makes and takes these.
    Encoded(Arc<Importer>, Encoded),
}

impl Rows {
    pub(super) fn len(&self) -> u64 {
        match self {
            Self::Decoded(parts) => parts.iter().map(Numbered::len).sum(),
            Self::Encoded(_, encoded) => encoded.len(),
        }
    }

    /// The memory that they take.
    pub(super) fn bytes(&self) -> usize {
        match self {
            Self::Decoded(parts) => {
                (parts.iter().map(|part| part.batch.get_array_memory_size())).sum()
            }
            Self::Encoded(_, encoded) => encoded.bytes(),
        }
    }
}

impl Destination {
    /// Writes whole rows straight into `table`, beside any running compactor.
    pub fn table(table: Table, keys: Arc<Keys>) -> Self {
        Self(Way::Import(Importer::new(table, keys).into()))
    }

    /// Drops each row whose values in `columns` the table has ever had, and rejects those with a
    /// null there. Only [`Destination::table`] can.
    pub fn dedupe_on(self, columns: &[String]) -> Result<Self, FileError> {
        match self.0 {
            Way::Import(importer) => Ok(Self(Way::Import(importer.deduping_on(columns)?.into()))),
            _ => Err(FileError::Input(
                "--dedupe-on needs the table's keys; use `headrace import`".into(),
            )),
        }
    }

    /// Holds the rows back until `finish`, which commits them in the order of
    /// `columns`. It takes about `memory` bytes. Only [`Destination::table`] can, after any
    /// [`dedupe_on`](Self::dedupe_on).
    pub(super) fn order_by(self, columns: &[String], memory: usize) -> Result<Self, FileError> {
        match self.0 {
            Way::Import(importer) => {
                let sorting = Sorting::new(importer, columns, memory)?;
                Ok(Self(Way::Sort(sorting.into())))
            }
            _ => Err(FileError::Input(
                "--order-by writes to the table itself; use `headrace import`".into(),
            )),
        }
    }

    /// Whether delivered rows are in the table only after [`finish`](Self::finish).
    pub(super) fn holds_rows_back(&self) -> bool {
        matches!(self.0, Way::Sort(_))
    }

    /// Commits the rows that are held back, if any are, as [`Sorting::finish`] does.
    pub(super) async fn finish(
        &self,
        on_progress: OnProgress<'_>,
    ) -> Result<HashMap<[u8; 32], Withheld>, FileError> {
        match &self.0 {
            Way::Sort(sorting) => sorting.finish(on_progress).await,
            Way::Import(_) | Way::Send(_) => Ok(HashMap::new()),
        }
    }

    /// Forgets the rows that are held back, if any are.
    pub(super) fn discard(&self) {
        if let Way::Sort(sorting) = &self.0 {
            sorting.discard();
        }
    }

    /// Whether an interrupted sort has claimed rows of the file `id` that it may not have added.
    pub(super) fn owes_rows(&self, id: &[u8; 32]) -> bool {
        (self.importer()).is_some_and(|it| !owed_rows(&it.table, &it.keys, id).is_empty())
    }

    /// `None` for a service.
    pub(super) fn importer(&self) -> Option<&Importer> {
        match &self.0 {
            Way::Import(importer) => Some(importer),
            Way::Sort(sorting) => Some(&sorting.importer),
            Way::Send(_) => None,
        }
    }

    /// Sends events or outcomes to the ingest service at `url`, which is asked for the schema.
    /// A request that fails for a passing reason is repeated for as long as `patience`.
    pub async fn service(url: &str, stream: Stream, patience: Duration) -> Result<Self, FileError> {
        Ok(Self(Way::Send(
            Sender::connect(url, stream, patience).await?.into(),
        )))
    }

    pub(super) fn schema(&self) -> SchemaRef {
        match &self.0 {
            Way::Import(importer) => importer.schema(),
            Way::Sort(sorting) => sorting.importer.schema(),
            Way::Send(sender) => sender.schema.clone(),
        }
    }

    pub(super) fn stream(&self) -> Stream {
        match &self.0 {
            Way::Import(_) | Way::Sort(_) => Stream::Rows,
            Way::Send(sender) => sender.stream,
        }
    }

    /// The size of a batch, and how many batches to deliver at once.
    pub(super) fn appetite(&self) -> (BatchSize, usize) {
        match &self.0 {
            Way::Import(importer) => (Importer::BATCH, importer.batches_per_file()),
            Way::Sort(sorting) => (sorting.batch_size(), 1),
            Way::Send(_) => (Sender::BATCH, 1),
        }
    }

    /// The memory for reading ahead. A service takes rows no faster than one thread decodes them.
    pub(super) fn read_ahead_bytes(&self) -> usize {
        match &self.0 {
            Way::Import(importer) => importer.read_ahead_bytes(),
            Way::Sort(sorting) => sorting.read_ahead_bytes(),
            Way::Send(_) => 0,
        }
    }

    /// The rows of `origin` that the table is known to hold.
    pub(super) async fn arrived(&self, origin: &Origin) -> Result<RangeSet, FileError> {
        match &self.0 {
            Way::Import(importer) => {
                let arrived = importer.arrived(origin).await?;
                match self.owes_rows(&origin.id) {
                    false => Ok(arrived),
                    true => Err(FileError::Input(
                        "an import with --order-by has added only some of its rows; repeat that \
                         command to add the others"
                            .into(),
                    )),
                }
            }
            Way::Sort(sorting) => sorting.arrived(origin).await,
            Way::Send(sender) => sender.arrived(origin).await,
        }
    }

    pub(super) async fn keep_rejects(&self, record: RejectBatch) -> Result<(), FileError> {
        match &self.0 {
            _ if record.rows.is_empty() => Ok(()),
            Way::Import(importer) => importer.keep_rejects(record).await,
            Way::Sort(sorting) => sorting.importer.keep_rejects(record).await,
            Way::Send(sender) => sender.keep_rejects(record).await,
        }
    }

    /// Does the part of delivering `rows` that need not wait for the rows before them.
    pub(super) async fn prepare(
        &self,
        origin: &Origin,
        rows: Vec<Numbered>,
    ) -> Result<Rows, FileError> {
        match &self.0 {
            Way::Import(importer)
                if !importer.dedupes() && rows.iter().any(|part| part.len() > 0) =>
            {
                Ok(Rows::Encoded(
                    importer.clone(),
                    importer.encode(origin, rows).await?,
                ))
            }
            _ => Ok(Rows::Decoded(rows)),
        }
    }

    /// As [`deliver`](Self::deliver), for several small files at once.
    pub(super) async fn deliver_many(
        &self,
        files: Vec<(Origin, Vec<Numbered>)>,
    ) -> Result<Vec<Delivered>, FileError> {
        if let Way::Import(importer) = &self.0 {
            return importer.commit_decoded(files).await;
        }
        let mut outcomes = Vec::new();
        for (origin, rows) in files {
            outcomes.push(self.deliver(&origin, Rows::Decoded(rows)).await?);
        }
        Ok(outcomes)
    }

    /// Returns once the rows are durable, or held back. Those that the table already holds are not
    /// added again.
    pub(super) async fn deliver(
        &self,
        origin: &Origin,
        rows: Rows,
    ) -> Result<Delivered, FileError> {
        match (rows, &self.0) {
            (Rows::Encoded(importer, rows), _) => Ok(Delivered {
                added: importer.commit(origin, rows).await?,
                ..Delivered::default()
            }),
            (Rows::Decoded(rows), Way::Import(importer)) => {
                let delivered = importer.commit_decoded(vec![(origin.clone(), rows)]);
                Ok(delivered.await?.remove(0))
            }
            (Rows::Decoded(rows), Way::Sort(sorting)) => sorting.collect(origin, rows).await,
            (Rows::Decoded(rows), Way::Send(sender)) => sender.send(origin, rows).await,
        }
    }
}
