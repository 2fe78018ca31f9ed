//! `--order-by`: collects the rows of many files, and commits them in the order of some columns.
//!
//! Rows with equal values keep the order in which they came. Nothing is committed until all are
//! collected, and an import that is interrupted after that goes on from its [claims].

mod claims;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::UInt32Type;
use arrow_array::{ArrayRef, RecordBatch, StringArray, TimestampMicrosecondArray, UInt32Array};
use arrow_schema::{DataType, Field, SchemaRef};
use headrace_table::{Progress, RangeSet, TableError};
use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_128_with_seed;

pub(super) use self::claims::owed_rows;
use self::claims::{Share, without};
use super::batch::{BatchSize, Delivered, Numbered};
use super::columns::single_columns;
use super::import::Importer;
use super::sorter::{Merge, SortKey, Sorter};
use super::{FileError, Origin};

/// How often to write a commit's file again, after a sweep has taken it for an orphan.
const ATTEMPTS: usize = 6;

/// Is told how many rows have been merged, and of how many.
pub(super) type OnProgress<'a> = &'a (dyn Fn(u64, u64) + Sync);

pub(super) struct Sorting {
    pub importer: Arc<Importer>,
    key: Arc<SortKey>,
    /// The table's columns, and then the place of the row's file in [`Collected::files`].
    schema: SchemaRef,
    memory: usize,
    collected: Mutex<Collected>,
}

struct Collected {
    /// Or why it lacks some rows.
    sorter: Result<Sorter, String>,
    /// Each with its rows' `_producer`.
    files: Vec<(Share, String)>,
    places: HashMap<[u8; 32], usize>,
}

/// The sorted rows on their way to the table.
struct Output {
    merge: Merge,
    files: Vec<(Share, String)>,
}

/// What one commit adds.
struct Parcel {
    rows: Vec<RecordBatch>,
    /// The place of each row's file.
    files: Vec<u32>,
    progress: Progress,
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
        let mut fields = importer.schema().fields().to_vec();
        fields.push(Field::new("file", DataType::UInt32, false).into());
        let schema = Arc::new(arrow_schema::Schema::new(fields));
        let key = SortKey::new(&schema, columns)?;
        Ok(Self {
            collected: Collected::new(&key, memory).into(),
            importer,
            key,
            schema,
            memory,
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
            delivered.added += blocking(move || sorting.push(origin, rows)).await?;
        }
        Ok(delivered)
    }

    fn push(&self, origin: Origin, rows: Numbered) -> Result<u64, FileError> {
        let collected = &mut *self.collected.lock();
        let place = *collected.places.entry(origin.id).or_insert_with(|| {
            collected.files.push((Share::new(origin.id), origin.name));
            collected.files.len() - 1
        });
        let (share, _) = &mut collected.files[place];
        // A copy of an earlier file has nothing more.
        let Numbered { batch, numbers } = rows.without(&share.numbers);
        let count = batch.num_rows();
        let file: ArrayRef = Arc::new(UInt32Array::from_value(place as u32, count));
        let batch = RecordBatch::try_new(self.schema.clone(), [batch.columns(), &[file]].concat());
        let batch = batch.expect("the rows were decoded to the table's schema");
        let keys = self.key.of(&batch)?;
        for (key, number) in keys.iter().zip(numbers.iter().cloned().flatten()) {
            share.digest = (share.digest).wrapping_add(xxh3_128_with_seed(key.data(), number));
        }
        numbers
            .into_iter()
            .for_each(|range| share.numbers.insert(range));
        let sorter = collected
            .sorter
            .as_mut()
            .map_err(|cause| FileError::Input(cause.clone()))?;
        if let Err(error) = sorter.push(batch, keys) {
            collected.sorter = Err(error.to_string());
            return Err(error);
        }
        Ok(count as u64)
    }

    /// Forgets the rows that were collected.
    pub fn discard(&self) {
        *self.collected.lock() = Collected::new(&self.key, self.memory);
    }

    /// Commits the rows that were collected, and says for each file's id how many were not added
    /// after all.
    pub async fn finish(
        self: &Arc<Self>,
        on_progress: OnProgress<'_>,
    ) -> Result<HashMap<[u8; 32], Withheld>, FileError> {
        let sorting = self.clone();
        let mut output = blocking(move || sorting.sorted()).await?;
        if output.files.is_empty() {
            return Ok(HashMap::new());
        }
        let mut duplicates = vec![0; output.files.len()];
        let rows = output
            .files
            .iter()
            .map(|(share, _)| share.numbers.len())
            .sum();
        // One parcel is merged while the one before is encoded.
        let mut parcel = None;
        loop {
            on_progress(
                output.files.iter().map(|(share, _)| share.merged).sum(),
                rows,
            );
            let sorting = self.clone();
            let merging = blocking(move || (sorting.next_parcel(&mut output), output));
            let (merged, dropped) = tokio::join!(merging, self.commit(parcel));
            (dropped?.into_iter()).for_each(|place| duplicates[place as usize] += 1);
            (parcel, output) = (merged.0?, merged.1);
            if parcel.is_none() {
                break;
            }
        }
        let withheld = |((share, _), duplicates): ((Share, _), u64)| {
            let already_there = share.committed_before;
            (
                share.id,
                Withheld {
                    already_there,
                    duplicates,
                },
            )
        };
        Ok(output
            .files
            .into_iter()
            .zip(duplicates)
            .map(withheld)
            .collect())
    }

