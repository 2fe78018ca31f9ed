//! New values that SQL computes from each row.

use arrow_array::RecordBatch;
use headrace_table::{Block, Column, ColumnId, Result};
use headrace_transform::Assignment;

use super::MAX_NEW_BYTES;
use super::columns::settable;
use super::filter::Filter;
use crate::patch::{Cells, Changes, Patch, Scan, invalid};

/// As SQL's `UPDATE … SET … WHERE …`: every expression sees the row as it was.
#[derive(Clone, Debug, Default)]
pub struct Statement {
    /// Each is `column = expression`.
    pub assignments: Vec<String>,
    pub filter: Option<String>,
    /// Gives up an interrupted amendment of the same columns, rather than finish it.
    pub abandon_earlier: bool,
}

pub(super) struct Computed {
    assignments: Vec<(Column, Assignment)>,
    filter: Filter,
    reads: Vec<ColumnId>,
}

impl Computed {
    pub fn new(scan: &Scan, statement: &Statement) -> Result<Self> {
        let (schema, arrow) = (&scan.schema, scan.schema.to_arrow_with_system());
        let mut assignments = Vec::<(Column, Assignment)>::new();
        let mut reads = Vec::new();
        for text in &statement.assignments {
            let at_fault = |problem: String| invalid(format!("--set: {problem}"));
            let assignment = Assignment::parse(text, &arrow).map_err(|problem| {
                at_fault(match problem.contains("found `,`") {
                    true => problem + "; give each column a --set of its own",
                    false => problem,
                })
            })?;
            let column = settable(schema, assignment.column());
            let column = column.map_err(|error| at_fault(error.to_string()))?;
            if assignments.iter().any(|(other, _)| other == column) {
                return Err(at_fault(format!("{:?} is set twice", column.name)));
            }
            let inputs = assignment.reads();
            reads.extend(inputs.iter().filter_map(|name| schema.column_id(name)));
            reads.push(column.id);
            assignments.push((column.clone(), assignment));
        }
        let filter = Filter::new(scan, statement.filter.as_deref())?;
        Ok(Self {
            reads: filter.reads_with(reads),
            assignments,
            filter,
        })
    }

    pub fn columns(&self) -> Vec<ColumnId> {
        Vec::from_iter(self.assignments.iter().map(|(column, _)| column.id))
    }

    /// Whether doing it twice is the same as doing it once: no new value depends on an old one
    /// that it replaces.
    pub fn is_idempotent(&self) -> bool {
        let is_set = |name: String| self.assignments.iter().any(|(set, _)| set.name == name);
        let assignments = self.assignments.iter();
        !assignments.flat_map(|(_, it)| it.reads()).any(is_set)
    }
}

impl Patch for Computed {
    fn reads(&self) -> &[ColumnId] {
        &self.reads
    }

    fn may_touch(&self, block: &Block) -> bool {
        self.filter.may_pass(block)
    }

    fn propose(&self, rows: &RecordBatch, changes: &mut Changes) -> Result<()> {
        let chosen = self.filter.passed(rows)?;
        changes.matched = chosen.count_set_bits() as u64;
        if changes.matched == 0 {
            return Ok(());
        }
        let mut cell = Vec::new();
        for (column, assignment) in &self.assignments {
            let values = assignment.values(rows, &chosen);
            let values = values.map_err(|error| invalid(format!("--set: {error}")))?;
            let cells = Cells::of(&values, column.ty)?;
            for row in chosen.set_indices() {
                cell.clear();
                cells.write(row, &mut cell);
                changes.set(column.id, row, &cell)?;
            }
            changes.check_size(MAX_NEW_BYTES)?;
        }
        Ok(())
    }
}
