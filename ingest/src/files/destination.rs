//! Where a file's rows go: the table itself, or an ingest service.

use std::sync::Arc;
use std::time::Duration;

use arrow_schema::SchemaRef;
use headrace_table::{Keys, RangeSet, Table};

use super::batch::{BatchSize, Delivered, Numbered};
use super::import::{Encoded, Importer};
use super::send::Sender;
use super::{FileError, Origin, RejectBatch, Stream};

#[derive(Clone)]
pub struct Destination(Way);

#[derive(Clone)]
enum Way {
    Import(Arc<Importer>),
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
            Way::Send(_) => Err(FileError::Input(
                "--dedupe-on needs the table's keys; use `headrace import`".into(),
            )),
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
            Way::Send(sender) => sender.schema.clone(),
        }
    }

    pub(super) fn stream(&self) -> Stream {
        match &self.0 {
            Way::Import(_) => Stream::Rows,
            Way::Send(sender) => sender.stream,
        }
    }

    /// The size of a batch, and how many batches to deliver at once.
    pub(super) fn appetite(&self) -> (BatchSize, usize) {
        match &self.0 {
            Way::Import(_) => (Importer::BATCH, Importer::BATCHES_PER_FILE),
            Way::Send(_) => (Sender::BATCH, 1),
        }
    }

    /// The memory for reading ahead. A service takes rows no faster than one thread decodes them.
    pub(super) fn read_ahead_bytes(&self) -> usize {
        match &self.0 {
            Way::Import(importer) => importer.read_ahead_bytes(),
            Way::Send(_) => 0,
        }
    }

    /// The rows of `origin` that the table is known to hold.
    pub(super) async fn arrived(&self, origin: &Origin) -> Result<RangeSet, FileError> {
        match &self.0 {
            Way::Import(importer) => importer.arrived(origin).await,
            Way::Send(sender) => sender.arrived(origin).await,
        }
    }

    pub(super) async fn keep_rejects(&self, record: RejectBatch) -> Result<(), FileError> {
        match &self.0 {
            _ if record.rows.is_empty() => Ok(()),
            Way::Import(importer) => importer.keep_rejects(record).await,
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
        let mut outcomes = Vec::new();
        for (origin, rows) in files {
            outcomes.push(self.deliver(&origin, Rows::Decoded(rows)).await?);
        }
        Ok(outcomes)
    }

    /// Returns once the rows are durable. Those that the table already holds are not added again.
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
            (Rows::Decoded(rows), Way::Send(sender)) => sender.send(origin, rows).await,
        }
    }
}
