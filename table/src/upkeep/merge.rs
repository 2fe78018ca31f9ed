//! Walks the files that may still be merged, and merges them.

use super::merge_plan::Group;
use super::packing::Packing;
use super::rewrite::{Replacement, RewriteMemory};
use super::{Pass, Task, Upkeep};
use crate::{BlockId, ColumnOrder, Format, Reason, Result, TableError, TableFile};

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
        self.catch_up_with_settled();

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
            if pass.files_written >= MERGES_PER_PASS {
                pass.has_more = true;
                return Ok(());
            }
            if self.needs_regrouping(&file) {
                if !self.merge_files(vec![file], &mut order, pass).await? {
                    return Ok(());
                }
                continue;
            }
            if !self.may_join(&group, &file)? {
                let full = std::mem::replace(&mut group, self.new_group());
                let (first, awaits_fill) = (
                    full.files[0].first().id,
                    full.awaits_fill_of(&file, underived),
                );
                let files = match awaits_fill && !self.is_eager {
                    true => full.worth_merging_early(),
                    false => full.files,
                };
                if files.len() > 1 {
                    if !self.merge_files(files, &mut order, pass).await? {
                        return Ok(());
                    }
                    // Joined row groups take less room, so the new file may have some for more.
                    if self.packing().is_some() {
                        next = first;
                        continue;
                    }
                }
                is_past_a_fill |= awaits_fill;
                if !is_past_a_fill {
                    self.settled = file.first().id;
                }
            }
            next = file.end_block();
            group.push(file);
        }
        let files = match self.is_eager {
            true => group.files,
            false => group.worth_merging_early(),
        };
        if files.len() > 1 {
            self.merge_files(files, &mut order, pass).await?;
        }
        Ok(())
    }

    /// Skips what other processes have merged for good. An upgrade unsettles every file.
    fn catch_up_with_settled(&mut self) {
        let state = self.table.state();
        if std::mem::replace(&mut self.format, state.format()) != state.format() {
            self.settled = BlockId(0);
        }
        self.settled = self.settled.max(state.settled);
    }

    /// Whether `file` is to be rewritten alone, as one that was merged before an upgrade is.
    fn needs_regrouping(&self, file: &TableFile) -> bool {
        (self.packing()).is_some_and(|packing| packing.would_halve(file)) && !self.is_damaged(file)
    }

    fn may_join(&self, group: &Group, file: &TableFile) -> Result<bool> {
        let Some(first) = group.files.first() else {
            return Ok(true);
        };
        let columns = self.table.schema_of(file.data())?.stored_columns().count();
        Ok(group.has_room_for(file, columns) && !self.is_damaged(file) && !self.is_damaged(first))
    }

    /// False if one of the files is damaged, which the next pass will go around.
    async fn merge_files(
        &mut self,
        files: Vec<TableFile>,
        order: &mut Option<ColumnOrder>,
        pass: &mut Pass,
    ) -> Result<bool> {
        let count = files.len() as u64;
        let order = match order {
            Some(order) => order,
            None => order.insert(self.table.column_order().await?),
        };
        let replacement = Replacement {
            settled: self.settled,
            memory: self.memory,
            packing: self.packing(),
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
        Group::new(&self.config, self.memory.most_chunks(), self.packing())
    }

    fn packing(&self) -> Option<Packing> {
        (self.format >= Format::SPANNING).then(|| self.memory.packing())
    }

    fn is_damaged(&self, file: &TableFile) -> bool {
        !self.damaged.is_empty() && self.damaged.contains(&self.table.env().locate(file.path()))
    }
}
