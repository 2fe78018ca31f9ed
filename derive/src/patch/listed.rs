//! A patch that lists its new values by position.

use arrow_array::RecordBatch;
use headrace_table::{Block, ColumnId, Result};

use super::cells::Cells;
use super::changes::{Changes, Patch};
use super::scan::positions;
use super::tape::{Tape, take, take_sized};

/// Adds a column's value to a record of one row's new values.
pub(crate) fn append_cell(record: &mut Vec<u8>, id: ColumnId, cells: &Cells, row: usize) {
    record.extend(id.0.to_le_bytes());
    record.extend([0; 4]);
    let start = record.len();
    cells.write(row, record);
    let length = (record.len() - start) as u32;
    record[start - 4..start].copy_from_slice(&length.to_le_bytes());
}

/// What [`append_cell`] has put into `record`.
fn cells_of(mut record: &[u8]) -> impl Iterator<Item = (ColumnId, &[u8])> {
    std::iter::from_fn(move || {
        let id = (!record.is_empty()).then(|| u32::from_le_bytes(take(&mut record)))?;
        Some((ColumnId(id), take_sized(&mut record)))
    })
}

pub(crate) struct Listed {
    /// Each key is a position, and each record is made by [`append_cell`].
    tape: Tape,
    reads: Vec<ColumnId>,
    /// The most that one block's new values may take.
    limit: usize,
}

impl Listed {
    pub fn new(tape: Tape, columns: impl IntoIterator<Item = ColumnId>, limit: usize) -> Self {
        let reads = columns.into_iter().chain([ColumnId::POSITION]).collect();
        Self { tape, reads, limit }
    }

    /// The first listed position from `position` on.
    pub fn next_from(&self, position: u64) -> Result<Option<u64>> {
        let cursor = self.tape.read_from(position.into())?;
        Ok(cursor.current().map(|(position, _)| position as u64))
    }
}

impl Patch for Listed {
    fn reads(&self) -> &[ColumnId] {
        &self.reads
    }

    fn may_touch(&self, block: &Block) -> bool {
        match self.next_from(block.first.0) {
            Ok(next) => next.is_some_and(|position| position < block.end().0),
            // `propose` will meet the error again.
            Err(_) => true,
        }
    }

    fn propose(&self, rows: &RecordBatch, changes: &mut Changes) -> Result<()> {
        let positions = positions(rows);
        let (Some(&first), Some(&last)) = (positions.first(), positions.last()) else {
            return Ok(());
        };
        let mut cursor = self.tape.read_from(first as u128)?;
        while let Some((position, record)) = cursor.current()
            && position <= last as u128
        {
            // A row that is not found has been erased.
            if let Ok(row) = positions.binary_search(&(position as i64)) {
                changes.set_row(row, record, self.limit)?;
            }
            cursor.advance()?;
        }
        Ok(())
    }
}

impl Changes {
    /// Proposes the values that [`append_cell`] has put into `record`.
    pub fn set_row(&mut self, row: usize, record: &[u8], limit: usize) -> Result<()> {
        self.matched += 1;
        cells_of(record).try_for_each(|(id, cell)| self.set(id, row, cell))?;
        self.check_size(limit)
    }
}
