//! Finds the table's rows that a file's rows are meant for.
//!
//! A file that fits in memory is looked up as each block is read. A larger one is joined with the
//! table's keys by sorting both, so the time grows with their sum and not their product.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use arrow_array::RecordBatch;
use foldhash::HashMap;
use futures::TryStreamExt;
use headrace_table::{Block, BlockId, ColumnId, Result};

use super::MAX_NEW_BYTES;
use super::filter::Filter;
use super::supplied::{Key, Row, Sorted};
use crate::patch::{Changes, Listed, Patch, Scan, Sorter, Tape, positions, take};

/// What a key takes in a hash table, spare room included.
const BYTES_PER_HELD_KEY: u64 = 96;

/// The patch for `file`. `matched` counts the keys that find a row, once the patch has seen all
/// blocks before `end`.
pub(super) async fn patch_for(
    file: Sorted,
    filter: Filter,
    scan: &Scan,
    end: BlockId,
    matched: Arc<AtomicU64>,
    progress: &(dyn Fn(u64) + Sync),
) -> Result<Box<dyn Patch>> {
    let key_reads = filter.reads_with(file.key.columns.iter().map(|column| column.id));
    scan.table.await_derived(&key_reads, end).await?;
    if file.tape.bytes() + file.keys * BYTES_PER_HELD_KEY <= file.memory as u64 / 2 {
        return Ok(Box::new(Held::new(file, filter, matched)?));
    }
    let sieve = Sieve::of(&file.tape, file.memory / 8)?;
    let mut candidates = Sorter::new(file.memory / 4);
    let mut blocks = scan.each(BlockId(0)..end, &key_reads, |block| filter.may_pass(block));
    while let Some((block, rows)) = blocks.try_next().await? {
        let (mut keys, positions) = (file.key.of(&rows)?, positions(&rows));
        for row in filter.passed(&rows)?.set_indices() {
            if let Some(hash) = keys.hash(row).ok().filter(|&hash| sieve.may_hold(hash)) {
                candidates.push(hash, &positions[row].to_le_bytes())?;
            }
        }
        progress(block.end().0);
    }
    drop(sieve);
    let by_position = join(&file, &candidates.finish()?, &matched)?;
    drop(file.tape);
    let listed = Listed::new(by_position.finish()?, file.columns, MAX_NEW_BYTES);
    Ok(Box::new(listed))
}

/// Gives each of the `candidates`, which are positions by key, the file's values for that key.
fn join(file: &Sorted, candidates: &Tape, matched: &AtomicU64) -> Result<Sorter> {
    let mut by_position = Sorter::new(file.memory / 4);
    let (mut supplied, mut stored) = (file.tape.read_from(0)?, candidates.read_from(0)?);
    let mut last_matched = None;
    while let (Some((key, record)), Some((other, mut position))) =
        (supplied.current(), stored.current())
    {
        if key < other {
            supplied.advance()?;
            continue;
        }
        if key == other {
            let position = u64::from_le_bytes(take(&mut position));
            by_position.push(position.into(), Row::parse(record).values)?;
            let is_first = last_matched.replace(key) != Some(key);
            matched.fetch_add(is_first.into(), Ordering::Relaxed);
        }
        stored.advance()?;
    }
    Ok(by_position)
}

/// A bit for each of a file's keys, so that most rows with other keys need not be sorted.
struct Sieve(Vec<u8>);

impl Sieve {
    fn of(tape: &Tape, bytes: usize) -> Result<Self> {
        let mut sieve = Self(vec![0; bytes.max(1)]);
        let mut cursor = tape.read_from(0)?;
        while let Some((hash, _)) = cursor.current() {
            let (byte, bit) = sieve.place(hash);
            sieve.0[byte] |= bit;
            cursor.advance()?;
        }
        Ok(sieve)
    }

    fn may_hold(&self, hash: u128) -> bool {
        let (byte, bit) = self.place(hash);
        self.0[byte] & bit != 0
    }

    fn place(&self, hash: u128) -> (usize, u8) {
        ((hash >> 3) as usize % self.0.len(), 1 << (hash & 7))
    }
}

/// A file that is held in memory.
struct Held {
    key: Key,
    filter: Filter,
    reads: Vec<ColumnId>,
    /// Where each key's new values lie, and whether it has found a row.
    rows: HashMap<u128, (Range<usize>, AtomicBool)>,
    values: Vec<u8>,
    matched: Arc<AtomicU64>,
}

impl Held {
    fn new(file: Sorted, filter: Filter, matched: Arc<AtomicU64>) -> Result<Self> {
        let (mut rows, mut values) = (HashMap::default(), Vec::new());
        rows.reserve(file.keys as usize);
        let mut cursor = file.tape.read_from(0)?;
        while let Some((hash, record)) = cursor.current() {
            let start = values.len();
            values.extend_from_slice(Row::parse(record).values);
            rows.insert(hash, (start..values.len(), AtomicBool::new(false)));
            cursor.advance()?;
        }
        let key_columns = file.key.columns.iter().map(|column| column.id);
        Ok(Self {
            reads: filter.reads_with(key_columns.chain(file.columns)),
            key: file.key,
            filter,
            rows,
            values,
            matched,
        })
    }
}

impl Patch for Held {
    fn reads(&self) -> &[ColumnId] {
        &self.reads
    }

    fn may_touch(&self, block: &Block) -> bool {
        !self.rows.is_empty() && self.filter.may_pass(block)
    }

    fn propose(&self, rows: &RecordBatch, changes: &mut Changes) -> Result<()> {
        let mut keys = self.key.of(rows)?;
        for row in self.filter.passed(rows)?.set_indices() {
            let found = keys.hash(row).ok().and_then(|hash| self.rows.get(&hash));
            let Some((values, has_matched)) = found else {
                continue;
            };
            if !has_matched.swap(true, Ordering::Relaxed) {
                self.matched.fetch_add(1, Ordering::Relaxed);
            }
            changes.set_row(row, &self.values[values.clone()], MAX_NEW_BYTES)?;
        }
        Ok(())
    }
}
