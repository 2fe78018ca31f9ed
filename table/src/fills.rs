//! How far derived columns are filled, and waiting for them.
//!
//! A section is filled in order of position, a file at a time, so one block marks its progress.

use tokio::time::Instant;

use crate::stages::{DeriverReport, REPORT_INTERVAL, Report};
use crate::{BlockId, ColumnId, Head, LogWatch, Result, SectionId, Table, TableError};

impl Table {
    /// The section is filled for all blocks before this one. `None` if the schema has no such section.
    pub fn filled_to(&self, section: SectionId) -> Option<BlockId> {
        self.state().filled.get(&section).copied()
    }

    /// Of the sections that compute any of `columns`, the one that is furthest behind, and its first
    /// block that is not filled. That may be the block that the next commit adds.
    pub fn underived_from(&self, columns: &[ColumnId]) -> Option<(String, BlockId)> {
        let state = self.state();
        let sections = state.schema().derived.iter();
        let read = sections.filter(|section| section.column_ids().any(|id| columns.contains(&id)));
        let marks = read.filter_map(|section| Some((*state.filled.get(&section.id)?, section)));
        let (block, section) = marks.min_by_key(|&(block, _)| block)?;
        Some((section.name.clone(), block))
    }

    /// The first committed block that any section lacks.
    pub fn first_underived_block(&self) -> Option<BlockId> {
        self.state().first_underived().map(|(_, block)| block)
    }

    /// The revision after the last erasure, amendment or repair since the table has had derived
    /// columns. A fill that was computed at an earlier revision is refused.
    pub fn last_edit(&self) -> u64 {
        self.state().last_edit
    }

    /// The revision at which rows were last erased, or any of `columns` was last amended, repaired or
    /// rebuilt. Work on those columns that began at this revision or later still stands.
    pub fn revision_for(&self, columns: impl IntoIterator<Item = ColumnId>) -> u64 {
        self.state().revision_for(columns.into_iter())
    }

    /// From now on, a fill that is already begun cannot be committed. It raises the table's revision,
    /// and no block's.
    pub async fn refuse_begun_fills(&self) -> Result<Head> {
        self.publish(|_, mut commit| {
            commit.revision += 1;
            Ok(Some(commit))
        })
        .await
    }

    /// What keeps `section` from being filled. `None` if a deriver is at work on it.
    pub async fn why_underived(&self, section: &str) -> Result<Option<TableError>> {
        let mut derivers = Report::<DeriverReport>::list(self).await?;
        let now = self.now();
        derivers.retain(|deriver| {
            deriver.is_live(now) && deriver.details.sections.iter().any(|own| own == section)
        });
        let is_blocked = |own: &DeriverReport| own.blocked.iter().any(|name| name == section);
        if derivers.iter().any(|deriver| !is_blocked(&deriver.details)) {
            return Ok(None);
        }
        let own = derivers.iter().find_map(|deriver| {
            let mut faults = deriver.details.fault_sections.iter().zip(&deriver.faults);
            faults.find_map(|(name, fault)| (name == section).then_some(fault))
        });
        // A section with no fault of its own waits for one that has.
        let any = derivers.iter().find_map(|deriver| deriver.faults.first());
        let cause = match own.or(any) {
            Some(fault) => format!("{} {}", fault.message, fault.remedy),
            None => "no deriver is running; start `headrace derive` or `headrace serve`, or run \
                     `headrace derive --once`"
                .into(),
        };
        let section = section.to_owned();
        Ok(Some(TableError::Underived { section, cause }))
    }

    /// Waits until the blocks before `end` have `columns`, and says whether it had to. It gives
    /// [`TableError::Underived`] if nobody is filling them.
    pub async fn await_derived(&self, columns: &[ColumnId], end: BlockId) -> Result<bool> {
        let behind = || self.underived_from(columns).filter(|(_, at)| *at < end);
        let (mut log, mut has_waited) = (LogWatch::new(self), false);
        let mut next_look_at_derivers = Instant::now();
        while let Some(mark) = behind() {
            let mut obstacle = None;
            if Instant::now() >= next_look_at_derivers {
                obstacle = self.why_underived(&mark.0).await?;
                next_look_at_derivers = Instant::now() + REPORT_INTERVAL;
            }
            log.wait().await;
            // A deriver may have finished and left since the log was read.
            self.refresh().await?;
            if let Some(obstacle) = obstacle.filter(|_| behind() == Some(mark)) {
                return Err(obstacle);
            }
            has_waited = true;
        }
        Ok(has_waited)
    }
}
