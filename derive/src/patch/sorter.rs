//! Sorts any number of records by key, in bounded memory.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use headrace_table::Result;

use super::tape::Tape;

/// Each run that is being merged takes a file descriptor and a frame of memory.
const RUNS_MERGED_AT_ONCE: usize = 32;

pub(crate) struct Sorter {
    memory: usize,
    bytes: Vec<u8>,
    records: Vec<(u128, Range<usize>)>,
    /// Sorted runs on disk. Each of one level was merged from a full set of the level before.
    levels: Vec<Vec<Tape>>,
}

impl Sorter {
    pub fn new(memory: usize) -> Self {
        Self {
            memory,
            bytes: Vec::new(),
            records: Vec::new(),
            levels: Vec::new(),
        }
    }

    pub fn push(&mut self, key: u128, record: &[u8]) -> Result<()> {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(record);
        self.records.push((key, start..self.bytes.len()));
        if self.bytes.len() + size_of_val(self.records.as_slice()) < self.memory {
            return Ok(());
        }
        let mut run = self.drain(0)?;
        for level in &mut self.levels {
            level.push(run);
            if level.len() < RUNS_MERGED_AT_ONCE {
                return Ok(());
            }
            run = merge(&std::mem::take(level), 0)?;
        }
        self.levels.push(vec![run]);
        Ok(())
    }

    /// Records with equal keys come in no fixed order.
    pub fn finish(mut self) -> Result<Tape> {
        let (last, memory) = (self.drain(self.memory)?, self.memory);
        let mut runs = Vec::from_iter(std::mem::take(&mut self.levels).into_iter().flatten());
        drop(self);
        if runs.is_empty() {
            return Ok(last);
        }
        runs.push(last);
        merge(&runs, memory)
    }

    fn drain(&mut self, memory: usize) -> Result<Tape> {
        self.records.sort_unstable_by_key(|(key, _)| *key);
        let mut run = Tape::new(memory);
        for (key, range) in self.records.drain(..) {
            run.push(key, &self.bytes[range])?;
        }
        self.bytes.clear();
        Ok(run)
    }
}

fn merge(runs: &[Tape], memory: usize) -> Result<Tape> {
    let mut cursors = Vec::new();
    let mut heads = BinaryHeap::new();
    for (index, run) in runs.iter().enumerate() {
        let cursor = run.read_from(0)?;
        heads.extend(cursor.current().map(|(key, _)| Reverse((key, index))));
        cursors.push(cursor);
    }
    let mut merged = Tape::new(memory);
    while let Some(Reverse((_, index))) = heads.pop() {
        let cursor = &mut cursors[index];
        if let Some((key, record)) = cursor.current() {
            merged.push(key, record)?;
        }
        cursor.advance()?;
        heads.extend(cursor.current().map(|(key, _)| Reverse((key, index))));
    }
    Ok(merged)
}