    fn sorted(&self) -> Result<Output, FileError> {
        let empty = Collected::new(&self.key, self.memory);
        let Collected {
            sorter, mut files, ..
        } = std::mem::replace(&mut *self.collected.lock(), empty);
        let sorter = sorter.map_err(FileError::Input)?;
        for (share, name) in &mut files {
            if !share.resume(&self.importer.table, &self.importer.keys) {
                return Err(FileError::Input(format!(
                    "{name}: an import with --order-by was interrupted after it had added some of \
                     this file's rows, and now they sort differently; finish that import first, \
                     with the same columns and flags"
                )));
            }
        }
        let merge = sorter.finish()?;
        Ok(Output { merge, files })
    }

    fn next_parcel(&self, output: &mut Output) -> Result<Option<Parcel>, FileError> {
        let (mut rows, mut files) = (Vec::new(), Vec::new());
        let mut counts = BTreeMap::<u32, u64>::new();
        while rows.len() < Importer::BATCHES_PER_FILE
            && let Some(batch) = output.merge.next_batch(self.batch_size())?
        {
            let places = |batch: &RecordBatch| {
                let last = batch.column(batch.num_columns() - 1);
                last.as_primitive::<UInt32Type>().values().clone()
            };
            let is_new = Vec::from_iter(places(&batch).iter().map(|&place| {
                let (share, _) = &mut output.files[place as usize];
                share.merged += 1;
                let is_new = share.merged > share.committed_before;
                if is_new {
                    *counts.entry(place).or_default() += 1;
                }
                is_new
            }));
            let batch = arrow_select::filter::filter_record_batch(&batch, &is_new.into());
            let batch = batch.expect("every row has a verdict");
            let places = places(&batch);
            files.extend_from_slice(&places);
            let names = places.iter().map(|&at| &output.files[at as usize].1);
            let producers = StringArray::from_iter_values(names);
            rows.extend((batch.num_rows() > 0).then(|| self.stamp(&batch, producers)));
        }
        let mut progress = Progress::default();
        for (place, count) in counts {
            let (share, _) = &output.files[place as usize];
            share.claim(count, &self.importer.keys, &mut progress);
        }
        Ok((!rows.is_empty()).then_some(Parcel {
            rows,
            files,
            progress,
        }))
    }

    /// As [`Importer::stamp`], in place of the last column.
    fn stamp(&self, batch: &RecordBatch, producers: StringArray) -> RecordBatch {
        let Importer { table, schema, .. } = &*self.importer;
        let times = TimestampMicrosecondArray::from_value(table.now().0, batch.num_rows());
        let stamps: [ArrayRef; 2] = [Arc::new(times.with_timezone("UTC")), Arc::new(producers)];
        let columns = [&batch.columns()[..schema.columns.len()], &stamps].concat();
        RecordBatch::try_new(schema.to_arrow_stored(), columns).expect("they have this schema")
    }

    /// Returns the place of the file of each row that was a duplicate.
    async fn commit(&self, parcel: Option<Parcel>) -> Result<Vec<u32>, FileError> {
        let Some(Parcel {
            rows,
            files,
            progress,
        }) = parcel
        else {
            return Ok(Vec::new());
        };
        for _ in 0..ATTEMPTS {
            match (self.importer.commit_stamped(rows.clone(), progress.clone())).await {
                Err(FileError::Table(TableError::Conflict(_))) => {}
                outcome => {
                    let dropped = files
                        .into_iter()
                        .zip(outcome?)
                        .filter(|&(_, is_added)| !is_added);
                    return Ok(dropped.map(|(place, _)| place).collect());
                }
            }
            let mut claims = progress.permanent_claims.iter();
            if claims.any(|(&key, numbers)| self.importer.table.claimed(key).overlaps(numbers)) {
                break;
            }
        }
        Err(FileError::Unreachable(
            "another import is adding some of the same rows; when it has ended, repeat the \
             command, which adds only what is missing"
                .into(),
        ))
    }
}

/// Rows that were counted as added when a sort collected them, and then were not.
#[derive(Debug, Default, Clone, Copy)]
pub(super) struct Withheld {
    /// An interrupted import had added them.
    pub already_there: u64,
    /// The table has had their keys.
    pub duplicates: u64,
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let outcome = tokio::task::spawn_blocking(work).await;
    outcome.expect("sorting does not panic")
}

impl Collected {
    fn new(key: &Arc<SortKey>, memory: usize) -> Self {
        Self {
            sorter: Ok(Sorter::new(key.clone(), memory / 4)),
            files: Vec::new(),
            places: HashMap::new(),
        }
    }
}
