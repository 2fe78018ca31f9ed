//! Surveys what an amendment would change, and then changes it a file at a time.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use futures::TryStreamExt;
use headrace_table::{
    Block, BlockId, ClaimKey, ColumnId, Edit, Keys, RangeSet, Result, Table, TableFile,
};

use super::MAX_NEW_BYTES;
use super::filter::Filter;
use super::journal::Journal;
use super::matching::patch_for;
use super::record::Record;
use super::statement::{Computed, Statement};
use super::supplied::Supplied;
use crate::patch::{
    Changes, ListedBlock, Patch, Scan, check_size, invalid, is_overtaken, positions,
};

/// How often in a row other processes may get to one file first.
const MAX_ATTEMPTS: usize = 100;

/// Is told each position that the work has passed.
type Progress<'a> = &'a (dyn Fn(u64) + Sync);

/// An amendment of the rows that the table had when it was made.
pub struct Amendment {
    scan: Scan,
    patch: Box<dyn Patch>,
    columns: Vec<ColumnId>,
    id: ClaimKey,
    end: BlockId,
    journal: Option<Journal>,
    /// How many keys the file has, and how many of them have found a row.
    keys: Option<(u64, Arc<AtomicU64>)>,
}

/// What an amendment would do, or has done.
#[derive(Clone, Debug, Default)]
pub struct Outcome {
    /// For a file: how many of its keys match a row, and how many do not.
    pub keys: Option<(u64, u64)>,
    pub rows_matched: u64,
    pub rows_changed: u64,
    pub files: u64,
    /// Those in which any value changes, or may have in an interrupted run.
    pub columns: BTreeSet<ColumnId>,
    /// The ids of the blocks in which any value changes.
    pub blocks: RangeSet,
    /// An interrupted run has done the rows before this position, and they are not counted.
    pub resumed_at: Option<u64>,
}

impl Amendment {
    /// If an earlier run of `statement` was interrupted, and doing its rows again would change them
    /// again, this is the rest of that run.
    pub async fn of_statement(
        table: &Table,
        keys: &Arc<Keys>,
        statement: &Statement,
    ) -> Result<Self> {
        let end = table.catch_up().await?.next_block;
        let scan = Scan::new(table, keys, table.schema());
        let patch = Computed::new(&scan, statement)?;
        let (columns, id) = (patch.columns(), fresh_id(table));
        let journal = match patch.is_idempotent() {
            true => None,
            false => Some(Journal::of(&scan, statement, columns.clone(), id).await?),
        };
        let (id, end) = journal.as_ref().map_or((id, end), |it| (it.id, it.end));
        Ok(Self {
            scan,
            patch: Box::new(patch),
            columns,
            id,
            end,
            journal,
            keys: None,
        })
    }

    /// Refuses a `filter` that [`of_rows`](Self::of_rows) would, before any file is read.
    pub fn check_filter(table: &Table, keys: &Arc<Keys>, filter: Option<&str>) -> Result<()> {
        Filter::new(&Scan::new(table, keys, table.schema()), filter).map(drop)
    }

    /// Matches `rows` with those of the table that pass `filter`.
    pub async fn of_rows(
        table: &Table,
        keys: &Arc<Keys>,
        rows: Supplied,
        filter: Option<&str>,
        progress: Progress<'_>,
    ) -> Result<Self> {
        let file = rows.finish()?;
        let end = table.catch_up().await?.next_block;
        let scan = Scan::new(table, keys, file.table.clone());
        let (columns, count) = (file.columns.clone(), file.keys);
        let (filter, matched) = (Filter::new(&scan, filter)?, Arc::<AtomicU64>::default());
        Ok(Self {
            patch: patch_for(file, filter, &scan, end, matched.clone(), progress).await?,
            scan,
            columns,
            id: fresh_id(table),
            end,
            journal: None,
            keys: Some((count, matched)),
        })
    }

    /// The columns that it sets.
    pub fn columns(&self) -> &[ColumnId] {
        &self.columns
    }

    /// Finds what would change, and any value that cannot be computed. It changes nothing.
    pub async fn survey(&self, progress: Progress<'_>) -> Result<Outcome> {
        let (reads, done) = (self.patch.reads(), self.done_to());
        self.scan.table.await_derived(reads, self.end).await?;
        let is_resumed = self.journal.as_ref().is_some_and(|it| it.is_resumed);
        let mut outcome = Outcome {
            resumed_at: is_resumed.then_some(done),
            ..Outcome::default()
        };
        if done > 0 {
            outcome.columns.extend(&self.columns);
        }
        let (mut last_file, mut row_group, mut new_bytes) = (String::new(), BlockId(0), 0);
        let wanted = |block: &Block| block.first.0 >= done && self.patch.may_touch(block);
        let mut blocks = self.scan.each(BlockId(0)..self.end, reads, wanted);
        while let Some((block, rows)) = blocks.try_next().await? {
            let changes = Changes::of(&*self.patch, &self.scan.schema, &rows)?;
            // A rewrite holds the new values of a whole row group at once.
            let first = block.row_group_blocks().start;
            if std::mem::replace(&mut row_group, first) != first {
                new_bytes = 0;
            }
            new_bytes += changes.bytes();
            check_size(new_bytes, MAX_NEW_BYTES)?;
            outcome.rows_matched += changes.matched;
            if outcome.add(&block, &changes) && last_file != block.file() {
                outcome.files += 1;
                block.file().clone_into(&mut last_file);
            }
            progress(block.end().0);
        }
        outcome.keys = self.keys.as_ref().map(|(count, matched)| {
            let matched = matched.load(Ordering::Relaxed);
            (matched, count - matched)
        });
        Ok(outcome)
    }

