//! `--where`: the rows that an amendment is limited to.

use arrow_array::RecordBatch;
use arrow_buffer::BooleanBuffer;
use headrace_table::{Block, ColumnId, Result};
use headrace_transform::Condition;

use crate::patch::{Scan, distinct, invalid};

pub(super) struct Filter {
    condition: Option<Condition>,
    event_time: Option<String>,
    /// `_position` is always among them.
    pub reads: Vec<ColumnId>,
}

impl Filter {
    /// Without `text` it passes every row.
    pub fn new(scan: &Scan, text: Option<&str>) -> Result<Self> {
        let schema = scan.schema.to_arrow_with_system();
        let condition = text.map(|text| Condition::parse_strictly(text, &schema));
        let condition = (condition.transpose()).map_err(|it| invalid(format!("--where: {it}")))?;
        let names = condition.iter().flat_map(Condition::columns);
        let ids = names.filter_map(|name| scan.schema.column_id(name));
        Ok(Self {
            reads: distinct(ids.chain([ColumnId::POSITION])),
            event_time: scan.table.event_time_column().map(String::from),
            condition,
        })
    }

    pub fn may_pass(&self, block: &Block) -> bool {
        match (&self.condition, &self.event_time, block.event_times) {
            (Some(condition), Some(column), Some((min, max))) => {
                condition.may_hold(column, min.0, max.0)
            }
            _ => true,
        }
    }

    pub fn passed(&self, rows: &RecordBatch) -> Result<BooleanBuffer> {
        match &self.condition {
            Some(condition) => condition.holds(rows).map_err(invalid),
            None => Ok(BooleanBuffer::new_set(rows.num_rows())),
        }
    }

    /// Its own columns and `others`.
    pub fn reads_with(&self, others: impl IntoIterator<Item = ColumnId>) -> Vec<ColumnId> {
        distinct(self.reads.iter().copied().chain(others))
    }
}
