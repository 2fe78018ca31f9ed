//! Sorts any number of Arrow rows in bounded memory. Rows with equal keys keep their order.
//!
//! Rows are held until they fill the memory, and then sorted and written to an encrypted temporary
//! file as a *run*. A run is read back one *frame* of rows at a time, so many can be merged at once.
//! Every call blocks.

mod merge;
mod run;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_row::{RowConverter, Rows, SortField};
use arrow_schema::{ArrowError, Schema, SortOptions};
use arrow_select::interleave::interleave_record_batch;
use rayon::prelude::*;

pub(super) use self::merge::Merge;
use self::run::Run;
use super::FileError;
use super::batch::BatchSize;
use crate::decode::row_sizes;

/// Each takes a file descriptor and a frame of memory.
const RUNS_MERGED_AT_ONCE: usize = 64;
/// So that a full set of runs is merged in a quarter of the memory.
const FRAMES_PER_RUN: usize = 4 * RUNS_MERGED_AT_ONCE;
const FRAMES_WRITTEN_AT_ONCE: usize = 16;

/// Makes the columns to sort by into bytes that compare as they do: ascending, with nulls last.
pub(super) struct SortKey {
    columns: Vec<usize>,
    converter: RowConverter,
}

impl SortKey {
    pub(super) fn new(schema: &Schema, columns: Vec<usize>) -> Result<Arc<Self>, FileError> {
        let options = SortOptions::default().asc().nulls_last();
        let types = columns.iter().map(|&at| schema.field(at).data_type());
        let fields = types.map(|ty| SortField::new_with_options(ty.clone(), options));
        let converter = RowConverter::new(fields.collect()).map_err(failed)?;
        Ok(Arc::new(Self { columns, converter }))
    }

    pub(super) fn of(&self, batch: &RecordBatch) -> Result<Rows, FileError> {
        let columns = Vec::from_iter(self.columns.iter().map(|&at| batch.column(at).clone()));
        self.converter.convert_columns(&columns).map_err(failed)
    }
}

pub(super) struct Sorter {
    key: Arc<SortKey>,
    memory: usize,
    held: Vec<Keyed>,
    held_bytes: usize,
    /// Oldest first, each with the number of merges that its rows have been through.
    runs: Vec<(usize, Run)>,
}

/// Some rows, with the key and the size of each.
struct Keyed {
    batch: RecordBatch,
    keys: Rows,
    sizes: Vec<usize>,
}

/// A held row. Most comparisons are settled by its key's first bytes, which are kept at hand.
struct Entry {
    prefix: [u64; 2],
    batch: u32,
    row: u32,
}

impl Sorter {
    /// It holds `memory` bytes of rows, and takes up to as much again while it sorts them.
    pub(super) fn new(key: Arc<SortKey>, memory: usize) -> Self {
        Self {
            key,
            memory,
            held: Vec::new(),
            held_bytes: 0,
            runs: Vec::new(),
        }
    }

    /// `keys` is what [`SortKey::of`] gives for `batch`.
    pub(super) fn push(&mut self, batch: RecordBatch, keys: Rows) -> Result<(), FileError> {
        let per_row = size_of::<Entry>() + size_of::<usize>() + size_of::<(usize, usize)>();
        self.held_bytes += batch.get_array_memory_size() + keys.size() + batch.num_rows() * per_row;
        self.held.push(Keyed::new(batch, keys));
        if self.held_bytes < self.memory {
            return Ok(());
        }
        let run = self.sort_held(Run::on_disk()?)?;
        self.runs.push((0, run));
        while let Some(first) = self.runs.len().checked_sub(RUNS_MERGED_AT_ONCE)
            && let level = self.runs[first].0
            && self.runs[first..].iter().all(|run| run.0 == level)
        {
            let runs = self.runs.drain(first..).map(|(_, run)| run).collect();
            let (mut merge, mut run) = (Merge::new(runs, self.key.clone())?, Run::on_disk()?);
            while let Some(frame) = merge.next_batch(self.frame_size())? {
                run.extend(vec![frame])?;
            }
            self.runs.push((level + 1, run));
        }
        Ok(())
    }

    pub(super) fn finish(mut self) -> Result<Merge, FileError> {
        let last = match self.runs.is_empty() {
            true => Run::in_memory(),
            false => Run::on_disk()?,
        };
        let last = self.sort_held(last)?;
        let runs = self.runs.into_iter().map(|(_, run)| run).chain([last]);
        Merge::new(runs.collect(), self.key)
    }

    fn frame_size(&self) -> BatchSize {
        BatchSize {
            rows: usize::MAX,
            bytes: self.memory / FRAMES_PER_RUN,
        }
    }

    fn sort_held(&mut self, mut run: Run) -> Result<Run, FileError> {
        let held = std::mem::take(&mut self.held);
        self.held_bytes = 0;
        let mut frames = vec![Vec::new()];
        let mut bytes = 0;
        for entry in in_order(&held) {
            if bytes > self.frame_size().bytes {
                frames.push(Vec::new());
                bytes = 0;
            }
            let (batch, row) = (entry.batch as usize, entry.row as usize);
            bytes += held[batch].sizes[row];
            frames.last_mut().expect("there is one").push((batch, row));
        }
        frames.retain(|rows| !rows.is_empty());
        let batches = Vec::from_iter(held.iter().map(|keyed| &keyed.batch));
        for frames in frames.chunks(FRAMES_WRITTEN_AT_ONCE) {
            let gathered = (frames.par_iter()).map(|rows| interleave_record_batch(&batches, rows));
            run.extend(gathered.collect::<Result<_, _>>().map_err(failed)?)?;
        }
        Ok(run)
    }
}

fn in_order(held: &[Keyed]) -> Vec<Entry> {
    let mut entries = Vec::with_capacity(held.iter().map(|keyed| keyed.sizes.len()).sum());
    let mut has_long_keys = false;
    for (batch, keyed) in (0..).zip(held) {
        for (row, key) in (0..).zip(keyed.keys.iter()) {
            let (key, mut prefix) = (key.data(), [0; 16]);
            let length = key.len().min(prefix.len());
            prefix[..length].copy_from_slice(&key[..length]);
            has_long_keys |= key.len() > length;
            let prefix = u128::from_be_bytes(prefix);
            let prefix = [(prefix >> 64) as u64, prefix as u64];
            entries.push(Entry { prefix, batch, row });
        }
    }
    let key = |entry: &Entry| held[entry.batch as usize].keys.row(entry.row as usize);
    entries.par_sort_unstable_by(|a, b| {
        let mut order = a.prefix.cmp(&b.prefix);
        if has_long_keys {
            order = order.then_with(|| key(a).cmp(&key(b)));
        }
        order.then((a.batch, a.row).cmp(&(b.batch, b.row)))
    });
    entries
}

impl Keyed {
    fn new(batch: RecordBatch, keys: Rows) -> Self {
        let fixed = size_of::<u64>() * batch.num_columns() + 2 * size_of::<usize>();
        let mut sizes = Vec::from_iter(keys.lengths().map(|key| key + fixed));
        for column in batch.columns() {
            row_sizes(column, &mut sizes);
        }
        Self { batch, keys, sizes }
    }
}

fn failed(error: ArrowError) -> FileError {
    FileError::Input(format!("cannot sort the rows: {error}"))
}
