//! Looks up the blocks at which derived sections and served weights end, and how old they are.

use std::collections::{BTreeMap, HashMap};

use headrace_table::{Block, BlockId, Head, Position, Section, Table, TableError};
use parking_lot::Mutex;

use super::backlogs::Backlogs;
use crate::RunEnd;
use crate::filling::Frontier;
use crate::models::Rows;
use crate::service::Shared;

/// Each keeps its last answers while the table cannot be read, so that lags go on rising.
#[derive(Default)]
pub struct Landmarks {
    pub frontiers: Mutex<Vec<Frontier>>,
    /// By the last row of some follower's weights.
    pub served: Mutex<BTreeMap<Option<Position>, Rows>>,
    /// Last time's blocks, so that what stands still does not load old index pages again.
    known: Mutex<HashMap<Place, Block>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Place {
    Block(BlockId),
    Row(Position),
}

/// One round of looking up.
struct Search<'a> {
    table: &'a Table,
    head: Head,
    backlogs: &'a Backlogs,
    known: HashMap<Place, Block>,
    found: HashMap<Place, Block>,
}

impl Landmarks {
    /// `backlogs` must have followed the table.
    pub async fn update(&self, master: &Shared, backlogs: &Backlogs) -> Result<(), TableError> {
        let (table, known) = (&master.table, self.known.lock().clone());
        let mut search = Search {
            table,
            head: table.head(),
            backlogs,
            known,
            found: HashMap::new(),
        };
        let (schema, mut frontiers, mut unfilled) = (table.schema(), Vec::new(), Vec::new());
        for section in &schema.derived {
            let Some(filled_to) = table.filled_to(section.id) else {
                continue;
            };
            let next = search.block(Place::Block(filled_to)).await?;
            let first_new = Place::Block(filled_to.max(section.first_new_block));
            let first_new = search.block(first_new).await?;
            frontiers.push(search.frontier(section, next.as_ref(), first_new.as_ref()));
            unfilled.extend(next.map(|block| (section, block)));
        }
        backlogs.note_underived(master, &unfilled);
        *self.frontiers.lock() = frontiers;
        let mut served = BTreeMap::new();
        // The second round is for followers that reported while the first waited for the store.
        for _ in 0..2 {
            let mut positions = master.models.lock().positions();
            positions.retain(|position| !served.contains_key(position));
            for position in positions {
                served.insert(position, search.rows(position).await?);
            }
        }
        *self.served.lock() = served;
        *self.known.lock() = search.found;
        Ok(())
    }
}

impl Search<'_> {
    /// None at or past the head. What has expired gives the oldest block that is left.
    async fn block(&mut self, place: Place) -> Result<Option<Block>, TableError> {
        let (head, latest) = (self.head, self.table.head());
        let known = self.known.get(&place).cloned();
        let block = match place {
            Place::Block(id) if id >= head.next_block => None,
            Place::Row(row) if row >= head.next_position => None,
            _ if known.is_some() => known,
            Place::Block(id) => {
                let blocks = self.table.blocks(id.max(latest.oldest_block), 1);
                blocks.await?.pop()
            }
            Place::Row(row) => self.table.block_at(row.max(latest.oldest_position)).await?,
        };
        self.found.extend(block.clone().map(|block| (place, block)));
        Ok(block)
    }

    /// `next` is the first block that lacks the section, and `first_new` the first such block that
    /// came after the section was added.
    fn frontier(
        &self,
        section: &Section,
        next: Option<&Block>,
        first_new: Option<&Block>,
    ) -> Frontier {
        let (oldest, head) = (self.head.oldest_position, self.head.next_position);
        let start = |block: Option<&Block>| block.map_or(head, |block| block.first);
        let (position, old_rows_end) = (start(next), start(first_new));
        let rows_to = |end: Position| end.0.saturating_sub(oldest.0) as f64;
        Frontier {
            id: section.id,
            name: section.name.clone(),
            position,
            rows_behind: head.0.saturating_sub(position.0),
            waiting_since: next.map(|block| block.commit_time),
            oldest_new_row: first_new.map(|block| block.commit_time),
            backfill: (position < old_rows_end)
                .then(|| rows_to(position) / rows_to(old_rows_end).max(1.0)),
        }
    }

    async fn rows(&mut self, last: Option<Position>) -> Result<Rows, TableError> {
        let first_lacking = Position(last.map_or(0, |last| last.0.saturating_add(1)));
        let held = match last {
            Some(last) => self.block(Place::Row(last)).await?,
            None => None,
        };
        let lacking = self.block(Place::Row(first_lacking)).await?;
        let oldest_from = |block: &Block| self.backlogs.oldest_from(block, RunEnd::default());
        Ok(Rows {
            // Of a block that is held only in part, no more is known than its earliest time.
            newest_held: held.map(|block| match block.end() == first_lacking {
                true => block.accept_times.1,
                false => block.accept_times.0,
            }),
            oldest_lacking: lacking.as_ref().map(oldest_from),
            lacking: (self.head.next_position.0)
                .saturating_sub(first_lacking.max(self.head.oldest_position).0),
        })
    }
}
