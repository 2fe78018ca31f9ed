//! Reads several sorted runs as one.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_select::interleave::interleave_record_batch;

use super::run::Run;
use super::{Keyed, SortKey, failed};
use crate::files::FileError;
use crate::files::batch::BatchSize;

pub(in crate::files) struct Merge {
    key: Arc<SortKey>,
    runs: Vec<Run>,
    heads: BinaryHeap<Head>,
}

/// The first row that is left of a run.
struct Head {
    run: usize,
    frame: Box<Keyed>,
    row: usize,
}

impl Merge {
    /// Of rows with equal keys, those of an earlier run come first.
    pub(super) fn new(runs: Vec<Run>, key: Arc<SortKey>) -> Result<Self, FileError> {
        let heads = BinaryHeap::new();
        let mut merge = Self { key, runs, heads };
        for run in 0..merge.runs.len() {
            merge.read_frame(run)?;
        }
        Ok(merge)
    }

    /// At least one row, if any is left.
    pub(in crate::files) fn next_batch(
        &mut self,
        size: BatchSize,
    ) -> Result<Option<RecordBatch>, FileError> {
        let (mut frames, mut rows, mut bytes) = (Vec::new(), Vec::new(), 0);
        // Where each run's present frame is among `frames`.
        let mut places = vec![None; self.runs.len()];
        while rows.len() < size.rows && bytes <= size.bytes {
            let Some(mut head) = self.heads.peek_mut() else {
                break;
            };
            let place = *places[head.run].get_or_insert_with(|| {
                frames.push(head.frame.batch.clone());
                frames.len() - 1
            });
            rows.push((place, head.row));
            bytes += head.frame.sizes[head.row];
            if head.row + 1 < head.frame.sizes.len() {
                head.row += 1;
                drop(head);
            } else {
                let run = PeekMut::pop(head).run;
                places[run] = None;
                self.read_frame(run)?;
            }
        }
        let frames = Vec::from_iter(&frames);
        let batch = (!rows.is_empty()).then(|| interleave_record_batch(&frames, &rows));
        batch.transpose().map_err(failed)
    }

    fn read_frame(&mut self, run: usize) -> Result<(), FileError> {
        if let Some(batch) = self.runs[run].next_frame()? {
            let keys = self.key.of(&batch)?;
            let frame = Keyed::new(batch, keys).into();
            self.heads.push(Head { run, frame, row: 0 });
        }
        Ok(())
    }
}

/// Reversed, since the heap gives its greatest first.
impl Ord for Head {
    fn cmp(&self, other: &Self) -> Ordering {
        let ours = (self.frame.keys.row(self.row), self.run);
        (other.frame.keys.row(other.row), other.run).cmp(&ours)
    }
}

impl PartialOrd for Head {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Head {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Head {}
