//! A range of a job's stream. Cursors and marks both store lists of these.

use headrace_table::{Block, Position, Table, TableError, Timestamp};
use serde::{Deserialize, Serialize};

/// Where a range of a job's rows begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Edge {
    /// At this position. Under a shuffle it is the first of a block.
    At(Position),
    /// At the row that follows this one in the stream's order.
    After(Position),
    /// At the first block committed at or after this time.
    Since(Timestamp),
}

/// A range of rows that was read with one filter and one set of features.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Leg {
    /// The job's digest, in hex. Its sealed text is stored under that name.
    pub job: String,
    pub from: Edge,
    /// The last row read, in the stream's order. None until a step has been taken.
    pub last: Option<Position>,
}

impl Leg {
    /// The lowest position that the leg can hold, where that is known without the table.
    pub fn first_row(&self, is_shuffled: bool) -> Option<Position> {
        match self.from {
            Edge::At(position) => Some(position),
            Edge::After(row) if !is_shuffled => Some(Position(row.0.saturating_add(1))),
            Edge::After(_) | Edge::Since(_) => None,
        }
    }

    /// Asks `table` for the block in which the leg begins.
    pub async fn first_block(
        &self,
        is_shuffled: bool,
        table: &Table,
    ) -> Result<Option<Block>, TableError> {
        match self.from {
            Edge::Since(time) => table.first_block_since(time).await,
            Edge::At(row) | Edge::After(row) => {
                let row = self.first_row(is_shuffled).unwrap_or(row);
                table.block_at(row).await
            }
        }
    }
}
