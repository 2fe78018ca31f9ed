//! The sorted rows on their way to the table, one commit's worth at a time.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::UInt32Type;
use arrow_array::{ArrayRef, RecordBatch, StringArray, TimestampMicrosecondArray};
use arrow_select::filter::filter_record_batch;
use headrace_table::{Progress, TableError};

use super::claims::Share;
use crate::files::FileError;
use crate::files::batch::BatchSize;
use crate::files::import::Importer;
use crate::files::sorter::Merge;

/// How often to write a commit's file, which a sweep may take for an orphan.
const ATTEMPTS: usize = 6;

pub(super) struct Output {
    pub importer: Arc<Importer>,
    /// Each row ends with the place of its share.
    pub merge: Merge,
    pub shares: Vec<Share>,
    pub size: BatchSize,
}

/// What one commit adds.
#[derive(Default)]
pub(super) struct Parcel {
    rows: Vec<RecordBatch>,
    /// The place of each row's share.
    places: Vec<u32>,
    progress: Progress,
}

impl Output {
    /// Blocks.
    pub fn next_parcel(&mut self) -> Result<Option<Parcel>, FileError> {
        let mut parcel = Parcel::default();
        while parcel.rows.len() < Importer::BATCHES_PER_FILE
            && let Some(batch) = self.merge.next_batch(self.size)?
        {
            let is_new = places(&batch)
                .iter()
                .map(|&at| self.shares[at as usize].count_merged());
            let batch = filter_record_batch(&batch, &Vec::from_iter(is_new).into());
            let batch = batch.expect("every row has a verdict");
            if batch.num_rows() > 0 {
                parcel.places.extend(places(&batch));
                parcel.rows.push(self.stamp(&batch));
            }
        }
        let mut counts = BTreeMap::<u32, u64>::new();
        for run in parcel.places.chunk_by(PartialEq::eq) {
            *counts.entry(run[0]).or_default() += run.len() as u64;
        }
        for (place, rows) in counts {
            self.shares[place as usize].claim(rows, &self.importer.keys, &mut parcel.progress);
        }
        Ok((!parcel.rows.is_empty()).then_some(parcel))
    }

    /// As [`Importer::stamp`], in place of the last column.
    fn stamp(&self, batch: &RecordBatch) -> RecordBatch {
        let Importer { table, schema, .. } = &*self.importer;
        let times = TimestampMicrosecondArray::from_value(table.now().0, batch.num_rows());
        let names = places(batch)
            .iter()
            .map(|&at| &self.shares[at as usize].origin.name);
        let stamps: [ArrayRef; 2] = [
            Arc::new(times.with_timezone("UTC")),
            Arc::new(StringArray::from_iter_values(names)),
        ];
        let columns = [&batch.columns()[..schema.columns.len()], &stamps].concat();
        RecordBatch::try_new(schema.to_arrow_stored(), columns).expect("they have this schema")
    }
}

fn places(batch: &RecordBatch) -> &[u32] {
    let last = batch.column(batch.num_columns() - 1);
    last.as_primitive::<UInt32Type>().values()
}

impl Parcel {
    /// Returns the place of the share of each row that was a duplicate.
    pub async fn commit(self, importer: &Importer) -> Result<Vec<u32>, FileError> {
        for _ in 0..ATTEMPTS {
            match (importer.commit_stamped(self.rows.clone(), self.progress.clone())).await {
                Err(FileError::Table(TableError::Conflict(_))) => {}
                outcome => {
                    let verdicts = self.places.into_iter().zip(outcome?);
                    let dropped = verdicts.filter(|&(_, is_added)| !is_added);
                    return Ok(dropped.map(|(place, _)| place).collect());
                }
            }
            let mut claims = self.progress.permanent_claims.iter();
            if claims.any(|(&key, numbers)| importer.table.claimed(key).overlaps(numbers)) {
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
