//! `--order-by`: collects the rows of many files, and commits them in the order of some columns.
//!
//! Rows with equal values keep the order in which they came. Nothing is committed until all are
//! collected, and an import that is interrupted after that goes on from its [claims].

mod claims;
mod collected;
mod output;

use std::collections::HashMap;
use std::sync::Arc;

use futures::future::OptionFuture;
use headrace_table::RangeSet;
use parking_lot::Mutex;

pub(super) use self::claims::owed_rows;
use self::claims::without;
use self::collected::Collected;
use self::output::{Output, Parcel};
use super::batch::{BatchSize, Delivered, Numbered};
use super::columns::single_columns;
use super::import::Importer;
use super::sorter::SortKey;
use super::{FileError, Origin};

/// Is told how many rows have been merged, and of how many.
pub(super) type OnProgress<'a> = &'a (dyn Fn(u64, u64) + Sync);

pub(super) struct Sorting {
    pub importer: Arc<Importer>,
    key: Arc<SortKey>,
    memory: usize,
    collected: Mutex<Option<Collected>>,
}

/// A file's rows that were counted as added when they were collected, and then were not.
#[derive(Debug, Default)]
pub(super) struct Withheld {
    /// An interrupted import had added them.
    pub already_there: u64,
    /// The table has had their keys.
    pub duplicates: u64,
}

impl Sorting {
    /// Half of `memory` is for sorting, an eighth for reading ahead, and the rest for the rows that
    /// are being decoded or encoded.
    pub fn new(
        importer: Arc<Importer>,
        columns: &[String],
        memory: usize,
    ) -> Result<Self, FileError> {
        let columns = single_columns("--order-by", columns, &importer.schema)?;
        Ok(Self {
            key: SortKey::new(&importer.schema(), columns)?,
            importer,
            memory,
            collected: Mutex::default(),
        })
    }

    pub fn batch_size(&self) -> BatchSize {
        BatchSize {
            bytes: Importer::BATCH.bytes.min(self.memory / 20),
            ..Importer::BATCH
        }
    }

    pub fn read_ahead_bytes(&self) -> usize {
        self.importer.read_ahead_bytes().min(self.memory / 8)
    }

    /// Owed rows must be read again, to find which of them the table has.
    pub async fn arrived(&self, origin: &Origin) -> Result<RangeSet, FileError> {
        let Importer { table, keys, .. } = &*self.importer;
        let claimed = self.importer.arrived(origin).await?;
        Ok(without(&claimed, &owed_rows(table, keys, &origin.id)))
    }

    /// Counts the rows as added, which they are once [`finish`](Self::finish) returns.
    pub async fn collect(
        self: &Arc<Self>,
        origin: &Origin,
        parts: Vec<Numbered>,
    ) -> Result<Delivered, FileError> {
        let mut delivered = Delivered::default();
        for part in parts {
            let (rows, rejected) = self.importer.reject_null_keys(origin, part).await?;
            delivered.refused += rejected.len() as u64;
            delivered.first_refused.extend(rejected);
            let (sorting, origin) = (self.clone(), origin.clone());
            delivered.added += blocking(move || sorting.push(&origin, rows)).await?;
        }
        Ok(delivered)
    }

    fn push(&self, origin: &Origin, rows: Numbered) -> Result<u64, FileError> {
        // The sorter takes up to twice what it holds.
        let empty = || Collected::new(&self.importer.schema(), &self.key, self.memory / 4);
        let mut collected = self.collected.lock();
        collected
            .get_or_insert_with(empty)
            .push(&self.importer, origin, rows)
    }

    /// Forgets the rows that were collected.
    pub fn discard(&self) {
        self.collected.lock().take();
    }

    /// Commits the rows that were collected, and says what became of each file's, by its id.
    pub async fn finish(
        &self,
        on_progress: OnProgress<'_>,
    ) -> Result<HashMap<[u8; 32], Withheld>, FileError> {
        let Some(collected) = self.collected.lock().take() else {
            return Ok(HashMap::new());
        };
        let importer = self.importer.clone();
        let (merge, shares) = blocking(move || collected.sort(&importer)).await?;
        let rows = shares.iter().map(|share| share.numbers.len()).sum();
        let mut duplicates = vec![0; shares.len()];
        let mut output = Output {
            importer: self.importer.clone(),
            merge,
            shares,
            size: self.batch_size(),
        };
        // One parcel is merged while the one before is encoded.
        let mut parcel: Option<Parcel> = None;
        loop {
            on_progress(output.shares.iter().map(|share| share.merged).sum(), rows);
            let merging = blocking(move || (output.next_parcel(), output));
            let committing = OptionFuture::from(parcel.map(|it| it.commit(&self.importer)));
            let (merged, dropped) = tokio::join!(merging, committing);
            for place in dropped.transpose()?.into_iter().flatten() {
                duplicates[place as usize] += 1;
            }
            (parcel, output) = (merged.0?, merged.1);
            if parcel.is_none() {
                break;
            }
        }
        let mut withheld = HashMap::<_, Withheld>::new();
        for (share, duplicates) in output.shares.iter().zip(duplicates) {
            let of_file = withheld.entry(share.origin.id).or_default();
            of_file.already_there += share.committed_before;
            of_file.duplicates += duplicates;
        }
        Ok(withheld)
    }
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let outcome = tokio::task::spawn_blocking(work).await;
    outcome.expect("sorting does not panic")
}
