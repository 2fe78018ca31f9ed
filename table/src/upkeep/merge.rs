//! Walks the files that may still be merged, and merges them.

use super::merge_plan::Group;
use super::rewrite::{Replacement, RewriteMemory};
use super::{Pass, Task, Upkeep};
use crate::{ColumnOrder, Reason, Result, TableError, TableFile};

/// So that a long backlog does not hold up the other tasks.
const MERGES_PER_PASS: u64 = 16;

impl Upkeep {
    /// Keeps a merge within about `bytes` of memory, whatever `file_size` is. The default is 64 MiB.
    #[must_use]
    pub fn with_memory(self, bytes: u64) -> Self {
        Self {
            memory: RewriteMemory::new(bytes),
            ..self
        }
    }

    pub(super) async fn merge(&mut self, pass: &mut Pass) -> Result<()> {
        let table = self.table.clone();
        // Followers of the head are still reading newer files.
        let old_enough = table.commit_clock().saturating_sub(self.config.interval.0);
        let end = table.head().next_block;
        let underived = table.first_underived_block().unwrap_or(end);
        self.settled = self.settled.max(table.state().settled);

        let (mut next, mut group, mut order) = (self.settled, self.new_group(), None);
        // Files on the two sides of a deriver's progress can be merged once it has moved on.
        let mut is_past_a_fill = false;
        while next < end
            && let Some(file) = table.file_from(next).await?
            && (self.is_eager || file.last().commit_time <= old_enough)
        {
            if !group.files.is_empty() && file.first().id < next {
                return Err(TableError::Conflict("another process is merging".into()));
            }
            next = file.end_block();
            let columns = table.schema_of(file.data())?.stored_columns().count();
            let is_damaged = |file: &TableFile| self.is_damaged(file);
            if !group.has_room_for(&file, columns)
                || is_damaged(&file)
                || group.files.first().is_some_and(is_damaged)
            {
                let full = std::mem::replace(&mut group, self.new_group());
                let awaits_fill = full.awaits_fill_of(&file, underived);
                is_past_a_fill |= awaits_fill;
                let files = match awaits_fill && !self.is_eager {
                    true => full.worth_merging_early(),
                    false => full.files,
                };
                if !self.merge_files(files, &mut order, pass).await? {
                    return Ok(());
                }
                if !is_past_a_fill {
                    self.settled = file.first().id;
                }
                if pass.files_written >= MERGES_PER_PASS {
                    pass.has_more = true;
                    return Ok(());
                }
            }
            group.push(file);
        }
        let files = match self.is_eager {
            true => group.files,
            false => group.worth_merging_early(),
        };
        self.merge_files(files, &mut order, pass).await.map(drop)
    }

    /// False if one of the files is damaged, which the next pass will go around.
    async fn merge_files(
        &mut self,
        files: Vec<TableFile>,
        order: &mut Option<ColumnOrder>,
        pass: &mut Pass,
    ) -> Result<bool> {
        let count @ 2.. = files.len() as u64 else {
            return Ok(true);
        };
        let order = match order {
            Some(order) => order,
            None => order.insert(self.table.column_order().await?),
        };
        let replacement = Replacement {
            settled: self.settled,
            memory: self.memory,
            ..Replacement::new(Reason::Merge, files, order)
        };
        match self.table.replace(&self.keys, replacement).await {
            Ok(()) => {
                pass.files_merged += count;
                pass.files_written += 1;
                Ok(true)
            }
            Err(TableError::Damaged { path, reason }) if self.damaged.insert(path.clone()) => {
                pass.failures
                    .push((Task::Merge, TableError::Damaged { path, reason }));
                pass.has_more = true;
                Ok(false)
            }
            Err(error) => Err(error),
        }
    }

    fn new_group(&self) -> Group {
        Group::new(&self.config, self.memory.most_chunks())
    }

    fn is_damaged(&self, file: &TableFile) -> bool {
        !self.damaged.is_empty() && self.damaged.contains(&self.table.env().locate(file.path()))
    }
}
