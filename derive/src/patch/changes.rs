//! What a patch really changes in one block.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch};
use arrow_select::interleave::interleave;
use headrace_table::{Block, ColumnId, NewValues, Result, Schema};

use super::cells::{CellBuilder, Cells, plain};
use super::invalid;

/// New values for some rows. Given the same rows again, it proposes the same.
pub(crate) trait Patch: Send + Sync {
    /// The columns that it needs: `_position`, those that it sets, and any others.
    fn reads(&self) -> &[ColumnId];

    /// False only if it proposes nothing for `block`, which then need not be read.
    fn may_touch(&self, block: &Block) -> bool;

    fn propose(&self, rows: &RecordBatch, changes: &mut Changes) -> Result<()>;
}

/// Fails if the `bytes` of some new values are more than `limit`.
pub(crate) fn check_size(bytes: usize, limit: usize) -> Result<()> {
    if bytes <= limit {
        return Ok(());
    }
    Err(invalid(format!(
        "the new values for one block or row group take more than the limit of {} MiB; give \
         shorter values, or set fewer columns at a time",
        limit >> 20
    )))
}

/// The proposed values that differ from the stored ones.
pub(crate) struct Changes {
    /// The rows that the patch meant, changed or not.
    pub matched: u64,
    schema: Arc<Schema>,
    rows: RecordBatch,
    columns: BTreeMap<ColumnId, ColumnChanges>,
    is_changed: Vec<bool>,
    bytes: usize,
    scratch: Vec<u8>,
}

struct ColumnChanges {
    stored: ArrayRef,
    cells: Cells,
    rows: Vec<usize>,
    new: CellBuilder,
}

impl Changes {
    pub fn of(patch: &dyn Patch, schema: &Arc<Schema>, rows: &RecordBatch) -> Result<Self> {
        let mut changes = Self {
            matched: 0,
            schema: schema.clone(),
            rows: rows.clone(),
            columns: BTreeMap::new(),
            is_changed: vec![false; rows.num_rows()],
            bytes: 0,
            scratch: Vec::new(),
        };
        patch.propose(rows, &mut changes)?;
        changes.columns.retain(|_, column| !column.rows.is_empty());
        Ok(changes)
    }

    /// Proposes `cell` for the block's stored row number `row`.
    pub fn set(&mut self, id: ColumnId, row: usize, cell: &[u8]) -> Result<()> {
        let column = match self.columns.entry(id) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let column = self.schema.column(id).expect("a patch sets its schema's");
                let stored = plain(&self.rows[column.name.as_str()], column.ty)?;
                entry.insert(ColumnChanges {
                    cells: Cells::of_plain(&stored),
                    stored,
                    rows: Vec::new(),
                    new: CellBuilder::new(column.ty),
                })
            }
        };
        self.scratch.clear();
        column.cells.write(row, &mut self.scratch);
        if self.scratch != cell {
            column.rows.push(row);
            column.new.push(cell);
            self.is_changed[row] = true;
            self.bytes += cell.len();
        }
        Ok(())
    }

    /// Fails if the values that differ take more than `limit` bytes.
    pub fn check_size(&self, limit: usize) -> Result<()> {
        check_size(self.bytes, limit)
    }

    /// What the values that differ take.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The columns in which any value differs.
    pub fn columns(&self) -> impl Iterator<Item = ColumnId> {
        self.columns.keys().copied()
    }

    /// The numbers of the rows in which any value differs.
    pub fn rows(&self) -> impl Iterator<Item = usize> {
        (0..self.is_changed.len()).filter(|&row| self.is_changed[row])
    }

    /// The whole of each column that changes.
    pub fn into_values(self) -> Result<NewValues> {
        let columns = self.columns.into_iter().map(|(id, column)| {
            let mut picks = Vec::from_iter((0..column.stored.len()).map(|row| (0, row)));
            for (index, &row) in column.rows.iter().enumerate() {
                picks[row] = (1, index);
            }
            let new = column.new.finish()?;
            let values = interleave(&[column.stored.as_ref(), new.as_ref()], &picks);
            Ok((id, values.map_err(invalid)?))
        });
        columns.collect()
    }
}
