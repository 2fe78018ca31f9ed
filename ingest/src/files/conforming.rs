//! Fits a file's Arrow batches to the table, in pieces of bounded size. Parquet, Arrow IPC and Avro
//! all come this way, so a value means the same in each.

use std::collections::VecDeque;

use arrow_array::RecordBatch;

use super::batch::BatchSize;
use crate::decode::{Conformer, DecodeError, Decoded, MAX_REQUEST_BYTES, Meter};

/// Values up to this size are always read, and beyond it up to this many times the file's size.
/// A single column of ids or times keeps a real file far below that.
const VALUE_BYTES_ON_TRUST: u128 = 1 << 30;
const MAX_VALUE_RATIO: u128 = 10_000;

pub(super) struct Conforming {
    pub conformer: Conformer,
    /// The number of the next row that it will give.
    pub next_row: u64,
    /// What the rows so far have taken.
    pub decoded_bytes: u128,
    /// Rows that are read but were too large to convert at once.
    waiting: VecDeque<RecordBatch>,
    size: BatchSize,
    file_bytes: u64,
}

impl Conforming {
    pub fn new(conformer: Conformer, size: BatchSize, file_bytes: u64) -> Self {
        Self {
            conformer,
            next_row: 0,
            decoded_bytes: 0,
            waiting: VecDeque::new(),
            size,
            file_bytes,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub fn push(&mut self, batch: RecordBatch) {
        let (rows, most) = (batch.num_rows(), self.size.rows);
        let starts = (0..rows).step_by(most);
        (self.waiting).extend(starts.map(|start| batch.slice(start, most.min(rows - start))));
    }

    /// The next of the rows that were pushed, for [`Conformer::complete`].
    pub fn next_part(&mut self) -> Result<Option<Decoded>, DecodeError> {
        while let Some(batch) = self.waiting.pop_front() {
            let (rows, room) = (batch.num_rows(), &mut |_| true);
            let mut meter = match rows {
                1 => Meter::new(MAX_REQUEST_BYTES, room),
                _ => Meter::new(2 * self.size.bytes, room),
            };
            match self.conformer.conform(&batch, &mut meter) {
                Err(error) if error.is_too_large() && rows > 1 => {
                    (self.waiting).push_front(batch.slice(rows / 2, rows - rows / 2));
                    self.waiting.push_front(batch.slice(0, rows / 2));
                }
                decoded => {
                    let decoded = decoded?.numbered_from(self.next_row);
                    self.next_row += rows as u64;
                    // Even a row of nulls takes some room in the table.
                    self.decoded_bytes += meter.held().max(rows) as u128;
                    let largest = largest_column(&decoded.batch);
                    check_growth(self.file_bytes, self.decoded_bytes, largest)?;
                    return Ok(Some(decoded));
                }
            }
        }
        Ok(None)
    }
}

/// `bytes` are what some of a file's values take, most of all those in `column` if that is known.
pub(super) fn check_growth(
    file_bytes: u64,
    bytes: u128,
    column: Option<&str>,
) -> Result<(), DecodeError> {
    if bytes <= VALUE_BYTES_ON_TRUST.max(MAX_VALUE_RATIO * u128::from(file_bytes)) {
        return Ok(());
    }
    let column = column.map_or(String::new(), |name| format!("column {name:?}: "));
    Err(DecodeError::TooLarge(format!(
        "{column}the values grow more than the limit of {MAX_VALUE_RATIO} times when decoded, as a \
         compression bomb does; if they are real, split the file into parts that decode to under \
         {} GiB",
        VALUE_BYTES_ON_TRUST >> 30
    )))
}

fn largest_column(batch: &RecordBatch) -> Option<&str> {
    let columns = batch.schema_ref().fields().iter().zip(batch.columns());
    let largest = columns.max_by_key(|(_, column)| column.get_buffer_memory_size());
    largest.map(|(field, _)| field.name().as_str())
}