    /// Rewrites the files that have any of the blocks in `survey`. After an error, make the same
    /// amendment again. After success, call [`close`](Self::close).
    pub async fn apply(&self, survey: &Outcome, progress: Progress<'_>) -> Result<Outcome> {
        let table = &self.scan.table;
        table.check_clock().await;
        if let Some(journal) = self.journal.as_ref().filter(|_| !survey.blocks.is_empty()) {
            journal.begin(table).await?;
        }
        let mut outcome = Outcome {
            keys: survey.keys,
            rows_matched: survey.rows_matched,
            resumed_at: survey.resumed_at,
            ..Outcome::default()
        };
        if survey.resumed_at > Some(0) {
            outcome.columns.extend(&self.columns);
        }
        let (mut next, mut attempts) = (0, 0);
        for run in survey.blocks.iter() {
            while next <= *run.end() {
                table.refresh().await?;
                let Some(file) = table.file_from(BlockId(next.max(*run.start()))).await? else {
                    return Ok(outcome);
                };
                let after = file.end_block().0;
                let reached = file.blocks.last().map_or(0, |block| block.end().0);
                attempts += 1;
                match self.amend_file(file, &survey.blocks).await {
                    Ok(done) => {
                        outcome.rows_changed += done.rows_changed;
                        outcome.files += u64::from(done.rows_changed > 0);
                        outcome.columns.extend(done.columns);
                        outcome.blocks.union_with(&done.blocks);
                        (next, attempts) = (after, 0);
                        progress(reached);
                    }
                    Err(error) if is_overtaken(&error) && attempts < MAX_ATTEMPTS => {}
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(outcome)
    }

    /// From now on, the same statement counts as a new amendment.
    pub async fn close(self) -> Result<()> {
        match &self.journal {
            Some(journal) => journal.close(&self.scan.table).await,
            None => Ok(()),
        }
    }

    /// The values are computed from `file` as it is listed, and committed only if it still is so.
    async fn amend_file(&self, file: TableFile, surveyed: &RangeSet) -> Result<Outcome> {
        let Scan { table, schema, .. } = &self.scan;
        let current = table.schema();
        if (self.columns.iter()).any(|&id| current.column(id) != schema.column(id)) {
            return Err(invalid("the columns were changed during the amendment"));
        }
        let (mut outcome, mut changed) = (Outcome::default(), RangeSet::default());
        let mut claim = self.done_to()..0;
        for block in ListedBlock::all_in(&file) {
            if !surveyed.contains(block.id.0) || block.first.0 < claim.start {
                continue;
            }
            let rows = self.scan.read(&block, self.patch.reads()).await?;
            let changes = Changes::of(&*self.patch, schema, &rows)?;
            outcome.add(&block, &changes);
            let positions = positions(&rows);
            (changes.rows()).for_each(|row| changed.insert_one(positions[row] as u64));
            claim.end = block.end().0;
        }
        if changed.is_empty() {
            return Ok(outcome);
        }
        let columns = Vec::from_iter(outcome.columns.iter().copied());
        let record = Record::put(table, self.id, columns.clone(), &changed).await?;
        let edit = Edit::Amend {
            columns,
            rows: outcome.rows_changed,
            claim: (self.id, claim),
        };
        let rewritten = (self.scan).rewrite(file, &outcome.blocks, &*self.patch, edit);
        let rewritten = rewritten.await;
        if rewritten.as_ref().is_err_and(is_overtaken) {
            table.delete_side(&record).await?;
        }
        rewritten.map(|()| outcome)
    }

    /// The rows before this position have been amended.
    fn done_to(&self) -> u64 {
        let claimed = self.scan.table.claimed(self.id);
        claimed.iter().last().map_or(0, |run| run.end() + 1)
    }
}

impl Outcome {
    /// Says whether anything changes in `block`.
    fn add(&mut self, block: &Block, changes: &Changes) -> bool {
        let rows = changes.rows().count() as u64;
        if rows > 0 {
            self.rows_changed += rows;
            self.columns.extend(changes.columns());
            self.blocks.insert_one(block.id.0);
        }
        rows > 0
    }
}

fn fresh_id(table: &Table) -> ClaimKey {
    ClaimKey(table.unique_id().to_le_bytes())
}
