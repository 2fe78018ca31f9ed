//! Where a file's rows go: the table itself, or an ingest service.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use arrow_array::{BooleanArray, RecordBatch};
use arrow_schema::SchemaRef;
use headrace_table::{Keys, RangeSet, Table};

use super::import::Importer;
use super::reader::BatchSize;
use super::send::Sender;
use super::{FileError, Origin, Record, Stream};
use crate::decode::{Rejected, push_number};

pub struct Destination(Way);

enum Way {
    Import(Importer),
    Send(Box<Sender>),
}

/// Good rows, with their numbers in their origin.
pub(super) struct Numbered {
    pub(super) batch: RecordBatch,
    pub(super) numbers: Vec<Range<u64>>,
}

#[derive(Default)]
pub(super) struct Delivered {
    pub(super) added: u64,
    /// Rows that the service refused and has kept as rejects itself: how many, and the first ones.
    pub(super) refused: u64,
    pub(super) first_refused: Vec<Rejected>,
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

    pub(super) async fn keep_rejects(&self, record: Record) -> Result<(), FileError> {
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

impl Numbered {
    pub(super) fn len(&self) -> u64 {
        self.batch.num_rows() as u64
    }

    pub(super) fn halve(self) -> (Self, Self) {
        let (rows, half) = (self.batch.num_rows(), self.batch.num_rows() / 2);
        let mut numbers = [Vec::new(), Vec::new()];
        for (row, number) in self.numbers.into_iter().flatten().enumerate() {
            push_number(&mut numbers[usize::from(row >= half)], number);
        }
        let [first, second] = numbers;
        (
            Self {
                batch: self.batch.slice(0, half),
                numbers: first,
            },
            Self {
                batch: self.batch.slice(half, rows - half),
                numbers: second,
            },
        )
    }

    /// The rows whose numbers are not in `arrived`.
    pub(super) fn without(self, arrived: &RangeSet) -> Self {
        if self
            .numbers
            .iter()
            .all(|range| arrived.missing(range.clone()) == [range.clone()])
        {
            return self;
        }
        let mut numbers = Vec::new();
        let is_new = self.numbers.into_iter().flatten().map(|number| {
            let is_new = !arrived.contains(number);
            if is_new {
                push_number(&mut numbers, number);
            }
            is_new
        });
        let is_new = BooleanArray::from(is_new.collect::<Vec<_>>());
        let batch = arrow_select::filter::filter_record_batch(&self.batch, &is_new);
        Self {
            batch: batch.expect("every row has one number"),
            numbers,
        }
    }
}
