//! Where a file's rows go: the table itself, or an ingest service.

use std::sync::Arc;
use std::time::Duration;

use arrow_schema::SchemaRef;
use headrace_table::{Keys, RangeSet, Table};

use super::batch::{BatchSize, Delivered, Numbered};
use super::import::Importer;
use super::send::Sender;
use super::{FileError, Origin, RejectBatch, Stream};

pub struct Destination(Way);

enum Way {
    Import(Importer),
    Send(Box<Sender>),
}

impl Destination {
    /// Writes whole rows straight into `table`, beside any running compactor.
    pub fn table(table: Table, keys: Arc<Keys>) -> Self {
        Self(Way::Import(Importer::new(table, keys)))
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

    /// Returns once the rows are durable. Those that the table already holds are not added again.
    pub(super) async fn deliver(
        &self,
        origin: &Origin,
        rows: Vec<Numbered>,
    ) -> Result<Delivered, FileError> {
        match &self.0 {
            Way::Import(importer) => {
                let added = importer.commit(origin, rows).await?;
                Ok(Delivered {
                    added,
                    ..Delivered::default()
                })
            }
            Way::Send(sender) => sender.send(origin, rows).await,
        }
    }
}
